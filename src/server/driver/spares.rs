//! A stack of things to lend, last in, first out so that the warmest is used next.

use std::cell::{Cell, RefCell};

pub(super) struct Spares<T> {
    /// Boxed, since a connection holds each in one word.
    stack: RefCell<Vec<Box<T>>>,
    /// How many have lain unused at the bottom since the last trim.
    unused: Cell<usize>,
}

impl<T> Spares<T> {
    pub(super) fn new() -> Self {
        // A connection can keep the first for long, and giving it back should not allocate.
        Self { stack: RefCell::new(Vec::with_capacity(16)), unused: Cell::new(0) }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.stack.borrow().len()
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Box<T>> {
        let spare = self.stack.borrow_mut().pop();
        self.unused.set(self.unused.get().min(self.len()));
        spare
    }

    /// Keeps `spare`, unless there are `max` already.
    #[inline]
    pub(super) fn keep(&self, spare: Box<T>, max: usize) {
        if self.len() < max {
            self.stack.borrow_mut().push(spare);
        }
    }

    /// Frees those that have not been needed since the last call.
    pub(super) fn trim(&self) {
        self.stack.borrow_mut().drain(..self.unused.get());
        self.unused.set(self.len());
    }
}
