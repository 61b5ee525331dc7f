//! A whole form: its text in memory, and its files wherever they fit.

use std::ops::Deref;
use std::path::Path;
use std::{fmt, io, mem};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt};

use super::storage::{Spool, Stored};
use super::{FormError, Limits, Multipart, PartHead};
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
/// removed when it is dropped, in a panic too.
#[derive(Debug, Default)]
pub struct Form {
    fields: Args,
    files: Vec<FormFile>,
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
        let (mut form, mut memory) = (Form::default(), limits.memory);
        while let Some(mut part) = self.next_part().await? {
            if part.file_name().is_none() {
                let value = part.bytes(limits.fields_size).await?;
                form.fields.append(part.name(), value);
                continue;
            }
            let mut spool = Spool::new(directory.clone(), memory);
            let len = part.pour(&mut spool).await?;
            let content = spool.finish().await.map_err(FormError::Storage)?;
            if let Stored::Memory(bytes) = &content {
                memory -= bytes.len();
            }
            if len > 0 || part.raw_file_name() != Some("") {
                form.files.push(FormFile { head: PartHead::clone(&part), len, content });
            }
        }
        Ok(form)
    }
}

impl Form {
    /// Reads an `application/x-www-form-urlencoded` body, under the limits on parts and fields.
    pub(crate) async fn read_urlencoded(
        body: impl AsyncRead + Unpin,
        limits: &Limits,
    ) -> Result<Self, FormError> {
        let (mut form, mut encoded) = (Self::default(), Vec::new());
        let mut body = body.take(limits.fields_size.saturating_add(1));
        body.read_to_end(&mut encoded).await.map_err(FormError::from_body)?;
        if encoded.len() as u64 > limits.fields_size {
            return Err(FormError::FieldsTooLarge { limit: limits.fields_size });
        } else if args::pairs(&encoded).nth(limits.parts).is_some() {
            return Err(FormError::TooManyParts { limit: limits.parts });
        }
        form.fields.parse(encoded);
        Ok(form)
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
        if let Stored::Memory(bytes) = &self.content { Some(bytes) } else { None }
    }

    /// The temporary file that holds the content, if it is not in memory.
    pub fn temp_path(&self) -> Option<&Path> {
        if let Stored::Disk(spilled) = &self.content { Some(spilled.path()) } else { None }
    }

    /// A copy of the whole content, wherever it is.
    pub async fn read(&self) -> io::Result<Vec<u8>> {
        match &self.content {
            Stored::Memory(bytes) => Ok(bytes.clone()),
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
