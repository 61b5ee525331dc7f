//! An allocator for the `brotli` crate that hands a thread's freed blocks out again.

use std::{any::Any, cell::RefCell};

use brotli::{Allocator, SliceWrapper, SliceWrapperMut, enc::BrotliAlloc};

/// How many bytes of unused blocks a thread keeps.
const BUDGET: usize = 16 << 20;
/// A larger block is not kept. Fresh from the system, it costs only the pages that are touched.
const MAX_BLOCK: usize = BUDGET / 2;

pub(super) struct Recycler;

#[derive(Default)]
pub(super) struct Block<T>(Vec<T>);

struct Store {
    /// One `Vec<Vec<T>>` for each `T`. Capacities are powers of two, so that blocks fit often.
    shelves: Vec<Box<dyn Any>>,
    bytes: usize,
}

thread_local! {
    static STORE: RefCell<Store> = const { RefCell::new(Store { shelves: Vec::new(), bytes: 0 }) };
}

impl BrotliAlloc for Recycler {}

impl<T: Clone + Default + 'static> Allocator<T> for Recycler {
    type AllocatedMemory = Block<T>;

    fn alloc_cell(&mut self, len: usize) -> Block<T> {
        let capacity = len.next_power_of_two();
        if len == 0 || capacity.saturating_mul(size_of::<T>()) > MAX_BLOCK {
            return Block(vec![T::default(); len]);
        }
        let spare = STORE.try_with(|store| store.borrow_mut().take(capacity)).ok().flatten();
        let mut block = spare.unwrap_or_else(|| Vec::with_capacity(capacity));
        block.clear();
        block.resize(len, T::default());
        Block(block)
    }

    fn free_cell(&mut self, Block(block): Block<T>) {
        if block.capacity().is_power_of_two() {
            // A thread that is ending has no use for it.
            let _ = STORE.try_with(|store| store.borrow_mut().give(block));
        }
    }
}

impl Store {
    fn take<T: 'static>(&mut self, capacity: usize) -> Option<Vec<T>> {
        let shelf = self.shelf()?;
        let at = shelf.iter().rposition(|block| block.capacity() == capacity)?;
        let block = shelf.swap_remove(at);
        self.bytes -= capacity * size_of::<T>();
        Some(block)
    }

    fn give<T: 'static>(&mut self, block: Vec<T>) {
        let bytes = block.capacity() * size_of::<T>();
        if bytes > MAX_BLOCK {
            return;
        }
        // Starting over keeps sizes that are no longer asked for from filling the store for good.
        if self.bytes + bytes > BUDGET {
            self.shelves.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
        match self.shelf() {
            Some(shelf) => shelf.push(block),
            None => self.shelves.push(Box::new(vec![block])),
        }
    }

    fn shelf<T: 'static>(&mut self) -> Option<&mut Vec<Vec<T>>> {
        self.shelves.iter_mut().find_map(|shelf| shelf.downcast_mut())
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
