//! Making a `multipart/form-data` body.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Cursor};
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use tokio::io::{AsyncRead, ReadBuf};

use crate::message::{InvalidField, Parts, Source};
use crate::wire;

type Reader = Pin<Box<dyn AsyncRead + Send>>;

/// Builds a `multipart/form-data` body for [`Request::set_multipart`](crate::Request::set_multipart).
///
/// ```no_run
/// use zerohttp::{Method, Request, multipart::Writer};
///
/// # async fn build() -> std::io::Result<()> {
/// let form = Writer::new().field("title", "Holiday").file_from_path("video", "beach.mp4").await?;
/// let mut request = Request::new();
/// request.set_method(Method::POST).set_multipart(form);
/// # Ok(()) }
/// ```
///
/// Names are written in UTF-8 with their quotes and line breaks escaped, as browsers do. A form
/// with a streamed part can be sent only once.
pub struct Writer {
    boundary: String,
    /// Everything up to the end of the last streamed part, and its length if that is known.
    streamed: VecDeque<Reader>,
    streamed_len: Option<u64>,
    /// Everything after that.
    buffer: Vec<u8>,
    validity: Result<(), InvalidField>,
}

impl Writer {
    /// An empty form, with a random boundary that cannot be predicted.
    pub fn new() -> Self {
        let secret = RandomState::new();
        Self {
            boundary: format!("zerohttp-{:016x}{:016x}", secret.hash_one(0), secret.hash_one(1)),
            streamed: VecDeque::new(),
            streamed_len: Some(0),
            buffer: Vec::new(),
            validity: Ok(()),
        }
    }

    /// Adds a text field.
    #[must_use]
    pub fn field(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.head(name, None, None);
        self.content(value.as_ref())
    }

    /// Adds a field that has a type but is not a file, such as JSON metadata.
    #[must_use]
    pub fn typed_field(mut self, name: &str, content_type: &str, value: impl AsRef<[u8]>) -> Self {
        self.head(name, None, Some(content_type));
        self.content(value.as_ref())
    }

    /// Adds a file from a copy of `content`.
    #[must_use]
    pub fn file(
        mut self,
        name: &str,
        file_name: &str,
        content_type: &str,
        content: impl AsRef<[u8]>,
    ) -> Self {
        self.head(name, Some(file_name), Some(content_type));
        self.content(content.as_ref())
    }

    /// Adds a file that is read while the form is sent. Unless every such file has a `len`, the
    /// form is sent chunked.
    #[must_use]
    pub fn file_from_reader(
        mut self,
        name: &str,
        file_name: &str,
        content_type: &str,
        reader: impl AsyncRead + Send + 'static,
        len: Option<u64>,
    ) -> Self {
        self.head(name, Some(file_name), Some(content_type));
        self.stream_buffer();
        self.stream(Box::pin(reader), len);
        self.content(b"")
    }

    /// Opens the file at `path` and adds it under its own name, with a type guessed from that. It
    /// is read while the form is sent.
    pub async fn file_from_path(self, name: &str, path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let file = tokio::fs::File::open(path).await?;
        let metadata = file.metadata().await?;
        if metadata.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let guess = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
        let len = metadata.is_file().then_some(metadata.len());
        Ok(self.file_from_reader(name, &file_name, guess, file, len))
    }

    fn head(&mut self, name: &str, file_name: Option<&str>, content_type: Option<&str>) {
        self.buffer.extend(b"--".iter().chain(self.boundary.as_bytes()));
        self.push(&["\r\nContent-Disposition: form-data"]);
        self.param("name", name);
        if let Some(file_name) = file_name {
            self.param("filename", file_name);
        }
        match content_type {
            Some(text) if wire::is_field_value(text.as_bytes()) => {
                self.push(&["\r\nContent-Type: ", text]);
            }
            Some(_) => self.validity = Err(InvalidField::Value),
            None => {}
        }
        self.push(&["\r\n\r\n"]);
    }

    /// RFC 7578 §4.2 forbids `filename*`, so the text goes out as it is.
    fn param(&mut self, name: &str, value: &str) {
        self.push(&["; ", name, "=\""]);
        for byte in value.bytes() {
            match byte {
                b'\\' => self.push(&[r"\\"]),
                b'"' | ..b' ' | 0x7F => self.push(&[&format!("%{byte:02X}")]),
                _ => self.buffer.push(byte),
            }
        }
        self.push(&["\""]);
    }

    fn content(mut self, content: &[u8]) -> Self {
        self.buffer.extend_from_slice(content);
        self.push(&["\r\n"]);
        self
    }

    /// Closes the form, and makes it the body of `message`.
    pub(in crate::message) fn finish(mut self, message: &mut Parts) {
        let boundary = mem::take(&mut self.boundary);
        self.push(&["--", &boundary, "--\r\n"]);
        message.replace_content(&format!("multipart/form-data; boundary={boundary}"));
        message.headers.remember(self.validity);
        if self.streamed.is_empty() {
            message.body.set_source(Source::Shared(self.buffer.into()));
        } else {
            self.stream_buffer();
            message.body.set_reader(Box::pin(Chain(self.streamed)), self.streamed_len);
        }
    }

    fn push(&mut self, pieces: &[&str]) {
        pieces.iter().for_each(|piece| self.buffer.extend_from_slice(piece.as_bytes()));
    }

    fn stream_buffer(&mut self) {
        let buffer = mem::take(&mut self.buffer);
        let len = buffer.len() as u64;
        self.stream(Box::pin(Cursor::new(buffer)), Some(len));
    }

    fn stream(&mut self, reader: Reader, len: Option<u64>) {
        self.streamed.push_back(reader);
        self.streamed_len = self.streamed_len.zip(len).and_then(|(sum, len)| sum.checked_add(len));
    }
}

impl Default for Writer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("boundary", &self.boundary).finish_non_exhaustive()
    }
}

/// Reads each reader to its end, in turn.
struct Chain(VecDeque<Reader>);

impl AsyncRead for Chain {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        while let Some(reader) = self.0.front_mut().filter(|_| room > 0) {
            ready!(reader.as_mut().poll_read(cx, buf))?;
            if buf.remaining() < room {
                break;
            }
            self.0.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}
