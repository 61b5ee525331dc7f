//! Filling the cache from the blocking pool, so that each piece of work is done once however many
//! requests wait for it.

use std::collections::HashMap;
use std::io;
use std::num::NonZero;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Mutex as Gate, OwnedMutexGuard, Semaphore};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use super::cache::{Cache, Key, lock};
use super::entry::{Entry, State};
use super::site::{Found, Site, is_missing};
use crate::coding::Coding;

/// How many lookups run at once. A flood of misses waits here rather than start a thread each.
const LOOKUPS: usize = 64;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Loader {
    pub(super) site: Site,
    pub(super) cache: Cache,
    /// Whoever holds a path's gate is the only one at work on it.
    gates: Mutex<HashMap<Key, Weak<Gate<()>>>>,
    lookups: Arc<Semaphore>,
    compressions: Arc<Semaphore>,
    sweeper: Mutex<Option<JoinHandle<()>>>,
}

impl Loader {
    pub(super) fn new(site: Site) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        Arc::new(Self {
            // Spare views, for a program that has more workers than cores, or several servers.
            cache: Cache::new(2 * cores, site.max_cache_size, site.max_open_files),
            site,
            gates: Mutex::default(),
            lookups: Semaphore::new(LOOKUPS).into(),
            compressions: Semaphore::new(cores).into(),
            sweeper: Mutex::default(),
        })
    }

    /// What `key` leads to, for a request that arrived at `now`.
    pub(super) async fn find(self: &Arc<Self>, key: &Key, now: Instant) -> io::Result<Found> {
        let is_good = |it: &Arc<Entry>| it.is_fresh(now, self.site.max_staleness) && it.is_intact();
        // The gate may be held for as long as compressing takes, so first try without it.
        if let Some(entry) = self.cache.get(key).filter(is_good) {
            return Ok(Found::File(entry));
        }
        let turn = self.turn(key).await;
        let known = self.cache.get(key);
        if let Some(entry) = known.clone().filter(is_good) {
            return Ok(Found::File(entry));
        }
        let permit = Arc::clone(&self.lookups).acquire_owned().await;
        let (this, key, began) = (Arc::clone(self), Arc::clone(key), Instant::now());
        // The closure holds the turn, so the work stays single if this request is dropped.
        let found = spawn_blocking(move || {
            let _held = (turn, permit);
            let found = this.site.look_up(&key, known.as_deref(), began);
            match &found {
                Ok(Found::File(entry)) => this.cache.set(&key, Some(entry)),
                // The trouble may pass, and the compressed copies are then still good.
                Err(error) if !is_missing(error) => {}
                _ => this.cache.set(&key, None),
            }
            found
        });
        let found = found.await??;
        if matches!(&found, Found::File(entry) if entry.open_files() > 0) {
            self.keep_sweeping();
        }
        Ok(found)
    }

    /// `entry` or a newer one, with its copy in `coding` if that can be made.
    pub(super) async fn pack(
        self: &Arc<Self>,
        key: &Key,
        entry: Arc<Entry>,
        coding: Coding,
    ) -> Arc<Entry> {
        let turn = self.turn(key).await;
        let entry = self.cache.get(key).unwrap_or(entry);
        if !matches!(entry.variant(coding.as_str()), Some(State::Due(_))) {
            return entry;
        }
        let permit = Arc::clone(&self.compressions).acquire_owned().await;
        let (this, key, plain) = (Arc::clone(self), Arc::clone(key), Arc::clone(&entry));
        let packed = spawn_blocking(move || {
            let _held = (turn, permit);
            let packed = this.site.pack(&plain, coding).map(Arc::new);
            this.cache.set(&key, packed.as_ref());
            packed
        });
        packed.await.ok().flatten().unwrap_or(entry)
    }

    async fn turn(&self, key: &Key) -> OwnedMutexGuard<()> {
        let gate = {
            let mut gates = lock(&self.gates);
            gates.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
                if gates.len() == gates.capacity() {
                    gates.retain(|_, gate| gate.strong_count() > 0);
                    // With as much room again, the next clearing is paid for when it comes.
                    let in_use = gates.len();
                    gates.reserve(in_use);
                }
                let gate = Arc::default();
                gates.insert(Arc::clone(key), Arc::downgrade(&gate));
                gate
            })
        };
        gate.lock_owned().await
    }

    /// Has a task sweep the cache for as long as that holds files open.
    fn keep_sweeping(self: &Arc<Self>) {
        let mut sweeper = lock(&self.sweeper);
        // A task also finishes when its runtime ends.
        if sweeper.as_ref().is_none_or(JoinHandle::is_finished) {
            *sweeper = Some(tokio::spawn(Self::sweep(Arc::downgrade(self))));
        }
    }

    async fn sweep(this: Weak<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let Some(this) = this.upgrade() else { return };
            let sweeping = Arc::clone(&this);
            _ = spawn_blocking(move || sweeping.cache.sweep()).await;
            let mut sweeper = lock(&this.sweeper);
            if !this.cache.has_open_files() {
                *sweeper = None;
                return;
            }
        }
    }
}
