//! Splitting a URI reference into checked, borrowed parts (RFC 3986 §3).
//!
//! Nothing is stored until all of it has passed, so a failed setter changes nothing.

use std::net::Ipv6Addr;

use std::fmt;

use crate::message::percent::{HOST, UNRESERVED};
use crate::message::text::split_at_first;

pub(super) struct Reference<'a> {
    pub(super) scheme: Option<&'a str>,
    pub(super) authority: Option<Authority<'a>>,
    pub(super) path: &'a [u8],
    pub(super) query: Option<&'a [u8]>,
    pub(super) fragment: Option<&'a [u8]>,
}

pub(super) struct Authority<'a> {
    pub(super) userinfo: Option<&'a [u8]>,
    pub(super) host: &'a str,
    pub(super) port: Option<u16>,
}

impl<'a> Reference<'a> {
    /// Splits any reference, absolute or relative. A scheme must come with an authority.
    pub(super) fn parse(input: &'a [u8]) -> Result<Self, UriError> {
        let mut parts = Self::of_target(input);
        if let (scheme, Some(rest)) = split_at_first(parts.path, b':')
            && let Ok(scheme) = check_scheme(scheme)
        {
            parts.scheme = Some(scheme);
            parts.path = rest;
        }
        if let Some(rest) = parts.path.strip_prefix(b"//") {
            let (authority, _) = split_at_first(rest, b'/');
            parts.authority = Some(Authority::parse(authority)?);
            parts.path = &rest[authority.len()..];
        } else if parts.scheme.is_some() {
            // `localhost:8080` has the shape of a scheme and a path, but lacks the former.
            let is_port = parts.path.first().is_some_and(u8::is_ascii_digit);
            return Err(if is_port { UriError::MissingScheme } else { UriError::MissingHost });
        }
        Ok(parts)
    }

    /// Splits a reference that starts with its path, even if that starts with `//`.
    pub(super) fn of_target(input: &'a [u8]) -> Self {
        let (rest, fragment) = split_at_first(input, b'#');
        let (path, query) = split_at_first(rest, b'?');
        Self { scheme: None, authority: None, path, query, fragment }
    }
}

impl<'a> Authority<'a> {
    pub(super) fn parse(input: &'a [u8]) -> Result<Self, UriError> {
        let (userinfo, rest) = match memchr::memrchr(b'@', input) {
            Some(at) => (Some(&input[..at]), &input[at + 1..]),
            None => (None, input),
        };
        // Browsers end the authority at a backslash, and so would see another host than we do.
        if userinfo.is_some_and(|userinfo| userinfo.contains(&b'\\')) {
            return Err(UriError::InvalidUserinfo);
        }
        let rest = str::from_utf8(rest).map_err(|_| UriError::InvalidHost)?;
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if !rest.ends_with(']') => (host, port),
            _ => (rest, ""),
        };
        check_host(host)?;
        Ok(Self { userinfo, host, port: parse_port(port)? })
    }

    /// Parses `host[:port]`.
    pub(super) fn parse_without_userinfo(input: &'a [u8]) -> Result<Self, UriError> {
        let authority = Self::parse(input)?;
        if authority.userinfo.is_some() { Err(UriError::InvalidUserinfo) } else { Ok(authority) }
    }
}

pub(super) fn check_scheme(scheme: &[u8]) -> Result<&str, UriError> {
    let valid = scheme.first().is_some_and(u8::is_ascii_alphabetic)
        && scheme.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
    str::from_utf8(scheme).ok().filter(|_| valid).ok_or(UriError::InvalidScheme)
}

fn check_host(host: &str) -> Result<(), UriError> {
    let valid = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(literal) => is_ipv6(literal),
        None if host.is_empty() => return Err(UriError::MissingHost),
        None => host.bytes().all(|byte| HOST.contains(byte)),
    };
    if valid { Ok(()) } else { Err(UriError::InvalidHost) }
}

/// An address, and perhaps a zone such as `%25eth0` (RFC 6874).
fn is_ipv6(literal: &str) -> bool {
    let is_zone = |zone: &str| !zone.is_empty() && zone.bytes().all(|b| UNRESERVED.contains(b));
    match literal.split_once("%25") {
        Some((address, zone)) => address.parse::<Ipv6Addr>().is_ok() && is_zone(zone),
        None => literal.parse::<Ipv6Addr>().is_ok(),
    }
}

fn parse_port(port: &str) -> Result<Option<u16>, UriError> {
    match port.as_bytes() {
        [] => Ok(None),
        [b'+', ..] => Err(UriError::InvalidPort),
        _ => port.parse().map(Some).map_err(|_| UriError::InvalidPort),
    }
}

/// Fails at the first byte that is `forbidden`.
pub(super) fn forbid(input: &[u8], forbidden: impl Fn(&u8) -> bool) -> Result<(), UriError> {
    input
        .iter()
        .position(forbidden)
        .map_or(Ok(()), |offset| Err(UriError::ForbiddenByte { offset }))
}

/// Why a URI was refused. It quotes nothing from the input, which may hold a password.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum UriError {
    /// The input is neither a URL such as `http://host/` nor a target such as `/path`.
    MissingScheme,
    /// The scheme is not a letter followed by letters, digits, `+`, `-` or `.`.
    InvalidScheme,
    /// No host follows the scheme.
    MissingHost,
    /// The host is not a name in ASCII, an IPv4 address or an IPv6 address in brackets.
    InvalidHost,
    /// The port is not a number up to 65535, or a `CONNECT` target has none.
    InvalidPort,
    /// There is a user name or password where none may be, or one with a bare `\`.
    InvalidUserinfo,
    /// A scheme or a port was set on a bare target, where it would be lost.
    NoHostYet,
    /// The input holds a space or a control byte.
    ForbiddenByte {
        /// Where it is, counted in bytes from 0.
        offset: usize,
    },
}

impl fmt::Display for UriError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MissingScheme => "URI starts with neither a scheme such as `http://` nor `/`",
            Self::InvalidScheme => "URI has an invalid scheme",
            Self::MissingHost => "URI has no `//host` after its scheme",
            Self::InvalidHost if cfg!(feature = "idna") => {
                "URI has an invalid host; IPv6 needs brackets, and non-ASCII names need Punycode \
                 or `Uri::parse_lenient`"
            }
            Self::InvalidHost => {
                "URI has an invalid host; IPv6 needs brackets, and non-ASCII names need Punycode \
                 or the `idna` feature of zerohttp"
            }
            Self::InvalidPort => "URI needs a port from 0 to 65535 after its host",
            Self::InvalidUserinfo => "URI has a misplaced or unescaped user name or password",
            Self::NoHostYet => "URI has no host for a scheme or a port; call `set_host` first",
            Self::ForbiddenByte { offset } => {
                return write!(
                    f,
                    "URI has a space or control byte at offset {offset}; percent-encode it"
                );
            }
        })
    }
}

impl std::error::Error for UriError {}
