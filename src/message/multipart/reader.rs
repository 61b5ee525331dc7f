//! A form read part by part, as its bytes arrive.

use std::ops::Deref;
use std::path::Path;
use std::{fmt, mem};

use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::parser::Token;
use super::storage::Spool;
use super::{FormError, Limits, Parser, PartHead};
use crate::budget::{Account, Reservation};

/// A `multipart/form-data` body that is read part by part, in constant memory.
///
/// ```
/// use tokio::io::AsyncBufRead;
/// use zerohttp::{FormError, multipart::Multipart};
///
/// async fn sizes(mut form: Multipart<impl AsyncBufRead + Unpin>) -> Result<(), FormError> {
///     while let Some(mut part) = form.next_part().await? {
///         let mut size = 0;
///         while let Some(chunk) = part.chunk().await? {
///             size += chunk.len();
///         }
///         println!("{:?} has {size} bytes", part.name());
///     }
///     Ok(())
/// }
/// ```
pub struct Multipart<R> {
    reader: R,
    pub(super) parser: Parser,
    /// How much of the reader's buffer the last token covers. It stays there while it is lent.
    lent: usize,
    in_part: bool,
    /// The request's account with the memory budget, on a server.
    account: Option<Account>,
    /// The bytes of whole parts that the caller has been given, and is taken to be keeping.
    handed_out: u64,
    memory: Reservation,
}

impl<R: AsyncBufRead + Unpin> Multipart<R> {
    /// Starts on the body in `reader`, which has this `Content-Type`.
    ///
    /// # Errors
    ///
    /// Fails unless that is `multipart/form-data` with a boundary.
    pub fn new(
        reader: R,
        content_type: impl AsRef<[u8]>,
        limits: Limits,
    ) -> Result<Self, FormError> {
        Ok(Self::with_parser(reader, Parser::new(content_type, limits)?, None))
    }

    pub(crate) fn with_parser(reader: R, parser: Parser, account: Option<Account>) -> Self {
        let memory = Reservation::new(account.clone());
        Self { reader, parser, lent: 0, in_part: false, account, handed_out: 0, memory }
    }

    pub(super) fn reservation(&self) -> Reservation {
        Reservation::new(self.account.clone())
    }

    /// The next part, or `None` once the whole body has been read. What is left of the previous
    /// part is skipped. Cancel safe.
    ///
    /// # Errors
    ///
    /// Fails if the body is malformed or cut short, cannot be read, or is over a limit.
    pub async fn next_part(&mut self) -> Result<Option<Part<'_, R>>, FormError> {
        while let Some(token) = self.next_token().await? {
            if let Token::Head = token {
                return Ok(Some(Part { form: self }));
            }
        }
        Ok(None)
    }

    async fn next_token(&mut self) -> Result<Option<Token>, FormError> {
        self.reader.consume(mem::take(&mut self.lent));
        let input = self.reader.fill_buf().await.map_err(FormError::from_body)?;
        if input.is_empty() {
            return self.parser.finish().map(|()| None);
        }
        let token;
        (self.lent, token) = self.parser.step(input)?;
        match token {
            Token::Head => self.in_part = true,
            Token::PartEnd => self.in_part = false,
            _ => {}
        }
        Ok(Some(token))
    }
}

impl<R> fmt::Debug for Multipart<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multipart").field("limits", &self.parser.limits).finish_non_exhaustive()
    }
}

/// One part of a [`Multipart`] body. It dereferences to its [`PartHead`].
///
/// Every method fails as [`Multipart::next_part`] does, so a part that is cut short never looks
/// whole.
pub struct Part<'a, R> {
    form: &'a mut Multipart<R>,
}

impl<R: AsyncBufRead + Unpin> Part<'_, R> {
    /// The next bytes of the content, or `None` at its end. Cancel safe.
    pub async fn chunk(&mut self) -> Result<Option<&[u8]>, FormError> {
        let form = &mut *self.form;
        while form.in_part {
            match form.next_token().await? {
                Some(Token::Held(range)) => return Ok(Some(form.parser.held(range))),
                Some(Token::Decoded) => return Ok(Some(form.parser.decoded())),
                Some(Token::Data) => {
                    // Nothing was consumed, so this is the same buffer, at once.
                    let input = form.reader.fill_buf().await.map_err(FormError::from_body)?;
                    return Ok(Some(&input[..form.lent]));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The rest of the content, which may be at most `limit` bytes.
    pub async fn bytes(&mut self, limit: u64) -> Result<Vec<u8>, FormError> {
        let mut reservation = self.reservation();
        let mut content = self.read_to_end(limit, &mut reservation).await?;
        content.shrink_to_fit();
        // The count is capped at the limit for text fields: a caller that reads more than that is
        // likely to drop each part in turn.
        let form = &mut *self.form;
        let len = content.len() as u64;
        form.handed_out = (form.handed_out + len).min(form.parser.limits.fields_size.max(len));
        form.memory.merge(reservation);
        form.memory.cover(form.handed_out, form.handed_out).await.map_err(FormError::Body)?;
        form.memory.set(form.handed_out);
        Ok(content)
    }

    /// Like [`Self::bytes`], and leaves `memory` covering them.
    pub(super) async fn read_to_end(
        &mut self,
        limit: u64,
        memory: &mut Reservation,
    ) -> Result<Vec<u8>, FormError> {
        let mut content = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if (content.len() + chunk.len()) as u64 > limit {
                return Err(FormError::PartTooLarge { limit });
            }
            memory.grow(&mut content, chunk.len(), None, limit).await.map_err(FormError::Body)?;
            content.extend_from_slice(chunk);
        }
        Ok(content)
    }

    /// The rest of the content as text, with U+FFFD for what is not UTF-8. It may be as long as
    /// [`max_fields_size`](Limits::max_fields_size), even if the part claims to be a file.
    pub async fn text(&mut self) -> Result<String, FormError> {
        let content = self.bytes(self.form.parser.limits.fields_size).await?;
        Ok(String::from_utf8(content)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// Writes the rest of the content to a file at `path`, and returns its size.
    ///
    /// The file appears, or replaces one that is there, only once it is whole. Until then it is a
    /// temporary file beside `path`, which goes away on an error or if the future is dropped. On
    /// Unix only its owner can read it. The disk is used from the blocking pool.
    pub async fn save(&mut self, path: impl AsRef<Path>) -> Result<u64, FormError> {
        let mut spool = Spool::beside(path.as_ref(), self.form.reservation());
        let len = self.copy_to(&mut spool).await?;
        let (stored, _memory) = spool.finish().await.map_err(FormError::Storage)?;
        stored.save(path.as_ref()).await.map_err(FormError::Storage)?;
        Ok(len)
    }

    pub(super) fn reservation(&self) -> Reservation {
        self.form.reservation()
    }

    /// Moves the rest of the content to `spool`, and returns its size.
    pub(super) async fn copy_to(&mut self, spool: &mut Spool) -> Result<u64, FormError> {
        let mut len = 0;
        while let Some(chunk) = self.chunk().await? {
            len += chunk.len() as u64;
            spool.write(chunk).await?;
        }
        Ok(len)
    }
}

impl<R> Deref for Part<'_, R> {
    type Target = PartHead;

    fn deref(&self) -> &PartHead {
        self.form.parser.head()
    }
}

impl<R> fmt::Debug for Part<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Part").field(&**self).finish()
    }
}
