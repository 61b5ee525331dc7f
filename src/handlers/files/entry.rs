//! Everything needed to answer for one file. A newer one takes its place when it goes stale, and
//! takes over its compressed copies if the file is the same. If nothing at all has changed, it is renewed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::content::Content;
use super::media::Media;
use crate::RequestCtx;
use crate::coding::Coding;
use crate::server::Semaphore;
use crate::text::HttpDate;

#[derive(Clone)]
pub(super) struct Entry {
    /// The file's own path, which for a directory's page is that of its index.
    pub(super) path: Box<[u8]>,
    pub(super) media: Media,
    /// In whole seconds, and as `Last-Modified` gives it.
    pub(super) modified: Option<(SystemTime, Box<str>)>,
    /// Whether that date stands for these plain bytes and no others.
    pub(super) has_strong_date: bool,
    pub(super) plain: Content,
    /// The coded forms, the one to prefer first.
    pub(super) variants: Vec<Variant>,
    pub(super) checked: Checked,
}

/// When the last lookup that made or renewed an entry began.
pub(super) struct Checked {
    first: Instant,
    nanos_later: AtomicU64,
}

#[derive(Clone)]
pub(super) struct Variant {
    /// The coding's name. A sibling may be in one that this build has no encoder for.
    pub(super) coding: &'static str,
    pub(super) origin: Origin,
}

#[derive(Clone)]
pub(super) enum Origin {
    /// Read from a file beside the original.
    Sibling(Content),
    Copy(Arc<LazyCopy>),
}

/// A compressed copy of one version of a file, made when somebody first asks for it.
pub(super) struct LazyCopy {
    pub(super) coding: Coding,
    /// Held by whoever is making it.
    pub(super) lock: Arc<Semaphore>,
    /// `None` if it turned out no smaller.
    pub(super) made: OnceLock<Option<Content>>,
}

/// The form of a file that a request gets.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub(super) coding: Option<&'static str>,
    pub(super) content: &'a Content,
    /// A copy that the request would like better, and that has yet to be made.
    pub(super) wanted: Option<&'a Arc<LazyCopy>>,
}

impl Entry {
    /// An entry with no coded forms.
    pub(super) fn new(path: &[u8], plain: Content, media: Media, checked: Instant) -> Self {
        let modified = plain.stamp.and_then(|stamp| last_modified(stamp.modified()?));
        Self {
            path: path.into(),
            media,
            modified: modified.map(|time| (time, HttpDate(time).to_string().into())),
            has_strong_date: false,
            plain,
            variants: Vec::new(),
            checked: Checked::new(checked),
        }
    }

    /// Whether a request that arrived at `now` may be answered from this.
    pub(super) fn is_fresh(&self, now: Instant, max_staleness: Duration) -> bool {
        now.checked_duration_since(self.checked.get()).is_none_or(|age| age < max_staleness)
    }

    /// The form that the request likes best, of those that exist.
    pub(super) fn choose(&self, ctx: &RequestCtx) -> Choice<'_> {
        let request = &ctx.request;
        let mut choice = self.uncoded();
        if self.variants.is_empty()
            || !request.headers().contains("accept-encoding")
            // A download is resumed by counting plain bytes, so a range is never of coded ones.
            || request.headers().contains("range")
            // The handler says that the file is in a coding as it is.
            || ctx.response.headers().contains("content-encoding")
        {
            return choice;
        }
        // The weights to beat. A coding that ties with the plain form wins.
        let mut best_made = request.encoding_weight("identity").saturating_sub(1);
        let mut best = best_made;
        for Variant { coding, origin } in &self.variants {
            let weight = request.encoding_weight(coding);
            match origin.content() {
                Ok(Some(content)) if weight > best_made => {
                    let wanted = choice.wanted.filter(|_| weight <= best);
                    choice = Choice { coding: Some(coding), content, wanted };
                    best_made = weight;
                    best = best.max(weight);
                }
                Err(copy) if weight > best => (choice.wanted, best) = (Some(copy), weight),
                _ => {}
            }
        }
        choice
    }

    pub(super) fn uncoded(&self) -> Choice<'_> {
        Choice { coding: None, content: &self.plain, wanted: None }
    }

    pub(super) fn variant(&self, coding: &str) -> Option<&Origin> {
        self.variants.iter().find(|it| it.coding == coding).map(|it| &it.origin)
    }

    pub(super) fn copies(&self) -> impl Iterator<Item = &Arc<LazyCopy>> {
        self.variants.iter().filter_map(|variant| match &variant.origin {
            Origin::Copy(copy) => Some(copy),
            Origin::Sibling(_) => None,
        })
    }

    pub(super) fn has_copies(&self) -> bool {
        self.copies().any(|copy| matches!(copy.made.get(), Some(Some(_))))
    }

    /// The bytes of its contents that count against the cache's size. Embedded ones do not.
    pub(super) fn leased(&self) -> usize {
        let from_disk = self.contents().filter(|content| content.stamp.is_some());
        let copies = self.copies().filter_map(|copy| copy.made.get()?.as_ref());
        from_disk.chain(copies).filter_map(Content::in_memory).map(|bytes| bytes.len()).sum()
    }

    pub(super) fn is_counted(&self) -> bool {
        self.contents().all(Content::is_counted)
    }

    pub(super) fn open_files(&self) -> usize {
        self.contents().filter(|content| content.is_open()).count()
    }

    pub(super) fn has_changed_file(&self) -> bool {
        self.contents().any(|content| content.is_open() && !content.is_intact())
    }

    pub(super) fn is_slow_to_close(&self) -> bool {
        self.contents().any(Content::is_slow_to_close)
    }

    /// The same without its open files.
    pub(super) fn closed(&self) -> Self {
        let mut entry = self.clone();
        entry.plain.close();
        for variant in &mut entry.variants {
            if let Origin::Sibling(content) = &mut variant.origin {
                content.close();
            }
        }
        entry
    }

    fn contents(&self) -> impl Iterator<Item = &Content> {
        let coded = self.variants.iter().filter_map(|variant| variant.origin.content().ok()?);
        coded.chain([&self.plain])
    }
}

impl Checked {
    fn new(first: Instant) -> Self {
        Self { first, nanos_later: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn get(&self) -> Instant {
        self.first + Duration::from_nanos(self.nanos_later.load(Relaxed))
    }

    pub(super) fn was_renewed_at(&self, now: Instant) -> bool {
        self.first < now && self.get() == now
    }

    pub(super) fn renew(&self, now: Instant) {
        let later = now.saturating_duration_since(self.first);
        self.nanos_later.fetch_max(later.as_nanos() as u64, Relaxed);
    }
}

impl Clone for Checked {
    fn clone(&self) -> Self {
        Self::new(self.get())
    }
}

impl Origin {
    /// The coded bytes if they are of any use, or else the copy that has yet to be made.
    #[inline]
    pub(super) fn content(&self) -> Result<Option<&Content>, &Arc<LazyCopy>> {
        match self {
            Self::Sibling(content) => Ok(Some(content)),
            Self::Copy(copy) => copy.made.get().map(Option::as_ref).ok_or(copy),
        }
    }
}

impl LazyCopy {
    pub(super) fn new(coding: Coding) -> Arc<Self> {
        Arc::new(Self { coding, lock: Semaphore::new(1).into(), made: OnceLock::new() })
    }
}

/// No later than now (RFC 9110 §8.8.2.1). Reproducible builds date every version of every file to
/// the first second or two of 1970, which is worse than no date.
fn last_modified(time: SystemTime) -> Option<SystemTime> {
    let seconds = time.min(SystemTime::now()).duration_since(UNIX_EPOCH).ok()?.as_secs();
    (seconds > 1).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
}
