//! A tunnel through a proxy: by HTTP's `CONNECT` (RFC 9110 §9.3.6), or by SOCKS5 (RFC 1928) with a user
//! name and password (RFC 1929).

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;

use http::{Method, StatusCode, Version};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::client::Destination;
use crate::message::Response;
use crate::transport::{BufferedIo, ResponseReader, Stream};
use crate::wire::encode::{self, Target};
use crate::wire::{Framing, HeadLimits};

/// Asks the proxy at the end of `stream` for a tunnel. `lines` are further field lines.
pub(super) async fn open_http(
    stream: Stream,
    to: &Destination,
    lines: &[u8],
) -> io::Result<Stream> {
    let mut io = BufferedIo::new(stream);
    let authority = &to.to_string();
    let target = Target::Authority { authority, default_port: to.port() };
    encode::request_line(&mut io.output, &Method::CONNECT, target, Version::HTTP_11);
    encode::host(&mut io.output, authority);
    encode::end_head(&mut io.output, lines, Framing::None);
    poll_fn(|cx| io.poll_flush(cx)).await?;

    let mut reader = ResponseReader::default();
    let mut response = Response::new();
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

// The codes of SOCKS5.
const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub(super) type Credentials = (Vec<u8>, Vec<u8>);

/// Asks a SOCKS5 proxy for a tunnel.
pub(super) async fn open_socks(
    stream: &mut Stream,
    to: &Destination,
    credentials: Option<&Credentials>,
) -> io::Result<()> {
    authenticate(stream, credentials).await?;

    let mut request = vec![VERSION, CONNECT, 0];
    match to.ip() {
        Some(IpAddr::V4(ip)) => request.extend([IPV4].into_iter().chain(ip.octets())),
        Some(IpAddr::V6(ip)) => request.extend([IPV6].into_iter().chain(ip.octets())),
        None => {
            request.push(NAME);
            push_counted(&mut request, to.host().as_bytes())?;
        }
    }
    request.extend(to.port().to_be_bytes());
    let [_, code] = ask(stream, &request).await?;
    if code != 0 {
        return Err(io::Error::new(io::ErrorKind::HostUnreachable, refusal(code)));
    }

    let bound_len = match stream.read_u16().await?.to_be_bytes() {
        [_, IPV4] => 4,
        [_, IPV6] => 16,
        [_, NAME] => usize::from(stream.read_u8().await?),
        _ => return Err(not_socks()),
    };
    stream.read_exact(&mut vec![0; bound_len + 2]).await.map(drop)
}

async fn authenticate(stream: &mut Stream, credentials: Option<&Credentials>) -> io::Result<()> {
    let greeting: &[u8] = match credentials {
        None => &[VERSION, 1, NO_AUTHENTICATION],
        Some(_) => &[VERSION, 2, NO_AUTHENTICATION, PASSWORD],
    };
    match (ask(stream, greeting).await?, credentials) {
        ([VERSION, NO_AUTHENTICATION], _) => Ok(()),
        ([VERSION, PASSWORD], Some((user, password))) => {
            let mut request = vec![1];
            push_counted(&mut request, user)?;
            push_counted(&mut request, password)?;
            match ask(stream, &request).await? {
                [_, 0] => Ok(()),
                _ => Err(io::Error::other("the user name or password was refused")),
            }
        }
        ([VERSION, _], _) => Err(io::Error::other("it needs credentials, or others than these")),
        _ => Err(not_socks()),
    }
}

/// Sends `request`, and reads the two bytes that every reply starts with.
async fn ask(stream: &mut Stream, request: &[u8]) -> io::Result<[u8; 2]> {
    stream.write_all(request).await?;
    stream.flush().await?;
    Ok(stream.read_u16().await?.to_be_bytes())
}

fn push_counted(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    let too_long = |_| io::Error::other("SOCKS5 limits names and passwords to 255 bytes");
    out.push(u8::try_from(bytes.len()).map_err(too_long)?);
    out.extend_from_slice(bytes);
    Ok(())
}

fn refusal(code: u8) -> &'static str {
    match code {
        2 => "its rules do not allow the connection",
        3 => "the network is unreachable from there",
        4 => "the host is unreachable from there",
        5 => "the host refused the connection",
        6 => "the connection timed out there",
        7 => "it does not support CONNECT",
        8 => "it does not support this kind of address",
        _ => "it reported a general failure",
    }
}

fn not_socks() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the reply is not SOCKS5")
}
