//! The first line of a message: the request line (RFC 9112 §3) or the status line (§4).

use http::{Method, StatusCode, Version};

use crate::wire::scan::{BASELINE, BLANK, Scan};
use crate::wire::syntax::{is_whitespace, parse_decimal, token_len};
use crate::wire::{ProtocolError, Span};

/// A request line that has been checked. The method is what comes before the target.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestLine {
    pub target: Span,
    pub version: Version,
}

impl RequestLine {
    /// Checks `line`, which holds no control byte but tabs.
    pub fn parse(line: &[u8]) -> Result<Self, ProtocolError> {
        let start = method_len(line)? + 1;
        let Some((before, [b' ', version @ ..])) = line.split_last_chunk::<9>() else {
            return Err(ProtocolError::InvalidRequestLine);
        };
        let version = parse_version(version, ProtocolError::InvalidRequestLine)?;
        let target = match before.get(start..) {
            None | Some([]) => return Err(ProtocolError::InvalidRequestLine),
            Some(target) => target,
        };
        // Any visible byte passes: browsers and curl leave `[]{}|^` and UTF-8 unescaped.
        if BASELINE.find(line, start, BLANK) != Some(before.len())
            || !suits(&line[..start - 1], target)
        {
            return Err(ProtocolError::InvalidTarget);
        }
        Ok(Self { target: Span::between(start, before.len()), version })
    }

    /// The method. Allocates for an extension method of more than 15 bytes.
    pub fn method(self, input: &[u8]) -> Result<Method, ProtocolError> {
        let name = &input[..self.target.start as usize - 1];
        Method::from_bytes(name).map_err(|_| ProtocolError::InvalidMethod)
    }

    /// Refuses an unfinished line whose first bytes show that it is not HTTP.
    #[cold]
    pub fn check_start(input: &[u8]) -> Result<(), ProtocolError> {
        // A bounded look keeps a line that arrives byte by byte linear.
        let start = &input[..input.len().min(32)];
        match (token_len(start), start) {
            (_, []) | (0, [b'\r']) => Ok(()),
            (_, [TLS_HANDSHAKE, ..]) => Err(ProtocolError::UnexpectedTls),
            (0, _) => Err(ProtocolError::InvalidMethod),
            (len, _) => match start.get(len) {
                None | Some(b' ' | b'\r' | b'\n') => Ok(()),
                Some(_) => Err(ProtocolError::InvalidMethod),
            },
        }
    }
}

/// The first byte of a TLS record that opens a connection, and of one that refuses it.
const TLS_HANDSHAKE: u8 = 0x16;
const TLS_ALERT: u8 = 0x15;

fn method_len(line: &[u8]) -> Result<usize, ProtocolError> {
    let len = token_len(line);
    match (len, line.get(len)) {
        (1.., Some(b' ')) => Ok(len),
        (1.., None) => Err(ProtocolError::InvalidRequestLine),
        _ => Err(ProtocolError::InvalidMethod),
    }
}

/// Whether `method` allows this form of target (RFC 9112 §3.2). The URI parser checks the rest.
fn suits(method: &[u8], target: &[u8]) -> bool {
    match target {
        b"*" => method == b"OPTIONS",
        [b'/', ..] => method != b"CONNECT",
        _ => true,
    }
}

/// A status line that has been checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct StatusLine {
    pub version: Version,
    pub status: StatusCode,
    pub reason: Span,
}

impl StatusLine {
    /// Checks `line`, allowing any whitespace between its parts and no reason (RFC 9112 §4).
    pub fn parse(line: &[u8]) -> Result<Self, ProtocolError> {
        const MALFORMED: ProtocolError = ProtocolError::InvalidStatusLine;

        let (version, rest) = line.split_first_chunk().ok_or(MALFORMED)?;
        let version = parse_version(&version.map(|it: u8| it.to_ascii_uppercase()), MALFORMED)?;
        let (code, reason) = rest.trim_ascii_start().split_first_chunk::<3>().ok_or(MALFORMED)?;
        if !is_whitespace(rest[0]) || reason.first().is_some_and(|&byte| !is_whitespace(byte)) {
            return Err(MALFORMED);
        }
        let code = parse_decimal(code).ok_or(MALFORMED)?;
        let status = StatusCode::from_u16(code as u16).map_err(|_| MALFORMED)?;
        let reason = Span::trimmed(line, line.len() - reason.len(), line.len());
        Ok(Self { version, status, reason })
    }

    /// Refuses an unfinished line whose first bytes show that it is not HTTP.
    #[cold]
    pub fn check_start(input: &[u8]) -> Result<(), ProtocolError> {
        match input {
            [TLS_ALERT | TLS_HANDSHAKE, ..] => Err(ProtocolError::UnexpectedTls),
            // The length of a SETTINGS frame starts so.
            [0, ..] => Err(ProtocolError::UnexpectedHttp2),
            [b'\r'] => Ok(()),
            _ if input
                .iter()
                .zip(b"HTTP/")
                .all(|(got, expected)| got.eq_ignore_ascii_case(expected)) =>
            {
                Ok(())
            }
            _ => Err(ProtocolError::InvalidStatusLine),
        }
    }
}

/// A higher minor version is read as the highest that we know (RFC 9110 §2.5).
#[inline]
fn parse_version(text: &[u8; 8], malformed: ProtocolError) -> Result<Version, ProtocolError> {
    match text.strip_prefix(b"HTTP/") {
        Some(b"1.0") => Ok(Version::HTTP_10),
        Some([b'1', b'.', b'1'..=b'9']) => Ok(Version::HTTP_11),
        Some([b'0'..=b'9', b'.', b'0'..=b'9']) => Err(ProtocolError::UnsupportedVersion),
        _ => Err(malformed),
    }
}
