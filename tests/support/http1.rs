//! Reading HTTP/1 strictly, with none of the crate's code, for the raw client and the mocks.
//!
//! A stream that ends too soon is an error. Anything malformed is a panic.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// The value of a field that may appear once at most.
pub fn field<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let fields = head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let mut values = fields.filter(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1);
    let value = values.next()?;
    assert_eq!(values.next(), None, "{name} is repeated in {head:?}");
    Some(value.strip_prefix(' ').unwrap_or(value))
}

/// The lines before the next empty one: a head, or trailers.
pub async fn section(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut section = String::new();
    while let Some(line) = Some(line(stream).await?).filter(|line| line != "\r\n") {
        section += &line;
    }
    Ok(section)
}

/// The body and the trailers that follow `head`, or `None` if it has no field that frames them.
pub async fn body(
    stream: &mut BufReader<impl AsyncRead + Unpin>,
    head: &str,
) -> io::Result<Option<(String, String)>> {
    Ok(match (field(head, "content-length"), field(head, "transfer-encoding")) {
        (None, None) => None,
        (Some(len), None) => Some((text(stream, len.parse().unwrap()).await?, String::new())),
        (None, Some("chunked")) => Some(chunks(stream).await?),
        _ => panic!("unsound framing in {head:?}"),
    })
}

/// The rest of a chunked body, and its trailers.
pub async fn chunks(
    stream: &mut BufReader<impl AsyncRead + Unpin>,
) -> io::Result<(String, String)> {
    let mut body = String::new();
    while let Some(chunk) = Some(chunk(stream).await?).filter(|chunk| !chunk.is_empty()) {
        body += &chunk;
    }
    Ok((body, section(stream).await?))
}

/// The next chunk, which is empty if it is the last.
pub async fn chunk(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<String> {
    let size = usize::from_str_radix(line(stream).await?.trim_end(), 16).unwrap();
    let chunk = text(stream, size).await?;
    if size > 0 {
        assert_eq!(line(stream).await?, "\r\n");
    }
    Ok(chunk)
}

pub async fn text(
    stream: &mut BufReader<impl AsyncRead + Unpin>,
    len: usize,
) -> io::Result<String> {
    Ok(String::from_utf8(bytes(stream, len).await?).unwrap())
}

pub async fn bytes(
    stream: &mut BufReader<impl AsyncRead + Unpin>,
    len: usize,
) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn line(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line).await?;
    match line.ends_with("\r\n") {
        true => Ok(line),
        false => Err(io::Error::other(format!("no CRLF after {line:?}"))),
    }
}
