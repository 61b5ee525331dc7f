//! What lasts as long as a connection: settings, field tables, windows, ids and its closing.

use std::time::Instant;

use super::cancels::Cancels;
use super::error::{ErrorCode, Fault, violation};
use super::flood::Allowance;
use super::frame::{self, DEFAULT_WINDOW, MAX_31_BITS};
use super::hpack::{Decoder, Encoder};
use super::settings::Http2Settings;
use super::streams::Ids;
use super::windows::{Windows, check_window};
use crate::wire::HeadLimits;

const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;
const MAX_HEADER_LIST_SIZE: u16 = 6;

/// The payloads of the two pings between a first GOAWAY and the second.
const FIRST_PING: &[u8; 8] = b"goodbye.";
const LAST_PING: &[u8; 8] = b"farewell";
const GRACEFUL: Fault = ErrorCode::NO_ERROR.because("");

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    Client,
    Server,
}

/// How near a connection is to taking no more streams (RFC 9113 §6.8).
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Closing {
    No,
    /// The client has been told to stop, and its streams are taken until it has heard that.
    Announced,
    /// Open streams may finish, and no new one is taken.
    Draining,
    /// The connection and all its streams have ended.
    Closed,
}

pub struct Session {
    role: Role,
    settings: Http2Settings,
    head_limits: HeadLimits,
    pub(super) decoder: Decoder,
    pub(super) encoder: Encoder,
    pub(super) allowance: Allowance,
    pub(super) windows: Windows,
    pub(super) ids: Ids,
    receipts: Receipts,
    /// Only on a client that paces its resets.
    pub(super) cancels: Option<Box<Cancels>>,
    opening: Opening,
    closing: Closing,
    /// The last stream that a GOAWAY from this side has promised to process.
    promised: u32,
    peer: PeerSettings,
}

/// The next step of the connection preface (§3.4).
#[derive(Clone, Copy, Eq, PartialEq)]
enum Opening {
    OwnSettings,
    Preface,
    PeerSettings,
    Done,
}

#[derive(Clone, Copy)]
struct PeerSettings {
    initial_window: u32,
    max_streams: u32,
    /// `u32::MAX` if it has named none.
    max_head_size: u32,
    takes_trailers: bool,
}

impl Session {
    pub fn new(role: Role, settings: Http2Settings, head_limits: HeadLimits, now: Instant) -> Self {
        Self {
            role,
            settings,
            head_limits,
            // A server has many connections, and each new `date` grows only a client's table.
            decoder: if role == Role::Client {
                Decoder::preallocated()
            } else {
                Decoder::default()
            },
            encoder: Encoder::default(),
            allowance: Allowance::new(&settings, now),
            windows: Windows::new(),
            ids: Ids::default(),
            receipts: Receipts::default(),
            cancels: None,
            opening: Opening::OwnSettings,
            closing: Closing::No,
            promised: MAX_31_BITS,
            peer: PeerSettings {
                initial_window: DEFAULT_WINDOW,
                max_streams: u32::MAX,
                max_head_size: u32::MAX,
                takes_trailers: true,
            },
        }
    }

    /// Has a client send no more than `max` resets in a short time. See [`Cancels`].
    pub fn with_paced_resets(self, max: u32) -> Self {
        Self { cancels: Some(Box::new(Cancels::new(max))), ..self }
    }

    /// How many resets have been [paced](Self::with_paced_resets) and sent.
    pub fn resets_sent(&self) -> u32 {
        self.cancels.as_ref().map_or(0, |cancels| cancels.sent())
    }

    /// The peer's `SETTINGS_MAX_HEADER_LIST_SIZE`, if it has named one.
    #[inline]
    pub fn peer_max_head_size(&self) -> Option<usize> {
        (self.peer.max_head_size != u32::MAX).then_some(self.peer.max_head_size as usize)
    }

    /// False for nginx, which takes a request's trailers for a new request with an old id, and ends
    /// the whole connection. Over HTTP/1.1 it reads them and throws them away.
    pub fn peer_takes_trailers(&self) -> bool {
        self.peer.takes_trailers
    }

    pub(super) fn role(&self) -> Role {
        self.role
    }

    pub(super) fn settings(&self) -> &Http2Settings {
        &self.settings
    }

    pub(super) fn head_limits(&self) -> HeadLimits {
        self.head_limits
    }

    /// What a stream's window for sending starts at.
    pub(super) fn peer_window(&self) -> u32 {
        self.peer.initial_window
    }

    /// The most streams at once. If a server allows none, a client still tries one at a time.
    #[inline]
    pub fn max_streams(&self) -> usize {
        let peers = if self.role == Role::Client { self.peer.max_streams.max(1) } else { u32::MAX };
        self.settings.max_concurrent_streams.min(peers) as usize
    }

    #[inline]
    pub(super) fn tick(&mut self, now: Instant) {
        self.allowance.renew(&self.settings, now);
    }

    #[inline]
    pub(super) fn count_data_sent(&mut self, len: usize) {
        self.windows.send.count_sent(len, false);
        self.allowance.count_data_sent(len);
        self.receipts.count_sent(len);
    }

    pub(super) fn count_reply(&mut self) -> Result<(), Fault> {
        self.allowance.count_reply(&self.settings)
    }

    pub(super) fn send_reset(&mut self, out: &mut Vec<u8>, id: u32, code: ErrorCode) {
        self.ids.note_reset(id);
        let Some(cancels) = &mut self.cancels else { return frame::write_reset(out, id, code) };
        cancels.push(out, id, code);
        if cancels.has_run_out() {
            self.drain(out);
        }
    }
}

/// Opening.
impl Session {
    /// Whether the peer's settings have come.
    #[inline]
    pub fn is_established(&self) -> bool {
        self.opening == Opening::Done
    }

    /// Queues this side's preface, unless that has been done.
    #[inline]
    pub(super) fn send_preface(&mut self, out: &mut Vec<u8>) {
        if self.opening != Opening::OwnSettings {
            return;
        }
        // The peer counts 32 bytes for each field, where the limit here counts four.
        let HeadLimits { max_size, max_fields } = self.head_limits;
        let list_size = max_fields.saturating_mul(28).saturating_add(max_size);
        let list_size = (MAX_HEADER_LIST_SIZE, list_size.try_into().unwrap_or(u32::MAX));
        if self.role == Role::Client {
            out.extend_from_slice(frame::PREFACE);
            frame::write_settings(out, &[(ENABLE_PUSH, 0), list_size]);
            self.opening = Opening::PeerSettings;
        } else {
            let streams = (MAX_CONCURRENT_STREAMS, self.settings.max_concurrent_streams);
            frame::write_settings(out, &[streams, list_size]);
            self.opening = Opening::Preface;
        }
    }

    /// Checks the start of the peer's `input`, and says how much of it is the fixed preface: zero if
    /// the settings come next, and `None` if it is too short to tell.
    #[cold]
    pub(super) fn check_opening(&mut self, input: &[u8]) -> Result<Option<usize>, Fault> {
        let is_prefaced = input.iter().zip(frame::PREFACE).all(|(got, expected)| got == expected);
        match (self.opening, input) {
            (Opening::Preface, _) if is_prefaced && input.len() < frame::PREFACE.len() => Ok(None),
            (Opening::Preface, _) if is_prefaced => {
                self.opening = Opening::PeerSettings;
                Ok(Some(frame::PREFACE.len()))
            }
            (Opening::PeerSettings, [_, _, _, frame::SETTINGS, flags, ..])
                if flags & frame::ACK == 0 =>
            {
                Ok(Some(0))
            }
            (Opening::PeerSettings, _) if input.len() < 5 => Ok(None),
            _ => Err(violation("the peer does not speak HTTP/2")),
        }
    }

    /// Takes the peer's settings (§6.5.2), and says by how much they move each stream's window.
    pub(super) fn apply_settings(&mut self, settings: &[[u8; 6]]) -> Result<i64, Fault> {
        let window = self.peer.initial_window;
        for &[high, low, value @ ..] in settings {
            match (u16::from_be_bytes([high, low]), u32::from_be_bytes(value)) {
                (HEADER_TABLE_SIZE, size) => self.encoder.limit_table(size as usize),
                (MAX_CONCURRENT_STREAMS, streams) => self.peer.max_streams = streams,
                (MAX_HEADER_LIST_SIZE, size) => self.peer.max_head_size = size,
                (INITIAL_WINDOW_SIZE, size) => {
                    check_window(size.into())?;
                    self.peer.initial_window = size;
                }
                (ENABLE_PUSH, 1) if self.role == Role::Server => {}
                (ENABLE_PUSH, 1..) | (MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..) => {
                    return Err(violation("a setting is out of its range"));
                }
                _ => {}
            }
        }
        if std::mem::replace(&mut self.opening, Opening::Done) != Opening::Done {
            self.peer.takes_trailers = !are_from_nginx(settings);
        }
        Ok(i64::from(self.peer.initial_window) - i64::from(window))
    }
}

/// Closing.
impl Session {
    pub fn closing(&self) -> Closing {
        self.closing
    }

    /// Tells a client to open no more streams. Its answers to two pings show that it has heard.
    pub(super) fn announce_close(&mut self, out: &mut Vec<u8>) {
        if self.closing == Closing::No {
            // The ping goes first. Python's h2 fails at any frame behind a GOAWAY, and then loses
            // the end of a download that came in the same read.
            frame::write(out, frame::PING, 0, 0, FIRST_PING);
            frame::write_go_away(out, MAX_31_BITS, GRACEFUL);
            self.closing = Closing::Announced;
        }
    }

    /// One round trip is not enough: hyper answers a ping ahead of the heads that it has queued.
    pub(super) fn ping_answered(&mut self, payload: &[u8; 8], out: &mut Vec<u8>) {
        self.receipts.ping_answered(payload);
        match (self.closing, payload) {
            (Closing::Announced, FIRST_PING) => frame::write(out, frame::PING, 0, 0, LAST_PING),
            (Closing::Announced, LAST_PING) => self.drain(out),
            _ => {}
        }
    }

    /// See [`Receipts::ask`]. A client does not, since servers limit its pings.
    #[inline]
    pub(super) fn ask_for_receipt(&mut self, out: &mut Vec<u8>) {
        if self.role == Role::Server {
            self.receipts.ask(out);
        }
    }

    /// If the client may still be reading: the frame by which it will show that it no longer is, and
    /// how many bytes it may have left.
    pub fn awaited_receipt(&self) -> Option<([u8; 17], u64)> {
        let unread = self.windows.send.unread();
        let is_reading = self.closing != Closing::Closed && unread > frame::MAX_PAYLOAD as u64;
        self.receipts.awaited().filter(|_| is_reading).map(|frame| (frame, unread))
    }

    /// Takes no more streams, and tells the peer which was the last.
    pub fn drain(&mut self, out: &mut Vec<u8>) {
        if matches!(self.closing, Closing::No | Closing::Announced) {
            // Some servers take a client's GOAWAY for the end of its streams, so that waits.
            if self.role == Role::Server {
                self.go_away(out, GRACEFUL);
            }
            self.closing = Closing::Draining;
        }
    }

    /// Like [`Self::drain`], and tells a client the `cause`. The code stays `NO_ERROR`, since Node
    /// ends all its streams at any other, and Chromium repeats none.
    pub(super) fn drain_for(&mut self, out: &mut Vec<u8>, cause: &'static str) {
        self.go_away(out, ErrorCode::NO_ERROR.because(cause));
        self.closing = Closing::Draining;
    }

    /// Ends the connection, and tells the peer of its `fault` if there is one to tell.
    pub(super) fn close(&mut self, out: &mut Vec<u8>, fault: Option<Fault>) {
        if std::mem::replace(&mut self.closing, Closing::Closed) != Closing::Closed
            && let Some(fault) = fault
        {
            self.go_away(out, fault);
        }
    }

    fn go_away(&mut self, out: &mut Vec<u8>, fault: Fault) {
        self.promised =
            self.promised.min(if self.role == Role::Server { self.ids.last() } else { 0 });
        frame::write_go_away(out, self.promised, fault);
    }
}

/// Whether a server's first settings are those of nginx: its limit on streams, its window, and the
/// largest frame size that there is, in that order and with no other.
fn are_from_nginx(settings: &[[u8; 6]]) -> bool {
    matches!(settings, [[0, 3, ..], [0, 4, ..], [0, 5, 0, 0xff, 0xff, 0xff]])
}

/// A client reads this much at once, or needs only one window update for it.
const MAX_UNASKED: usize = 64 * 1024;

/// Learning that a client has read its responses, which TCP does not say.
///
/// A client gives credit for as long as it reads, and that fails once the server has closed, though
/// all of the response has reached its kernel. So a ping goes ahead of the last frame of a long
/// response, and a close waits for the answer. Behind that frame, a client that stops reading with
/// the end of its response would never see it.
#[derive(Default)]
struct Receipts {
    /// The bytes of bodies that have been sent since the last ping.
    unasked: usize,
    /// The number of the last ping.
    number: u32,
    is_awaited: bool,
}

impl Receipts {
    #[inline]
    pub(super) fn count_sent(&mut self, len: usize) {
        self.unasked = self.unasked.saturating_add(len);
    }

    /// Queues a ping if one is due. Call it ahead of a frame that ends a response.
    #[inline]
    pub(super) fn ask(&mut self, out: &mut Vec<u8>) {
        if self.unasked > MAX_UNASKED {
            *self = Self { unasked: 0, number: self.number.wrapping_add(1), is_awaited: true };
            frame::write(out, frame::PING, 0, 0, &self.payload());
        }
    }

    pub(super) fn ping_answered(&mut self, payload: &[u8; 8]) {
        self.is_awaited &= *payload != self.payload();
    }

    /// The answer to the last ping, as it will be on the wire, unless it has come.
    pub(super) fn awaited(&self) -> Option<[u8; 17]> {
        let mut answer = [0; 17];
        answer[..9].copy_from_slice(&frame::header(8, frame::PING, frame::ACK, 0));
        answer[9..].copy_from_slice(&self.payload());
        self.is_awaited.then_some(answer)
    }

    fn payload(&self) -> [u8; 8] {
        let [a, b, c, d] = self.number.to_be_bytes();
        [b'r', b'e', b'a', b'd', a, b, c, d]
    }
}
