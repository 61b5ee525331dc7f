//! `multipart/form-data` (RFC 7578): forms with files, in both directions.
//!
//! | To | Use |
//! |---|---|
//! | Have a whole form, with large files on disk | [`Form`], from [`ctx.form()`](crate::RequestCtx::form) |
//! | Handle each part as it arrives | [`Multipart`], from [`ctx.multipart()`](crate::RequestCtx::multipart) |
//! | Parse without any I/O | [`Parser`] |
//! | Send a form | [`Writer`] |
//!
//! ```
//! use zerohttp::multipart::{Limits, Multipart, Writer};
//!
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
//! let mut request = zerohttp::Request::new();
//! let form = Writer::new().field("title", "Notes").file("doc", "a.txt", "text/plain", "hi");
//! request.set_multipart(form);
//!
//! let content_type = request.content_type().unwrap();
//! let form = Multipart::new(request.body(), content_type, Limits::new())?.into_form().await?;
//! assert_eq!(form.field("title"), Some("Notes"));
//! assert_eq!(form.file("doc").unwrap().read().await?, b"hi");
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A part whose `Content-Transfer-Encoding` is `base64` or `quoted-printable` is decoded by all
//! that read a form, and the [`Limits`] count its decoded bytes.

mod form;
mod head;
mod limits;
mod parser;
mod reader;
mod storage;
#[cfg(test)]
mod tests;
mod transfer;
mod writer;

pub use self::form::{Form, FormFile};
pub use self::head::PartHead;
pub use self::limits::Limits;
pub use self::parser::{Event, Parser};
pub use self::reader::{Multipart, Part};
pub use self::writer::Writer;
pub use super::form::FormError;
