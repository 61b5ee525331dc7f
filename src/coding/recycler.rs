//! An allocator for the `brotli` crate that hands a thread's freed blocks out again.

use std::{any::Any, cell::RefCell};

use brotli::{Allocator, SliceWrapper, SliceWrapperMut, enc::BrotliAlloc};

/// How many bytes of unused blocks a thread keeps.
const MAX_KEPT: usize = 16 << 20;
/// A larger block is not kept. Fresh from the system, it costs only the pages that are touched.
const MAX_BLOCK: usize = MAX_KEPT / 2 + SLACK;
/// Windows and hash tables are up to 566 bytes longer than a power of two, so blocks are as well.
pub(super) const SLACK: usize = 640;

/// Lends blocks of only a few sizes, so that a freed one often fits the next need.
#[derive(Default)]
pub(super) struct Recycler {
    /// A size in bytes that it lends beside the powers of two.
    extra_size: usize,
    lent: usize,
}

#[derive(Default)]
pub(super) struct Block<T>(Vec<T>);

struct Store {
    /// One `Vec<Vec<T>>` for each `T`.
    free_lists: Vec<Box<dyn Any>>,
    bytes: usize,
}

thread_local! {
    static STORE: RefCell<Store> = const { RefCell::new(Store { free_lists: Vec::new(), bytes: 0 }) };
}

impl Recycler {
    /// One that wastes nothing on a block of `size` bytes.
    pub(super) fn fitted_to(size: usize) -> Self {
        Self { extra_size: size, lent: 0 }
    }

    /// The bytes that it has lent and not got back.
    pub(super) fn lent(&self) -> usize {
        self.lent
    }

    /// The capacity of the block for `len` items, if such blocks are kept.
    fn capacity_for<T>(&self, len: usize) -> Option<usize> {
        let slack = SLACK / size_of::<T>();
        let extra = self.extra_size / size_of::<T>();
        let rounded = len.saturating_sub(slack).next_power_of_two() + slack;
        let capacity = if len <= extra { rounded.min(extra) } else { rounded };
        (len > 0 && capacity <= MAX_BLOCK / size_of::<T>()).then_some(capacity)
    }
}

impl BrotliAlloc for Recycler {}

impl<T: Clone + Default + 'static> Allocator<T> for Recycler {
    type AllocatedMemory = Block<T>;

    fn alloc_cell(&mut self, len: usize) -> Block<T> {
        let block = match self.capacity_for::<T>(len) {
            None => vec![T::default(); len],
            Some(capacity) => {
                let spare = STORE.try_with(|store| store.borrow_mut().take(capacity));
                let mut block =
                    spare.ok().flatten().unwrap_or_else(|| Vec::with_capacity(capacity));
                block.clear();
                block.resize(len, T::default());
                block
            }
        };
        self.lent += block.capacity() * size_of::<T>();
        Block(block)
    }

    fn free_cell(&mut self, Block(block): Block<T>) {
        self.lent -= block.capacity() * size_of::<T>();
        if self.capacity_for::<T>(block.len()).is_some() {
            // A thread that is ending has no use for it.
            let _ = STORE.try_with(|store| store.borrow_mut().give(block));
        }
    }
}

/// Frees the thread's unused blocks, so that a test can weigh those in use.
#[cfg(test)]
pub(super) fn free_unused() {
    STORE.set(Store { free_lists: Vec::new(), bytes: 0 });
}

impl Store {
    fn take<T: 'static>(&mut self, capacity: usize) -> Option<Vec<T>> {
        let free_list = self.free_list()?;
        let at = free_list.iter().rposition(|block| block.capacity() == capacity)?;
        let block = free_list.swap_remove(at);
        self.bytes -= capacity * size_of::<T>();
        Some(block)
    }

    fn give<T: 'static>(&mut self, block: Vec<T>) {
        let bytes = block.capacity() * size_of::<T>();
        // Starting over keeps sizes that are no longer asked for from filling the store for good.
        if self.bytes + bytes > MAX_KEPT {
            self.free_lists.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
        match self.free_list() {
            Some(free_list) => free_list.push(block),
            None => self.free_lists.push(Box::new(vec![block])),
        }
    }

    fn free_list<T: 'static>(&mut self) -> Option<&mut Vec<Vec<T>>> {
        self.free_lists.iter_mut().find_map(|free_list| free_list.downcast_mut())
    }
}

impl<T> SliceWrapper<T> for Block<T> {
    fn slice(&self) -> &[T] {
        &self.0
    }
}

impl<T> SliceWrapperMut<T> for Block<T> {
    fn slice_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
