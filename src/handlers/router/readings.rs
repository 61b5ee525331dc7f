//! The ways in which other servers read a path: with more bytes for a slash, or without what follows a `;`.

use std::cell::Cell;

use crate::Uri;

/// A set of the bytes that some server acts on, and this one does not.
#[derive(Clone, Copy)]
pub(super) struct PathReading(u8);

const ESCAPED_SLASH: u8 = 1;
const BACKSLASH: u8 = 1 << 1;
const ESCAPED_BACKSLASH: u8 = 1 << 2;
const SLASHES: u8 = ESCAPED_SLASH | BACKSLASH | ESCAPED_BACKSLASH;
/// A servlet container drops the rest of the segment. Behind a proxy that decodes, it does so at `%3B` too.
const SEMICOLON: u8 = 1 << 3;
const ESCAPED_SEMICOLON: u8 = 1 << 4;
const SEMICOLONS: u8 = SEMICOLON | ESCAPED_SEMICOLON;
/// What is dropped ends at any of the reading's slashes, and not only at `/`.
const SPLITS_FIRST: u8 = 1 << 5;

thread_local! {
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Scratch {
    forwarded: Uri,
    respelled: Vec<u8>,
    read: Uri,
}

impl PathReading {
    /// Whether it takes anything for a slash that is not one.
    pub(super) fn splits(self) -> bool {
        self.0 & SLASHES != 0
    }

    /// Each way to read `path` but the router's. Servers differ in each byte, so those are all the subsets.
    fn all_of(path: &[u8]) -> impl Iterator<Item = Self> + use<> {
        let found = (0..path.len()).fold(0, |found, at| found | kind_of(&path[at..]).0);
        let has_both = |set: u8| set & SLASHES != 0 && set & SEMICOLONS != 0;
        let is_possible = move |&set: &u8| {
            set & !SPLITS_FIRST & !found == 0 && (set & SPLITS_FIRST == 0 || has_both(set))
        };
        (1..SPLITS_FIRST << 1).filter(is_possible).map(Self)
    }

    /// Appends a raw path that the router reads as this reads `path`.
    fn respell(self, mut path: &[u8], out: &mut Vec<u8>) {
        let mut is_dropping = false;
        while let [byte, ..] = *path {
            let (kind, len) = kind_of(path);
            let is_slash = kind & self.0 & SLASHES != 0;
            if byte == b'/' || (is_slash && (!is_dropping || self.0 & SPLITS_FIRST != 0)) {
                is_dropping = false;
                out.push(b'/');
            } else if kind & self.0 & SEMICOLONS != 0 {
                is_dropping = true;
            } else if !is_dropping {
                out.extend_from_slice(&path[..len]);
            }
            path = &path[len..];
        }
    }
}

/// Which of the disputed bytes `path` starts with, if any, and the length of its spelling.
fn kind_of(path: &[u8]) -> (u8, usize) {
    match path {
        [b'%', b'2', b'f' | b'F', ..] => (ESCAPED_SLASH, 3),
        [b'%', b'5', b'c' | b'C', ..] => (ESCAPED_BACKSLASH, 3),
        [b'%', b'3', b'b' | b'B', ..] => (ESCAPED_SEMICOLON, 3),
        [b'\\', ..] => (BACKSLASH, 1),
        [b';', ..] => (SEMICOLON, 1),
        _ => (0, 1),
    }
}

/// Whether the path has a byte that servers read in different ways.
pub(super) fn has_other_readings(uri: &Uri) -> bool {
    // The whole target is searched, since most have none of these, and finding the query costs as much.
    let target = uri.target();
    memchr::memchr3_iter(b'%', b'\\', b';', target)
        .find(|&at| kind_of(&target[at..]).0 != 0)
        .is_some_and(|at| at < uri.raw_path().len())
}

/// Whether a server that splits at an encoded slash, or drops what follows a semicolon, would
/// find a dot segment.
pub(super) fn hides_dot_segment(uri: &Uri) -> bool {
    let is_dots =
        |piece: &[u8]| matches!(piece, b"." | b".." | [b'.', b';', ..] | [b'.', b'.', b';', ..]);
    uri.segments_bytes().any(|it| it.split(|byte| matches!(byte, b'/' | b'\\')).any(is_dots))
}

/// Shows `visit` each other reading of the path below its first `skipped` segments, in the form
/// of [`Uri::path`]. There are at most 52, and one for a path with one kind of disputed byte.
pub(super) fn for_other_readings(
    uri: &Uri,
    skipped: usize,
    mut visit: impl FnMut(PathReading, &str),
) {
    let mut scratch = SCRATCH.take().unwrap_or_default();
    let Scratch { forwarded, respelled, read } = &mut *scratch;
    forwarded.clone_from(uri);
    forwarded.strip_segments(skipped);
    for reading in PathReading::all_of(forwarded.raw_path()) {
        respelled.clear();
        reading.respell(forwarded.raw_path(), respelled);
        read.set_raw_path(&respelled);
        visit(reading, read.path());
    }
    SCRATCH.set(Some(scratch));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_other_servers_split_at_is_found() {
        for (target, has_slash, hides_dots) in [
            ("/a%2fb", true, false),
            ("/a%5C..", true, true),
            ("/..\\a", true, true),
            ("/%2e%2e%2Fa", true, true),
            ("/a/..;x/b", false, true),
            ("/a;../b%252F/..c?%2F..%2F", false, false),
        ] {
            let uri: Uri = target.parse().unwrap();
            assert_eq!((uri.has_encoded_slash(), hides_dot_segment(&uri)), (has_slash, hides_dots));
        }
    }

    fn readings(target: &str, skipped: usize) -> Vec<String> {
        let uri: Uri = target.parse().unwrap();
        let mut paths = Vec::new();
        for_other_readings(&uri, skipped, |_, path| paths.push(path.to_owned()));
        paths
    }

    #[test]
    fn each_mix_of_the_disputed_bytes_is_a_reading() {
        assert_eq!(readings("/a%20b/%252F?;%2F", 0), [""; 0]);
        assert_eq!(readings("/x;/../;/%61;b/c", 0), ["/a/c"]);
        assert_eq!(readings("/a;/b%2fc", 1), ["/b/c"]);
        assert_eq!(readings("/a;x%2Fb/c", 0), ["/a;x/b/c", "/a/c", "/a/c", "/a/b/c"]);
        assert_eq!(readings("/%2F%5C\\;%3B", 0).len(), 52);
    }
}
