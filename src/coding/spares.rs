//! The coding state that a thread keeps between bodies.

use std::{cell::RefCell, thread::LocalKey};

/// A thread's unused engines, each under the key that says what it can do, oldest first.
pub(super) type Spares<K, E> = RefCell<Vec<(K, E)>>;

const CAPACITY: usize = 8;

/// Takes the engine that was last given under `key`.
pub(super) fn take<K: Eq, E>(spares: &'static LocalKey<Spares<K, E>>, key: &K) -> Option<E> {
    let take = |spares: &Spares<K, E>| {
        let mut spares = spares.borrow_mut();
        let at = spares.iter().rposition(|(other, _)| other == key)?;
        Some(spares.remove(at).1)
    };
    spares.try_with(take).ok().flatten()
}

/// Keeps `engine`, in place of the oldest if there is no room.
pub(super) fn give<K, E>(spares: &'static LocalKey<Spares<K, E>>, key: K, engine: E) {
    // A thread that is ending has no use for it.
    let _ = spares.try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() == CAPACITY {
            spares.remove(0);
        }
        spares.push((key, engine));
    });
}
