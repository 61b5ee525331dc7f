//! The counts that the caps on connections are checked against. Each is kept only if its cap is set.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::sync::lock;
use crate::transport::ClientKey;

#[derive(Default)]
pub(crate) struct Caps {
    total: AtomicUsize,
    per_client: Mutex<HashMap<ClientKey, usize>>,
}

impl Caps {
    /// Counts a connection, unless there are `max` already.
    pub(crate) fn try_add(&self, max: usize) -> bool {
        self.total.fetch_update(SeqCst, SeqCst, |open| (open < max).then_some(open + 1)).is_ok()
    }

    pub(crate) fn remove(&self) {
        self.total.fetch_sub(1, SeqCst);
    }

    /// Counts a connection of `client`, unless it has `max` already.
    pub(crate) fn try_add_for(&self, client: ClientKey, max: usize) -> bool {
        let mut counts = lock(&self.per_client);
        let has_room = counts.get(&client).copied().unwrap_or(0) < max;
        if has_room {
            *counts.entry(client).or_default() += 1;
        }
        has_room
    }

    pub(crate) fn remove_for(&self, client: ClientKey) {
        if let Entry::Occupied(mut count) = lock(&self.per_client).entry(client) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
