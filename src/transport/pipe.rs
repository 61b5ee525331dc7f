//! A pipe through which Linux moves bytes from socket to socket, without copying them (splice(2)).
//!
//! It is filled and emptied within one poll, so a thread needs only one.

use std::cell::Cell;
use std::io::{self, PipeReader, PipeWriter, Read};

use socket2::Socket;

use super::sys;

/// The most that is moved at a time. What the receiver does not take at once has to be copied.
const SLICE: usize = 256 * 1024;

thread_local!(static SPARE: Cell<Option<Pipe>> = const { Cell::new(None) });

pub(crate) struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    len: usize,
}

impl Pipe {
    /// Calls `work` with an empty pipe. `None` if there are no descriptors for one.
    pub(crate) fn lend<T>(work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let mut pipe = SPARE.take().or_else(|| {
            let (reader, writer) = io::pipe().ok()?;
            sys::grow_pipe(&writer, SLICE);
            Some(Self { reader, writer, len: 0 })
        })?;
        let output = work(&mut pipe);
        SPARE.set(Some(pipe).filter(|pipe| pipe.len == 0));
        Some(output)
    }

    /// Closes this thread's pipe.
    pub(crate) fn close_spare() {
        _ = SPARE.try_with(Cell::take);
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Takes up to `max` bytes from `socket`. Zero is the end of its stream.
    pub(super) fn fill(&mut self, socket: &Socket, max: u64) -> io::Result<usize> {
        let moved = sys::splice(socket, &self.writer, max.min(SLICE as u64) as usize)?;
        self.len += moved;
        Ok(moved)
    }

    /// Gives `socket` as much as that takes.
    pub(super) fn send(&mut self, socket: &Socket) -> io::Result<usize> {
        let moved = sys::splice(&self.reader, socket, self.len)?;
        self.len -= moved;
        Ok(moved)
    }

    /// Appends what is left to `buffer`.
    pub(crate) fn empty_into(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.reserve_exact(self.len);
        self.len -= (&self.reader).take(self.len as u64).read_to_end(buffer)?;
        Ok(())
    }
}
