//! The sending side of a connection: frames into its output, and that into the stream.
//!
//! A large message leaves in fragments, as the peer takes them. So pings and pongs need not wait for
//! its end, and the output stays small.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::deflate;
use super::error::{CloseCode, Error};
use crate::budget::{Account, Age, Budget, Reservation, SMALL};
use crate::push::{Lagged, Payload, SharedMessage, Unsent};
use crate::spare_buffers::{self, sized};
use crate::transport::{BufferedIo, MinRate, StallTimer};
use crate::wire::websocket::handshake::Deflate;
use crate::wire::websocket::{
    MAX_CONTROL_LEN, Opcode, Role, apply_mask, write_fragment_header, write_header,
};

/// How many fragments are offered to the stream in one call.
const FRAGMENTS_PER_WRITE: usize = 8;

pub(super) struct Outbox {
    role: Role,
    deflate: Option<Deflate>,
    budget: Option<Arc<Budget>>,
    /// Only in the middle of a large message.
    rest: Option<Box<Rest>>,
    /// Only while a flush has to wait.
    stall: Option<Box<Stall>>,
    /// Why output has been thrown away, if any has.
    failure: Option<Box<Error>>,
}

/// Where the fragments are that have not been queued.
enum Rest {
    /// Here, with the payload of a close that follows them.
    Kept { unsent: Unsent, close: Option<Vec<u8>> },
    /// With the sender, since memory is too short for a copy.
    WithSender,
}

#[derive(Default)]
struct Stall {
    timer: StallTimer,
    /// Only the latest ping is answered meanwhile (RFC 6455 §5.5.3), so a flood fills nothing.
    last_ping: Option<Vec<u8>>,
}

/// What the next frame of a message is marked as.
#[derive(Clone, Copy)]
struct Kind {
    opcode: Opcode,
    is_compressed: bool,
}

impl Kind {
    const CONTINUATION: Self = Self::plain(Opcode::Continuation);

    const fn plain(opcode: Opcode) -> Self {
        Self { opcode, is_compressed: false }
    }

    fn of(payload: Payload<'_>, is_compressed: bool) -> Self {
        let opcode = if let Payload::Text(_) = payload { Opcode::Text } else { Opcode::Binary };
        Self { opcode, is_compressed }
    }
}

/// Messages. Only whole frames are queued, so a call that is dropped never leaves half of one.
impl Outbox {
    pub(super) fn new(role: Role, deflate: Option<Deflate>, budget: Option<Arc<Budget>>) -> Self {
        Self { role, deflate, budget, rest: None, stall: None, failure: None }
    }

    /// Whether another message has to wait.
    pub(super) fn is_full(&self, io: &BufferedIo) -> bool {
        io.is_congested() || self.rest.is_some()
    }

    /// Takes `payload`, but for an end that it returns, with which the sender has to
    /// [come back](Self::queue_rest).
    pub(super) fn message<'a>(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        payload: Payload<'a>,
    ) -> Result<&'a [u8], Error> {
        if payload.bytes().len() > SMALL {
            return self.large_message(cx, io, payload);
        }
        let compressed = self.may_compress(payload).then(|| deflate::compress(payload.bytes()));
        let compressed = compressed.flatten();
        let bytes = compressed.as_deref().unwrap_or(payload.bytes());
        let kind = Kind::of(payload, compressed.is_some());
        let queued = queue_data(self.role, cx, io, kind, bytes, true);
        if let Some(buffer) = compressed {
            sized::give_back(buffer);
        }
        queued.map(|()| &[][..])
    }

    /// This never waits for memory, since the sender may hold a message that others wait for.
    fn large_message<'a>(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        payload: Payload<'a>,
    ) -> Result<&'a [u8], Error> {
        let mut memory = self.new_reservation();
        let mut rest = payload.bytes();
        if self.may_compress(payload)
            && memory.try_cover(sized::size_for(rest.len()) as u64)
            && let Some(compressed) = deflate::compress(rest)
        {
            let mut rest = &compressed[..];
            queue_fragments(self.role, cx, io, Kind::of(payload, true), &mut rest)?;
            match rest.len() {
                0 => sized::give_back(compressed),
                left => self.keep(Unsent::own(compressed, left, memory)),
            }
            return Ok(&[]);
        }
        queue_fragments(self.role, cx, io, Kind::of(payload, false), &mut rest)?;
        if !memory.try_cover(rest.len() as u64) {
            self.rest = Some(Box::new(Rest::WithSender));
            return Ok(rest);
        }
        if !rest.is_empty() {
            self.keep(Unsent::own(rest.to_vec(), rest.len(), memory));
        }
        Ok(&[])
    }

    /// Whether it is in the middle of a message whose end is with the sender.
    pub(super) fn needs_sender(&self) -> bool {
        matches!(self.rest.as_deref(), Some(Rest::WithSender))
    }

    /// Cuts a message whose end is with its sender, since the socket ends.
    pub(super) fn forget_sender(&mut self) {
        self.rest.take_if(|rest| matches!(**rest, Rest::WithSender));
    }

    /// Queues the front of the sender's `rest`.
    pub(super) fn queue_rest(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        rest: &mut &[u8],
    ) -> Result<(), Error> {
        queue_fragments(self.role, cx, io, Kind::CONTINUATION, rest)?;
        self.rest.take_if(|_| rest.is_empty());
        Ok(())
    }

    /// Copies the `rest` of a sender that leaves, if the budget has any room for that.
    pub(super) fn copy_rest(&mut self, rest: &[u8]) -> Result<(), Error> {
        let mut memory = self.new_reservation();
        if !memory.cover_now(rest.len() as u64) {
            return Err(Error::MemoryBudgetFull);
        }
        self.keep(Unsent::own(rest.to_vec(), rest.len(), memory));
        Ok(())
    }

    pub(super) fn shared(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        message: &Arc<SharedMessage>,
    ) -> Result<(), Error> {
        fn plain(message: &SharedMessage) -> &[u8] {
            message.payload().bytes()
        }
        fn compressed(message: &SharedMessage) -> &[u8] {
            message.compressed(deflate::compress).unwrap_or_default()
        }
        let payload = message.payload();
        let is_compressed = self.may_compress(payload) && !compressed(message).is_empty();
        let encoding = if is_compressed { compressed } else { plain };
        let mut rest = encoding(message);
        queue_fragments(self.role, cx, io, Kind::of(payload, is_compressed), &mut rest)?;
        if !rest.is_empty() {
            self.keep(Unsent::shared(message, encoding, rest.len(), self.budget.as_ref()));
        }
        Ok(())
    }

    fn new_reservation(&self) -> Reservation {
        let budget = self.budget.clone();
        Reservation::new(budget.map(|budget| Account::new(budget, Age::without_request())))
    }

    fn keep(&mut self, unsent: Unsent) {
        self.rest = Some(Box::new(Rest::Kept { unsent, close: None }));
    }

    fn may_compress(&self, payload: Payload<'_>) -> bool {
        self.deflate.is_some_and(|deflate| deflate.admits(payload.bytes().len()))
    }
}

/// Control frames.
impl Outbox {
    pub(super) fn ping(&self, io: &mut BufferedIo) -> Result<(), Error> {
        queue_control(self.role, io, Opcode::Ping, b"")
    }

    pub(super) fn pong(&mut self, io: &mut BufferedIo, ping: &[u8]) -> Result<(), Error> {
        match &mut self.stall {
            Some(stall) if io.is_congested() => stall.last_ping = Some(ping.to_vec()),
            _ => queue_control(self.role, io, Opcode::Pong, ping)?,
        }
        Ok(())
    }

    /// The close follows a message that has been taken, and cuts one that is still with its sender.
    /// As much of `reason` is sent as fits.
    pub(super) fn close(
        &mut self,
        io: &mut BufferedIo,
        code: CloseCode,
        reason: &str,
    ) -> Result<(), Error> {
        let fits = (0..=MAX_CONTROL_LEN - 2).rev().find_map(|len| reason.get(..len));
        let payload = match code {
            CloseCode::NO_CODE => Vec::new(),
            _ => [&code.as_u16().to_be_bytes(), fits.unwrap_or_default().as_bytes()].concat(),
        };
        if let Some(Rest::Kept { close, .. }) = self.rest.as_deref_mut() {
            *close = Some(payload);
            return Ok(());
        }
        self.rest = None;
        // A pong that was put off would come behind the close.
        if let Some(stall) = &mut self.stall {
            stall.last_ping = None;
        }
        queue_control(self.role, io, Opcode::Close, &payload)
    }
}

/// Writing.
impl Outbox {
    pub(super) fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    /// Whether it keeps fragments, which a flush sends.
    pub(super) fn has_fragments(&self) -> bool {
        matches!(self.rest.as_deref(), Some(Rest::Kept { .. }))
    }

    /// Whether output waits for the peer, so that senders and broadcasts may be waiting too.
    pub(super) fn is_backed_up(&self, io: &BufferedIo) -> bool {
        self.is_stalled() || self.has_fragments() || io.is_congested()
    }

    /// Throws away all that has not been written. If there was any, `cause` is the [failure](Self::failure).
    pub(super) fn discard(&mut self, io: &mut BufferedIo, cause: Error) {
        self.stall = None;
        if self.rest.take().is_some() || io.has_output() {
            io.discard_output();
            self.failure.get_or_insert_with(|| Box::new(cause));
        }
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.as_deref().copied()
    }

    /// Writes out all output. It fails once the peer has taken nothing for `timeout`.
    pub(super) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        timeout: Duration,
    ) -> Poll<Result<(), Error>> {
        if self.poll_drain(cx, io)?.is_ready() {
            self.stall = None;
            return Poll::Ready(Ok(()));
        }
        let timer = &mut self.stall.get_or_insert_default().timer;
        ready!(timer.poll_write(cx, &io.stream, io.bytes_written(), timeout, MinRate::default));
        Poll::Ready(Err(Error::Timeout))
    }

    /// Like [`Self::poll_flush`], without a timeout.
    pub(super) fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
    ) -> Poll<Result<(), Error>> {
        loop {
            ready!(io.poll_flush(cx)).map_err(Error::from_io)?;
            if let Some(ping) = self.stall.as_mut().and_then(|stall| stall.last_ping.take()) {
                queue_control(self.role, io, Opcode::Pong, &ping)?;
            } else if !self.has_fragments() {
                return Poll::Ready(Ok(()));
            }
            self.queue_kept(cx, io)?;
        }
    }

    fn queue_kept(&mut self, cx: &mut Context<'_>, io: &mut BufferedIo) -> Result<(), Error> {
        let Some(Rest::Kept { unsent, close }) = self.rest.as_deref_mut() else { return Ok(()) };
        let role = self.role;
        match unsent.advance(|rest| queue_fragments(role, cx, io, Kind::CONTINUATION, rest)) {
            Ok(queued) if !unsent.is_empty() => queued,
            Ok(queued) => {
                let close = close.take();
                self.rest = None;
                queued?;
                close.map_or(Ok(()), |payload| queue_control(role, io, Opcode::Close, &payload))
            }
            Err(Lagged) => {
                let is_closing = close.is_some();
                self.rest = None;
                if is_closing {
                    self.close(io, CloseCode::TRY_AGAIN_LATER, "")
                } else {
                    Err(Error::Lagged)
                }
            }
        }
    }
}

/// Queues a frame from the front of `rest`, and more for as long as the stream takes them.
fn queue_fragments(
    role: Role,
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    mut kind: Kind,
    rest: &mut &[u8],
) -> Result<(), Error> {
    loop {
        if role == Role::Server && rest.len() > SMALL {
            spare_buffers::with_scratch(|headers| write_fragments(cx, io, kind, rest, headers))?;
        } else {
            let (front, behind) = rest.split_at(rest.len().min(SMALL));
            queue_data(role, cx, io, kind, front, behind.is_empty())?;
            *rest = behind;
        }
        if rest.is_empty() || !BufferedIo::is_small(&io.output) {
            return Ok(());
        }
        kind = Kind::CONTINUATION;
    }
}

/// Writes unmasked fragments from the front of `rest`, where they lie. What the stream leaves of the one
/// at which it stops is queued.
fn write_fragments(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    mut kind: Kind,
    rest: &mut &[u8],
    headers: &mut Vec<u8>,
) -> Result<(), Error> {
    let fragments = rest.chunks(SMALL).take(FRAGMENTS_PER_WRITE);
    let mut bounds = [0; FRAGMENTS_PER_WRITE + 1];
    for (index, fragment) in fragments.clone().enumerate() {
        let is_last = index * SMALL + fragment.len() == rest.len();
        header(headers, kind, fragment.len(), is_last, None);
        bounds[index + 1] = headers.len();
        kind = Kind::CONTINUATION;
    }
    let frames = bounds.windows(2).zip(fragments).map(|(at, it)| [&headers[at[0]..at[1]], it]);

    let mut slices = [IoSlice::new(&[]); 2 * FRAGMENTS_PER_WRITE];
    for (slice, bytes) in slices.iter_mut().zip(frames.clone().flatten()) {
        *slice = IoSlice::new(bytes);
    }
    let slices = &mut slices[..2 * frames.len()];
    let mut sent = io.write_through(cx, slices).map_err(Error::from_io)?;

    for [header, fragment] in frames {
        *rest = &rest[fragment.len()..];
        let Some(more) = sent.checked_sub(header.len() + fragment.len()) else {
            let out = io.borrow_output();
            out.extend_from_slice(header.get(sent..).unwrap_or_default());
            out.extend_from_slice(&fragment[sent.saturating_sub(header.len())..]);
            break;
        };
        sent = more;
    }
    Ok(())
}

fn queue_data(
    role: Role,
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    kind: Kind,
    bytes: &[u8],
    is_last: bool,
) -> Result<(), Error> {
    if role == Role::Client || BufferedIo::is_small(bytes) {
        return copy_frame(role, io, kind, bytes, is_last);
    }
    header(io.borrow_output(), kind, bytes.len(), is_last, None);
    io.push(cx, bytes, usize::MAX).map(drop).map_err(Error::from_io)
}

fn queue_control(
    role: Role,
    io: &mut BufferedIo,
    opcode: Opcode,
    payload: &[u8],
) -> Result<(), Error> {
    copy_frame(role, io, Kind::plain(opcode), payload, true)
}

fn copy_frame(
    role: Role,
    io: &mut BufferedIo,
    kind: Kind,
    bytes: &[u8],
    is_last: bool,
) -> Result<(), Error> {
    let mask = (role == Role::Client).then(new_mask).transpose().map_err(Error::from_io)?;
    let out = io.borrow_output();
    header(out, kind, bytes.len(), is_last, mask);
    let start = out.len();
    out.extend_from_slice(bytes);
    if let Some(mask) = mask {
        apply_mask(&mut out[start..], mask);
    }
    Ok(())
}

fn header(out: &mut Vec<u8>, kind: Kind, len: usize, is_last: bool, mask: Option<[u8; 4]>) {
    let write = if is_last { write_header } else { write_fragment_header };
    write(out, kind.opcode, kind.is_compressed, len, mask);
}

/// A mask that whoever supplies the payload cannot guess (RFC 6455 §10.3). One system call makes 64.
fn new_mask() -> io::Result<[u8; 4]> {
    thread_local!(static MASKS: RefCell<([[u8; 4]; 64], usize)> = const { RefCell::new(([[0; 4]; 64], 0)) });
    MASKS.with_borrow_mut(|(masks, left)| {
        if *left == 0 {
            getrandom::fill(masks.as_flattened_mut()).map_err(io::Error::other)?;
            *left = masks.len();
        }
        *left -= 1;
        Ok(masks[*left])
    })
}
