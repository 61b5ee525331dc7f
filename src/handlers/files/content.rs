//! One version of some bytes, with the entity tag that names it.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::disk::Stamp;
use super::tree::Opened;
use crate::Response;

/// The default for the largest file that is served from memory.
pub(super) const MAX_MEMORY_FILE_SIZE: u64 = 64 * 1024;
/// Less than this is copied into the response, since sharing it would have every core write to one
/// reference count.
const SHARE_FROM: usize = 16 * 1024;

#[derive(Clone)]
pub(super) struct Content {
    /// Strong, and with its quotes.
    pub(super) etag: Box<str>,
    place: Place,
    /// The file as it was when this was made from it.
    pub(super) stamp: Option<Stamp>,
}

#[derive(Clone)]
enum Place {
    Heap(Bytes),
    /// Memory that stays in use whether or not it is cached.
    Embedded(Bytes),
    Disk(Arc<File>),
}

impl Content {
    /// Reads a file of up to `max_in_memory` bytes, and keeps a larger one open. Blocks.
    pub(super) fn new(opened: Opened, max_in_memory: u64) -> io::Result<Self> {
        let file = match opened {
            Opened::Disk(file) => file,
            Opened::Embedded(bytes) => {
                return Ok(Self { etag: etag(&bytes), place: Place::Embedded(bytes), stamp: None });
            }
        };
        // A file that is written to under every attempt is sent like a large one.
        for _ in 0..3 {
            let stamp = Stamp::of(&file)?;
            if stamp.len > max_in_memory {
                break;
            } else if let Some(bytes) = read_version(&file, stamp)? {
                return Ok(Self { stamp: Some(stamp), ..Self::from_bytes(bytes) });
            }
        }
        let stamp = Stamp::of(&file)?;
        Ok(Self { etag: etag(&stamp), place: Place::Disk(file.into()), stamp: Some(stamp) })
    }

    pub(super) fn from_bytes(bytes: Vec<u8>) -> Self {
        let bytes = Bytes::from(bytes.into_boxed_slice());
        Self { etag: etag(&bytes), place: Place::Heap(bytes), stamp: None }
    }

    pub(super) fn len(&self) -> u64 {
        match &self.place {
            Place::Heap(bytes) | Place::Embedded(bytes) => bytes.len() as u64,
            Place::Disk(_) => self.stamp.map_or(0, |stamp| stamp.len),
        }
    }

    pub(super) fn in_memory(&self) -> Option<&Bytes> {
        match &self.place {
            Place::Heap(bytes) | Place::Embedded(bytes) => Some(bytes),
            Place::Disk(_) => None,
        }
    }

    /// The memory that dropping this would free, in bytes.
    pub(super) fn heap_size(&self) -> usize {
        if let Place::Heap(bytes) = &self.place { bytes.len() } else { 0 }
    }

    /// The front of the content, or all of it if it is in memory. It moves the file's cursor, so it
    /// has to come before the content is shared. Blocks.
    pub(super) fn sample(&self) -> io::Result<Bytes> {
        match &self.place {
            Place::Heap(bytes) | Place::Embedded(bytes) => Ok(bytes.clone()),
            Place::Disk(file) => read_front(file, 512).map(Bytes::from),
        }
    }

    /// Whether the bytes are still those that the length and the tag describe. An open file can be
    /// rewritten in place, so for one this asks the kernel, which has the inode at hand.
    pub(super) fn is_intact(&self) -> bool {
        match &self.place {
            Place::Disk(file) => Stamp::of(file).ok() == self.stamp,
            Place::Heap(_) | Place::Embedded(_) => true,
        }
    }

    /// Makes `range` of the content the body of `response`.
    pub(super) fn attach(&self, range: Range<u64>, response: &mut Response) {
        match &self.place {
            Place::Disk(file) => response.set_body_file(Arc::clone(file), range),
            Place::Heap(bytes) | Place::Embedded(bytes) => {
                match range.start as usize..range.end as usize {
                    range if range.len() < SHARE_FROM => response.set_body(&bytes[range]),
                    range => response.set_body_shared(bytes.slice(range)),
                }
            }
        };
    }
}

/// All of `file`, unless it is no longer the version that `stamp` describes. Blocks.
pub(super) fn read_version(file: &File, stamp: Stamp) -> io::Result<Option<Vec<u8>>> {
    let bytes = read_front(file, stamp.len)?;
    Ok((Stamp::of(file)? == stamp).then_some(bytes))
}

fn read_front(mut file: &File, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX))?;
    file.rewind()?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The hasher has fixed keys, so every process of one build makes the same tag.
fn etag(version: &impl Hash) -> Box<str> {
    let mut hasher = DefaultHasher::new();
    version.hash(&mut hasher);
    format!("\"{:016x}\"", hasher.finish()).into()
}
