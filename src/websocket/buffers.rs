//! The buffers that a thread lends to messages. They come in sizes, so that a short message which a
//! program keeps never holds a large one.

use std::cell::RefCell;

/// Each size, and how many of it a thread keeps.
const SIZES: [(usize, usize); 6] =
    [(256, 32), (1 << 10, 32), (4 << 10, 16), (16 << 10, 8), (64 << 10, 4), (256 << 10, 2)];
const MAX_SIZE: usize = SIZES[SIZES.len() - 1].0;

thread_local! {
    static SPARES: RefCell<[Vec<Vec<u8>>; SIZES.len()]> = RefCell::default();
}

/// An empty buffer with room for `len` bytes.
#[inline]
pub(super) fn take(len: usize) -> Vec<u8> {
    let Some(class) = SIZES.iter().position(|&(size, _)| len <= size) else {
        return Vec::with_capacity(len);
    };
    let spare = SPARES.try_with(|spares| spares.borrow_mut()[class].pop());
    spare.ok().flatten().unwrap_or_else(|| Vec::with_capacity(SIZES[class].0))
}

#[inline]
pub(super) fn give_back(mut buffer: Vec<u8>) {
    if let Some(class) = SIZES.iter().position(|&(size, _)| buffer.capacity() == size) {
        buffer.clear();
        _ = SPARES.try_with(|spares| {
            let spares = &mut spares.borrow_mut()[class];
            spares.extend((spares.len() < SIZES[class].1).then_some(buffer));
        });
    }
}

/// The room in a buffer that is [taken](take) for `len` bytes.
#[inline]
pub(super) fn size_for(len: usize) -> usize {
    SIZES.iter().map(|&(size, _)| size).find(|&size| len <= size).unwrap_or(len)
}

/// The size that `buffer` has to grow to for `more` bytes, if any. It will never need over `max`.
#[inline]
pub(super) fn next_size(buffer: &Vec<u8>, more: usize, max: usize) -> Option<usize> {
    let needed = buffer.len() + more;
    (needed > buffer.capacity()).then(|| size_for(needed.max(max.min(2 * buffer.capacity()))))
}

pub(super) fn grow(buffer: &mut Vec<u8>, size: usize) {
    if buffer.capacity() > MAX_SIZE {
        // The allocator can often do this in place, so that the bytes are not held twice.
        return buffer.reserve_exact(size - buffer.len());
    }
    let mut larger = take(size);
    larger.extend_from_slice(buffer);
    give_back(std::mem::replace(buffer, larger));
}

/// Frees the unused room of a buffer that is too large to be lent again.
#[inline]
pub(super) fn trim(buffer: &mut Vec<u8>) {
    if buffer.capacity() > MAX_SIZE {
        buffer.shrink_to_fit();
    }
}
