//! A second reading of whole messages: httparse for heads, and the plainest code for the rest.
//!
//! It accepts more than zerohttp does. What zerohttp accepts, it must read in the same way.

use httparse::{EMPTY_HEADER, Header, Status};

use crate::Fields;

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Message {
    /// The method and the target, or the status code.
    pub start: Vec<u8>,
    pub fields: Fields,
    /// `None` if it is cut short or malformed.
    pub body: Option<Vec<u8>>,
}

impl Message {
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        field(&self.fields, name)
    }

    fn take_body(&mut self, input: &mut &[u8], until_close: bool) {
        self.body = if self.field("transfer-encoding").is_some() {
            dechunk(input).filter(|_| skip_trailers(input).is_some())
        } else if let Some(length) = self.field("content-length") {
            let len = str::from_utf8(length).ok().and_then(|text| text.parse::<usize>().ok());
            len.and_then(|len| input.split_off(..len)).map(Vec::from)
        } else if until_close {
            Some(std::mem::take(input).to_vec())
        } else {
            Some(Vec::new())
        };
    }
}

/// Takes a request from the front of `input`, if httparse can read its head.
pub fn request(input: &mut &[u8]) -> Option<Message> {
    let mut headers = [EMPTY_HEADER; 128];
    let mut head = httparse::Request::new(&mut headers);
    let Ok(Status::Complete(len)) = head.parse(input) else { return None };
    let start = format!("{} {}", head.method?, head.path?).into();
    let mut message = Message { start, fields: copy(head.headers), body: None };
    *input = &input[len..];
    message.take_body(input, false);
    Some(message)
}

/// Takes a response from the front of `input`, if httparse can read its head.
pub fn response(input: &mut &[u8], may_have_body: bool) -> Option<Message> {
    let mut headers = [EMPTY_HEADER; 140];
    let mut head = httparse::Response::new(&mut headers);
    let Ok(Status::Complete(len)) = head.parse(input) else { return None };
    let (code, fields) = (head.code?, copy(head.headers));
    let mut message = Message { start: code.to_string().into(), fields, body: Some(Vec::new()) };
    *input = &input[len..];
    if may_have_body && !matches!(code, ..200 | 204 | 304) {
        message.take_body(input, true);
    }
    Some(message)
}

/// Takes chunks from the front of `input`, up to and including the last one's line.
pub fn dechunk(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let Ok(Status::Complete((len, size))) = httparse::parse_chunk_size(input) else {
            return None;
        };
        let (line, rest) = input.split_at(len);
        // httparse lets a bare LF pass within an extension.
        if line[..len - 1].contains(&b'\n') {
            return None;
        }
        *input = rest;
        if size == 0 {
            return Some(body);
        }
        body.extend_from_slice(input.split_off(..usize::try_from(size).ok()?)?);
        *input = input.strip_prefix(b"\r\n")?;
    }
}

fn skip_trailers(input: &mut &[u8]) -> Option<()> {
    loop {
        let end = input.iter().position(|&byte| byte == b'\n')?;
        if let b"\n" | b"\r\n" = input.split_off(..=end)? {
            return Some(());
        }
    }
}

pub fn copy(headers: &[Header<'_>]) -> Fields {
    headers.iter().map(|header| (header.name.into(), header.value.into())).collect()
}

pub fn field<'a>(fields: &'a Fields, name: &str) -> Option<&'a [u8]> {
    let is_named = |other: &[u8]| other.eq_ignore_ascii_case(name.as_bytes());
    fields.iter().find(|(other, _)| is_named(other)).map(|(_, value)| &value[..])
}

pub fn is_token(bytes: &[u8]) -> bool {
    let is_token_byte =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    !bytes.is_empty() && bytes.iter().all(is_token_byte)
}

/// Undoes percent-escapes, and leaves broken ones as they are.
pub fn percent_decode(mut input: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut decoded = Vec::new();
    while let [first, rest @ ..] = input {
        input = match (first, rest.first().and_then(digit), rest.get(1).and_then(digit)) {
            (b'%', Some(high), Some(low)) => {
                decoded.push((high * 16 + low) as u8);
                &rest[2..]
            }
            _ => {
                decoded.push(*first);
                rest
            }
        };
    }
    decoded
}

/// The decoded names that a raw path comes to (RFC 3986 §5.2.4).
pub fn segments(path: &[u8]) -> Vec<Vec<u8>> {
    let mut segments = Vec::new();
    for segment in path.split(|&byte| byte == b'/').map(percent_decode) {
        match &segment[..] {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments
}
