//! The buffers that a thread keeps for whoever needs one for a moment.
//!
//! They are lent last in, first out. So however many connections there are, those that are at
//! work share the few that are in the cache.

use std::cell::RefCell;

/// A thread keeps up to this many buffers, each of up to this many bytes. A batch of WebSockets needs one
/// for each member's output, and one more.
const MAX_COUNT: usize = 40;
const MAX_SIZE: usize = 128 * 1024;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// An empty buffer, which has no capacity if the thread has none to spare.
#[inline]
pub(crate) fn take() -> Vec<u8> {
    SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten().unwrap_or_default()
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
        _ = SPARES.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_COUNT {
                buffer.clear();
                spares.push(std::mem::take(buffer));
            }
        });
    }
}

/// Frees this thread's spare buffers.
pub(crate) fn free_all() {
    _ = SPARES.try_with(RefCell::take);
}
