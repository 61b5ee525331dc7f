//! [`Spares`]: what is kept for reuse, be it buffers, request contexts or encoders.

use std::cell::{Cell, RefCell};

/// A bounded stack of things that are not in use. The last in is the first out, since that is the
/// likeliest to be in the cache.
pub(crate) struct Spares<T> {
    stack: RefCell<Vec<T>>,
    max_len: usize,
    /// How many have lain unused at the bottom since the last [trim](Self::trim).
    unused: Cell<usize>,
}

impl<T> Spares<T> {
    pub(crate) const fn new(max_len: usize) -> Self {
        Self { stack: RefCell::new(Vec::new()), max_len, unused: Cell::new(0) }
    }

    /// Makes room for the first few, for things that are given back long after they were made, when
    /// nothing is expected to allocate any more.
    pub(crate) fn preallocated(max_len: usize) -> Self {
        Self { stack: RefCell::new(Vec::with_capacity(16)), ..Self::new(max_len) }
    }

    pub(crate) fn len(&self) -> usize {
        self.stack.borrow().len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() >= self.max_len
    }

    pub(crate) fn take(&self) -> Option<T> {
        let spare = self.stack.borrow_mut().pop();
        self.unused.set(self.unused.get().min(self.len()));
        spare
    }

    /// Shows `look` the spares, of which the last is the next to be taken.
    pub(crate) fn peek(&self, look: impl FnOnce(&[T])) {
        look(&self.stack.borrow());
    }

    /// Keeps `spare`, or drops it if the stack is full.
    pub(crate) fn keep(&self, spare: T) {
        if !self.is_full() {
            self.stack.borrow_mut().push(spare);
        }
    }

    /// Frees those that have not been needed since the last call.
    pub(crate) fn trim(&self) {
        self.stack.borrow_mut().drain(..self.unused.get());
        self.unused.set(self.len());
    }

    pub(crate) fn clear(&self) {
        self.stack.take();
        self.unused.set(0);
    }
}

/// A spare among others of different kinds and sizes.
pub(crate) struct Keyed<K, T> {
    /// Says what it can be used for.
    pub(crate) key: K,
    pub(crate) value: T,
    /// The bytes that it holds.
    pub(crate) memory: u64,
}

impl<K: Eq, T> Spares<Keyed<K, T>> {
    /// Takes the largest under `key` that holds at most `max_memory` bytes, and of equals the newest.
    pub(crate) fn take_keyed(&self, key: &K, max_memory: u64) -> Option<T> {
        let mut stack = self.stack.borrow_mut();
        let (index, _) = stack
            .iter()
            .enumerate()
            .filter(|(_, spare)| spare.key == *key && spare.memory <= max_memory)
            .max_by_key(|(_, spare)| spare.memory)?;
        Some(stack.remove(index).value)
    }

    /// Keeps `spare`, unless it alone holds over `max_memory` bytes. The oldest go to make room, or
    /// kinds that are no longer asked for would fill the stack for good.
    pub(crate) fn keep_keyed(&self, spare: Keyed<K, T>, max_memory: u64) {
        let Some(room) = max_memory.checked_sub(spare.memory) else { return };
        let mut stack = self.stack.borrow_mut();
        while stack.len() == self.max_len || stack.iter().map(|it| it.memory).sum::<u64>() > room {
            stack.remove(0);
        }
        stack.push(spare);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_is_lent_and_a_trim_frees_what_lay_unused() {
        let spares = Spares::new(3);
        for spare in 1..=4 {
            spares.keep(spare);
        }
        spares.trim();
        assert_eq!(spares.take(), Some(3));
        spares.keep(5);
        spares.trim();
        assert_eq!([spares.take(), spares.take()], [Some(5), None]);
    }

    #[test]
    fn spares_keep_to_their_budget_and_fit_the_need() {
        let spares = Spares::new(8);
        let give = |key, memory| spares.keep_keyed(Keyed { key, value: memory, memory }, 100);
        let take = |key, memory| spares.take_keyed(&key, memory);
        for (key, memory) in [('a', 30), ('a', 20), ('a', 10), ('b', 15), ('a', 101), ('a', 50)] {
            give(key, memory);
        }
        let taken = [('a', 9), ('a', 49), ('a', 999), ('a', 999), ('a', 999), ('b', 15)];
        let taken = taken.map(|(key, memory)| take(key, memory));
        assert_eq!(taken, [None, Some(20), Some(50), Some(10), None, Some(15)]);

        (0..20).for_each(|_| give('c', 1));
        assert_eq!(std::iter::from_fn(|| take('c', 1)).count(), 8);
    }
}
