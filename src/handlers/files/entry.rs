//! Everything needed to answer for one file. It never changes: a newer one takes its place.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::content::Content;
use super::media::{self, Overrides};
use super::path::names;
use crate::Request;
use crate::coding::Coding;
use crate::text::HttpDate;

#[derive(Clone)]
pub(super) struct Entry {
    /// The file's own path, which for a directory's page is that of its index.
    pub(super) path: Box<[u8]>,
    pub(super) media_type: Box<str>,
    /// In whole seconds, and as `Last-Modified` gives it.
    pub(super) modified: Option<(SystemTime, Box<str>)>,
    pub(super) plain: Content,
    /// The coded forms, the one to prefer first.
    pub(super) variants: Vec<Variant>,
    /// When the lookup that made this began.
    pub(super) checked: Instant,
}

#[derive(Clone)]
pub(super) struct Variant {
    /// The coding's name. A sibling may be in one that this build has no encoder for.
    pub(super) coding: &'static str,
    pub(super) state: State,
}

#[derive(Clone)]
pub(super) enum State {
    /// Read from a file beside the original.
    Sibling(Content),
    /// Made when somebody first asks for it.
    Due(Coding),
    Packed(Content),
    /// Tried, and no smaller.
    Useless,
}

/// The form of a file that a request gets.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub(super) coding: Option<&'static str>,
    pub(super) content: &'a Content,
}

impl Entry {
    /// An entry with no coded forms. Blocks.
    pub(super) fn new(
        path: &[u8],
        plain: Content,
        types: &Overrides,
        checked: Instant,
    ) -> io::Result<Self> {
        let name = names(path).next_back().unwrap_or_default();
        let modified = plain.stamp.and_then(|stamp| last_modified(stamp.modified?));
        Ok(Self {
            path: path.into(),
            media_type: media::media_type(name, &plain.sample()?, types),
            modified: modified.map(|time| (time, HttpDate(time).to_string().into())),
            plain,
            variants: Vec::new(),
            checked,
        })
    }

    /// Whether a request that arrived at `now` may be answered from this.
    pub(super) fn is_fresh(&self, now: Instant, max_staleness: Duration) -> bool {
        now.checked_duration_since(self.checked).is_none_or(|age| age < max_staleness)
    }

    /// The form that `request` likes best, or else the coding that has to be made for it.
    pub(super) fn choose(&self, request: &Request) -> Result<Choice<'_>, Coding> {
        let headers = request.headers();
        // A download is resumed by counting plain bytes, so a range is never of coded ones.
        if self.variants.is_empty()
            || !headers.contains("accept-encoding")
            || headers.contains("range")
        {
            return Ok(self.uncoded());
        }
        let useful = self.variants.iter().filter(|it| !matches!(it.state, State::Useless));
        let weighed = useful.map(|variant| (variant, request.encoding_weight(variant.coding)));
        let best = weighed.rev().max_by_key(|&(_, weight)| weight);
        match best.filter(|&(_, weight)| weight >= request.encoding_weight("identity").max(1)) {
            Some((Variant { state: State::Due(coding), .. }, _)) => Err(*coding),
            Some((
                Variant { coding, state: State::Sibling(content) | State::Packed(content) },
                _,
            )) => Ok(Choice { coding: Some(coding), content }),
            _ => Ok(self.uncoded()),
        }
    }

    pub(super) fn uncoded(&self) -> Choice<'_> {
        Choice { coding: None, content: &self.plain }
    }

    pub(super) fn variant(&self, coding: &str) -> Option<&State> {
        self.variants.iter().find(|it| it.coding == coding).map(|it| &it.state)
    }

    pub(super) fn is_intact(&self) -> bool {
        self.contents().all(Content::is_intact)
    }

    pub(super) fn open_files(&self) -> usize {
        self.contents().filter(|content| content.in_memory().is_none()).count()
    }

    /// About how much memory this takes, in bytes, with its names and its place in the cache.
    pub(super) fn heap_size(&self) -> usize {
        1024 + 2 * self.path.len() + self.contents().map(Content::heap_size).sum::<usize>()
    }

    fn contents(&self) -> impl Iterator<Item = &Content> {
        let coded = self.variants.iter().filter_map(|variant| match &variant.state {
            State::Sibling(content) | State::Packed(content) => Some(content),
            State::Due(_) | State::Useless => None,
        });
        coded.chain([&self.plain])
    }
}

/// No later than now (RFC 9110 §8.8.2.1). Reproducible builds date every version of every file to
/// the first second or two of 1970, which is worse than no date.
fn last_modified(time: SystemTime) -> Option<SystemTime> {
    let seconds = time.min(SystemTime::now()).duration_since(UNIX_EPOCH).ok()?.as_secs();
    (seconds > 1).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
}
