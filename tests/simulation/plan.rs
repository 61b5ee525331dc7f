//! What a request is to be, and what is to become of it. Both sides work it out from its id.

use std::time::Duration;

use zerohttp::{Headers, Method};

use crate::support::Dice;

/// What the handler does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Act {
    Answer,
    AnswerUnread,
    AnswerFromReader,
    /// Answers through a filter, with a body that only the filter makes right.
    AnswerFiltered,
    Stream,
    /// Sends the request's body back as it arrives.
    Relay,
    Detach,
    DetachAndStream,
    /// Lowers the limit to just under the request's body.
    Refuse,
    Fail,
    Panic,
    FailInBody,
    PanicInBody,
    EndShort,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub id: u64,
    pub act: Act,
    pub request_len: usize,
    pub response_len: usize,
    /// How long the handler waits, before it answers and between pieces.
    pub delay: Duration,
    pub has_trailers: bool,
    pub closes: bool,
}

impl Plan {
    pub fn of(id: u64) -> Self {
        use Act::*;

        // Around the sizes at which a body is copied, written through, and waited for.
        const LENGTHS: [usize; 6] = [1, 1, 100, 3000, 40_000, 200_000];
        let mut dice = Dice(id);
        let act = match dice.below(10) {
            ..3 => Answer,
            3..6 => dice.pick(&[AnswerUnread, AnswerFromReader, AnswerFiltered, Detach]),
            6..8 => dice.pick(&[Stream, Relay, DetachAndStream]),
            _ => dice.pick(&[Refuse, Fail, Panic, FailInBody, PanicInBody, EndShort]),
        };
        let request_len = dice.scaled(&LENGTHS) + usize::from(act == Refuse);
        Self {
            id,
            act,
            request_len,
            response_len: if act == Relay { request_len } else { dice.scaled(&LENGTHS) },
            delay: dice.millis(&[1, 1, 20]),
            has_trailers: request_len > 0 && act != EndShort && dice.one_in(4),
            closes: dice.one_in(12),
        }
    }

    pub fn method(&self) -> Method {
        match (self.request_len, self.id % 8) {
            (0, 0) if self.status().is_some() => Method::HEAD,
            (0, _) => Method::GET,
            (_, ..3) => Method::PUT,
            _ => Method::POST,
        }
    }

    /// The status of the answer, unless that is cut short.
    pub fn status(&self) -> Option<u16> {
        match self.act {
            Act::Refuse => Some(413),
            Act::Fail => Some(409),
            Act::Panic => Some(500),
            Act::FailInBody | Act::PanicInBody | Act::EndShort => None,
            _ => Some(200),
        }
    }

    pub fn request_body(&self) -> Vec<u8> {
        body(self.id, self.request_len)
    }

    pub fn response_body(&self) -> Vec<u8> {
        body(if self.act == Act::Relay { self.id } else { !self.id }, self.response_len)
    }

    /// The name of a field that no other request or response has.
    pub fn own_field(&self) -> String {
        format!("own-{}", self.id)
    }

    /// Fails unless this plan's own field, if `is_expected`, is the only such one in `fields`.
    #[track_caller]
    pub fn check_fields(&self, fields: &Headers, is_expected: bool) {
        let own = fields.iter().map(|(name, _)| name).filter(|name| name.starts_with("own-"));
        assert!(own.eq(is_expected.then(|| self.own_field())), "{self:?} has {fields:?}");
    }
}

/// Bytes that pass for a response, so that a reader that is out of step would believe them.
fn body(id: u64, len: usize) -> Vec<u8> {
    let unit = format!("HTTP/1.1 200 OK\r\nown-{id}-body: 1\r\nContent-Length: 0\r\n\r\n0\r\n\r\n");
    let mut body = unit.repeat(len.div_ceil(unit.len())).into_bytes();
    body.truncate(len);
    body
}
