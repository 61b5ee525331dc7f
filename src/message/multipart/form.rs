//! A whole form: its text in memory, and its files wherever they fit.

use std::ops::Deref;
use std::path::Path;
use std::{fmt, io, mem};

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::storage::{Spool, Stored};
use super::{FormError, Limits, Multipart, PartHead};
use crate::budget::{Account, Reservation, SMALL};
use crate::message::{Args, args};

/// A form that has been read to its end.
///
/// ```
/// use zerohttp::multipart::Form;
///
/// async fn keep_avatar(mut form: Form) -> std::io::Result<()> {
///     let user = form.fields().get_as::<u64>("user").and_then(Result::ok);
///     if let (Some(user), Some(avatar)) = (user, form.take_file("avatar")) {
///         avatar.save(format!("avatars/{user}")).await?;
///     }
///     Ok(())
/// }
/// ```
///
/// Files beyond [`max_memory_size`](Limits::max_memory_size) are in temporary files, which are
/// removed when it is dropped, in a panic too. Until then, a large form that a server has read
/// counts against its [memory budget](crate::Server::memory_budget).
#[derive(Default)]
pub struct Form {
    fields: Args,
    files: Vec<FormFile>,
    /// The share of a server's memory budget that the fields and the files take.
    memory: Reservation,
}

impl<R: AsyncBufRead + Unpin> Multipart<R> {
    /// Reads all the remaining parts. A file input in which the user chose nothing is left out.
    ///
    /// # Errors
    ///
    /// Fails as [`next_part`](Self::next_part) does, or if a temporary file cannot be written. None
    /// is left behind then, nor if the future is dropped.
    pub async fn into_form(mut self) -> Result<Form, FormError> {
        let limits = self.parser.limits.clone();
        let directory = limits.temp_dir.unwrap_or_else(|| std::env::temp_dir().into());
        let mut form = Form { memory: self.reservation(), ..Form::default() };
        let mut room_for_files = limits.memory_size;
        let mut held = 0;
        while let Some(mut part) = self.next_part().await? {
            if part.file_name().is_none() {
                let mut reservation = part.reservation();
                let value = part.read_to_end(limits.fields_size, &mut reservation).await?;
                // Text that is not UTF-8 is kept beside a reading of up to three times its size.
                let factor = if str::from_utf8(&value).is_ok() { 1 } else { 4 };
                held += (part.name().len() + factor * value.len()) as u64;
                form.cover(held).await?;
                form.fields.append(part.name(), value);
                continue;
            }
            let mut spool = Spool::new(directory.clone(), room_for_files, part.reservation());
            let len = part.copy_to(&mut spool).await?;
            let (content, memory) = spool.finish().await.map_err(FormError::Storage)?;
            if let Stored::Memory(bytes) = &content {
                room_for_files -= bytes.0.len();
                held += bytes.0.capacity() as u64;
            }
            // The head is kept three times: as it was, and as two readings of the file's name.
            held += (size_of::<FormFile>() + 3 * part.headers().capacity()) as u64;
            form.memory.merge(memory);
            form.cover(held).await?;
            if len > 0 || part.raw_file_name() != Some("") {
                form.files.push(FormFile { head: PartHead::clone(&part), len, content });
            }
        }
        form.fields.shrink_to_fit();
        form.memory.set(held);
        Ok(form)
    }
}

impl Form {
    /// Reads an `application/x-www-form-urlencoded` body, of `len` bytes if that is known, under the
    /// limits on parts and fields.
    pub(crate) async fn read_urlencoded(
        mut body: impl AsyncBufRead + Unpin,
        len: Option<u64>,
        limits: &Limits,
        account: Account,
    ) -> Result<Self, FormError> {
        let mut memory = Reservation::new(Some(account));
        let mut encoded = Vec::new();
        let max = limits.fields_size;
        if len.is_some_and(|len| len > max) {
            return Err(FormError::FieldsTooLarge { limit: max });
        }
        // Before the first read, which is what asks a waiting client for the body.
        let first = len.unwrap_or(0).min(SMALL as u64) as usize;
        memory.grow(&mut encoded, first, len, max).await.map_err(FormError::Body)?;
        while let piece @ [_, ..] = body.fill_buf().await.map_err(FormError::from_body)? {
            let read = piece.len();
            if (encoded.len() + read) as u64 > max {
                return Err(FormError::FieldsTooLarge { limit: max });
            }
            let grown = memory.grow(&mut encoded, read, len, len.unwrap_or(max));
            grown.await.map_err(FormError::Body)?;
            encoded.extend_from_slice(piece);
            body.consume(read);
        }
        if args::pairs(&encoded).nth(limits.parts).is_some() {
            return Err(FormError::TooManyParts { limit: limits.parts });
        }
        let mut form = Self { memory, ..Self::default() };
        if encoded.len() > SMALL {
            form.cover(Args::memory_for(&encoded)).await?;
        }
        form.fields.parse(encoded);
        form.fields.shrink_to_fit();
        form.memory.set(form.fields.capacity() as u64);
        Ok(form)
    }

    async fn cover(&mut self, bytes: u64) -> Result<(), FormError> {
        self.memory.cover(bytes, bytes).await.map_err(FormError::Body)
    }

    /// The first value of the text field `name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name)
    }

    /// Every text field, in order.
    pub fn fields(&self) -> &Args {
        &self.fields
    }

    /// The first file of the field `name`.
    pub fn file(&self, name: &str) -> Option<&FormFile> {
        self.files.iter().find(|file| file.name() == name)
    }

    /// Every file, in order.
    pub fn files(&self) -> &[FormFile] {
        &self.files
    }

    /// Takes out the first file of the field `name`.
    pub fn take_file(&mut self, name: &str) -> Option<FormFile> {
        let index = self.files.iter().position(|file| file.name() == name)?;
        Some(self.files.remove(index))
    }

    /// Takes out every file, in order.
    pub fn take_files(&mut self) -> Vec<FormFile> {
        mem::take(&mut self.files)
    }
}

impl fmt::Debug for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Form").field("fields", &self.fields).field("files", &self.files).finish()
    }
}

/// An uploaded file. It dereferences to its [`PartHead`], which has its names.
pub struct FormFile {
    head: PartHead,
    len: u64,
    content: Stored,
}

impl FormFile {
    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The content, if it is in memory. Otherwise there is a [`temp_path`](Self::temp_path).
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Stored::Memory(bytes) = &self.content { Some(&bytes.0) } else { None }
    }

    /// The temporary file that holds the content, if it is not in memory.
    pub fn temp_path(&self) -> Option<&Path> {
        if let Stored::Disk(spilled) = &self.content { Some(spilled.path()) } else { None }
    }

    /// A copy of the whole content, wherever it is.
    pub async fn read(&self) -> io::Result<Vec<u8>> {
        match &self.content {
            Stored::Memory(bytes) => Ok(bytes.0.clone()),
            Stored::Disk(spilled) => tokio::fs::read(spilled.path()).await,
        }
    }

    /// Makes this the file at `path`: by renaming its temporary file, or else by copying.
    ///
    /// The file appears, or replaces one that is there, only once it is whole, and no temporary
    /// file is left either way. On Unix only its owner can read it. The disk is used from the
    /// blocking pool.
    pub async fn save(self, path: impl AsRef<Path>) -> io::Result<()> {
        self.content.save(path.as_ref()).await
    }
}

impl Deref for FormFile {
    type Target = PartHead;

    fn deref(&self) -> &PartHead {
        &self.head
    }
}

impl fmt::Debug for FormFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FormFile")
            .field("name", &self.name())
            .field("file_name", &self.file_name())
            .field("len", &self.len)
            .field("temp_path", &self.temp_path())
            .finish()
    }
}
