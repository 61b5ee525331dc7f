//! What a router has found out about a request: its parameters, and where it is mounted.

use std::fmt;

/// The parts of a path that a route has named, in the order of the path.
///
/// ```
/// let mut request = zerohttp::Request::new();
/// request.params_mut().push("id", "7");
///
/// assert_eq!(request.param("id"), Some("7"));
/// assert_eq!(Vec::from_iter(request.params().iter()), [("id", "7")]);
/// ```
#[derive(Default)]
pub struct PathParams {
    /// Names and values, end to end. What follows the last entry is left over from earlier use.
    text: String,
    entries: Vec<Entry>,
}

/// The name is `text[name..value]` and the value `text[value..end]`.
#[derive(Clone, Copy)]
struct Entry {
    name: usize,
    value: usize,
    end: usize,
}

impl PathParams {
    /// The value of the parameter `name`. Where routers are mounted in each other and use the same
    /// name, it is the innermost one's.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let is_named =
            |entry: &&Entry| self.text.as_bytes()[entry.name..entry.value] == *name.as_bytes();
        self.entries.iter().rfind(is_named).map(|entry| &self.text[entry.value..entry.end])
    }

    /// Every name and value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        self.entries.iter().map(|it| (&self.text[it.name..it.value], &self.text[it.value..it.end]))
    }

    /// The number of parameters.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds a parameter. Allocates only until the storage has grown to fit.
    #[inline]
    pub fn push(&mut self, name: &str, value: &str) {
        let start = self.entries.last().map_or(0, |entry| entry.end);
        self.text.truncate(start);
        self.text.push_str(name);
        self.text.push_str(value);
        self.entries.push(Entry { name: start, value: start + name.len(), end: self.text.len() });
    }

    /// Keeps the first `len` parameters.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.entries.truncate(len);
    }
}

impl Clone for PathParams {
    fn clone(&self) -> Self {
        Self { text: self.text.clone(), entries: self.entries.clone() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.text.clone_from(&source.text);
        self.entries.clone_from(&source.entries);
    }
}

impl fmt::Debug for PathParams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// Whether a request's path has another handler when it is read as other servers may read it, as
/// `/admin%2Fusers`, `/admin;x/users` and `/ADMIN/users` have beside a route for `/admin`. The weakest comes first.
///
/// See [`Request::note_path_rival`](super::Request::note_path_rival).
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub enum PathRival {
    /// Every reading has the same handler.
    #[default]
    None,
    /// Only one that would match any value with a slash in it, such as a fallback.
    Loose,
    /// One that it has only if case is ignored.
    InOtherCase,
    /// One that it has if an encoded slash or a backslash splits a segment, or a `;` ends one.
    Strong,
}

#[derive(Default)]
pub(super) struct Route {
    pub(super) params: PathParams,
    pub(super) mount_depth: usize,
    pub(super) rival: PathRival,
    /// The patterns that have matched, end to end.
    pattern: String,
    /// Whether the last router has found a handler.
    has_matched: bool,
}

impl Route {
    pub(super) fn pattern(&self) -> Option<&str> {
        Some(&*self.pattern).filter(|pattern| self.has_matched && !pattern.is_empty())
    }

    #[inline]
    pub(super) fn set_pattern(&mut self, pattern: Option<&str>) {
        let Self { pattern: whole, mount_depth, has_matched, .. } = self;
        *has_matched = pattern.is_some();
        let Some(pattern) = pattern else { return };
        if !whole.is_empty() {
            // Another router may have had the request before. Each segment of a prefix has one slash.
            let end = whole.match_indices('/').nth(*mount_depth).map_or(whole.len(), |(at, _)| at);
            whole.truncate(end);
        }
        if whole.is_empty() || pattern != "/" {
            whole.push_str(pattern);
        }
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.params.entries.clear();
        self.mount_depth = 0;
        self.rival = PathRival::None;
        self.pattern.clear();
    }

    pub(super) fn copy_from(&mut self, source: &Self) {
        self.params.clone_from(&source.params);
        self.mount_depth = source.mount_depth;
        self.rival = source.rival;
        self.pattern.clone_from(&source.pattern);
        self.has_matched = source.has_matched;
    }
}
