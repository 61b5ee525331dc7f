//! Reading the response to a request.

use std::io;
use std::task::{Context, Poll, ready};

use http::{Method, StatusCode};

use super::body::{self, ignore_missing_alert};
use super::{BufferedIo, Pipe};
use crate::message::{Headers, Response};
use crate::wire::{
    BodyDecoder, Field, Framing, HeadLimits, ProtocolError, ResponseParser, Strictness,
};

/// A peer that sends more interim responses than this is not going to send a final one.
const MAX_INTERIM: u8 = 100;

/// Reads the response to one request after another.
#[derive(Default)]
pub(crate) struct ResponseReader {
    parser: ResponseParser,
    fields: Vec<Field>,
    method: Method,
    interim: u8,
    /// `None` until the final head has arrived.
    after: Option<AfterResponse>,
    body: BodyDecoder,
}

/// What follows a response on its connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum AfterResponse {
    /// The response to another request.
    Another,
    /// A close.
    Close,
    /// A close, which is all that marks the end of the body.
    CloseEndsBody,
    /// Another protocol, or a tunnel.
    Upgrade,
}

impl ResponseReader {
    /// Gets ready for the response to a request with `method`.
    #[inline]
    pub(crate) fn expect(&mut self, method: &Method) {
        self.parser.reset();
        if self.method != *method {
            self.method = method.clone();
        }
        self.interim = 0;
        self.after = None;
    }

    /// Reads up to the end of the final head, which `response` becomes. Interim responses other
    /// than 101 are skipped (RFC 9110 §15.2), unless it [collects them](Response::collect_interims).
    #[inline]
    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        response: &mut Response,
        limits: HeadLimits,
    ) -> Poll<io::Result<()>> {
        // Most responses then come in one read, and a proxy passes them on whole.
        io.widen_input();
        while self.after.is_none() {
            if io.has_input()
                && let Some(len) = self.parse(io.input_mut(), response, limits)?
            {
                io.consume(len);
            } else if ready!(io.poll_fill(cx)).or_else(ignore_missing_alert)? == 0 {
                return Poll::Ready(Err(ProtocolError::IncompleteHead.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Takes one head from the front of `input` if a whole one is there, and returns its length.
    #[inline]
    pub(super) fn parse(
        &mut self,
        input: &mut [u8],
        response: &mut Response,
        limits: HeadLimits,
    ) -> io::Result<Option<usize>> {
        let Some(head) = self.parser.parse(input, &mut self.fields, limits, &self.method)? else {
            return Ok(None);
        };
        let switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
        if head.status.is_informational() && !switches {
            if let Some(interims) = response.interims() {
                let mut headers = Headers::new();
                headers.adopt(&input[..head.len], &mut self.fields);
                interims.push(head.status, headers);
            }
            return self.count_interim().map(|()| Some(head.len));
        }
        response.receive(&head, input, &mut self.fields);
        self.body = BodyDecoder::new(head.framing, Strictness::Lenient, limits);
        self.after = Some(match head.framing {
            _ if switches || (self.method == Method::CONNECT && head.status.is_success()) => {
                AfterResponse::Upgrade
            }
            Framing::UntilClose => AfterResponse::CloseEndsBody,
            _ if head.persistent => AfterResponse::Another,
            _ => AfterResponse::Close,
        });
        Ok(Some(head.len))
    }

    #[cold]
    fn count_interim(&mut self) -> io::Result<()> {
        if self.interim == MAX_INTERIM {
            let cause = format!("got more than {MAX_INTERIM} interim responses and no final one");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        self.interim += 1;
        Ok(())
    }

    /// Appends the next bytes of the body. See [`body::poll_read`].
    #[inline]
    pub(crate) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        limit: u64,
    ) -> Poll<io::Result<usize>> {
        body::poll_read(cx, io, &mut self.body, body, trailers, limit)
    }

    /// See [`body::poll_fill_pipe`].
    pub(crate) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        pipe: &mut Pipe,
    ) -> Poll<io::Result<usize>> {
        body::poll_fill_pipe(cx, io, &mut self.body, pipe, u64::MAX)
    }

    /// What will follow the response, once its head is there.
    pub(crate) fn after(&self) -> Option<AfterResponse> {
        self.after
    }

    /// Whether the response has been read to its end.
    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.after.is_some() && self.body.is_done()
    }

    /// The bytes of the body still to come, if the head declared a length.
    pub(crate) fn remaining(&self) -> Option<u64> {
        self.body.remaining()
    }

    /// Takes the body as whole where it stands.
    pub(crate) fn end_body(&mut self) {
        self.body = BodyDecoder::default();
    }

    pub(super) fn body_decoder(&mut self) -> &mut BodyDecoder {
        &mut self.body
    }
}
