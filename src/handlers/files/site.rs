//! A tree with its settings, and the work on it that blocks: looking up and compressing.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use tokio::time::Instant;

use super::content::{self, Content, MAX_MEMORY_FILE_SIZE};
use super::disk::Node;
use super::entry::{Entry, State, Variant};
use super::listing::Listing;
use super::media::Overrides;
use super::path::PathMapping;
use super::tree::{Opened, Tree, Visit};
use crate::coding::{self, Coding, Level};
use crate::handlers::compress::{MIN_SIZE, is_compressible};

/// Codings, and the suffixes of files that are already in them, the one to prefer first.
const SIBLINGS: [(&str, &[u8]); 3] = [("br", b".br"), ("zstd", b".zst"), ("gzip", b".gz")];

#[derive(Clone)]
pub(super) struct Site {
    pub(super) tree: Tree,
    pub(super) mapping: PathMapping,
    /// The one file that answers every request, if it is that kind of site.
    pub(super) only_file: Option<Vec<u8>>,
    pub(super) links_may_leave: bool,
    pub(super) index_files: Vec<String>,
    pub(super) listings: bool,
    pub(super) max_listing_entries: usize,
    pub(super) media_types: Overrides,
    pub(super) cache_control: Option<String>,
    pub(super) precompressed: bool,
    pub(super) compress: Option<Level>,
    pub(super) max_compress_size: u64,
    pub(super) max_memory_file_size: u64,
    pub(super) max_staleness: Duration,
    pub(super) max_cache_size: usize,
    pub(super) max_open_files: usize,
}

pub(super) enum Found {
    File(Arc<Entry>),
    /// A directory that was asked for without its final slash.
    Directory,
    Listing(Listing),
}

impl Site {
    pub(super) fn new(tree: Tree) -> Self {
        Self {
            tree,
            mapping: PathMapping::default(),
            only_file: None,
            links_may_leave: false,
            index_files: vec!["index.html".into()],
            listings: false,
            max_listing_entries: 10_000,
            media_types: Overrides::new(),
            cache_control: None,
            precompressed: false,
            compress: None,
            max_compress_size: 8 << 20,
            max_memory_file_size: MAX_MEMORY_FILE_SIZE,
            max_staleness: Duration::from_secs(1),
            max_cache_size: 64 << 20,
            max_open_files: 128,
        }
    }

    /// Finds what `path` leads to as of `now`. `known` is what it led to before.
    pub(super) fn look_up(
        &self,
        path: &[u8],
        known: Option<&Entry>,
        now: Instant,
    ) -> io::Result<Found> {
        let visit = self.tree.visit(self.links_may_leave)?;
        let file = |path: &[u8], opened| {
            let plain = Content::new(opened, self.max_memory_file_size)?;
            let mut entry = Entry::new(path, plain, &self.media_types, now)?;
            self.add_siblings(&mut entry, &visit);
            self.add_codings(&mut entry, known);
            Ok(Found::File(entry.into()))
        };
        if !path.ends_with(b"/") {
            return match visit.open(path)? {
                Node::File(opened) => file(path, opened),
                Node::Directory => Ok(Found::Directory),
            };
        }
        for name in &self.index_files {
            let index = [path, name.as_bytes()].concat();
            match visit.open(&index) {
                Ok(Node::File(opened)) => return file(&index, opened),
                Err(error) if !is_missing(&error) => return Err(error),
                Ok(Node::Directory) | Err(_) => {}
            }
        }
        if !self.listings {
            return Err(ErrorKind::NotFound.into());
        }
        let (is_shown, limit) =
            (|name: &[u8]| self.mapping.check(name).is_ok(), self.max_listing_entries);
        let children = visit.children(path, is_shown, limit.saturating_add(1))?;
        Ok(Found::Listing(Listing::new(children, path != b"/", limit)))
    }

    /// A sibling that cannot be read, or is older than the original, is passed over.
    fn add_siblings(&self, entry: &mut Entry, visit: &Visit<'_>) {
        if !self.precompressed {
            return;
        }
        // Some compressors copy the original's date without its fraction.
        let second = |content: &Content| {
            Some(content.stamp?.modified?.duration_since(UNIX_EPOCH).ok()?.as_secs())
        };
        for (coding, suffix) in SIBLINGS {
            if let Ok(Node::File(opened)) = visit.open(&[&entry.path, suffix].concat())
                && let Ok(sibling) = Content::new(opened, self.max_memory_file_size)
                && second(&sibling) >= second(&entry.plain)
            {
                entry.variants.push(Variant { coding, state: State::Sibling(sibling) });
            }
        }
    }

    /// Offers the codings that no sibling has, with the copies already made of this version.
    fn add_codings(&self, entry: &mut Entry, known: Option<&Entry>) {
        // A copy that the cache cannot keep would be made again for every request.
        let is_kept = entry.open_files() <= self.max_open_files
            && entry.heap_size() as u64 + entry.plain.len() <= self.max_cache_size as u64;
        let is_wanted = self.compress.is_some()
            && (MIN_SIZE..=self.max_compress_size).contains(&entry.plain.len())
            && is_compressible(&entry.media_type);
        if !is_wanted || !is_kept {
            return;
        }
        let known = known.filter(|known| known.plain.etag == entry.plain.etag);
        for &coding in Coding::ALL {
            if entry.variant(coding.as_str()).is_none() {
                let state = match known.and_then(|known| known.variant(coding.as_str())) {
                    Some(state @ (State::Packed(_) | State::Useless)) => state.clone(),
                    _ => State::Due(coding),
                };
                entry.variants.push(Variant { coding: coding.as_str(), state });
            }
        }
    }

    /// `entry` with its copy in `coding` made. `None` if the file has changed or cannot be read.
    pub(super) fn pack(&self, entry: &Entry, coding: Coding) -> Option<Entry> {
        let plain = entry.plain.in_memory().cloned().or_else(|| self.read_again(entry))?;
        let mut packed = Vec::new();
        coding::encode(coding, self.compress?, &plain, &mut packed);
        let is_useful = packed.len() <= plain.len() - plain.len() / 10
            && entry.heap_size() + packed.len() <= self.max_cache_size;
        let state =
            if is_useful { State::Packed(Content::from_bytes(packed)) } else { State::Useless };

        let mut entry = entry.clone();
        for variant in &mut entry.variants {
            // What one coding cannot shrink, the others are not tried on.
            if matches!(variant.state, State::Due(due) if due == coding || !is_useful) {
                variant.state = state.clone();
            }
        }
        Some(entry)
    }

    /// Reads through a handle of its own, since the entry's is being sent from.
    fn read_again(&self, entry: &Entry) -> Option<Bytes> {
        let visit = self.tree.visit(self.links_may_leave).ok()?;
        let Ok(Node::File(Opened::Disk(file))) = visit.open(&entry.path) else { return None };
        content::read_version(&file, entry.plain.stamp?).ok()?.map(Bytes::from)
    }
}

/// Whether `error` says that no such file exists, or could.
pub(super) fn is_missing(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
}
