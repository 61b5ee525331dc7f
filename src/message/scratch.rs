//! A buffer for each thread, in which to build what cannot be built in place.

use std::cell::Cell;

/// The most scratch space that a thread keeps, in bytes.
const KEPT_SCRATCH: usize = 1 << 20;

/// Lends `work` an empty buffer that the thread reuses.
pub(crate) fn with_scratch<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
    scratch.clear();
    let result = work(&mut scratch);
    if scratch.capacity() <= KEPT_SCRATCH {
        // A thread that is ending has no use for it.
        let _ = SCRATCH.try_with(|kept| kept.set(scratch));
    }
    result
}
