//! What a body is made of: its media type and its coding.

use http::StatusCode;

use super::text::MediaType;
use super::{BadResponse, Parts, Request, Response};
use crate::coding::{self, Coding, DecodeError, DecoderChain, Level};
use crate::spare_buffers::with_scratch;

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

    /// Makes `body` the body, in `coding`.
    fn set_coded(&mut self, coding: Coding, body: &[u8]) {
        self.body.clear();
        self.body.buffer.extend_from_slice(body);
        self.describe_coding(coding);
    }

    /// Makes the fields say that the body in the buffer is in `coding`.
    pub(crate) fn describe_coding(&mut self, coding: Coding) {
        match coding == Coding::Identity {
            true => _ = self.headers.remove("content-encoding"),
            false => _ = self.headers.set("Content-Encoding", coding.as_str()),
        }
        if self.headers.contains("content-length") {
            self.headers.set_display("Content-Length", self.body.buffer.len());
        }
    }
}

/// `$wrap` turns a [`DecodeError`] into an `$error`.
macro_rules! content_methods {
    ($message:ty, $error:ty, $wrap:expr) => {
        /// Media types and content codings.
        impl $message {
            /// The `Content-Type` field, split into its type and its parameters.
            pub fn media_type(&self) -> Option<MediaType<'_>> {
                self.headers().get_bytes("content-type").map(MediaType::new)
            }

            /// The coding that `Content-Encoding` names.
            ///
            /// # Errors
            ///
            /// Fails if this build lacks it, or if there are several.
            pub fn content_coding(&self) -> Result<Coding, $error> {
                let fields = self.headers().get_all_bytes("content-encoding");
                Coding::from_fields(fields.filter(|value| !means_no_coding(value))).map_err($wrap)
            }

            /// Compresses the body and sets `Content-Encoding`. A body that has a coding already, or is
            /// not in memory, stays as it is.
            pub fn encode_body(&mut self, coding: Coding, level: Level) -> &mut Self {
                if self.content_coding() == Ok(Coding::Identity) {
                    with_scratch(|encoded| {
                        let Some(body) = self.try_body() else { return };
                        coding::encode(coding, level, body, encoded);
                        self.parts_mut().set_coded(coding, encoded);
                    });
                }
                self
            }
        }
    };
}

/// Whether a `Content-Encoding` is one of the words that sloppy peers send with a plain body.
fn means_no_coding(value: &[u8]) -> bool {
    ["utf-8", "utf8", "none"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
}

content_methods!(Request, DecodeError, std::convert::identity);
content_methods!(Response, BadResponse<DecodeError>, BadResponse);

/// Decoding. A server's request is decoded by [`read_decoded_body`](crate::RequestCtx::read_decoded_body).
impl Response {
    /// Undoes the body's `Content-Encoding` and removes that field. The result may have at most `limit`
    /// bytes. Up to 1 MiB it allocates nothing once warm.
    ///
    /// # Errors
    ///
    /// Fails, changing nothing, on an unsupported coding, on a body that is corrupt, cut or not in
    /// memory, and at the limit.
    pub fn decode_body(&mut self, limit: u64) -> Result<(), BadResponse<DecodeError>> {
        let coding = self.content_coding()?;
        with_scratch(|decoded| {
            let absent = || DecodeError::NotInMemory(self.parts.body.absence());
            let body = self.try_body().ok_or_else(absent)?;
            if coding != Coding::Identity || body.len() as u64 > limit {
                coding::decode(coding, limit, body, decoded)?;
                self.parts.set_coded(Coding::Identity, decoded);
            }
            Ok(())
        })
        .map_err(BadResponse)
    }

    /// What undoes its codings for a client, or `None` if the body stays as it is. A part of a coded body
    /// cannot be decoded, and a coding that this build lacks is left in place.
    pub(crate) fn decoders(&self, limit: u64) -> Option<DecoderChain> {
        if self.status() == StatusCode::PARTIAL_CONTENT {
            return None;
        }
        DecoderChain::new(self.headers().get_all_bytes("content-encoding"), limit)
    }

    /// Runs the body through its [`decoders`](Self::decoders).
    pub(crate) fn decompress(&mut self, limit: u64) -> Result<(), DecodeError> {
        let decoders = self.decoders(limit).filter(|_| !self.body().is_empty());
        let Some(decoders) = decoders else { return Ok(()) };
        with_scratch(|decoded| {
            decoders.decode(self.body(), decoded)?;
            self.set_body(decoded).mark_decoded();
            Ok(())
        })
    }

    /// Removes the fields that describe the coded bytes.
    pub(crate) fn mark_decoded(&mut self) {
        self.headers_mut().remove("content-encoding");
        self.headers_mut().remove("content-length");
    }

    /// Whether `Content-Encoding` names a compression. Some servers put a charset or `none` there.
    #[cfg(any(feature = "json", feature = "charset"))]
    pub(crate) fn is_compressed(&self) -> bool {
        ["gzip", "x-gzip", "deflate", "br", "zstd", "compress"]
            .iter()
            .any(|coding| self.headers().has_token("content-encoding", coding))
    }
}

/// Negotiation.
impl Request {
    /// Whether `Accept-Encoding` allows the coding `name`, itself or through `*`, with a weight
    /// above zero. Without that field only `identity` is allowed.
    pub fn accepts_encoding(&self, name: &str) -> bool {
        self.encoding_weight(name) > 0
    }

    /// The weight that `Accept-Encoding` gives the coding `name`, from 0 (refused) to 1000.
    pub fn encoding_weight(&self, name: &str) -> u16 {
        coding::weight(self.headers().get_all_bytes("accept-encoding"), name)
    }

    /// The coding that `Accept-Encoding` weighs highest among those `offered`; of equals, the one
    /// offered first. `None` if it allows none of them.
    pub fn preferred_encoding(&self, offered: &[Coding]) -> Option<Coding> {
        let weighed = offered.iter().map(|&coding| (coding, self.encoding_weight(coding.as_str())));
        let best = weighed.rev().max_by_key(|&(_, weight)| weight);
        best.filter(|&(_, weight)| weight > 0).map(|(coding, _)| coding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn too_large<T>(limit: u64) -> Result<T, BadResponse<DecodeError>> {
        Err(BadResponse(DecodeError::TooLarge { limit }))
    }

    #[test]
    fn a_body_is_decoded_under_its_limit() {
        for &coding in Coding::ALL {
            let mut response = Response::new();
            response.set_body([b'x'; 500]).set_content_length(500);
            response.encode_body(coding, Level::Default).encode_body(coding, Level::Default);
            assert_eq!(response.content_coding(), Ok(coding));
            assert_eq!(response.content_length(), response.body_len());

            assert_eq!(response.decode_body(499), too_large(499));
            response.decode_body(500).unwrap();
            assert_eq!((response.body(), response.content_length()), (&[b'x'; 500][..], Some(500)));
            assert!(!response.headers().contains("content-encoding"));
            assert_eq!(response.decode_body(9), too_large(9));
        }
    }

    #[cfg(feature = "gzip")]
    #[test]
    fn weights_choose_a_coding_and_the_offer_breaks_ties() {
        let cases = [
            ("deflate, gzip", Some(Coding::Gzip)),
            ("gzip;q=0.5, *", Some(Coding::Deflate)),
            ("br, gzip;q=0", None),
        ];
        for (accepted, expected) in cases {
            let mut request = Request::new();
            request.set_header("Accept-Encoding", accepted);
            assert_eq!(request.preferred_encoding(&[Coding::Gzip, Coding::Deflate]), expected);
            assert_eq!(request.accepts_encoding("gzip"), expected.is_some());
        }
    }
}
