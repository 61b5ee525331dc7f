//! Serialising a request or a response.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Method, Version};
use tokio::io::AsyncWrite;

use crate::message::{Known, Parts, Request, Response, ResponseEncoder, end_body};
use crate::transport::{BodySink, BufferedIo, Outgoing, misuse, send_body};
use crate::wire::encode::{self, MethodKind, Target};

/// How much output is gathered before it is written.
const SLICE: usize = 64 * 1024;

impl Request {
    /// Appends the head, and says how the body follows it.
    fn encode_head(&self, out: &mut Vec<u8>) -> io::Result<Outgoing> {
        let framing = match self.body_len() {
            Some(_) => self.framing()?,
            None => self.parts.check().map_err(misuse).and_then(|()| self.stream_framing())?,
        };
        let (uri, authority) = (self.uri(), self.uri().authority());
        let target = match authority {
            Some(authority) if self.method() == Method::CONNECT => {
                Target::Authority { authority, default_port: uri.port_or_default() }
            }
            _ => Target::Origin(uri.target()),
        };
        encode::request_line(out, self.method(), target, self.version());
        let mut skip = Known::FRAMING;
        if let Some(authority) = authority {
            encode::host(out, authority);
            skip = skip | Known::HOST;
        } else if self.version() != Version::HTTP_10 && !self.headers().contains("host") {
            return Err(misuse("an HTTP/1.1 request needs a whole URL or a Host field"));
        }
        self.headers().encode(out, skip);
        encode::end_head(out, b"", framing);
        Ok(Outgoing::new(framing))
    }
}

impl Response {
    /// Appends the head, and says how the body follows it.
    fn encode_head(&self, out: &mut Vec<u8>) -> io::Result<Outgoing> {
        let len = self.body_len();
        // There is no request to go by. A response that declares a length for a body that it
        // leaves out is taken to answer HEAD.
        let omits_body = len == Some(0)
            && self.trailers().is_empty()
            && self.headers().known().has(Known::CONTENT_LENGTH);
        let method = if omits_body { MethodKind::Head } else { MethodKind::Other };
        let head = ResponseEncoder::new(self, method, Version::HTTP_11, len).map_err(misuse)?;
        head.write_bare(out);
        Ok(Outgoing::new(head.body()))
    }
}

macro_rules! writing_methods {
    ($message:ty) => {
        /// Serialising, for [`MessageReader`](crate::MessageReader) or any other parser. The only
        /// fields added are the one that frames the body, and a request's `Host` from its URL.
        /// Each fails on a [refused field](crate::Headers#refused-fields).
        impl $message {
            /// The head as it goes on the wire, with its empty line.
            pub fn head_to_bytes(&self) -> io::Result<Vec<u8>> {
                let mut head = Vec::new();
                self.encode_head(&mut head).map(|_| head)
            }

            /// The whole message as it goes on the wire. Fails unless the body is in memory.
            pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
                let body = self.try_body().ok_or_else(|| misuse(self.parts.body.absence()))?;
                let mut io = BufferedIo::default();
                let mut outgoing = self.encode_head(&mut io.output)?;
                outgoing.encode(&mut io.output, body)?;
                end_body(&mut io.output, outgoing, self.trailers()).map(|()| io.output)
            }

            /// Writes the whole message to `stream`, and flushes that. A body that is a reader is
            /// used up. After an error or a dropped future, part of it may have been written.
            pub async fn write_to(
                &mut self,
                stream: &mut (impl AsyncWrite + Unpin),
            ) -> io::Result<()> {
                self.parts.body.check().map_err(misuse)?;
                let mut io = BufferedIo::default();
                let outgoing = self.encode_head(&mut io.output)?;
                Sink { stream, io, outgoing }.send(&mut self.parts).await
            }
        }
    };
}

writing_methods!(Request);
writing_methods!(Response);

struct Sink<'a, W> {
    stream: &'a mut W,
    io: BufferedIo,
    outgoing: Outgoing,
}

impl<W: AsyncWrite + Unpin> Sink<'_, W> {
    async fn send(mut self, parts: &mut Parts) -> io::Result<()> {
        if self.outgoing != Outgoing::Discard {
            send_body(&mut parts.body, &mut self).await?;
            end_body(&mut self.io.output, self.outgoing, &parts.trailers)?;
        }
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut stream, output) = (Pin::new(&mut *self.stream), &mut self.io.output);
        while !output.is_empty() {
            match ready!(stream.as_mut().poll_write(cx, output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(output.drain(..written)),
            }
        }
        stream.poll_flush(cx)
    }
}

impl<W: AsyncWrite + Unpin> BodySink for Sink<'_, W> {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.io.output.len() >= SLICE {
            ready!(self.poll_flush(cx))?;
        }
        let bytes = &bytes[..bytes.len().min(SLICE)];
        Poll::Ready(self.outgoing.encode(&mut self.io.output, bytes).map(|()| bytes.len()))
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match self.poll_flush(cx) {
            Poll::Ready(flushed) => flushed,
            Poll::Pending => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[test]
    fn a_request_names_its_host_as_a_client_does() {
        let cases = [
            (Method::CONNECT, "https://a.test", "CONNECT a.test:443", "a.test"),
            (Method::CONNECT, "http://a.test", "CONNECT a.test:80", "a.test"),
            (Method::CONNECT, "https://a.test:81", "CONNECT a.test:81", "a.test:81"),
            (Method::CONNECT, "https://[fe80::1%25lo]", "CONNECT [fe80::1]:443", "[fe80::1]"),
            (Method::GET, "http://[fe80::1%25lo]:81/a", "GET /a", "[fe80::1]:81"),
        ];
        for (method, url, start, host) in cases {
            let mut request = Request::new();
            request.set_method(method).set_uri(url).unwrap();
            let wire = String::from_utf8(request.to_bytes().unwrap()).unwrap();
            assert_eq!(wire, format!("{start} HTTP/1.1\r\nHost: {host}\r\n\r\n"));
        }
    }

    #[test]
    fn a_response_is_framed_as_a_server_does() {
        let cases = [
            (200, "hi", "9", "Content-Length: 2\r\n\r\nhi"),
            (200, "hi", "many", "Content-Length: 2\r\n\r\nhi"),
            (200, "", "9", "Content-Length: 9\r\n\r\n"),
            (204, "hi", "9", "\r\n"),
            (205, "hi", "9", "Content-Length: 0\r\n\r\n"),
            (205, "", "9", "Content-Length: 0\r\n\r\n"),
            (304, "hi", "9", "Content-Length: 9\r\n\r\n"),
        ];
        for (code, body, declared, rest) in cases {
            let mut response = Response::new();
            response.set_status(StatusCode::from_u16(code).unwrap()).set_body(body);
            let wire = response.set_header("Content-Length", declared).to_bytes().unwrap();
            assert_eq!(
                str::from_utf8(&wire).unwrap().split_once("\r\n").unwrap().1,
                rest,
                "{code}"
            );
        }
    }
}
