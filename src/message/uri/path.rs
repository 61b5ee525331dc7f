//! The decoded, dot-free reading of a path.

use crate::message::{percent, twin};

/// The path of `target`, if it is its own clean form: no escape, no `//`, no segment that starts
/// with a dot, and only ASCII.
#[inline]
pub(super) fn plain(target: &[u8]) -> Option<&[u8]> {
    let mut after_slash = 0;
    for (at, &byte) in target.iter().enumerate() {
        let class = CLASSES[usize::from(byte)];
        if class & (STOP | after_slash) != 0 {
            return (byte == b'?').then(|| &target[..at]);
        }
        after_slash = class >> 1 & ODD_AFTER_SLASH;
    }
    Some(target)
}

const STOP: u8 = 1;
const ODD_AFTER_SLASH: u8 = 2;
const SLASH: u8 = ODD_AFTER_SLASH << 1;

static CLASSES: [u8; 256] = {
    let mut classes = [STOP; 256];
    let mut byte = 0u8;
    while byte.is_ascii() {
        classes[byte as usize] = match byte {
            b'?' | b'%' => STOP,
            b'/' => SLASH | ODD_AFTER_SLASH,
            b'.' => ODD_AFTER_SLASH,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// A path that is not [`plain`], in each of the forms that can be asked for.
#[derive(Default)]
pub(super) struct CleanPath {
    /// The decoded segments as [twins](twin), and where each starts.
    arena: Vec<u8>,
    starts: Vec<usize>,
    text: String,
    bytes: Vec<u8>,
}

impl CleanPath {
    /// Splits first and decodes after, so that `%2F` is never a separator while `%2E%2E` still
    /// climbs, as it does in a browser.
    pub(super) fn fill(&mut self, raw: &[u8]) {
        self.arena.clear();
        self.starts.clear();
        let mut ends_in_slash = false;
        for segment in raw.split(|&byte| byte == b'/') {
            ends_in_slash = !self.push(segment);
        }

        self.text.clear();
        self.bytes.clear();
        for segment in segments(&self.arena, &self.starts) {
            for (index, piece) in twin::text(segment).split('/').enumerate() {
                self.text.extend([if index == 0 { "/" } else { "%2F" }, piece]);
            }
            for (index, piece) in twin::bytes(segment).split(|&byte| byte == b'/').enumerate() {
                self.bytes.extend_from_slice(if index == 0 { b"/" } else { b"%2F" });
                self.bytes.extend_from_slice(piece);
            }
        }
        if ends_in_slash {
            self.text.push('/');
            self.bytes.push(b'/');
        }
    }

    /// Takes one raw segment into account, and says whether it was a name.
    fn push(&mut self, raw: &[u8]) -> bool {
        let start = self.arena.len();
        percent::decode(&mut self.arena, raw);
        let keep = match &self.arena[start..] {
            b"" | b"." => start,
            b".." => self.starts.pop().unwrap_or(0),
            _ => {
                twin::seal(&mut self.arena, start);
                self.starts.push(start);
                return true;
            }
        };
        self.arena.truncate(keep);
        false
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &[u8]> + Clone {
        segments(&self.arena, &self.starts)
    }
}

fn segments<'a>(arena: &'a [u8], starts: &'a [usize]) -> impl Iterator<Item = &'a [u8]> + Clone {
    let ends = starts.iter().copied().skip(1).chain([arena.len()]);
    starts.iter().zip(ends).map(|(&start, end)| &arena[start..end])
}

/// Removes `.` and `..` from a raw path that starts with `/` (RFC 3986 §5.2.4). Escapes and empty
/// segments stay.
pub(super) fn remove_dot_segments(path: &mut Vec<u8>) {
    let (mut read, mut written) = (0, 0);
    while read < path.len() {
        let (segment, rest) = percent::split_at_first(&path[read + 1..], b'/');
        let (end, is_last) = (read + 1 + segment.len(), rest.is_none());
        if let b"." | b".." = segment {
            if segment == b".." {
                written = memchr::memrchr(b'/', &path[..written]).unwrap_or(0);
            }
            if is_last {
                path[written] = b'/';
                written += 1;
            }
        } else {
            path.copy_within(read..end, written);
            written += end - read;
        }
        read = end;
    }
    path.truncate(written);
}
