//! Filling the cache: on the worker if nothing has to be waited for, and else from the blocking pool.
//! Each piece of work is done once however many requests wait for it, and each kind has its own queue,
//! so that cheap work never waits behind costly work.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::admission::Need;
use super::cache::{Cache, Key, cores, per_thread};
use super::content::Lookup;
use super::disk::Blocking;
use super::entry::{Entry, LazyCopy};
use super::listing::PagesInUse;
use super::queue::Queue;
use super::site::{Cost, Found, Site, is_missing};
use crate::handlers::util::lock;
use crate::server::{Semaphore, Sharded, run_blocking};

/// The largest file that is compressed in the queue for small ones.
const SMALL_FILE: u64 = 256 * 1024;
/// How long a request waits for other files to be compressed, before it does without its copy.
const MAX_WAIT: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Loader {
    pub(super) site: Site,
    pub(super) cache: Cache,
    /// Whoever holds a path's lock is the only one to look it up.
    path_locks: Mutex<HashMap<Key, Weak<Semaphore>>>,
    /// For each worker, since each has a blocking pool of its own.
    lookups: Sharded<Lookups>,
    small_compressions: Queue,
    large_compressions: Queue,
    long_listings: Queue,
    pages: PagesInUse,
    sweeper: Mutex<Option<JoinHandle<()>>>,
}

struct Lookups {
    all: Queue,
    /// Paths that are not in the cache pass through this first. So a file that has gone stale waits
    /// behind only a few of a flood of misses.
    unknown: Queue,
}

impl Loader {
    pub(super) fn new(site: Site) -> Arc<Self> {
        let lookups = || Queue::new(site.max_lookups);
        let half_the_cores = cores() / 2;
        Arc::new(Self {
            cache: Cache::new(site.max_cache_size, site.max_open_files),
            path_locks: Mutex::default(),
            lookups: per_thread(|| Lookups { all: lookups(), unknown: lookups() }),
            small_compressions: Queue::new(half_the_cores),
            large_compressions: Queue::new(half_the_cores),
            long_listings: Queue::new(1),
            pages: PagesInUse::new(site.max_cache_size),
            sweeper: Mutex::default(),
            site,
        })
    }

    /// Like [`find`](Self::find), if that takes neither a wait nor a lock on the path.
    pub(super) fn find_at_once(
        self: &Arc<Self>,
        key: &Key,
        now: Instant,
        can_use: impl Fn(&Entry) -> bool,
    ) -> Option<io::Result<Found>> {
        match self.cache.get(key, now) {
            Some(entry) if entry.is_fresh(now, self.site.max_staleness) && can_use(&entry) => {
                Some(Ok(Found::File(entry)))
            }
            // If two workers each made an entry, each would compress a copy for its own.
            _ if self.site.compress.is_some() => None,
            known => self.look_up_here(key, known.as_ref()),
        }
    }

    /// What `key` leads to, for a request that arrived at `now`. An entry from the cache has to be
    /// fresh, and one that the request `can_use`.
    pub(super) async fn find(
        self: &Arc<Self>,
        key: &Key,
        now: Instant,
        can_use: impl Fn(&Entry) -> bool,
    ) -> io::Result<Found> {
        let is_good = |it: &Arc<Entry>| it.is_fresh(now, self.site.max_staleness) && can_use(it);
        if let Some(entry) = self.cache.get(key, now).filter(is_good) {
            return Ok(Found::File(entry));
        }
        let path_lock = self.path_lock(key);
        let (known, held) = loop {
            let turn = path_lock.acquire_then(async {
                let known = self.cache.get(key, now);
                if let Some(entry) = known.clone().filter(is_good) {
                    return ControlFlow::Break(Ok(Found::File(entry)));
                }
                if self.site.compress.is_some()
                    && let Some(found) = self.look_up_here(key, known.as_ref())
                {
                    return ControlFlow::Break(found);
                }
                let lookups = self.lookups.local();
                let first =
                    if known.is_none() { Some(lookups.unknown.permit().await) } else { None };
                ControlFlow::Continue((known, (first, lookups.all.permit().await)))
            });
            match turn.await {
                Some((_, ControlFlow::Break(found))) => return found,
                Some((guard, ControlFlow::Continue((known, permits)))) => {
                    break (known, (guard, permits));
                }
                // This worker was blocked meanwhile, and another has had the lock.
                None => {}
            }
        };
        let this = Arc::clone(self);
        let key = Arc::clone(key);
        let began = Instant::now();
        // The job holds the lock, so the work stays single if this request is dropped.
        run_blocking(held, move || this.look_up(&key, known.as_ref(), began, Blocking::Allowed))
            .await?
    }

    /// Looks `key` up on the worker. `None` leaves it to the blocking pool, which also confirms any fault.
    fn look_up_here(
        self: &Arc<Self>,
        key: &Key,
        known: Option<&Arc<Entry>>,
    ) -> Option<io::Result<Found>> {
        // The lookup may close the files of the entry that it replaces.
        if known.is_some_and(|known| known.is_slow_to_close()) {
            return None;
        }
        match self.look_up(key, known, Instant::now(), Blocking::Refused) {
            Err(error) if !is_missing(&error) => None,
            found => Some(found),
        }
    }

    fn look_up(
        self: &Arc<Self>,
        key: &Key,
        known: Option<&Arc<Entry>>,
        now: Instant,
        blocking: Blocking,
    ) -> io::Result<Found> {
        // Only a lookup that wants memory makes one.
        let claim = LazyCell::new(|| self.cache.claim(key, Need::Memory, now));
        let reserve = &|len| self.cache.reserve(key, &claim, len, blocking);
        let found = self.site.look_up(key, known, Lookup { now, blocking, reserve });
        match &found {
            Ok(Found::File(entry)) if known.is_some_and(|known| Arc::ptr_eq(known, entry)) => {}
            Ok(Found::File(entry)) => {
                self.cache.set(key, entry, || *claim, blocking);
                if entry.open_files() > 0 {
                    self.keep_sweeping();
                }
            }
            // The trouble may pass, and the compressed copies are then still good.
            Err(error) if !is_missing(error) => {}
            _ if known.is_some() => self.cache.remove(key),
            _ => {}
        }
        found
    }

    /// Makes `copy` of `entry`, unless the cache has no room for it or others take too long.
    pub(super) async fn make_copy(
        self: &Arc<Self>,
        key: &Key,
        entry: &Arc<Entry>,
        copy: &Arc<LazyCopy>,
    ) {
        let (Some(level), now) = (self.site.compress, Instant::now()) else { return };
        let turn = copy.lock.acquire_then(async {
            // A copy that no cached entry has would be made again for every request.
            let has_copy = |cached: Arc<Entry>| cached.copies().any(|it| Arc::ptr_eq(it, copy));
            if copy.made.get().is_some() || !self.cache.get(key, now).is_some_and(has_copy) {
                return None;
            }

            let Cost { memory, runs_alone } = self.site.cost(entry, copy.coding, level);
            let claim = self.cache.claim(key, Need::Copy, now);
            if !self.cache.may_reserve(&claim, memory) {
                return None;
            }
            let queue = match entry.plain.len() {
                ..=SMALL_FILE => &self.small_compressions,
                _ => &self.large_compressions,
            };
            Some((queue.permit_by(now + MAX_WAIT, runs_alone).await?, claim, memory))
        });
        let Some((guard, Some((permit, claim, memory)))) = turn.await else { return };
        let this = Arc::clone(self);
        let entry = Arc::clone(entry);
        let copy = Arc::clone(copy);
        let key = Arc::clone(key);
        let compressing = run_blocking((guard, permit), move || {
            if let Some(lease) = this.cache.reserve(&key, &claim, memory, Blocking::Allowed) {
                this.site.make_copy(&entry, &copy, level, lease);
            }
        });
        _ = compressing.await;
    }

    /// The page for a [`Found::LongListing`], headed with `title`, unless there is no room for it.
    pub(super) async fn list(self: &Arc<Self>, key: Key, title: &str) -> io::Result<Option<Bytes>> {
        let permit = self.long_listings.permit().await;
        let this = Arc::clone(self);
        let title = title.to_owned();
        let page = run_blocking(permit, move || {
            let page = this.site.long_listing(&key)?.page(&title).to_string();
            Ok(this.pages.hold(page.into()))
        });
        page.await?
    }

    fn path_lock(&self, key: &Key) -> Arc<Semaphore> {
        let mut path_locks = lock(&self.path_locks);
        path_locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if path_locks.len() == path_locks.capacity() {
                path_locks.retain(|_, path_lock| path_lock.strong_count() > 0);
                // With as much room again, the next clearing is paid for when it comes.
                let in_use = path_locks.len();
                path_locks.reserve(in_use);
            }
            let path_lock = Arc::new(Semaphore::new(1));
            path_locks.insert(Arc::clone(key), Arc::downgrade(&path_lock));
            path_lock
        })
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
            _ = run_blocking((), move || sweeping.cache.sweep()).await;
            let mut sweeper = lock(&this.sweeper);
            if !this.cache.has_open_files() {
                *sweeper = None;
                return;
            }
        }
    }
}

/// Each test holds a queue as a long job would, on a paused clock, and sees what still gets done.
#[cfg(all(test, feature = "gzip"))]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::super::Files;
    use super::*;
    use crate::coding::{Coding, Level};

    /// Also too large to be looked up on the worker.
    const LARGE: usize = SMALL_FILE as usize + 1;

    fn loader() -> Arc<Loader> {
        let many = (0..200).map(|number| (format!("many/{number}"), String::new()));
        let texts = [("small.txt", 1000), ("large.txt", LARGE), ("few/a", 0)];
        let texts = texts.map(|(path, len)| (path.to_owned(), "a".repeat(len)));
        let files = Files::embedded(many.chain(texts)).listings(true).compress(Level::Fastest);
        files.max_staleness(Duration::from_secs(1)).loader
    }

    async fn find(loader: &Arc<Loader>, path: &str) -> Found {
        let key = path.as_bytes().into();
        let now = Instant::now();
        let found = loader.find(&key, now, |_| true);
        timeout(Duration::from_secs(60), found).await.expect("it waits").unwrap()
    }

    async fn gzip_copy(loader: &Arc<Loader>, path: &str) -> (Arc<Entry>, Arc<LazyCopy>) {
        let Found::File(entry) = find(loader, path).await else { panic!("{path} is no file") };
        let copy = entry.copies().find(|copy| copy.coding == Coding::Gzip).cloned();
        (entry, copy.unwrap())
    }

    async fn makes_copy(loader: &Arc<Loader>, path: &str) -> bool {
        let (entry, copy) = gzip_copy(loader, path).await;
        loader.make_copy(&path.as_bytes().into(), &entry, &copy).await;
        copy.made.get().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_small_file_does_not_wait_for_large_ones_and_a_large_one_not_for_long() {
        let loader = loader();
        let start = Instant::now();
        let busy = loader.large_compressions.permit_by(start, true).await.unwrap();
        assert!(makes_copy(&loader, "/small.txt").await);
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert!(!makes_copy(&loader, "/large.txt").await);
        assert_eq!(start.elapsed(), MAX_WAIT);
        drop(busy);
        assert!(makes_copy(&loader, "/large.txt").await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_is_looked_up_again_while_it_is_compressed_and_keeps_the_result() {
        let loader = loader();
        let key = Key::from(&b"/large.txt"[..]);
        let (first, copy) = gzip_copy(&loader, "/large.txt").await;
        tokio::time::advance(Duration::from_secs(1)).await;
        let busy = loader.large_compressions.permit_by(Instant::now(), true).await.unwrap();
        let mut compressing = Box::pin(loader.make_copy(&key, &first, &copy));
        assert!(compressing.as_mut().now_or_never().is_none());

        let (second, copy) = gzip_copy(&loader, "/large.txt").await;
        assert!(second.checked.get() > first.checked.get() && copy.made.get().is_none());
        drop(busy);
        compressing.await;
        assert!(copy.made.get().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_stale_file_does_not_queue_with_misses() {
        let loader = loader();
        find(&loader, "/large.txt").await;
        tokio::time::advance(Duration::from_secs(1)).await;
        let _flood = loader.lookups.local().unknown.permit_by(Instant::now(), true).await.unwrap();
        assert_eq!(gzip_copy(&loader, "/large.txt").await.0.checked.get(), Instant::now());
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_leaves_a_long_listing_to_a_queue_of_its_own() {
        let loader = loader();
        let _busy = loader.long_listings.permit().await;
        assert!(matches!(find(&loader, "/many/").await, Found::LongListing));
        assert!(matches!(find(&loader, "/few/").await, Found::Listing(_)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_compression_that_cannot_get_its_room_evicts_nothing() {
        let loader = loader();
        find(&loader, "/small.txt").await;
        let cache = &loader.cache;
        let size = loader.site.max_cache_size;
        let claim = cache.claim(b"/other", Need::Memory, Instant::now());
        let _others =
            cache.reserve(b"/other", &claim, size - 2 * LARGE, Blocking::Allowed).unwrap();
        assert!(!makes_copy(&loader, "/large.txt").await);
        for path in [b"/small.txt", b"/large.txt"] {
            assert!(cache.get(path, Instant::now()).is_some());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_compression_needs_room_for_its_encoder_and_gives_it_back() {
        let loader = loader();
        let cache = &loader.cache;
        let size = loader.site.max_cache_size;
        let claim = cache.claim(b"/other", Need::Memory, Instant::now());
        let others = cache.reserve(b"/other", &claim, size - 2 * LARGE, Blocking::Allowed).unwrap();
        assert!(!makes_copy(&loader, "/large.txt").await);
        drop(others);
        assert!(makes_copy(&loader, "/large.txt").await);
        let _rest = cache.reserve(b"/other", &claim, size - LARGE / 10, Blocking::Allowed).unwrap();
        assert!(cache.get(b"/large.txt", Instant::now()).unwrap().has_copies());
    }

    /// Starts `work` on a new thread, which then blocks until the result is dropped.
    fn start_and_block(work: impl Future + Send + 'static) -> impl Sized {
        let (blocks, has_blocked) = std::sync::mpsc::channel();
        let (resume, resumed) = std::sync::mpsc::channel::<()>();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
            runtime.unwrap().block_on(async {
                let mut work = Box::pin(work);
                assert!(work.as_mut().now_or_never().is_none());
                blocks.send(()).unwrap();
                _ = resumed.recv();
            });
        });
        has_blocked.recv().unwrap();
        resume
    }

    #[tokio::test]
    async fn a_blocked_thread_that_was_to_look_a_path_up_leaves_that_to_others() {
        let loader = loader();
        let mut busy = Vec::new();
        for lookups in loader.lookups.iter() {
            busy.push(lookups.all.permit_by(Instant::now(), true).await.unwrap());
        }
        let other = Arc::clone(&loader);
        let _blocked = start_and_block(async move { find(&other, "/large.txt").await });
        drop(busy);
        assert!(matches!(find(&loader, "/large.txt").await, Found::File(_)));
    }

    #[tokio::test]
    async fn a_blocked_thread_that_was_to_compress_a_file_leaves_that_to_others() {
        let loader = loader();
        let (entry, copy) = gzip_copy(&loader, "/small.txt").await;
        let busy = loader.small_compressions.permit_by(Instant::now(), true).await.unwrap();
        let other = Arc::clone(&loader);
        let _blocked = start_and_block(async move {
            other.make_copy(&b"/small.txt"[..].into(), &entry, &copy).await;
        });
        drop(busy);
        let made = async { while !makes_copy(&loader, "/small.txt").await {} };
        timeout(Duration::from_secs(20), made).await.expect("it waits");
    }

    #[tokio::test]
    async fn a_blocked_thread_keeps_no_turn_for_a_long_listing() {
        let loader = loader();
        let key = || Key::from(&b"/many/"[..]);
        let busy = loader.long_listings.permit().await;
        let other = Arc::clone(&loader);
        let _blocked = start_and_block(async move { other.list(key(), "").await });
        drop(busy);
        let page = timeout(Duration::from_secs(20), loader.list(key(), "")).await;
        assert!(page.expect("it waits").unwrap().is_some());
    }
}
