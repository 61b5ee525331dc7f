//! The page that lists a directory, and the memory of long ones while they are sent.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use super::room::{Counted, Room};
use super::tree::Child;
use crate::handlers::util::lock;
use crate::text::{Html, HttpDate, PercentEncoded};

/// The least memory for long pages. They are not cached, so a small cache is no reason for less.
const MIN_ROOM: usize = 16 << 20;

pub(super) struct Listing {
    children: Vec<Child>,
    has_parent: bool,
    is_cut: bool,
}

impl Listing {
    /// Lists `limit` of the `children`, directories first and then by name.
    pub(super) fn new(mut children: Vec<Child>, has_parent: bool, limit: usize) -> Self {
        let is_cut = children.len() > limit;
        children
            .sort_unstable_by(|a, b| (a.len.is_some(), &a.name).cmp(&(b.len.is_some(), &b.name)));
        children.truncate(limit);
        Self { children, has_parent, is_cut }
    }

    pub(super) fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// The HTML, headed with the `path` that the client asked for.
    pub(super) fn page<'a>(&'a self, path: &'a str) -> impl fmt::Display + 'a {
        Page { listing: self, path }
    }
}

struct Page<'a> {
    listing: &'a Listing,
    path: &'a str,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Listing { children, has_parent, is_cut } = self.listing;
        let path = Html(self.path);
        writeln!(f, "<!doctype html>\n<title>Index of {path}</title>")?;
        writeln!(f, r#"<meta name="viewport" content="width=device-width">"#)?;
        writeln!(f, "<style>th, td {{ padding-right: 2em; text-align: left }}</style>")?;
        writeln!(f, "<h1>Index of {path}</h1>\n<table>\n<tr><th>Name<th>Bytes<th>Modified")?;
        if *has_parent {
            writeln!(f, r#"<tr><td><a href="../">../</a><td><td>"#)?;
        }
        children.iter().try_for_each(|child| row(f, child))?;
        writeln!(f, "</table>")?;
        if *is_cut {
            writeln!(f, "<p>Only {} entries are shown. The directory has more.", children.len())?;
        }
        Ok(())
    }
}

fn row(f: &mut fmt::Formatter<'_>, child: &Child) -> fmt::Result {
    let link = PercentEncoded(&child.name);
    let name = Html(String::from_utf8_lossy(&child.name));
    match child.len {
        Some(len) => write!(f, r#"<tr><td><a href="{link}">{name}</a><td>{len}<td>"#)?,
        None => write!(f, r#"<tr><td><a href="{link}/">{name}/</a><td><td>"#)?,
    }
    if let Some(time) = child.modified {
        write!(f, "{}", HttpDate(time))?;
    }
    writeln!(f)
}

/// The long pages that responses hold. Their room is apart from the cache's, so that stalled
/// readers of listings evict no file.
pub(super) struct PagesInUse {
    room: Arc<Room>,
    pages: Mutex<Vec<Weak<Counted>>>,
}

struct SharedPage(Arc<Counted>);

impl PagesInUse {
    pub(super) fn new(max_cache_size: usize) -> Self {
        Self { room: Room::new(MIN_ROOM.max(max_cache_size / 4)), pages: Mutex::default() }
    }

    /// `page` as a body, unless there is no room for it. One that is in use already takes none, and
    /// one that is larger than the room takes all of it.
    pub(super) fn hold(&self, page: Vec<u8>) -> Option<Bytes> {
        let mut pages = lock(&self.pages);
        pages.retain(|page| page.strong_count() > 0);
        let same = pages.iter().filter_map(Weak::upgrade).find(|held| (**held).as_ref() == page);
        let held = same.or_else(|| {
            let held = Arc::new(self.room.lease(page.len().min(self.room.size()))?.cover(page));
            pages.push(Arc::downgrade(&held));
            Some(held)
        });
        held.map(|held| Bytes::from_owner(SharedPage(held)))
    }
}

impl AsRef<[u8]> for SharedPage {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_counts_once_and_until_its_last_response_is_gone() {
        let pages = PagesInUse::new(0);
        let hold = |byte, len| pages.hold(vec![byte; len]);
        let [first, again, second] = [1, 1, 2].map(|byte| hold(byte, MIN_ROOM / 2).unwrap());
        assert!(hold(3, 1).is_none());
        drop(first);
        assert!(hold(3, 1).is_none());
        drop(again);
        assert!(hold(3, 1).is_some() && hold(3, MIN_ROOM + 1).is_none());
        drop(second);
        assert_eq!(hold(3, MIN_ROOM + 1).map(|page| page.len()), Some(MIN_ROOM + 1));
    }
}
