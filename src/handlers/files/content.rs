//! One version of some bytes, with the entity tag that names it.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::room::Lease;
use super::tree::Opened;
use crate::{FileStamp, FileVersion, Response};

/// The default for the largest file that is served from memory.
pub(super) const MAX_MEMORY_FILE_SIZE: u64 = 64 * 1024;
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
}

#[derive(Clone)]
enum Place {
    /// Counted against the cache's size, or embedded, which is there whether or not it is cached.
    Memory(Bytes),
    /// A small file that found no room. It is copied into one response and dropped.
    Uncounted(Bytes),
    Disk(Arc<File>, Arc<FileVersion>),
    /// A file that the cache could not keep open. It has to be looked up again to be sent.
    Closed,
}

impl Content {
    /// Reads a file of up to `max_in_memory` bytes into memory that it gets from `reserve`, or
    /// shares with `known` if that is the same. Any other file is kept open. Blocks.
    pub(super) fn new(
        opened: Opened,
        max_in_memory: u64,
        known: Option<&Self>,
        reserve: impl FnOnce(usize) -> Option<Lease>,
    ) -> io::Result<Self> {
        let file = match opened {
            Opened::Disk(file) => file,
            Opened::Embedded(bytes) => return Ok(Self::from_bytes(bytes)),
        };
        let Some((bytes, stamp)) = read_if_small(&file, max_in_memory)? else {
            let version = FileVersion::of(&file)?;
            let place = Place::Disk(file.into(), version.into());
            return Ok(Self { etag: etag(&version.stamp()), place, stamp: Some(version.stamp()) });
        };
        if let Some(known @ Self { place: Place::Memory(held), .. }) = known
            && *held == bytes
        {
            return Ok(Self { stamp: Some(stamp), ..known.clone() });
        }
        // The tag is the same whether or not there is room.
        let etag = etag(&bytes);
        let place = match reserve(bytes.len()) {
            Some(lease) => Place::Memory(Bytes::from_owner(lease.cover(bytes))),
            None if bytes.len() < SHARE_FROM => Place::Uncounted(bytes.into()),
            None => {
                let version = FileVersion::of(&file)?;
                if version.stamp() != stamp {
                    // The file has changed since, and `bytes` alone are what the tag describes.
                    Place::Uncounted(bytes.into())
                } else {
                    Place::Disk(file.into(), version.into())
                }
            }
        };
        Ok(Self { etag, place, stamp: Some(stamp) })
    }

    pub(super) fn from_bytes(bytes: Bytes) -> Self {
        Self { etag: etag(&bytes), place: Place::Memory(bytes), stamp: None }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.place {
            Place::Memory(bytes) | Place::Uncounted(bytes) => bytes.len() as u64,
            Place::Disk(..) | Place::Closed => self.stamp.map_or(0, |stamp| stamp.size()),
        }
    }

    pub(super) fn in_memory(&self) -> Option<&Bytes> {
        match &self.place {
            Place::Memory(bytes) | Place::Uncounted(bytes) => Some(bytes),
            Place::Disk(..) | Place::Closed => None,
        }
    }

    pub(super) fn is_counted(&self) -> bool {
        !matches!(self.place, Place::Uncounted(_))
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.place, Place::Disk(..))
    }

    pub(super) fn close(&mut self) {
        if self.is_open() {
            self.place = Place::Closed;
        }
    }

    /// Reads from the start. It moves the file's cursor, so it has to come before the content is
    /// shared. Blocks.
    pub(super) fn reader(&self) -> io::Result<Box<dyn Read + '_>> {
        match &self.place {
            Place::Memory(bytes) | Place::Uncounted(bytes) => Ok(Box::new(&**bytes)),
            Place::Disk(file, _) => (&**file).rewind().map(|()| Box::new(&**file) as _),
            Place::Closed => Err(io::Error::other("the file has been closed")),
        }
    }

    /// Whether the bytes that the length and the tag describe are at hand. An open file can be
    /// rewritten in place, so for one this asks the kernel, which has the inode in memory.
    pub(super) fn is_intact(&self) -> bool {
        match &self.place {
            Place::Memory(_) | Place::Uncounted(_) => true,
            Place::Disk(file, _) => FileStamp::of(file).ok() == self.stamp,
            Place::Closed => false,
        }
    }

    /// Makes `range` of the content, which was found intact, the body of `response`.
    pub(super) fn attach(&self, range: Range<u64>, response: &mut Response) {
        match &self.place {
            Place::Disk(file, version) => {
                response.set_body_file_version(Arc::clone(file), Arc::clone(version), range);
            }
            Place::Memory(bytes) | Place::Uncounted(bytes) => {
                match range.start as usize..range.end as usize {
                    range if range.len() < SHARE_FROM => response.set_body(&bytes[range]),
                    range => response.set_body_shared(bytes.slice(range)),
                };
            }
            Place::Closed => unreachable!("a closed file is never intact"),
        }
    }
}

/// Gives whoever has just written to a file of up to `max_len` bytes a moment to finish. `cp` empties
/// a file and then fills it, and neither step must be cached as a version. Blocks.
pub(super) fn wait_until_quiet(file: &File, max_len: u64) -> io::Result<()> {
    // A log may never be quiet.
    for _ in 0..3 {
        let stamp = FileStamp::of(file)?;
        match stamp.modified().and_then(|time| time.elapsed().ok()) {
            Some(age) if age < QUIET && stamp.size() <= max_len => std::thread::sleep(QUIET - age),
            _ => break,
        }
    }
    Ok(())
}

/// A file that is written to under every attempt counts as large.
fn read_if_small(file: &File, max_len: u64) -> io::Result<Option<(Vec<u8>, FileStamp)>> {
    for _ in 0..3 {
        let stamp = FileStamp::of(file)?;
        if stamp.size() > max_len {
            break;
        } else if let Some(bytes) = read_version(file, stamp)? {
            return Ok(Some((bytes, stamp)));
        }
    }
    Ok(None)
}

/// All of `file`, unless it is no longer the version that `stamp` describes. Blocks.
pub(super) fn read_version(mut file: &File, stamp: FileStamp) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(stamp.size()).unwrap_or(usize::MAX))?;
    file.rewind()?;
    file.take(stamp.size()).read_to_end(&mut bytes)?;
    Ok((FileStamp::of(file)? == stamp).then_some(bytes))
}

/// The hasher has fixed keys, so every process of one build makes the same tag.
fn etag(version: &impl Hash) -> Box<str> {
    let mut hasher = DefaultHasher::new();
    version.hash(&mut hasher);
    format!("\"{:016x}\"", hasher.finish()).into()
}
