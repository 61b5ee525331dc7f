//! Reading from several sockets, then running their handlers, then writing to them all.
//!
//! A system call leaves the processor's caches and branch predictors cold, for the kernel's code as
//! much as for ours. Doing each kind of work in a row pays that once for the batch. It takes an
//! eighth off the time of a request in the `keepalive` race. With a ring, each row is one system call.

use std::mem::take;
use std::ops::Range;
use std::os::fd::AsRawFd;

use crate::server::core::stats::Counters;
use crate::transport::PolledSocket;
use crate::transport::sys::{MAX_CALLS, Results, Ring};

/// The most connections in a batch. A response waits for the handlers behind it in its batch.
pub(super) const MAX_LEN: usize = MAX_CALLS;
/// The room for all of a batch's output.
const OUTPUT_SIZE: usize = 128 * 1024;
/// What TLS may add to the output that fills the room: a header and a tag for each record.
const TLS_OVERHEAD: usize = 1024;
/// The most that is read from one socket. Its context reads the rest.
const READ_SIZE: usize = 16 * 1024;
/// The odd cache lines keep the members' first bytes out of each other's sets.
const SLOT_SIZE: usize = READ_SIZE + 192;

/// Finds the sockets that a batch is to read or write.
pub(super) trait Sockets {
    /// That of the member at `index`, which has `key`.
    fn socket(&mut self, index: usize, key: usize) -> Option<&mut PolledSocket>;
}

/// If a turn ends in the middle of it, the members that have not run wait here for the next.
pub(super) struct Batch {
    members: Vec<Member>,
    /// How many of them have had their turn.
    run: usize,
    /// A ring needs a slot for each member. Pages that no request has reached take no memory.
    input: Box<[u8]>,
    /// Where the next input goes, since plain reads are packed. `None` once a ring has used the slots.
    input_end: Option<usize>,
    output: Vec<u8>,
    /// The bytes read and written that the counters have yet to be told about. Those count plaintext,
    /// so a TLS connection does its own.
    traffic: (u64, u64),
}

struct Member {
    key: usize,
    stage: Stage,
    input: Range<usize>,
    /// What has not been written.
    output: Range<usize>,
    is_counted: bool,
}

/// How far a member has come.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Stage {
    Waiting,
    /// Its socket has ended or failed.
    Ended,
    /// It has been polled, and the batch has no output of it.
    Polled,
    /// It is idle, and the batch has its output.
    Answered,
    /// Its key is no longer its own.
    Gone,
}

impl Batch {
    pub(super) fn new() -> Self {
        Self {
            members: Vec::with_capacity(MAX_LEN),
            run: 0,
            input: vec![0; MAX_LEN * SLOT_SIZE].into(),
            input_end: Some(0),
            output: Vec::with_capacity(OUTPUT_SIZE + TLS_OVERHEAD),
            traffic: (0, 0),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.members.len() < MAX_LEN
    }

    /// Adds the connection with `key`. Its bytes count as traffic if it `is_plain`.
    #[inline]
    pub(super) fn add(&mut self, key: usize, is_plain: bool) {
        let stage = Stage::Waiting;
        self.members.push(Member { key, stage, input: 0..0, output: 0..0, is_counted: is_plain });
    }

    /// Like [`Self::add`], with `input` that another batch has read.
    pub(super) fn add_read(&mut self, key: usize, is_plain: bool, input: &[u8]) {
        let index = self.len();
        self.add(key, is_plain);
        let slot = index * SLOT_SIZE..index * SLOT_SIZE + input.len();
        self.input[slot.clone()].copy_from_slice(input);
        self.input_end = None;
        self.members[index].input = slot;
    }

    #[inline]
    pub(super) fn member(&self, index: usize) -> (usize, Stage) {
        let member = &self.members[index];
        (member.key, member.stage)
    }

    /// The index of the connection with `key`, if the batch has business with it.
    pub(super) fn position(&self, key: usize) -> Option<usize> {
        self.members.iter().position(|member| member.key == key && member.stage != Stage::Gone)
    }

    #[inline]
    pub(super) fn forget(&mut self, index: usize) {
        self.members[index].stage = Stage::Gone;
    }

    /// Says whether the bytes that are next moved for a member count as traffic.
    #[inline]
    pub(super) fn set_counted(&mut self, index: usize, is_counted: bool) {
        self.members[index].is_counted = is_counted;
    }

    /// Notes that a member has taken back what is left of its output.
    #[cfg(feature = "websocket")]
    pub(super) fn set_polled(&mut self, index: usize) {
        self.members[index].stage = Stage::Polled;
    }

    /// Reads the members that `sockets` has one for.
    #[inline]
    pub(super) fn read(&mut self, ring: &mut Ring, sockets: &mut impl Sockets) {
        let mut results = Results::default();
        if ring.takes(self.len()) {
            self.input_end = None;
            let slots = self.members.iter().zip(self.input.chunks_exact_mut(SLOT_SIZE));
            results = ring.recv(slots.enumerate().filter_map(|(index, (member, slot))| {
                let socket = sockets.socket(index, member.key).filter(|it| it.is_readable())?;
                Some((index, socket.as_raw_fd(), &mut slot[..READ_SIZE]))
            }));
        }
        for (index, member) in self.members.iter_mut().enumerate() {
            let Some(socket) = sockets.socket(index, member.key) else { continue };
            let start = self.input_end.unwrap_or(index * SLOT_SIZE);
            match socket.try_read(&mut self.input[start..][..READ_SIZE], results.get(index)) {
                None => {}
                Some(Ok(len @ 1..)) => {
                    member.input = start..start + len;
                    self.input_end = self.input_end.map(|_| start + len);
                    self.traffic.0 += if member.is_counted { len as u64 } else { 0 };
                }
                Some(Ok(0) | Err(_)) => member.stage = Stage::Ended,
            }
        }
    }

    #[inline]
    pub(super) fn input(&self, index: usize) -> &[u8] {
        &self.input[self.members[index].input.clone()]
    }

    /// Whether any member has been read.
    pub(super) fn has_input(&self) -> bool {
        self.members.iter().any(|member| !member.input.is_empty())
    }

    /// Gives the next member its turn, and returns its index, its key and the stage that it had.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(usize, usize, Stage)> {
        loop {
            let index = self.run;
            let member = self.members.get_mut(index)?;
            self.run += 1;
            if member.stage != Stage::Gone {
                return Some((
                    index,
                    member.key,
                    std::mem::replace(&mut member.stage, Stage::Polled),
                ));
            }
        }
    }

    /// How many members have had their turn.
    #[inline]
    pub(super) fn run_len(&self) -> usize {
        self.run
    }

    /// How many more bytes of output it can take.
    #[inline]
    pub(super) fn output_room(&self) -> usize {
        // TLS adds a little to what it was offered room for.
        OUTPUT_SIZE.saturating_sub(self.output.len())
    }

    /// Takes on the writing of a member's `output`.
    #[inline]
    pub(super) fn set_output(&mut self, index: usize, output: &[u8]) {
        let start = self.output.len();
        let member = &mut self.members[index];
        self.output.extend_from_slice(output);
        member.output = start..self.output.len();
        member.stage = Stage::Answered;
    }

    /// What is left of a member's output.
    #[inline]
    pub(super) fn output(&self, index: usize) -> &[u8] {
        &self.output[self.members[index].output.clone()]
    }

    /// Makes one try at writing the output of the members that `sockets` has one for. After a failure all
    /// of it is left, so that the context which takes it back meets the failure too.
    #[inline]
    pub(super) fn write(&mut self, ring: &mut Ring, sockets: &mut impl Sockets) {
        let has_output =
            |member: &Member| member.stage == Stage::Answered && !member.output.is_empty();
        let mut results = Results::default();
        if ring.is_on() && ring.takes(self.members.iter().filter(|it| has_output(it)).count()) {
            let members = self.members.iter().enumerate().filter(|(_, it)| has_output(it));
            results = ring.send(members.filter_map(|(index, member)| {
                let socket = sockets.socket(index, member.key).filter(|it| it.is_writable())?;
                Some((index, socket.as_raw_fd(), &self.output[member.output.clone()]))
            }));
        }
        for (index, member) in self.members.iter_mut().enumerate() {
            if has_output(member)
                && let Some(socket) = sockets.socket(index, member.key)
                && let bytes = &self.output[member.output.clone()]
                && let Some(Ok(written)) = socket.try_write(bytes, results.get(index))
            {
                member.output.start += written;
                self.traffic.1 += if member.is_counted { written as u64 } else { 0 };
            }
        }
    }

    /// Adds the bytes that it has read and written to `counters`.
    #[inline]
    pub(super) fn count_traffic(&mut self, counters: &Counters) {
        let (read, written) = take(&mut self.traffic);
        counters.count_traffic(read, written);
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.members.clear();
        self.run = 0;
        self.input_end = Some(0);
        self.output.clear();
    }

    /// Lets go of the members that have had their turn.
    #[inline]
    pub(super) fn clear_run(&mut self) {
        if self.run == self.len() {
            self.clear();
        } else {
            self.output.clear();
            self.members[..self.run].iter_mut().for_each(|member| member.stage = Stage::Gone);
        }
    }
}
