//! A gateway from HTTP/1 text to HTTP/2, on the `h2` crate. Through it, a test that is written in
//! HTTP/1 shows what the server does with the same messages over HTTP/2.
//!
//! It makes one request at a time. It closes when a stream is reset, and when either side does.

use std::fmt::Write as _;
use std::future::poll_fn;

use bytes::Bytes;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use http::{HeaderMap, HeaderName, StatusCode};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::io::{ReadHalf, WriteHalf};

use super::{Io, http1};

type Input = BufReader<ReadHalf<DuplexStream>>;

/// A stream that speaks HTTP/1, and leads to `server` over HTTP/2.
pub fn bridge(server: Box<dyn Io>) -> Box<dyn Io> {
    let (ours, theirs) = tokio::io::duplex(64 * 1024);
    tokio::spawn(async move {
        let (sender, mut connection) = h2::client::handshake(server).await.ok()?;
        let mut serving = std::pin::pin!(serve(sender, theirs));
        tokio::select! {
            biased;
            _ = &mut serving => return Some(()),
            _ = &mut connection => {}
        }
        drop(connection);
        // What has arrived is still passed on.
        tokio::time::timeout(std::time::Duration::ZERO, serving).await.ok()?
    });
    Box::new(ours)
}

async fn serve(mut sender: SendRequest<Bytes>, client: DuplexStream) -> Option<()> {
    let (input, mut output) = tokio::io::split(client);
    let mut input = BufReader::new(input);
    loop {
        let head = http1::section(&mut input).await.ok()?;
        let (line, fields) = head.split_once("\r\n")?;
        let [method, target, _] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let uri = format!("http://{}{target}", http1::field(&head, "host").unwrap_or("a"));
        let mut request = http::Request::builder().method(method).uri(uri).body(()).ok()?;
        *request.headers_mut() = header_map(fields);
        let is_chunked = http1::field(&head, "transfer-encoding").is_some();
        let len = http1::field(&head, "content-length").map_or(Ok(0), str::parse).ok()?;

        sender = sender.ready().await.ok()?;
        let (response, mut body) = sender.send_request(request, len == 0 && !is_chunked).ok()?;
        let mut answering = std::pin::pin!(answer(response, method == "HEAD", &mut output));
        let mut is_answered = false;
        {
            let mut uploading = std::pin::pin!(upload(&mut input, &mut body, len, is_chunked));
            tokio::select! {
                biased;
                answered = &mut answering => is_answered = answered.is_some(),
                uploaded = &mut uploading => uploaded?,
            }
            if is_answered {
                uploading.await?;
            }
        }
        if !is_answered {
            let left = async {
                while !input.fill_buf().await.ok()?.is_empty() {
                    std::future::pending::<()>().await;
                }
                None
            };
            tokio::select! {
                biased;
                answered = answering => answered?,
                left = left => left?,
            }
        }
        if http1::field(&head, "connection") == Some("close") {
            return None;
        }
    }
}

async fn upload(
    input: &mut Input,
    body: &mut SendStream<Bytes>,
    len: usize,
    is_chunked: bool,
) -> Option<()> {
    if !is_chunked {
        return pass(input, body, len, true).await;
    }
    loop {
        let mut line = String::new();
        input.read_line(&mut line).await.ok()?;
        match usize::from_str_radix(line.trim(), 16).ok()? {
            0 => break,
            size => pass(input, body, size, false).await?,
        }
        input.read_exact(&mut [0; 2]).await.ok()?;
    }
    _ = match header_map(&http1::section(input).await.ok()?) {
        trailers if trailers.is_empty() => body.send_data(Bytes::new(), true),
        trailers => body.send_trailers(trailers),
    };
    Some(())
}

/// Passes on `len` bytes as the window allows. Once the stream is closed they are thrown away.
async fn pass(
    input: &mut Input,
    body: &mut SendStream<Bytes>,
    mut len: usize,
    ends: bool,
) -> Option<()> {
    while len > 0 {
        let bytes = input.fill_buf().await.ok().filter(|bytes| !bytes.is_empty())?;
        let mut taken = bytes.len().min(len);
        body.reserve_capacity(taken);
        while body.capacity() == 0
            && matches!(poll_fn(|cx| body.poll_capacity(cx)).await, Some(Ok(_)))
        {}
        if body.capacity() > 0 {
            taken = taken.min(body.capacity());
            _ = body.send_data(Bytes::copy_from_slice(&bytes[..taken]), ends && taken == len);
        }
        input.consume(taken);
        len -= taken;
    }
    Some(())
}

async fn answer(
    mut response: ResponseFuture,
    is_head: bool,
    output: &mut WriteHalf<DuplexStream>,
) -> Option<()> {
    while let Some(Ok(interim)) = poll_fn(|cx| response.poll_informational(cx)).await {
        output
            .write_all((head(interim.status(), interim.headers()) + "\r\n").as_bytes())
            .await
            .ok()?;
    }
    let (parts, mut body) = response.await.ok()?.into_parts();
    let is_bodiless = is_head || matches!(parts.status.as_u16(), 204 | 304);
    let is_chunked = !is_bodiless && !parts.headers.contains_key("content-length");
    let end = if is_chunked { "Transfer-Encoding: chunked\r\n\r\n" } else { "\r\n" };
    output.write_all((head(parts.status, &parts.headers) + end).as_bytes()).await.ok()?;
    while let Some(data) = body.data().await {
        let data = data.ok()?;
        let size = format!("{:x}\r\n", data.len());
        match is_chunked && !data.is_empty() {
            true => output.write_all(&[size.as_bytes(), &data, b"\r\n"].concat()).await.ok()?,
            false => output.write_all(&data).await.ok()?,
        }
        _ = body.flow_control().release_capacity(data.len());
    }
    let trailers = body.trailers().await.ok()?.unwrap_or_default();
    let last = if is_chunked { format!("0\r\n{}\r\n", lines(&trailers)) } else { String::new() };
    output.write_all(last.as_bytes()).await.ok()
}

fn header_map(lines: &str) -> HeaderMap {
    let fields = lines.lines().filter_map(|line| line.split_once(':'));
    fields
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.trim().parse().unwrap()))
        .filter(|(name, _)| !["connection", "host", "transfer-encoding"].contains(&name.as_str()))
        .collect()
}

fn head(status: StatusCode, fields: &HeaderMap) -> String {
    format!("HTTP/1.1 {status}\r\n{}", lines(fields))
}

/// Each word of a name has a capital, as tests spell them.
fn lines(fields: &HeaderMap) -> String {
    fields.iter().fold(String::new(), |mut lines, (name, value)| {
        let words = name.as_str().split('-').map(|word| word[..1].to_uppercase() + &word[1..]);
        let value = String::from_utf8_lossy(value.as_bytes());
        _ = write!(lines, "{}: {value}\r\n", words.collect::<Vec<_>>().join("-"));
        lines
    })
}
