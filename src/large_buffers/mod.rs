//! The buffers of large bodies and messages, which a thread keeps for a second or two after their use.
//!
//! An allocator gives such a buffer back to the kernel, and the next one's page faults cost more than
//! receiving its bytes does.
//!
//! A thread has a pool only while an [`Owner`] trims it, so nothing stays behind when the work has ended.
//! On a server that is the worker, and for a client elsewhere a task.

mod kept;
mod pool;

use std::cell::RefCell;
use std::mem;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;

pub(crate) use self::kept::KeptBuffers;
use self::pool::Pool;
use crate::sync::lock;

/// The allocator serves smaller ones from memory that it keeps.
const MIN_SIZE: usize = 64 * 1024;
/// What the threads that are no server's workers keep, all together: two of the largest bodies that a client
/// takes by default.
const MAX_KEPT_BY_CLIENTS: usize = 128 << 20;
const TRIM_PERIOD: Duration = Duration::from_secs(1);

thread_local! {
    static CURRENT: RefCell<Weak<Mutex<Pool>>> = const { RefCell::new(Weak::new()) };
}

fn current() -> Option<Arc<Mutex<Pool>>> {
    CURRENT.try_with(|pool| pool.borrow().upgrade()).ok()?
}

/// Keeps a pool alive. It may move to another thread, as a task does.
pub(crate) struct Owner(Arc<Mutex<Pool>>);

impl Owner {
    /// Gives this thread a pool that counts as `kept`.
    pub(crate) fn install(kept: KeptBuffers) -> Self {
        let pool = Arc::new(Mutex::new(Pool::new(kept)));
        _ = CURRENT.try_with(|current| current.replace(Arc::downgrade(&pool)));
        Self(pool)
    }

    /// Frees what has not been needed since the last call. False if the pool has been out of use.
    pub(crate) fn trim(&self) -> bool {
        lock(&self.0).trim()
    }
}

/// Gives this thread a pool for as long as that is in use, unless it has one. The runtime needs a timer.
fn open() {
    static KEPT: LazyLock<KeptBuffers> = LazyLock::new(|| KeptBuffers::new(MAX_KEPT_BY_CLIENTS));
    if let (None, Ok(runtime)) = (current(), tokio::runtime::Handle::try_current()) {
        let owner = Owner::install(KEPT.new_part());
        runtime.spawn(async move {
            loop {
                tokio::time::sleep(TRIM_PERIOD).await;
                if !owner.trim() {
                    break;
                }
            }
        });
    }
}

/// An empty buffer with room for `size` bytes and for at most twice that, if there is one to spare.
pub(crate) fn take(size: usize) -> Option<Vec<u8>> {
    if size >= MIN_SIZE { lock(&*current()?).take(size) } else { None }
}

/// Keeps `buffer` if it is large and likely to be needed again, and frees it otherwise.
#[inline]
pub(crate) fn give(buffer: Vec<u8>) {
    if buffer.capacity() >= MIN_SIZE {
        give_large(buffer);
    }
}

#[inline(never)]
fn give_large(buffer: Vec<u8>) {
    if let Some(pool) = current() {
        lock(&pool).give(buffer);
    }
}

/// A buffer that is [given](give) back when it is dropped.
#[derive(Default)]
pub(crate) struct Recycled(pub(crate) Vec<u8>);

impl AsRef<[u8]> for Recycled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Recycled {
    fn drop(&mut self) {
        give(mem::take(&mut self.0));
    }
}

/// The bytes of `buffer`, which is [given](give) back when the last of them is dropped.
pub(crate) fn share(buffer: Vec<u8>) -> Bytes {
    if buffer.capacity() >= MIN_SIZE { Bytes::from_owner(Recycled(buffer)) } else { buffer.into() }
}

/// Like [`Vec::reserve`], with a spare buffer if there is one.
#[inline]
pub(crate) fn reserve(buffer: &mut Vec<u8>, more: usize) {
    if more > buffer.capacity() - buffer.len() {
        grow(buffer, (buffer.len() + more).max(2 * buffer.capacity()));
    }
}

/// Like [`Vec::extend_from_slice`], with a spare buffer if there is one.
#[inline]
pub(crate) fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    reserve(buffer, bytes.len());
    buffer.extend_from_slice(bytes);
}

/// Gives `buffer` room for `size` bytes in all, in a spare one if there is any.
#[cold]
pub(crate) fn grow(buffer: &mut Vec<u8>, size: usize) {
    match take(size) {
        Some(spare) => move_into(buffer, spare),
        None => buffer.reserve_exact(size - buffer.len()),
    }
}

/// Has `spare` take the place of `buffer`, with its contents.
pub(crate) fn move_into(buffer: &mut Vec<u8>, mut spare: Vec<u8>) {
    spare.extend_from_slice(buffer);
    give(mem::replace(buffer, spare));
}

/// Whether the bytes that have `arrived` are worth a buffer of `size`. They are once they fill a 64th, so a
/// length that is declared but never sent holds little.
pub(crate) fn has_earned(arrived: usize, size: usize) -> bool {
    size / 64 <= arrived
}

/// The room that a body is worth which needs `needed` bytes now, and has declared a `total`. That is all of
/// it once it has [earned](has_earned) that.
pub(crate) fn room_for(buffer: &Vec<u8>, needed: usize, total: Option<u64>) -> usize {
    let total = total.map(|total| usize::try_from(total).unwrap_or(usize::MAX));
    let size = match total {
        Some(total) if has_earned(buffer.len(), total) => total,
        _ => (2 * buffer.capacity()).min(total.unwrap_or(usize::MAX)),
    };
    size.max(needed)
}

/// Makes room for the next `more` bytes of a body that a client gathers, and that has declared a `total`.
#[inline]
pub(crate) fn reserve_for_download(buffer: &mut Vec<u8>, more: usize, total: Option<u64>) {
    if more > buffer.capacity() - buffer.len() {
        let size = room_for(buffer, buffer.len() + more, total);
        if size >= MIN_SIZE {
            open();
        }
        grow(buffer, size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_clients_pool_lasts_only_while_it_is_in_use() {
        let mut body = Vec::new();
        reserve_for_download(&mut body, 100_000, None);
        body.push(1);
        drop(share(body));
        tokio::time::sleep(TRIM_PERIOD * 3 / 2).await;
        give(take(100_000).unwrap());
        tokio::time::sleep(TRIM_PERIOD * 3).await;
        assert!(current().is_none());
    }

    #[test]
    fn a_declared_length_gets_its_room_once_a_64th_has_come() {
        let room = |len, total| room_for(&vec![0; len], len + 10, total);
        assert_eq!(room(0, Some(6400)), 10);
        assert_eq!(room(99, Some(6400)), 198);
        assert_eq!(room(100, Some(6400)), 6400);
        assert_eq!(room(100, Some(u64::MAX)), 200);
        assert_eq!(room(100, None), 200);
    }
}
