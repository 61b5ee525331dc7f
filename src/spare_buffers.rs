//! The buffers that a thread keeps for whoever needs one for a moment. So however many connections
//! there are, those that are at work share the few that are in the cache.
//!
//! | For | Lent by | A thread keeps |
//! |---|---|---|
//! | Input, output and pieces of bodies | [`take`], [`borrow`] | 40 of up to 128 KiB |
//! | Building what cannot be built in place | [`with_scratch`] | One of up to 1 MiB |
//! | WebSocket messages | `sized::take` | 1 MiB, in six sizes |
//!
//! A thread that is ending has no pool, so each use of it goes through `try_with`.

use std::cell::Cell;
use std::mem;

use crate::large_buffers;
use crate::spares::Spares;

/// A batch of WebSockets needs one for each member's output, and one more.
const MAX_COUNT: usize = 40;
const MAX_SIZE: usize = 128 * 1024;
const MAX_SCRATCH_SIZE: usize = 1024 * 1024;

struct Pool {
    any_size: Spares<Vec<u8>>,
    scratch: Cell<Vec<u8>>,
    #[cfg(feature = "websocket")]
    sized: [Spares<Vec<u8>>; sized::SIZES.len()],
}

thread_local! {
    static POOL: Pool = const {
        Pool {
            any_size: Spares::new(MAX_COUNT),
            scratch: Cell::new(Vec::new()),
            #[cfg(feature = "websocket")]
            sized: sized::empty(),
        }
    };
}

/// An empty buffer, which has no capacity if the thread has none to spare.
#[inline]
pub(crate) fn take() -> Vec<u8> {
    POOL.try_with(|pool| pool.any_size.take()).ok().flatten().unwrap_or_default()
}

/// Gives `buffer` a spare one's room, unless it has some.
#[inline]
pub(crate) fn borrow(buffer: &mut Vec<u8>) -> &mut Vec<u8> {
    if buffer.capacity() == 0 {
        *buffer = take();
    }
    buffer
}

/// Takes `buffer`, and forgets its contents. If there is no room for it, it stays as it is, so
/// that an owner who keeps it never pays an allocation for having offered it.
#[inline]
pub(crate) fn offer(buffer: &mut Vec<u8>) {
    if (1..=MAX_SIZE).contains(&buffer.capacity()) {
        _ = POOL.try_with(|pool| {
            if !pool.any_size.is_full() {
                buffer.clear();
                pool.any_size.keep(mem::take(buffer));
            }
        });
    }
}

/// Frees the buffers that have been [offered](offer) on this thread.
pub(crate) fn free_all() {
    _ = POOL.try_with(|pool| pool.any_size.clear());
}

/// Lends `work` an empty buffer. It is apart from the others, since it may grow much larger.
pub(crate) fn with_scratch<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut scratch = POOL.try_with(|pool| pool.scratch.take()).unwrap_or_default();
    scratch.clear();
    let result = work(&mut scratch);
    if scratch.capacity() <= MAX_SCRATCH_SIZE {
        _ = POOL.try_with(|pool| pool.scratch.set(scratch));
    } else {
        large_buffers::give(scratch);
    }
    result
}

/// Buffers that are handed to the program. They come in sizes, so that a short message which is
/// kept for long never holds a large one. Those above the last size are [`large_buffers`](crate::large_buffers).
#[cfg(feature = "websocket")]
pub(crate) mod sized {
    use super::{POOL, Spares, mem};
    use crate::large_buffers;

    pub(super) const SIZES: [usize; 6] = [256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10];
    const MAX_SIZE: usize = SIZES[SIZES.len() - 1];

    /// A stack for each of the [`SIZES`].
    pub(super) const fn empty() -> [Spares<Vec<u8>>; SIZES.len()] {
        [
            Spares::new(32),
            Spares::new(32),
            Spares::new(16),
            Spares::new(8),
            Spares::new(4),
            Spares::new(2),
        ]
    }

    /// An empty buffer with room for `len` bytes.
    #[inline]
    pub(crate) fn take(len: usize) -> Vec<u8> {
        let Some(class) = SIZES.iter().position(|&size| len <= size) else {
            return Vec::with_capacity(len);
        };
        let spare = POOL.try_with(|pool| pool.sized[class].take());
        spare.ok().flatten().unwrap_or_else(|| Vec::with_capacity(SIZES[class]))
    }

    /// An empty buffer with room for `len` bytes, or a good deal more, if there is one to spare.
    pub(crate) fn take_spare(len: usize) -> Option<Vec<u8>> {
        let class = SIZES.iter().position(|&size| len <= size);
        let spare = class.and_then(|class| POOL.try_with(|pool| pool.sized[class].take()).ok()?);
        spare.or_else(|| large_buffers::take(len))
    }

    #[inline]
    pub(crate) fn give_back(mut buffer: Vec<u8>) {
        if let Some(class) = SIZES.iter().position(|&size| buffer.capacity() == size) {
            buffer.clear();
            _ = POOL.try_with(|pool| {
                if !pool.sized[class].is_full() {
                    pool.sized[class].keep(mem::take(&mut buffer));
                }
            });
        }
        large_buffers::give(buffer);
    }

    /// The room in a buffer that is [taken](take) for `len` bytes.
    pub(crate) fn size_for(len: usize) -> usize {
        SIZES.into_iter().find(|&size| len <= size).unwrap_or(len)
    }

    /// The size that `buffer` has to grow to for `more` bytes, if any. It will never need over `max`.
    pub(crate) fn next_size(buffer: &Vec<u8>, more: usize, max: usize) -> Option<usize> {
        let needed = buffer.len() + more;
        (needed > buffer.capacity()).then(|| size_for(needed.max(max.min(2 * buffer.capacity()))))
    }

    pub(crate) fn grow(buffer: &mut Vec<u8>, size: usize) {
        if buffer.capacity() > MAX_SIZE {
            // The allocator can often do this in place, so that the bytes are not held twice.
            return buffer.reserve_exact(size - buffer.len());
        }
        move_into(buffer, take(size));
    }

    /// Has `larger` take the place of `buffer`, with its contents.
    pub(crate) fn move_into(buffer: &mut Vec<u8>, mut larger: Vec<u8>) {
        larger.clear();
        larger.extend_from_slice(buffer);
        give_back(mem::replace(buffer, larger));
    }

    /// Frees the unused room of a large buffer, if that is most of it.
    #[inline]
    pub(crate) fn trim(buffer: &mut Vec<u8>) {
        if buffer.capacity() > MAX_SIZE && buffer.capacity() / 2 > buffer.len() {
            buffer.shrink_to_fit();
        }
    }
}
