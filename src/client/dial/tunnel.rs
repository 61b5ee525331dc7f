//! A tunnel through an HTTP proxy (RFC 9110 §9.3.6).

use std::future::poll_fn;
use std::io;

use http::{Method, StatusCode, Version};

use crate::client::Destination;
use crate::message::Response;
use crate::transport::{BufferedIo, ResponseReader, Stream};
use crate::wire::encode::{self, Target};
use crate::wire::{Framing, HeadLimits};

/// Asks the proxy at the end of `stream` for a tunnel. `lines` are further field lines.
pub(super) async fn open(stream: Stream, to: &Destination, lines: &[u8]) -> io::Result<Stream> {
    let mut io = BufferedIo::new(stream);
    let authority = &to.to_string();
    let target = Target::Authority { authority, default_port: to.port() };
    encode::request_line(&mut io.output, &Method::CONNECT, target, Version::HTTP_11);
    encode::host(&mut io.output, authority);
    encode::end_head(&mut io.output, lines, Framing::None);
    poll_fn(|cx| io.poll_flush(cx)).await?;

    let (mut reader, mut response) = (ResponseReader::default(), Response::new());
    reader.expect(&Method::CONNECT);
    poll_fn(|cx| reader.poll_head(cx, &mut io, &mut response, HeadLimits::default())).await?;
    if !response.status().is_success() {
        let kind = match response.status() {
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => io::ErrorKind::PermissionDenied,
            _ => io::ErrorKind::HostUnreachable,
        };
        let cause = format!("CONNECT to {authority} was answered with {}", response.status());
        return Err(io::Error::new(kind, cause));
    }
    // In HTTP and TLS the client speaks first, so these bytes cannot be the origin's.
    if !io.input().is_empty() {
        return Err(io::Error::other("the answer to CONNECT had bytes behind it"));
    }
    Ok(io.stream)
}
