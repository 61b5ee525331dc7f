//! The coding state that a thread keeps between bodies.

use std::{cell::RefCell, thread::LocalKey};

const CAPACITY: usize = 8;

/// A thread's unused engines, oldest first.
pub(super) struct Spares<K, E> {
    kept: RefCell<Vec<Spare<K, E>>>,
    /// How many bytes they may hold together.
    max_memory: u64,
}

pub(super) struct Spare<K, E> {
    /// Says what the engine can do.
    pub(super) key: K,
    pub(super) engine: E,
    /// The bytes that it holds.
    pub(super) memory: u64,
}

impl<K, E> Spares<K, E> {
    pub(super) const fn new(max_memory: u64) -> Self {
        Self { kept: RefCell::new(Vec::new()), max_memory }
    }
}

/// Takes the largest engine under `key` that holds at most `memory` bytes, and of equals the newest.
pub(super) fn take<K: Eq, E>(
    spares: &'static LocalKey<Spares<K, E>>,
    key: &K,
    memory: u64,
) -> Option<E> {
    let take = |spares: &Spares<K, E>| {
        let mut kept = spares.kept.borrow_mut();
        let fitting =
            (0..kept.len()).filter(|&at| kept[at].key == *key && kept[at].memory <= memory);
        let at = fitting.max_by_key(|&at| kept[at].memory)?;
        Some(kept.remove(at).engine)
    };
    spares.try_with(take).ok().flatten()
}

/// Keeps `spare`, in place of the oldest if there is no room, unless it is too large by itself.
pub(super) fn give<K, E>(spares: &'static LocalKey<Spares<K, E>>, spare: Spare<K, E>) {
    // A thread that is ending has no use for it.
    let _ = spares.try_with(|spares| {
        let Some(room) = spares.max_memory.checked_sub(spare.memory) else { return };
        let mut kept = spares.kept.borrow_mut();
        while kept.len() == CAPACITY || kept.iter().map(|it| it.memory).sum::<u64>() > room {
            kept.remove(0);
        }
        kept.push(spare);
    });
}
