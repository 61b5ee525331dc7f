//! The header of HAProxy's PROXY protocol, in which a load balancer names the client that it
//! relays. Version 1 is a line of text and version 2 is binary.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::parse_decimal;

const TEXT_SIGNATURE: &[u8] = b"PROXY ";
const BINARY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// No header of either version is shorter than `PROXY UNKNOWN` and CRLF.
const MIN_LEN: usize = 15;
const MAX_TEXT_LEN: usize = 107;
/// The signature, the command, the family and the length of the rest.
const BINARY_PREFIX_LEN: usize = 16;

/// What the front of a connection's input is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProxyStep {
    /// The header goes on for at least this many bytes. A caller that reads no more than that
    /// never takes a byte of what follows it.
    NeedMore(usize),
    /// A whole header.
    Header {
        /// Its length in bytes.
        len: usize,
        /// `None` for a balancer's own connection, and for a client that is not on TCP.
        relayed: Option<Relayed>,
    },
}

/// The two ends of the connection that a balancer relays.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Relayed {
    /// The client.
    pub source: SocketAddr,
    /// What the client connected to.
    pub destination: SocketAddr,
}

/// Why a PROXY header was refused.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ProxyError {
    /// The input starts with something else.
    Missing,
    /// A text header has no CRLF within its 107 bytes, or has a bare LF.
    Unterminated,
    /// The version, the command or the address family is not a known one.
    Unsupported,
    /// An address or a port is missing or malformed.
    InvalidAddress,
}

impl ProxyStep {
    /// Says what the front of `input` is. Each call takes a bounded time, so it needs no state.
    pub fn parse(input: &[u8]) -> Result<Self, ProxyError> {
        let may_be = |signature: &[u8]| input.iter().zip(signature).all(|(a, b)| a == b);
        match input {
            [] => Ok(Self::NeedMore(MIN_LEN)),
            _ if may_be(TEXT_SIGNATURE) => text(input),
            _ if may_be(BINARY_SIGNATURE) => binary(input),
            _ => Err(ProxyError::Missing),
        }
    }
}

fn text(input: &[u8]) -> Result<ProxyStep, ProxyError> {
    let input = &input[..input.len().min(MAX_TEXT_LEN)];
    let Some(end) = memchr::memchr(b'\n', input) else {
        return match input.len() {
            MAX_TEXT_LEN => Err(ProxyError::Unterminated),
            len => Ok(ProxyStep::NeedMore(MIN_LEN.saturating_sub(len).max(1))),
        };
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(ProxyError::Unterminated)?;
    let mut words = line.split(|&byte| byte == b' ').skip(1);
    let relayed = match words.next() {
        Some(b"UNKNOWN") => None,
        Some(b"TCP4") => Some(text_ends::<Ipv4Addr>(words).ok_or(ProxyError::InvalidAddress)?),
        Some(b"TCP6") => Some(text_ends::<Ipv6Addr>(words).ok_or(ProxyError::InvalidAddress)?),
        _ => return Err(ProxyError::Unsupported),
    };
    Ok(ProxyStep::Header { len: end + 1, relayed })
}

/// Two addresses, two ports, and nothing more.
fn text_ends<'a, Ip>(mut words: impl Iterator<Item = &'a [u8]>) -> Option<Relayed>
where
    Ip: std::str::FromStr + Into<IpAddr>,
{
    let mut ip = || str::from_utf8(words.next()?).ok()?.parse::<Ip>().ok();
    let source = ip()?;
    let destination = ip()?;
    let mut port = || match words.next()? {
        // A leading zero is forbidden, since some would read the number as octal.
        [b'0', _, ..] => None,
        digits => u16::try_from(parse_decimal(digits)?).ok(),
    };
    let source = (source, port()?).into();
    let destination = (destination, port()?).into();
    words.next().is_none().then_some(Relayed { source, destination })
}

fn binary(input: &[u8]) -> Result<ProxyStep, ProxyError> {
    type ReadEnds = fn(&[u8]) -> Option<Relayed>;
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    let Some(&[.., command, family, high, low]) = input.first_chunk::<BINARY_PREFIX_LEN>() else {
        return Ok(ProxyStep::NeedMore(BINARY_PREFIX_LEN - input.len()));
    };
    let ends: Option<ReadEnds> = match (command, family) {
        (PROXY, 0x11) => Some(binary_ends::<4>),
        (PROXY, 0x21) => Some(binary_ends::<16>),
        // A health check; or an unspecified family, UDP or a Unix socket.
        (LOCAL, _) | (PROXY, 0x00 | 0x12 | 0x22 | 0x31 | 0x32) => None,
        _ => return Err(ProxyError::Unsupported),
    };
    let len = BINARY_PREFIX_LEN + usize::from(u16::from_be_bytes([high, low]));
    let Some(rest) = input.get(BINARY_PREFIX_LEN..len) else {
        return Ok(ProxyStep::NeedMore(len - input.len()));
    };
    let relayed = ends.map(|ends| ends(rest).ok_or(ProxyError::InvalidAddress)).transpose()?;
    Ok(ProxyStep::Header { len, relayed })
}

/// Two addresses of `N` bytes and two ports. The extensions that may follow are skipped.
fn binary_ends<const N: usize>(bytes: &[u8]) -> Option<Relayed>
where
    IpAddr: From<[u8; N]>,
{
    let (&source, rest) = bytes.split_first_chunk::<N>()?;
    let (&destination, rest) = rest.split_first_chunk::<N>()?;
    let &[a, b, c, d] = rest.first_chunk()?;
    Some(Relayed {
        source: (source, u16::from_be_bytes([a, b])).into(),
        destination: (destination, u16::from_be_bytes([c, d])).into(),
    })
}

impl fmt::Display for ProxyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "a trusted proxy sent no PROXY header",
            Self::Unterminated => "the PROXY line does not end in CRLF within 107 bytes",
            Self::Unsupported => "the PROXY header has an unknown version, command or family",
            Self::InvalidAddress => "the PROXY header has a missing or malformed address or port",
        })
    }
}

impl std::error::Error for ProxyError {}

#[cfg(test)]
mod tests {
    use super::ProxyError::*;
    use super::*;

    fn v2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
        [BINARY_SIGNATURE, &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
    }

    #[test]
    fn no_cut_asks_for_a_byte_beyond_the_header() {
        let v4 = Some("192.0.2.1:0 198.51.100.2:443");
        let v6 = Some("[2001:db8::1]:65535 [::2]:80");
        let v4_bytes = [192, 0, 2, 1, 198, 51, 100, 2, 0, 0, 1, 187];
        let v6_ips = ["2001:db8::1", "::2"].map(|ip| ip.parse::<Ipv6Addr>().unwrap().octets());
        let cases = [
            (b"PROXY TCP4 192.0.2.1 198.51.100.2 0 443\r\n".to_vec(), v4),
            (b"PROXY TCP6 2001:DB8::1 ::2 65535 80\r\n".to_vec(), v6),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (format!("PROXY UNKNOWN {}\r\n", "x".repeat(91)).into_bytes(), None),
            (v2(0x21, 0x11, &v4_bytes), v4),
            (v2(0x21, 0x11, &[&v4_bytes[..], &[4, 1, 44], &[0; 300]].concat()), v4),
            (v2(0x21, 0x21, &[v6_ips.as_flattened(), &[255, 255, 0, 80]].concat()), v6),
            (v2(0x20, 0x11, &v4_bytes), None),
            (v2(0x20, 0x00, &[]), None),
            (v2(0x21, 0x31, &[0; 216]), None),
        ];
        for (header, expected) in cases {
            for cut in 0..header.len() {
                let step = ProxyStep::parse(&header[..cut]);
                let fits = |more| (1..=header.len() - cut).contains(&more);
                assert!(matches!(step, Ok(ProxyStep::NeedMore(more)) if fits(more)), "{header:?}");
            }
            let step = ProxyStep::parse(&[&header[..], b"GET / HTTP/1.1\r\n"].concat());
            let Ok(ProxyStep::Header { len, relayed }) = step else { panic!("{header:?}") };
            let ends = relayed.map(|it| format!("{} {}", it.source, it.destination));
            assert_eq!((len, ends.as_deref()), (header.len(), expected));
        }
    }

    #[test]
    fn bad_headers_name_their_fault() {
        let line = |rest: &str| format!("PROXY {rest}").into_bytes();
        let cases = [
            (b"G".to_vec(), Missing),
            (b"POST".to_vec(), Missing),
            (b"\r\nGET".to_vec(), Missing),
            (line("UNKNOWN\n"), Unterminated),
            (line(&format!("UNKNOWN {}\r\n", "x".repeat(92))), Unterminated),
            (line("UDP4 1.1.1.1 2.2.2.2 1 2\r\n"), Unsupported),
            (line("\r\n"), Unsupported),
            (line("TCP4 ::1 ::2 1 2\r\n"), InvalidAddress),
            (line("TCP6 1.1.1.1 2.2.2.2 1 2\r\n"), InvalidAddress),
            (line("TCP4 01.1.1.1 2.2.2.2 1 2\r\n"), InvalidAddress),
            (line("TCP4 1.1.1.1 2.2.2.2 01 2\r\n"), InvalidAddress),
            (line("TCP4 1.1.1.1 2.2.2.2 +1 2\r\n"), InvalidAddress),
            (line("TCP4 1.1.1.1 2.2.2.2 1 65536\r\n"), InvalidAddress),
            (line("TCP4 1.1.1.1 2.2.2.2 1 \r\n"), InvalidAddress),
            (line("TCP4 1.1.1.1 2.2.2.2 1 2 3\r\n"), InvalidAddress),
            (v2(0x11, 0x11, &[0; 12]), Unsupported),
            (v2(0x22, 0x11, &[0; 12]), Unsupported),
            (v2(0x21, 0x41, &[0; 12]), Unsupported),
            (v2(0x21, 0x11, &[0; 11]), InvalidAddress),
            (v2(0x21, 0x21, &[0; 35]), InvalidAddress),
        ];
        for (header, fault) in cases {
            assert_eq!(ProxyStep::parse(&header), Err(fault), "{}", header.escape_ascii());
        }
    }
}
