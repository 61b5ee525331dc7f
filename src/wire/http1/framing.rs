//! What the fields of a head say about its body and its connection (RFC 9112 §6 and §9.3).

use http::{Method, StatusCode, Version};

use crate::wire::scan::{COMMON_HOST, DIGIT, Scan, array_at};
use crate::wire::syntax::{is_host, list_items, parse_decimal};
use crate::wire::{Field, ProtocolError, Span, rarely};

/// How the end of a body is found.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Framing {
    /// The message has no body.
    None,
    /// The body has this many bytes, possibly zero.
    Length(u64),
    /// The body is in the chunked coding.
    Chunked,
    /// The body ends with the connection. Only a response can be framed so.
    UntilClose,
}

impl Framing {
    /// Whether the body may have any bytes.
    #[inline(always)]
    pub fn has_content(self) -> bool {
        !matches!(self, Self::None | Self::Length(0))
    }
}

/// The fields that the protocol itself acts on.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Known {
    Host,
    Expect,
    Connection,
    ContentLength,
    TransferEncoding,
}

impl Known {
    #[inline(always)]
    fn of(input: &[u8], field: Field) -> Option<Self> {
        let Span { start, end } = field.name;
        let (start, len) = (start as usize, (end - start) as usize);
        if len == 4 && is_keyword(array_at::<4>(input, start)?, b"host") {
            return Some(Self::Host);
        }
        match input.get(start..start + len)? {
            name if is_keyword(name, b"connection") => Some(Self::Connection),
            name if is_keyword(name, b"content-length") => Some(Self::ContentLength),
            name if is_keyword(name, b"transfer-encoding") => Some(Self::TransferEncoding),
            name if is_keyword(name, b"expect") => Some(Self::Expect),
            _ => None,
        }
    }
}

/// Rules out nearly every name that is not known, by its length and its first byte.
#[inline(always)]
pub fn may_be_known(len: usize, initial: u8) -> bool {
    static INITIALS: [u8; 64] = {
        let mut initials = [0; 64];
        initials["host".len()] = b'h';
        initials["expect".len()] = b'e';
        initials["connection".len()] = b'c';
        initials["content-length".len()] = b'c';
        initials["transfer-encoding".len()] = b't';
        initials
    };
    INITIALS.get(len) == Some(&(initial | 0x20))
}

/// What the known fields of a head have said so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownFields {
    /// Zero unless `has_length`.
    length: u64,
    has_length: bool,
    chunked: bool,
    host: bool,
    close: bool,
    keep_alive: bool,
    expects_continue: bool,
}

impl KnownFields {
    /// Takes in the next field of a request.
    #[inline(always)]
    pub fn request_field(
        &mut self,
        scan: impl Scan,
        input: &[u8],
        field: Field,
        version: Version,
    ) -> Result<(), ProtocolError> {
        match Known::of(input, field) {
            None => Ok(()),
            Some(Known::Host) => self.host(scan, input, field.value),
            Some(Known::Expect) => self.expect(field.value.of(input), version),
            Some(Known::ContentLength) => self.request_length(field.value.of(input)),
            Some(Known::TransferEncoding) => self.transfer_encoding(field.value.of(input), version),
            Some(Known::Connection) => {
                self.connection(field.value.of(input));
                Ok(())
            }
        }
    }

    /// Notes a first `Host` field that the caller has checked.
    #[inline(always)]
    pub fn note_valid_host(&mut self) {
        self.host = true;
    }

    /// Decides the framing of a request, after its last field.
    #[inline(always)]
    pub fn request_framing(&self, version: Version) -> Result<Framing, ProtocolError> {
        if !self.host && version == Version::HTTP_11 {
            return Err(ProtocolError::MissingHost);
        }
        match (self.length(), self.chunked) {
            (None, false) => Ok(Framing::None),
            (Some(length), false) => Ok(Framing::Length(length)),
            (None, true) => Ok(Framing::Chunked),
            // §6.1 would let the coding win, but a proxy in front may have gone by the length.
            (Some(_), true) => Err(ProtocolError::AmbiguousFraming),
        }
    }

    /// Whether the fields allow another message on this connection.
    #[inline(always)]
    pub fn is_persistent(&self, version: Version) -> bool {
        !self.close && (version == Version::HTTP_11 || self.keep_alive)
    }

    /// Whether the client waits for `100 Continue` before it sends the body.
    pub fn expects_continue(&self) -> bool {
        self.expects_continue
    }

    /// RFC 9112 §3.2.
    #[inline(always)]
    fn host(&mut self, scan: impl Scan, input: &[u8], value: Span) -> Result<(), ProtocolError> {
        if std::mem::replace(&mut self.host, true) {
            return Err(ProtocolError::RepeatedHost);
        }
        if common_host_len(scan, input, value.start as usize) == Some(value.of(input).len()) {
            return Ok(());
        }
        rarely();
        match value.of(input) {
            // It is what a client sends whose URL has no host, as for a Unix socket.
            [] => Ok(()),
            host if is_host(host) => Ok(()),
            _ => Err(ProtocolError::InvalidHost),
        }
    }

    /// HTTP/1.0 has no interim responses, so there the field is ignored (RFC 9110 §10.1.1).
    #[cold]
    fn expect(&mut self, value: &[u8], version: Version) -> Result<(), ProtocolError> {
        for expectation in list_items(value).filter(|_| version == Version::HTTP_11) {
            if !is_keyword(expectation, b"100-continue") {
                return Err(ProtocolError::UnsupportedExpectation);
            }
            self.expects_continue = true;
        }
        Ok(())
    }

    /// A repeat passes if it is equal (RFC 9110 §8.6), as where a library adds a length to its caller's.
    #[inline(always)]
    fn request_length(&mut self, value: &[u8]) -> Result<(), ProtocolError> {
        if self.has_length && parse_decimal(value) == Some(self.length) {
            return Ok(());
        }
        self.content_length(value)
    }

    #[inline(always)]
    fn content_length(&mut self, value: &[u8]) -> Result<(), ProtocolError> {
        if std::mem::replace(&mut self.has_length, true) {
            return Err(ProtocolError::RepeatedContentLength);
        }
        self.length = parse_decimal(value).ok_or(ProtocolError::InvalidContentLength)?;
        Ok(())
    }

    #[inline(always)]
    fn length(&self) -> Option<u64> {
        self.has_length.then_some(self.length)
    }

    /// Only the plainest spelling passes: any other is one that some proxy reads differently.
    fn transfer_encoding(&mut self, value: &[u8], version: Version) -> Result<(), ProtocolError> {
        let is_chunked = |coding| is_keyword(coding, b"chunked");
        if std::mem::replace(&mut self.chunked, true) || version == Version::HTTP_10 {
            return Err(ProtocolError::InvalidTransferEncoding);
        }
        if is_chunked(value) {
            return Ok(());
        }
        match list_items(value).next() {
            Some(first) if !is_chunked(first) => Err(ProtocolError::UnsupportedTransferCoding),
            _ => Err(ProtocolError::InvalidTransferEncoding),
        }
    }

    #[inline(always)]
    fn connection(&mut self, value: &[u8]) {
        if is_keyword(value, b"keep-alive") {
            self.keep_alive = true;
        } else {
            self.connection_options(value);
        }
    }

    #[inline(never)]
    fn connection_options(&mut self, value: &[u8]) {
        for option in list_items(value) {
            self.close |= is_keyword(option, b"close");
            self.keep_alive |= is_keyword(option, b"keep-alive");
        }
    }
}

/// Decides the framing of a response, and whether its connection can be used again (§6.3).
///
/// Only the fields at `indices` are read. A `Content-Length` that the chunked coding
/// overrides is taken out of `fields`, so that nobody trusts it or sends it on. For the same
/// reason, [sloppy](super::sloppy) fields are tidied.
#[inline(always)]
pub fn of_response(
    input: &[u8],
    fields: &mut Vec<Field>,
    indices: impl Iterator<Item = usize>,
    version: Version,
    status: StatusCode,
    method: &Method,
) -> Result<(Framing, bool), ProtocolError> {
    let is_tunnel = *method == Method::CONNECT && status.is_success();
    let is_bodiless = *method == Method::HEAD || matches!(status.as_u16(), 100..200 | 204 | 304);

    let (mut known, mut verdict) = read_response(input, fields, indices, version);
    if verdict.is_err() {
        (known, verdict) = read_sloppy_response(input, fields, version);
    }
    let persistent = known.is_persistent(version);

    if is_tunnel || is_bodiless {
        // A server that announces a body with a 204 may send it, ahead of the next response.
        let announces_body = known.chunked || known.length > 0;
        let is_suspect = status == StatusCode::NO_CONTENT && announces_body;
        return Ok((Framing::None, persistent && !is_suspect));
    }
    verdict?;
    Ok(match (known.length(), known.chunked) {
        (Some(length), false) => (Framing::Length(length), persistent),
        (None, true) => (Framing::Chunked, persistent),
        (None, false) => (Framing::UntilClose, false),
        (Some(_), true) => {
            fields.retain(|&field| Known::of(input, field) != Some(Known::ContentLength));
            (Framing::Chunked, false)
        }
    })
}

#[inline(always)]
fn read_response(
    input: &[u8],
    fields: &[Field],
    indices: impl Iterator<Item = usize>,
    version: Version,
) -> (KnownFields, Result<(), ProtocolError>) {
    let mut known = KnownFields::default();
    let mut verdict = Ok(());
    for index in indices {
        let field = fields[index];
        match Known::of(input, field) {
            Some(Known::Connection) => known.connection(field.value.of(input)),
            Some(Known::ContentLength) => {
                verdict = verdict.and(known.content_length(field.value.of(input)));
            }
            Some(Known::TransferEncoding) => {
                verdict = verdict.and(known.transfer_encoding(field.value.of(input), version));
            }
            _ => {}
        }
    }
    (known, verdict)
}

#[cold]
fn read_sloppy_response(
    input: &[u8],
    fields: &mut Vec<Field>,
    version: Version,
) -> (KnownFields, Result<(), ProtocolError>) {
    let is_suspect = super::sloppy::tidy(input, fields);
    let (known, verdict) = read_response(input, fields, 0..fields.len(), version);
    (KnownFields { close: known.close || is_suspect, ..known }, verdict)
}

/// Measures the short lower-case name or IPv4 address at `start`, with its port if it has one.
#[inline(always)]
pub fn common_host_len(scan: impl Scan, input: &[u8], start: usize) -> Option<usize> {
    let name_len = scan.run_len(input, start, COMMON_HOST);
    let digits = u64::from(scan.window(input, start, DIGIT));
    match (name_len, input.get(start + name_len)?) {
        (0, _) => None,
        (_, b':') => Some(name_len + 1 + (digits >> (name_len + 1)).trailing_ones() as usize),
        _ => Some(name_len),
    }
}

/// Whether `text`, which holds no control byte but tabs, is `word` in any case.
///
/// `word` has only lower-case letters, digits and dashes. Setting bit 5 turns nothing into one of
/// those but its capital or a control byte, so whole machine words can be compared at once.
#[inline(always)]
fn is_keyword<const N: usize>(text: &[u8], word: &[u8; N]) -> bool {
    fn lowered<const W: usize>(bytes: &[u8]) -> u64 {
        let mut word = [0; 8];
        word[..W].copy_from_slice(&bytes[..W]);
        u64::from_le_bytes(word) | u64::from_le_bytes([0x20; 8]) >> (64 - 8 * W)
    }
    let same4 = |at| lowered::<4>(&text[at..]) == lowered::<4>(&word[at..]);
    let same8 = |at| lowered::<8>(&text[at..]) == lowered::<8>(&word[at..]);
    const { assert!(4 <= N && N <= 24) };
    text.len() == N
        && match N {
            ..8 => same4(0) && same4(N - 4),
            8..=16 => same8(0) && same8(N - 8),
            _ => same8(0) && same8(8) && same8(N - 8),
        }
}
