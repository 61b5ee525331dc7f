//! Reading from several sockets, then running their handlers, then writing to them all.
//!
//! A system call leaves the processor's caches and branch predictors cold, for the kernel's code as
//! much as for ours. Doing each kind of work in a row pays that once for the batch. It takes an
//! eighth off the time of a request in the `keepalive` race.

use std::ops::Range;

use crate::server::core::stats::Counters;
use crate::transport::PolledSocket;
#[cfg(feature = "websocket")]
use crate::{transport::Stream, websocket::Endpoint};

/// The most connections in a batch. A response waits for the handlers behind it in its batch.
const MAX_LEN: usize = 32;
/// The room for all of a batch's input, and for all of its output.
const BUFFER_SIZE: usize = 128 * 1024;
/// What TLS may add to the output that fills the room: a header and a tag for each record.
const TLS_OVERHEAD: usize = 1024;
/// The most that is read from one socket. Its context reads the rest.
const READ_SIZE: usize = 16 * 1024;

pub(super) struct Batch {
    members: Vec<Member>,
    input: Box<[u8]>,
    input_len: usize,
    output: Vec<u8>,
}

struct Member {
    key: usize,
    input: Range<usize>,
    output: Range<usize>,
    written: usize,
    is_answered: bool,
    /// Whether its input and output are TLS records.
    is_tls: bool,
}

impl Batch {
    pub(super) fn new() -> Self {
        Self {
            members: Vec::with_capacity(MAX_LEN),
            input: vec![0; BUFFER_SIZE].into(),
            input_len: 0,
            output: Vec::with_capacity(BUFFER_SIZE + TLS_OVERHEAD),
        }
    }

    pub(super) fn clear(&mut self) {
        self.members.clear();
        self.output.clear();
        self.input_len = 0;
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn has_room(&self) -> bool {
        self.members.len() < MAX_LEN && self.input_len + READ_SIZE <= self.input.len()
    }

    /// Adds the connection with `key`, and reads its `socket` if it is given. If that has ended or
    /// failed, it is not added and this returns false.
    // As a call of its own, it costs 1% in the `keepalive` race.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        key: usize,
        is_tls: bool,
        socket: Option<&mut PolledSocket>,
    ) -> bool {
        let start = self.input_len;
        match socket.and_then(|socket| socket.try_read(&mut self.input[start..][..READ_SIZE])) {
            None => {}
            Some(Ok(len @ 1..)) => self.input_len += len,
            Some(Ok(0) | Err(_)) => return false,
        }
        self.members.push(Member {
            key,
            input: start..self.input_len,
            output: 0..0,
            written: 0,
            is_answered: false,
            is_tls,
        });
        true
    }

    /// Like [`Self::add`], for a WebSocket. It finds the end of its stream itself, and keeps its
    /// output. Under TLS it also reads for itself.
    #[cfg(feature = "websocket")]
    #[inline(always)]
    pub(super) fn add_websocket(&mut self, key: usize, endpoint: &mut Endpoint, is_alone: bool) {
        let is_read = endpoint.wants_input() && !is_alone;
        let socket = match &mut endpoint.io().stream {
            Stream::Polled(socket) if is_read => Some(socket),
            _ => None,
        };
        if !self.add(key, false, socket) {
            self.add(key, false, None);
        }
    }

    #[inline]
    pub(super) fn key(&self, index: usize) -> usize {
        self.members[index].key
    }

    #[inline]
    pub(super) fn input(&self, index: usize) -> &[u8] {
        &self.input[self.members[index].input.clone()]
    }

    /// How many more bytes of output it can take.
    #[inline]
    pub(super) fn output_room(&self) -> usize {
        // TLS adds a little to what it was offered room for.
        BUFFER_SIZE.saturating_sub(self.output.len())
    }

    /// Takes on the writing of a member's `output`.
    #[inline]
    pub(super) fn set_output(&mut self, index: usize, output: &[u8]) {
        let start = self.output.len();
        let member = &mut self.members[index];
        self.output.extend_from_slice(output);
        member.output = start..self.output.len();
        member.is_answered = true;
    }

    /// What is left of a member's output, if it has been given any.
    #[inline]
    pub(super) fn output(&self, index: usize) -> Option<&[u8]> {
        let member = &self.members[index];
        member.is_answered.then(|| &self.output[member.output.clone()][member.written..])
    }

    /// Makes the one try at writing a member's output to its `socket`. After a failure all of it is
    /// left, so that the context which takes it back meets the failure too.
    #[inline]
    pub(super) fn write(&mut self, index: usize, socket: &mut PolledSocket) {
        let member = &mut self.members[index];
        if let Some(Ok(written)) = socket.try_write(&self.output[member.output.clone()]) {
            member.written = written;
        }
    }

    /// Adds the bytes that it has read and written to `counters`. Those are of plaintext, so a TLS
    /// connection counts its own.
    pub(super) fn count_traffic(&self, counters: &Counters) {
        let mut read = 0;
        let mut written = 0;
        for member in self.members.iter().filter(|member| !member.is_tls) {
            read += member.input.len();
            written += member.written;
        }
        counters.count_traffic(read as u64, written as u64);
    }
}
