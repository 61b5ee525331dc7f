//! A decoded head or trailer section, and the rules that make it well formed (RFC 9113 §8.1 to §8.3).
//!
//! What passes here can be written as HTTP/1.1 without changing its meaning or its framing.

use http::{Method, StatusCode};

use super::error::{Fault, violation};
use crate::wire::encode;
use crate::wire::short::eq_literal;
use crate::wire::syntax::{
    is_dropped_trailer, is_field_value, is_forbidden_trailer, is_host, is_lower_case_token,
    is_value_byte, list_items, parse_decimal,
};
use crate::wire::{Field, HeadLimits, ProtocolError, Span};

#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum Kind {
    #[default]
    Request,
    Response,
    RequestTrailers,
    ResponseTrailers,
    /// It is decoded only to keep the table in step.
    Unwanted,
}

/// The fields of one block. `:authority` is among them as `host`, and cookie crumbs are joined.
#[derive(Default)]
pub struct Section {
    /// The field lines as HTTP/1.1 writes them. `fields` has the offsets.
    lines: Vec<u8>,
    fields: Vec<Field>,
    path: Vec<u8>,
    cookies: Vec<u8>,
    summary: Summary,
}

/// What the fields so far have said, and the first fault in them.
#[derive(Default)]
struct Summary {
    kind: Kind,
    /// How many more bytes there is room for.
    room: usize,
    /// One bit for each pseudo-field that has come, and one for any other field.
    seen: u8,
    method: Method,
    status: StatusCode,
    host: Option<Span>,
    length: Option<u64>,
    expects_continue: bool,
    malformed: Option<Fault>,
    refusal: Option<ProtocolError>,
    is_over_limit: bool,
}

const METHOD: u8 = 1;
const SCHEME: u8 = 1 << 1;
const AUTHORITY: u8 = 1 << 2;
const PATH: u8 = 1 << 3;
const STATUS: u8 = 1 << 4;
const REGULAR: u8 = 1 << 5;

/// Reading it.
impl Section {
    /// The field lines, and the place of each name and value in them.
    pub fn fields(&self) -> (&[u8], &[Field]) {
        (&self.lines, &self.fields)
    }

    pub fn method(&self) -> &Method {
        &self.summary.method
    }

    /// The target, as a request line would have it: free of spaces and control bytes.
    pub fn target(&self) -> &[u8] {
        match self.summary.host {
            Some(host) if self.summary.method == Method::CONNECT => host.of(&self.lines),
            _ => &self.path,
        }
    }

    pub fn status(&self) -> StatusCode {
        self.summary.status
    }

    pub(super) fn capacity(&self) -> usize {
        self.lines.capacity() + self.path.capacity() + self.cookies.capacity()
    }

    pub(super) fn length(&self) -> Option<u64> {
        self.summary.length
    }

    pub fn expects_continue(&self) -> bool {
        self.summary.expects_continue
    }

    /// Why a message that breaks no rule of HTTP/2 is not acceptable. Its fields may be incomplete.
    pub fn refusal(&self) -> Option<ProtocolError> {
        self.summary.refusal
    }
}

/// Filling it.
impl Section {
    #[inline]
    pub(super) fn begin(&mut self, kind: Kind, limits: HeadLimits) {
        self.lines.clear();
        self.fields.clear();
        self.path.clear();
        self.cookies.clear();
        // Offsets have 32 bits.
        self.summary = Summary {
            kind,
            room: limits.max_size.min(u32::MAX as usize / 2),
            ..Summary::default()
        };
    }

    /// Takes the next field. After a fault or at a limit, that costs nothing.
    #[inline]
    pub(super) fn push(&mut self, name: &[u8], value: &[u8], limits: HeadLimits) {
        let summary = &mut self.summary;
        if summary.malformed.is_some() || summary.is_over_limit || summary.kind == Kind::Unwanted {
            return;
        }
        let Some(room) = summary.room.checked_sub(name.len() + value.len() + ": \r\n".len()) else {
            return self.exceed(match name {
                b":path" => ProtocolError::RequestLineTooLong { limit: limits.max_size },
                _ => ProtocolError::HeadTooLarge { limit: limits.max_size },
            });
        };
        summary.room = room;
        let taken = match name {
            [b':', ..] => self.pseudo_field(name, value),
            _ => self.regular_field(name, value),
        };
        self.summary.malformed = taken.err();
        if self.fields.len() + usize::from(!self.cookies.is_empty()) > limits.max_fields {
            self.exceed(ProtocolError::TooManyFields { limit: limits.max_fields });
        }
    }

    #[cold]
    fn exceed(&mut self, refusal: ProtocolError) {
        self.summary.refusal = Some(refusal);
        self.summary.is_over_limit = true;
    }

    #[inline]
    fn pseudo_field(&mut self, name: &[u8], value: &[u8]) -> Result<(), Fault> {
        let summary = &mut self.summary;
        let which = match (summary.kind, name) {
            (Kind::Request, b":method") => METHOD,
            (Kind::Request, b":scheme") => SCHEME,
            (Kind::Request, b":authority") => AUTHORITY,
            (Kind::Request, b":path") => PATH,
            (Kind::Response, b":status") => STATUS,
            _ => return Err(violation("a pseudo-field is unknown, or not for this message")),
        };
        if summary.seen & (which | REGULAR) != 0 {
            return Err(violation("a pseudo-field is repeated, or comes after another field"));
        }
        summary.seen |= which;
        let is_valid = match which {
            METHOD => Method::from_bytes(value).map(|method| summary.method = method).is_ok(),
            STATUS => StatusCode::from_bytes(value).map(|status| summary.status = status).is_ok(),
            SCHEME => !value.is_empty() && is_visible(value),
            PATH => {
                self.path.extend_from_slice(value);
                matches!(value, [b'/', ..] | b"*") && is_visible(value)
            }
            _ => return self.host(trim(value)),
        };
        if is_valid { Ok(()) } else { Err(violation("a pseudo-field's value is malformed")) }
    }

    #[inline]
    fn regular_field(&mut self, name: &[u8], value: &[u8]) -> Result<(), Fault> {
        self.summary.seen |= REGULAR;
        if !is_lower_case_token(name) {
            return self.odd_name(name);
        }
        if !is_field_value(value) {
            return self.odd_value(name, value);
        }
        // §8.2.1 forbids white space around a value, but apps send it, and HTTP/1.1 trims it.
        let value = value.trim_ascii();
        match (self.summary.kind, name) {
            _ if is_connection_specific(name, value) => {
                return Err(violation("a field is specific to HTTP/1 connections"));
            }
            (Kind::RequestTrailers, _) if is_dropped_trailer(name) => {}
            (Kind::ResponseTrailers, _) if is_forbidden_trailer(name) => {}
            (Kind::Response, b"content-length") if value.contains(&b',') => {
                let mut lengths = value.split(|&byte| byte == b',');
                return lengths.try_for_each(|length| self.content_length(length.trim_ascii()));
            }
            (_, b"content-length") => return self.content_length(value),
            (Kind::Request, b"host") => return self.host(value),
            (Kind::Request, b"cookie") => self.cookie(value),
            (Kind::Request, b"expect") => self.expect(value),
            _ => _ = self.keep(name, value),
        }
        Ok(())
    }

    /// As over HTTP/1.1, a response does without a field whose name is no token, if §8.2.1 allows it.
    #[cold]
    fn odd_name(&self, name: &[u8]) -> Result<(), Fault> {
        let is_allowed = |it: &u8| it.is_ascii_graphic() && !it.is_ascii_uppercase() && *it != b':';
        if self.is_response() && !name.is_empty() && name.iter().all(is_allowed) {
            Ok(())
        } else {
            Err(violation("a field's name is not a token in lower case"))
        }
    }

    /// As over HTTP/1.1, a control byte in a response is replaced, unless it might end a line.
    #[cold]
    fn odd_value(&mut self, name: &[u8], value: &[u8]) -> Result<(), Fault> {
        if !self.is_response() || value.iter().any(|byte| b"\0\r\n".contains(byte)) {
            return Err(violation("a field holds a control byte"));
        }
        let replaced = value.iter().map(|&byte| if is_value_byte(byte) { byte } else { b'?' });
        self.regular_field(name, &Vec::from_iter(replaced))
    }

    fn is_response(&self) -> bool {
        matches!(self.summary.kind, Kind::Response | Kind::ResponseTrailers)
    }

    #[inline]
    fn keep(&mut self, name: &[u8], value: &[u8]) -> Span {
        let start = self.lines.len();
        let colon = self.lines.len() + name.len();
        encode::field(&mut self.lines, name, value);
        let value = Span::between(colon + 2, colon + 2 + value.len());
        self.fields.push(Field { name: Span::between(start, colon), value });
        value
    }

    #[inline]
    fn host(&mut self, value: &[u8]) -> Result<(), Fault> {
        match self.summary.host {
            // An empty one is what a client sends whose URL has no host, as for a Unix socket.
            None if is_host(value) || value.is_empty() => {
                self.summary.host = Some(self.keep(b"host", value))
            }
            None => return Err(violation("the authority is not a host with an optional port")),
            Some(first) if eq_literal(first.of(&self.lines), value) => {}
            Some(_) => return Err(violation("the request names two different hosts")),
        }
        Ok(())
    }

    fn content_length(&mut self, value: &[u8]) -> Result<(), Fault> {
        let length = parse_decimal(value).ok_or(violation("content-length is not a number"))?;
        match self.summary.length.replace(length) {
            None => _ = self.keep(b"content-length", value),
            Some(first) if first == length => {}
            Some(_) => return Err(violation("content-length has two values")),
        }
        Ok(())
    }

    /// Joins the crumbs of a `cookie` field (§8.2.3).
    fn cookie(&mut self, crumb: &[u8]) {
        if !self.cookies.is_empty() && !crumb.is_empty() {
            self.cookies.extend_from_slice(b"; ");
        }
        self.cookies.extend_from_slice(crumb);
    }

    #[cold]
    fn expect(&mut self, value: &[u8]) {
        for expectation in list_items(value) {
            if eq_literal(expectation, b"100-continue") {
                self.summary.expects_continue = true
            } else {
                self.summary.refusal = Some(ProtocolError::UnsupportedExpectation)
            }
        }
        self.keep(b"expect", value);
    }

    /// Judges the section as a whole, after its last field.
    #[inline]
    pub(super) fn end(&mut self) -> Result<(), Fault> {
        self.summary.malformed.map_or(Ok(()), Err)?;
        if !self.cookies.is_empty() {
            let cookies = std::mem::take(&mut self.cookies);
            self.keep(b"cookie", &cookies);
            self.cookies = cookies;
        }
        let summary = &mut self.summary;
        let is_complete = match (summary.kind, summary.seen & !REGULAR) {
            (Kind::Request | Kind::Response, _) if summary.is_over_limit => return Ok(()),
            (_, _) if summary.is_over_limit => {
                return Err(violation("trailers exceed `max_head_size` or `max_header_fields`"));
            }
            (Kind::Request, seen) if summary.method == Method::CONNECT => {
                seen == METHOD | AUTHORITY
            }
            (Kind::Request, _) if self.path == b"*" && summary.method != Method::OPTIONS => false,
            (Kind::Request, seen) => seen & !AUTHORITY == METHOD | SCHEME | PATH,
            (Kind::Response, seen) => seen == STATUS,
            _ => true,
        };
        if summary.kind == Kind::Request && summary.host.is_none() {
            summary.refusal = Some(ProtocolError::MissingHost);
        }
        if is_complete {
            Ok(())
        } else {
            Err(violation("the pseudo-fields do not fit the message"))
        }
    }
}

/// Takes spaces and tabs off both ends, and leaves line breaks to be refused.
#[inline]
fn trim(value: &[u8]) -> &[u8] {
    if is_field_value(value) { value.trim_ascii() } else { value }
}

#[inline]
fn is_visible(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |all, &byte| all & (byte > b' ') & (byte != 0x7f))
}

/// Whether a field belongs to an HTTP/1 connection, and so may not be sent over HTTP/2 (§8.2.2).
#[inline(always)]
pub fn is_connection_specific(name: &[u8], value: &[u8]) -> bool {
    match name.len() {
        2 => eq_literal(name, b"te") && !eq_literal(value, b"trailers"),
        7 => eq_literal(name, b"upgrade"),
        10 => eq_literal(name, b"connection") || eq_literal(name, b"keep-alive"),
        16 => eq_literal(name, b"proxy-connection"),
        17 => eq_literal(name, b"transfer-encoding"),
        _ => false,
    }
}
