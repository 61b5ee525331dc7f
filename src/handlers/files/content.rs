//! One version of some bytes, with the entity tag that names it.

use std::fmt::Write;
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use tokio::time::Instant;
use xxhash_rust::xxh64::Xxh64;

use super::disk::{Blocking, DiskFile, read_front};
use super::room::Lease;
use super::tree::Opened;
use crate::{FileStamp, FileVersion, Response};

/// The default for the largest file that is served from memory.
pub(super) const MAX_MEMORY_FILE_SIZE: u64 = 64 * 1024;
/// The most that a worker reads and hashes for one file. More would hold up its other requests.
const MAX_WORKER_READ: u64 = 256 * 1024;
/// Less than this is copied into the response, since sharing it would have every core write to one
/// reference count.
const SHARE_FROM: usize = 16 * 1024;
/// A file that was written to less than this long ago may be in the middle of a copy. It is longer
/// than a tick of the clock that dates files, so a later write gets another date.
const QUIET: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Content {
    /// Strong, and with its quotes.
    pub(super) etag: Box<str>,
    place: Place,
    /// The file as it was when this was made from it.
    pub(super) stamp: Option<FileStamp>,
    /// When it was read, if any later write is sure to give the file another stamp.
    settled: Option<Instant>,
}

#[derive(Clone)]
enum Place {
    /// Counted against the cache's size, or embedded, which is there whether or not it is cached.
    Memory(Bytes),
    /// A small file that found no room. It is one response's own, like any other body.
    Uncounted(Bytes),
    Disk {
        file: Arc<File>,
        version: Arc<FileVersion>,
        is_local: bool,
    },
    /// A file that the cache could not keep open. It has to be looked up again to be sent.
    Closed(Arc<FileVersion>),
}

/// One lookup, as far as reading its files goes.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    /// When the lookup began.
    pub(super) now: Instant,
    pub(super) blocking: Blocking,
    /// Gets so many bytes of the cache's memory.
    pub(super) reserve: &'a dyn Fn(usize) -> Option<Lease>,
}

impl Content {
    /// Reads a file of up to `max_in_memory` bytes into memory, or shares that of `known` if it is the
    /// same. Any other file is kept open.
    pub(super) fn new(
        opened: Opened,
        max_in_memory: u64,
        known: Option<&Self>,
        lookup: Lookup<'_>,
    ) -> io::Result<Self> {
        let Lookup { now, blocking, reserve } = lookup;
        let DiskFile { file, stamp, is_local } = match opened {
            Opened::Disk(file) => file,
            Opened::Embedded(bytes) => {
                check_read(bytes.len() as u64, blocking)?;
                return Ok(Self::from_bytes(bytes));
            }
        };
        let settled = is_settled(stamp).then_some(now);
        let describe = |etag, place, read: FileStamp| {
            let settled = settled.filter(|_| read == stamp);
            Ok(Self { etag, place, stamp: Some(read), settled })
        };
        let version_of = match blocking {
            Blocking::Allowed => FileVersion::of,
            Blocking::Refused => FileVersion::try_of,
        };
        let on_disk = |file: File, version: FileVersion| Place::Disk {
            file: file.into(),
            version: version.into(),
            is_local,
        };

        let Some((bytes, stamp)) = read_if_small(&file, stamp, max_in_memory, blocking)? else {
            let version = version_of(&file)?;
            return describe(etag(&version.stamp()), on_disk(file, version), version.stamp());
        };
        if let Some(known @ Self { place: Place::Memory(held), .. }) = known
            && *held == bytes
        {
            return describe(known.etag.clone(), known.place.clone(), stamp);
        }
        // The tag is the same whether or not there is room.
        let etag = etag(&bytes);
        let place = match reserve(bytes.len()) {
            Some(lease) => Place::Memory(Bytes::from_owner(lease.cover(bytes))),
            // No more than the slice that would be read into if it were sent from the disk.
            None if bytes.len() as u64 <= MAX_MEMORY_FILE_SIZE => Place::Uncounted(bytes.into()),
            None => match version_of(&file)? {
                version if version.stamp() == stamp => on_disk(file, version),
                // The file has changed since, and `bytes` alone are what the tag describes.
                _ => Place::Uncounted(bytes.into()),
            },
        };
        describe(etag, place, stamp)
    }

    pub(super) fn from_bytes(bytes: Bytes) -> Self {
        Self { etag: etag(&bytes), place: Place::Memory(bytes), stamp: None, settled: None }
    }

    /// Whether a file with the same stamp can be taken for this, unread. That ends after `max_age`,
    /// since a write through a memory map may move no date.
    pub(super) fn is_trusted(&self, now: Instant, max_age: Duration) -> bool {
        self.settled.is_some_and(|read| now.saturating_duration_since(read) < max_age)
    }

    /// Whether a lookup that began at `now` has taken this over by its stamp.
    pub(super) fn was_read_before(&self, now: Instant) -> bool {
        self.settled.is_some_and(|read| read < now)
    }

    /// The same with its file open again, if it had been closed and `opened` has the same stamp.
    pub(super) fn reopen(&self, opened: Opened) -> Result<Self, Opened> {
        match (&self.place, opened) {
            (Place::Closed(version), Opened::Disk(DiskFile { file, stamp, is_local }))
                if stamp == version.stamp() =>
            {
                let place = Place::Disk { file: file.into(), version: version.clone(), is_local };
                Ok(Self { etag: self.etag.clone(), place, ..*self })
            }
            (_, opened) => Err(opened),
        }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.place {
            Place::Memory(bytes) | Place::Uncounted(bytes) => bytes.len() as u64,
            Place::Disk { .. } | Place::Closed(_) => self.stamp.map_or(0, |stamp| stamp.size()),
        }
    }

    pub(super) fn in_memory(&self) -> Option<&Bytes> {
        match &self.place {
            Place::Memory(bytes) | Place::Uncounted(bytes) => Some(bytes),
            Place::Disk { .. } | Place::Closed(_) => None,
        }
    }

    pub(super) fn is_counted(&self) -> bool {
        !matches!(self.place, Place::Uncounted(_))
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.place, Place::Disk { .. })
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.place, Place::Closed(_))
    }

    pub(super) fn close(&mut self) {
        if let Place::Disk { version, .. } = &self.place {
            self.place = Place::Closed(Arc::clone(version));
        }
    }

    /// Closing a file waits for its server, or for the disk to free its space if it has been deleted.
    pub(super) fn is_slow_to_close(&self) -> bool {
        matches!(self.place, Place::Disk { is_local, .. } if !is_local || !self.is_intact())
    }

    /// Up to `len` bytes from the start. It moves the file's cursor, so it has to come before the
    /// content is shared.
    pub(super) fn front(&self, len: u64, blocking: Blocking) -> io::Result<Vec<u8>> {
        let len = len.min(self.len());
        match &self.place {
            Place::Memory(bytes) | Place::Uncounted(bytes) => Ok(bytes[..len as usize].to_vec()),
            Place::Disk { file, .. } => read_front(file, len, blocking),
            Place::Closed(_) => Err(io::Error::other("the file has been closed")),
        }
    }

    /// Whether the bytes that the length and the tag describe are at hand. An open file can be
    /// rewritten in place, so for one this asks the kernel, which has the inode in memory.
    pub(super) fn is_intact(&self) -> bool {
        match &self.place {
            Place::Memory(_) | Place::Uncounted(_) => true,
            Place::Disk { file, .. } => FileStamp::of(file).ok() == self.stamp,
            Place::Closed(_) => false,
        }
    }

    /// Makes `range` of the content, which was found intact, the body of `response`.
    pub(super) fn attach(&self, range: Range<u64>, response: &mut Response) {
        match &self.place {
            Place::Disk { file, version, .. } => {
                response.set_body_file_version(Arc::clone(file), Arc::clone(version), range);
            }
            Place::Memory(bytes) | Place::Uncounted(bytes) => {
                match range.start as usize..range.end as usize {
                    range if range.len() < SHARE_FROM => response.set_body(&bytes[range]),
                    range => response.set_body_shared(bytes.slice(range)),
                };
            }
            Place::Closed(_) => unreachable!("a closed file is never intact"),
        }
    }
}

/// Gives whoever has just written to a file of up to `max_len` bytes a moment to finish. `cp` empties
/// a file and then fills it, and neither step must be cached as a version.
pub(super) fn wait_until_quiet(
    opened: &mut DiskFile,
    max_len: u64,
    blocking: Blocking,
) -> io::Result<()> {
    // A log may never be quiet.
    for _ in 0..3 {
        match opened.stamp.modified().and_then(|time| time.elapsed().ok()) {
            Some(age) if age < QUIET && opened.stamp.size() <= max_len => {
                blocking.check()?;
                std::thread::sleep(QUIET - age);
                opened.stamp = FileStamp::of(&opened.file)?;
            }
            _ => break,
        }
    }
    Ok(())
}

/// Whether the clock that dates a file has moved on since `stamp`.
fn is_settled(stamp: FileStamp) -> bool {
    let Some(changed) = stamp.changed() else { return false };
    let has_fraction = changed.duration_since(UNIX_EPOCH).is_ok_and(|it| it.subsec_nanos() > 0);
    // Some file systems count in steps of up to two seconds.
    let step = if has_fraction { QUIET } else { Duration::from_secs(2) + QUIET };
    changed.elapsed().is_ok_and(|age| age >= step)
}

fn check_read(len: u64, blocking: Blocking) -> io::Result<()> {
    if len > MAX_WORKER_READ { blocking.check() } else { Ok(()) }
}

/// A file that is written to under every attempt counts as large.
fn read_if_small(
    file: &File,
    mut stamp: FileStamp,
    max_len: u64,
    blocking: Blocking,
) -> io::Result<Option<(Vec<u8>, FileStamp)>> {
    for _ in 0..3 {
        if stamp.size() > max_len {
            break;
        } else if let Some(bytes) = read_version(file, stamp, blocking)? {
            return Ok(Some((bytes, stamp)));
        }
        blocking.check()?;
        stamp = FileStamp::of(file)?;
    }
    Ok(None)
}

/// All of `file`, unless it is no longer the version that `stamp` describes.
pub(super) fn read_version(
    file: &File,
    stamp: FileStamp,
    blocking: Blocking,
) -> io::Result<Option<Vec<u8>>> {
    check_read(stamp.size(), blocking)?;
    let bytes = read_front(file, stamp.size(), blocking)?;
    Ok((FileStamp::of(file)? == stamp).then_some(bytes))
}

/// The hasher has a fixed seed, so every process of one build makes the same tag.
fn etag(version: &impl Hash) -> Box<str> {
    let mut hasher = Xxh64::new(0);
    version.hash(&mut hasher);
    let mut etag = String::with_capacity(18);
    _ = write!(etag, "\"{:016x}\"", hasher.finish());
    etag.into()
}
