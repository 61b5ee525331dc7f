//! Room for the output of a library that compresses a whole body in one call.
//!
//! Such a call needs room for the worst case, which the caller's buffer should not be left with.

use std::cell::Cell;

/// The most room that a thread keeps, which is enough for an input of 2 MiB.
pub(super) const MAX_KEPT: usize = 2112 << 10;

thread_local! {
    static ROOM: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Lends `fill` at least `size` bytes, and appends to `out` as many as it says that it has filled.
pub(super) fn append(out: &mut Vec<u8>, size: usize, fill: impl FnOnce(&mut [u8]) -> usize) {
    let mut room = ROOM.try_with(Cell::take).unwrap_or_default();
    if room.len() < size {
        room = vec![0; size.next_multiple_of(64 << 10)];
    }
    let len = fill(&mut room);
    out.extend_from_slice(&room[..len]);
    if room.len() <= MAX_KEPT {
        _ = ROOM.try_with(|kept| kept.set(room));
    }
}
