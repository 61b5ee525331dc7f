//! Running a response through the filters that middleware has installed.

use std::any::Any;
use std::io;

use super::filter::ResponseFilter;
use crate::Response;
use crate::budget::large_capacity;
use crate::large_buffers;
use crate::wire::misuse;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Stage {
    Chunk,
    Flush,
    Finish,
}

/// Room for one filter of some type, which outlasts the request so that the next need not allocate.
trait FilterBox: Any {
    fn filter(&mut self) -> &mut dyn ResponseFilter;

    fn vacate(&mut self);
}

impl<F: ResponseFilter> FilterBox for Option<F> {
    fn filter(&mut self) -> &mut dyn ResponseFilter {
        self.as_mut().expect("a slot on the stack is filled")
    }

    fn vacate(&mut self) {
        drop(self.take());
    }
}

#[derive(Default)]
pub(super) struct FilterStack {
    /// The outermost middleware's first, so it sees the response last.
    stack: Vec<Box<dyn FilterBox>>,
    vacant: Vec<Box<dyn FilterBox>>,
    output: Vec<u8>,
    between: Vec<u8>,
    /// The input still due. The length on the wire no longer checks this.
    due: Option<u64>,
    holds_bytes: bool,
}

impl FilterStack {
    pub(super) fn push<F: ResponseFilter>(&mut self, filter: F) {
        let mut filter = Some(filter);
        let filled = self.vacant.iter_mut().position(|slot| {
            let fitting = (&mut **slot as &mut dyn Any).downcast_mut::<Option<F>>();
            fitting.map(|slot| *slot = filter.take()).is_some()
        });
        self.stack.push(match filled {
            Some(index) => self.vacant.swap_remove(index),
            None => Box::new(filter),
        });
    }

    /// The place of the filter of type `F` that was added last.
    pub(super) fn last<F: ResponseFilter>(&self) -> Option<usize> {
        self.stack.iter().rposition(|slot| (&**slot as &dyn Any).is::<Option<F>>())
    }

    pub(super) fn remove_last<F: ResponseFilter>(&mut self) {
        if let Some(index) = self.last::<F>() {
            self.remove(index);
        }
    }

    fn remove(&mut self, index: usize) {
        let mut slot = self.stack.remove(index);
        slot.vacate();
        self.vacant.push(slot);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    /// Whether there has been input since the last flush.
    pub(super) fn holds_bytes(&self) -> bool {
        self.holds_bytes
    }

    pub(super) fn clear(&mut self) {
        (0..self.stack.len()).rev().for_each(|index| self.remove(index));
        self.holds_bytes = false;
    }

    pub(super) fn release_over(&mut self, max: usize) {
        for buffer in [&mut self.output, &mut self.between] {
            if buffer.capacity() > max {
                large_buffers::give(std::mem::take(buffer));
            }
        }
    }

    pub(super) fn large_capacity(&self) -> usize {
        large_capacity(&self.output) + large_capacity(&self.between)
    }

    /// Shows each filter the head, and keeps those that want the body.
    pub(super) fn head(&mut self, response: &mut Response, mut len: Option<u64>) {
        self.due = len;
        for index in (0..self.stack.len()).rev() {
            if self.stack[index].filter().head(response, len) {
                len = None;
                response.headers_mut().remove("content-length");
            } else {
                self.remove(index);
            }
        }
    }

    /// Whether every filter takes a body of `len` bytes in one chunk.
    pub(super) fn takes_at_once(&mut self, len: usize) -> bool {
        self.stack.iter_mut().all(|slot| len <= slot.filter().max_at_once())
    }

    /// What comes out of the last filter when `input` goes into the first.
    pub(super) fn run(&mut self, input: &[u8], stage: Stage) -> io::Result<&mut Vec<u8>> {
        if let Some(due) = &mut self.due {
            *due = (due.checked_sub(input.len() as u64))
                .filter(|&due| stage != Stage::Finish || due == 0)
                .ok_or_else(|| misuse("the body does not have its declared length"))?;
        }
        self.holds_bytes = stage == Stage::Chunk;
        for (position, filter) in self.stack.iter_mut().rev().map(|slot| slot.filter()).enumerate()
        {
            std::mem::swap(&mut self.between, &mut self.output);
            self.output.clear();
            let input = if position == 0 { input } else { &self.between };
            if !input.is_empty() {
                filter.chunk(input, &mut self.output)?;
            }
            match stage {
                Stage::Chunk => {}
                Stage::Flush => filter.flush(&mut self.output)?,
                Stage::Finish => filter.finish(&mut self.output)?,
            }
        }
        Ok(&mut self.output)
    }
}
