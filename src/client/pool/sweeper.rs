//! The one task per runtime that closes expired connections, and all of them when it ends.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::runtime;

use super::idle::Shards;
use crate::spare_buffers;
use crate::transport::Pipe;

/// A call never takes an expired connection, so this bounds only how long its socket lingers.
const PERIOD: Duration = Duration::from_secs(1);

/// Owns the idle lists of one runtime. The runtime drops it when it shuts down.
struct Sweeper {
    shards: Weak<Shards>,
    runtime: runtime::Id,
}

pub(super) fn spawn(shards: &Arc<Shards>, runtime: runtime::Id) {
    let mut sweeper = Sweeper { shards: Arc::downgrade(shards), runtime };
    tokio::spawn(async move {
        while sweeper.shards.strong_count() > 0 {
            tokio::time::sleep(PERIOD).await;
            sweeper.sweep();
        }
        spare_buffers::free_all();
        Pipe::close_spare();
    });
}

impl Sweeper {
    fn sweep(&mut self) {
        let Some(shards) = self.shards.upgrade() else { return };
        let mut expired = VecDeque::new();
        if !shards.lock(self.runtime).sweep(self.runtime, &mut expired) {
            // The next call makes new lists with a new sweeper, which this one must leave alone.
            self.shards = Weak::new();
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let Some(shards) = self.shards.upgrade() else { return };
        let lists = shards.lock(self.runtime).remove(self.runtime);
        drop(lists);
    }
}
