//! A tree with its settings, and the work on it: looking up, listing and compressing.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::cache::overhead;
use super::content::{self, Content, Lookup, MAX_MEMORY_FILE_SIZE};
use super::disk::{Blocking, Links, Node};
use super::entry::{Entry, LazyCopy, Origin, Variant};
use super::listing::Listing;
use super::media::{Media, Overrides};
use super::path::{PathMapping, names};
use super::room::Lease;
use super::tree::{OpenTree, Opened, Tree};
use crate::FileStamp;
use crate::coding::{self, Coding, Encoder, Level};
use crate::handlers::compress::{MIN_SIZE, is_compressible};

/// The default for how many lookups one worker has under way.
pub(super) const MAX_LOOKUPS: usize = 8;
/// For how many times `max_staleness` a file's stamp stands for its bytes, before they are read again.
const TRUSTED_FOR: u32 = 60;
/// The most names that a lookup lists by itself.
const SHORT_LISTING: usize = 128;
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
    pub(super) max_lookups: usize,
    /// Nothing was served from here before this.
    pub(super) created: SystemTime,
}

pub(super) enum Found {
    File(Arc<Entry>),
    /// A directory that was asked for without its final slash.
    Directory,
    Listing(Listing),
    /// A directory with too many names to list while other lookups wait.
    LongListing,
}

/// What a compression takes while it runs.
pub(super) struct Cost {
    /// Bytes of the cache's size, for the source, the output and the encoder.
    pub(super) memory: usize,
    /// Whether the encoder is larger than what is counted for it.
    pub(super) runs_alone: bool,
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
            max_lookups: MAX_LOOKUPS,
            created: SystemTime::now(),
        }
    }

    fn open_tree(&self, blocking: Blocking) -> io::Result<OpenTree<'_>> {
        // The program has chosen an only file itself.
        let to_dotfiles = self.mapping.dotfiles || self.only_file.is_some();
        self.tree.open(Links { out_of_root: self.links_may_leave, to_dotfiles }, blocking)
    }

    /// Finds what `path` leads to. `known` is what it led to before, and comes back renewed if it holds.
    pub(super) fn look_up(
        &self,
        path: &[u8],
        known: Option<&Arc<Entry>>,
        lookup: Lookup<'_>,
    ) -> io::Result<Found> {
        let tree = self.open_tree(lookup.blocking)?;
        if !path.ends_with(b"/") {
            return Ok(self
                .entry(&tree, path, known, lookup)?
                .map_or(Found::Directory, Found::File));
        }
        for name in &self.index_files {
            match self.entry(&tree, &[path, name.as_bytes()].concat(), known, lookup) {
                Ok(Some(entry)) => return Ok(Found::File(entry)),
                Err(error) if !is_missing(&error) => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        if !self.listings {
            return Err(ErrorKind::NotFound.into());
        }
        lookup.blocking.check()?;
        let listing = self.list(&tree, path, self.max_listing_entries.min(SHORT_LISTING))?;
        let is_long = listing.is_cut() && self.max_listing_entries > SHORT_LISTING;
        Ok(if is_long { Found::LongListing } else { Found::Listing(listing) })
    }

    /// The listing that a lookup found too long.
    pub(super) fn long_listing(&self, path: &[u8]) -> io::Result<Listing> {
        self.list(&self.open_tree(Blocking::Allowed)?, path, self.max_listing_entries)
    }

    fn list(&self, tree: &OpenTree<'_>, path: &[u8], limit: usize) -> io::Result<Listing> {
        let is_shown = |name: &[u8]| self.mapping.check(name).is_ok();
        let children = tree.children(path, is_shown, limit.saturating_add(1))?;
        Ok(Listing::new(children, path != b"/", limit))
    }

    /// The entry for the file at `path`, or `None` for a directory.
    fn entry(
        &self,
        tree: &OpenTree<'_>,
        path: &[u8],
        known: Option<&Arc<Entry>>,
        lookup: Lookup<'_>,
    ) -> io::Result<Option<Arc<Entry>>> {
        let known = known.filter(|known| *known.path == *path);
        let Some(plain) = self.content(tree, path, known.map(|it| &it.plain), lookup)? else {
            return Ok(None);
        };
        let same = known.filter(|known| known.plain.etag == plain.etag);
        // With no siblings to look for, all else follows from the file.
        if let Some(same) =
            same.filter(|_| plain.was_read_before(lookup.now) && !self.precompressed)
        {
            same.checked.renew(lookup.now);
            return Ok(Some(if same.plain.is_closed() {
                Entry { plain, ..Entry::clone(same) }.into()
            } else {
                Arc::clone(same)
            }));
        }
        let name = names(path).next_back().unwrap_or_default();
        let media = match same {
            Some(same) => same.media.clone(),
            None => Media::of(name, |len| plain.front(len, lookup.blocking), &self.media_types)?,
        };
        let mut entry = Entry::new(path, plain, media, lookup.now);
        if !entry.media.is_gzipped {
            self.add_siblings(&mut entry, tree, known.map(Arc::as_ref), lookup)?;
            self.add_copies(&mut entry, same.map(Arc::as_ref));
        }
        entry.has_strong_date = self.has_strong_date(&entry);
        Ok(Some(entry.into()))
    }

    /// The content of the file at `path`, or `None` for a directory.
    fn content(
        &self,
        tree: &OpenTree<'_>,
        path: &[u8],
        known: Option<&Content>,
        lookup: Lookup<'_>,
    ) -> io::Result<Option<Content>> {
        // A large file that the cache could never hold would be read at every lookup in vain.
        let worth_reading = (self.room_beside_entry(path) as u64).max(MAX_MEMORY_FILE_SIZE);
        let max_in_memory = self.max_memory_file_size.min(worth_reading);
        let trusted = known.filter(|known| {
            // One that found no room in memory gets another try.
            let is_in_place = known.in_memory().is_some() || known.len() > max_in_memory;
            is_in_place
                && known.is_trusted(lookup.now, self.max_staleness.saturating_mul(TRUSTED_FOR))
        });
        let holds = trusted.filter(|it| !it.is_closed()).and_then(|it| it.stamp);
        let mut opened = match tree.open(path, holds)? {
            Node::File(opened) => opened,
            Node::Directory => return Ok(None),
            Node::Unchanged => return Ok(trusted.cloned()),
        };
        if let Some(trusted) = trusted {
            match trusted.reopen(opened) {
                Ok(same) => return Ok(Some(same)),
                Err(another) => opened = another,
            }
        }
        if let Opened::Disk(file) = &mut opened {
            content::wait_until_quiet(file, max_in_memory, lookup.blocking)?;
        }
        Content::new(opened, max_in_memory, known, lookup).map(Some)
    }

    fn room_beside_entry(&self, path: &[u8]) -> usize {
        self.max_cache_size.saturating_sub(overhead(path))
    }

    /// A sibling that cannot be read, or is older than the original, is passed over.
    fn add_siblings(
        &self,
        entry: &mut Entry,
        tree: &OpenTree<'_>,
        known: Option<&Entry>,
        lookup: Lookup<'_>,
    ) -> io::Result<()> {
        if !self.precompressed {
            return Ok(());
        }
        // Some compressors copy the original's date without its fraction.
        let second = |content: &Content| {
            Some(content.stamp?.modified()?.duration_since(UNIX_EPOCH).ok()?.as_secs())
        };
        for (coding, suffix) in SIBLINGS {
            let known = known.and_then(|known| known.variant(coding)?.content().ok()?);
            match self.content(tree, &[&entry.path, suffix].concat(), known, lookup) {
                Ok(Some(sibling)) if second(&sibling) >= second(&entry.plain) => {
                    entry.variants.push(Variant { coding, origin: Origin::Sibling(sibling) });
                }
                // The blocking pool may be able to read it.
                Err(error) if !is_missing(&error) => lookup.blocking.check()?,
                Ok(_) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// Offers the codings that no sibling has, with the copies of the `same` version's last entry.
    fn add_copies(&self, entry: &mut Entry, same: Option<&Entry>) {
        let is_wanted = entry.plain.len() <= self.max_compress_size && is_worth_compressing(entry);
        let Some(level) = self.compress.filter(|_| is_wanted) else { return };
        let held = entry.plain.stamp.and(entry.plain.in_memory()).map_or(0, Bytes::len);
        let room = self.room_beside_entry(&entry.path).saturating_sub(held);
        for &coding in Coding::ALL {
            // One that could never fit would empty the cache in vain.
            let fits = self.cost(entry, coding, level).memory <= room;
            if fits && entry.variant(coding.as_str()).is_none() {
                let known = same.and_then(|same| same.copies().find(|it| it.coding == coding));
                let copy = known.cloned().unwrap_or_else(|| LazyCopy::new(coding));
                entry
                    .variants
                    .push(Variant { coding: coding.as_str(), origin: Origin::Copy(copy) });
            }
        }
    }

    /// Every coding of a file has the same date, also one that a layer around `Files` makes. So
    /// does every version that is written within one second, or given the same date on purpose.
    fn has_strong_date(&self, entry: &Entry) -> bool {
        entry.variants.is_empty()
            && !is_worth_compressing(entry)
            && entry.plain.stamp.is_some_and(|stamp| was_settled_at(stamp, self.created))
    }

    /// An encoder counts as a quarter of the cache at most, or the highest levels would never fit.
    pub(super) fn cost(&self, entry: &Entry, coding: Coding, level: Level) -> Cost {
        let len = entry.plain.len();
        let source = if entry.plain.in_memory().is_some() { 0 } else { len };
        let encoder = encoder_memory(coding, level_for_keeping(coding, level), len);
        let most = self.max_cache_size as u64 / 4;
        let memory = source.saturating_add(len).saturating_add(encoder.min(most));
        Cost { memory: memory.try_into().unwrap_or(usize::MAX), runs_alone: encoder > most }
    }

    /// Makes `copy` of `entry`, in the memory of `lease`. It is left unmade if the file has changed
    /// or cannot be read.
    pub(super) fn make_copy(&self, entry: &Entry, copy: &LazyCopy, level: Level, lease: Lease) {
        let plain = entry.plain.in_memory().cloned().or_else(|| self.read_again(entry));
        let Some(plain) = plain else { return };
        // Room for noise too, since growing would take twice as much.
        let mut compressed = Vec::with_capacity(plain.len() + plain.len() / 64 + 1024);
        let level = level_for_keeping(copy.coding, level);
        coding::encode(copy.coding, level, &plain, &mut compressed);
        let is_useful = compressed.len() <= plain.len() - plain.len() / 10;
        drop(plain);
        if is_useful {
            _ = copy
                .made
                .set(Some(Content::from_bytes(Bytes::from_owner(lease.cover(compressed)))));
        } else {
            // What one coding cannot shrink, the others are not tried on.
            entry.copies().for_each(|copy| _ = copy.made.set(None));
        }
    }

    /// Reads through a handle of its own, since the entry's is being sent from, or closed.
    fn read_again(&self, entry: &Entry) -> Option<Bytes> {
        let tree = self.open_tree(Blocking::Allowed).ok()?;
        let Ok(Node::File(Opened::Disk(opened))) = tree.open(&entry.path, None) else {
            return None;
        };
        let stamp = entry.plain.stamp.filter(|&stamp| stamp == opened.stamp)?;
        content::read_version(&opened.file, stamp, Blocking::Allowed).ok()?.map(Bytes::from)
    }
}

/// The default level saves time on what is sent once. A copy that is kept is worth more work.
fn level_for_keeping(coding: Coding, level: Level) -> Level {
    match (level, coding.as_str()) {
        (Level::Default, "br") => Level::Exact(4),
        (Level::Default, "zstd") => Level::Exact(3),
        (Level::Default, _) => Level::Exact(6),
        _ => level,
    }
}

/// About the most that an encoder takes for a whole file of `len` bytes. That is more than for a
/// stream, and grows with the file up to a point: brotli's 4 peaks at 3 MiB for 100 KB of
/// source code, and at 21 MiB for 8 MiB.
fn encoder_memory(coding: Coding, level: Level, len: u64) -> u64 {
    let stream = Encoder::memory_for(coding, level);
    let len = len.min(1 << 20);
    match coding.as_str() {
        "br" => 2 * stream + 24 * len,
        "zstd" => stream + 4 * len,
        _ => stream,
    }
}

/// Whether the file was already this version at `time`, and the second of its date was over.
fn was_settled_at(stamp: FileStamp, time: SystemTime) -> bool {
    let age = stamp.modified().and_then(|modified| time.duration_since(modified).ok());
    // FAT counts in steps of two seconds.
    age.is_some_and(|age| age >= Duration::from_secs(2))
        && stamp.changed().is_none_or(|changed| changed <= time)
}

fn is_worth_compressing(entry: &Entry) -> bool {
    entry.plain.len() >= MIN_SIZE && is_compressible(&entry.media.content_type)
}

/// Whether `error` says that no such file exists, or could.
pub(super) fn is_missing(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput)
}
