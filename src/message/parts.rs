//! What requests and responses have in common.

use http::Version;

use super::text::MediaType;
use super::{Body, Headers, InvalidField, Known};
use crate::coding::{self, Coding, DecodeError, Level};
use crate::spare_buffers::with_scratch;
use crate::wire::{self, Framing, encode};

#[derive(Debug, Default)]
pub(super) struct Parts {
    pub(super) version: Version,
    pub(super) headers: Headers,
    pub(super) body: Body,
    pub(super) trailers: Headers,
    /// Whether a gateway is passing it on, so that it gains no `Content-Type` or `User-Agent`.
    pub(super) is_relayed: bool,
}

impl Parts {
    #[inline(always)]
    pub(super) fn reset(&mut self) {
        self.version = Version::HTTP_11;
        self.is_relayed = false;
        self.headers.clear();
        self.body.forget_misreading();
        self.clear_content();
    }

    /// Empties the body and the trailers.
    #[inline(always)]
    pub(super) fn clear_content(&mut self) {
        self.body.clear();
        if !self.trailers.is_empty() || self.trailers.check().is_err() {
            self.trailers.clear();
        }
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        self.copy_head(other);
        self.body.copy_from(&other.body);
    }

    /// Copies all but the body. The trailers are included, since the head announces them.
    pub(super) fn copy_head(&mut self, other: &Self) {
        self.version = other.version;
        self.is_relayed = other.is_relayed;
        self.headers.clone_from(&other.headers);
        self.trailers.clone_from(&other.trailers);
    }

    /// Whether the fields and trailers may be sent.
    #[inline(always)]
    pub(super) fn check(&self) -> Result<(), InvalidField> {
        self.headers.check()?;
        if self.trailers.is_empty() {
            self.trailers.check()
        } else {
            check_trailers(&self.trailers)
        }
    }

    /// Appends a `Trailer` field for each trailer, unless the message has its own.
    #[inline]
    pub(super) fn announce_trailers(&self, out: &mut Vec<u8>, framing: Framing) {
        if !self.trailers.is_empty() && !self.headers.contains("trailer") {
            encode::announce_trailers(
                out,
                framing,
                sent_trailers(&self.trailers).map(|(name, _)| name),
            );
        }
    }

    /// Frees each buffer that has grown past `max` bytes, with its contents.
    #[inline]
    pub(super) fn release_over(&mut self, max: usize) {
        if self.body.buffer.capacity() > max {
            self.body = Body::default();
        }
        for fields in [&mut self.headers, &mut self.trailers] {
            if fields.capacity() > max {
                *fields = Headers::new();
            }
        }
    }
}

/// Media types and content codings.
impl Parts {
    /// Empties the body for content of another type, and drops the fields that described the old.
    pub(super) fn replace_content(&mut self, content_type: &str) -> &mut Vec<u8> {
        if !self.headers.is_empty() {
            self.headers.remove("content-encoding");
            self.headers.remove("content-length");
        }
        self.headers.set_known("Content-Type", content_type.as_bytes());
        self.body.clear();
        &mut self.body.buffer
    }

    pub(super) fn media_type(&self) -> Option<MediaType<'_>> {
        self.headers.get_bytes("content-type").map(MediaType::new)
    }

    /// Whether `Content-Encoding` names a compression. Some servers put a charset or `none` there.
    #[cfg(any(feature = "json", feature = "charset"))]
    pub(super) fn is_compressed(&self) -> bool {
        ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"]
            .iter()
            .any(|coding| self.headers.has_token("content-encoding", coding))
    }

    pub(super) fn content_coding(&self) -> Result<Coding, DecodeError> {
        // Sloppy peers send these words with a plain body.
        let means_none = |value: &[u8]| {
            ["utf-8", "utf8", "none"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
        };
        let fields = self.headers.get_all_bytes("content-encoding");
        Coding::from_fields(fields.filter(|value| !means_none(value)))
    }

    pub(super) fn encode_body(&mut self, coding: Coding, level: Level) {
        if self.content_coding() == Ok(Coding::Identity) {
            with_scratch(|encoded| {
                let Some(body) = self.body.bytes() else { return };
                coding::encode(coding, level, body, encoded);
                self.set_coded(coding, encoded);
            });
        }
    }

    /// Makes `body` the body, in `coding`.
    pub(super) fn set_coded(&mut self, coding: Coding, body: &[u8]) {
        self.body.clear();
        self.body.buffer.extend_from_slice(body);
        self.describe_coding(coding);
    }

    /// Makes the fields say that the body in the buffer is in `coding`.
    pub(super) fn describe_coding(&mut self, coding: Coding) {
        if coding == Coding::Identity {
            self.headers.remove("content-encoding");
        } else {
            self.headers.set_out_of_line("Content-Encoding", coding.as_str().as_bytes());
        }
        if self.headers.contains("content-length") {
            self.headers.set_display("Content-Length", self.body.buffer.len());
        }
    }
}

/// Whether `trailers` may follow a body. Only a framing field is refused, since its author relies
/// on a framing that the message does not have.
pub(crate) fn check_trailers(trailers: &Headers) -> Result<(), InvalidField> {
    trailers.check()?;
    if trailers.iter_bytes().any(|(name, _)| Known::look_up(name).has(Known::FRAMING)) {
        return Err(InvalidField::Trailer);
    }
    Ok(())
}

/// The `trailers` that go on the wire. One that belongs in a head is left out, as a recipient would
/// leave it out. By now a refusal would cut the body, and lose the others with it.
pub(crate) fn sent_trailers(trailers: &Headers) -> impl Iterator<Item = (&str, &[u8])> {
    trailers.iter().filter(|(name, _)| !wire::is_forbidden_trailer(name.as_bytes()))
}
