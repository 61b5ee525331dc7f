//! Paths: their decoded, dot-free reading, and edits to their raw form.

use crate::message::{lossy::Lossy, percent, text::split_at_first};
use crate::wire::short::splat;

/// The path of `target`, if it is its own clean form: no escape, no `//`, no segment that starts
/// with a dot, and only ASCII. Nor has it a `;` or a `\`, which other servers act on.
#[inline]
#[allow(unsafe_code, reason = "checking for UTF-8 again would double the instructions")]
pub(super) fn plain(target: &[u8]) -> Option<&str> {
    // Words overlap by a byte, so that each pair of neighbours is in one of them.
    let mut rest = target;
    while rest.len() > 8 && rest.first_chunk().is_some_and(is_plain_word) {
        rest = &rest[7..];
    }
    let path = if rest.len() <= 8 && target.last_chunk().is_some_and(is_plain_word) {
        target
    } else {
        plain_from(target, target.len() - rest.len())?
    };
    // SAFETY: each byte of `path` has passed `is_plain_word` or `plain_from`, and both fail any
    // byte that is not ASCII.
    Some(unsafe { str::from_utf8_unchecked(path) })
}

/// Whether [`plain_from`] would pass all eight bytes. It may fail a plain word, because a
/// subtraction borrows from the next byte, but never passes any other.
#[inline(always)]
fn is_plain_word(bytes: &[u8; 8]) -> bool {
    let word = u64::from_le_bytes(*bytes);
    // Sets the top bit of each byte that equals `byte`.
    let find = |word: u64, byte| (word ^ splat(byte)).wrapping_sub(splat(1));
    // `.` and `/` differ in their lowest bit alone.
    let dots_or_slashes = find(word | splat(1), b'/');
    let after_slashes = (dots_or_slashes & word << 7) << 8;
    // So do `;` and `?` in their third.
    let stops = find(word | splat(4), b'?') | find(word, b'%') | find(word, b'\\');
    let odd = word | stops | (dots_or_slashes & after_slashes);
    odd & splat(0x80) == 0
}

/// [`plain`] byte by byte, from `start` on.
fn plain_from(target: &[u8], start: usize) -> Option<&[u8]> {
    let mut after_slash = 0;
    for (at, &byte) in target.iter().enumerate().skip(start) {
        let class = CLASSES[usize::from(byte)];
        if class & (STOP | after_slash) != 0 {
            return (byte == b'?').then(|| &target[..at]);
        }
        after_slash = class >> 1 & STOP_AFTER_SLASH;
    }
    Some(target)
}

/// Ends the plain part of a path wherever it stands.
const STOP: u8 = 1;
/// Ends it if it follows a slash.
const STOP_AFTER_SLASH: u8 = 2;
/// Shifted right, it is what the next byte is tested for.
const SLASH: u8 = STOP_AFTER_SLASH << 1;

static CLASSES: [u8; 256] = {
    let mut classes = [STOP; 256];
    let mut byte = 0u8;
    while byte.is_ascii() {
        classes[byte as usize] = match byte {
            b'?' | b'%' | b';' | b'\\' => STOP,
            b'/' => SLASH | STOP_AFTER_SLASH,
            b'.' => STOP_AFTER_SLASH,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// A path that is not [`plain`], in each of the forms that can be asked for.
#[derive(Default)]
pub(super) struct CleanPath {
    /// The decoded segments, and where each starts.
    arena: Vec<u8>,
    starts: Vec<usize>,
    lossy: Lossy,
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
        self.lossy.clear();
        for (start, segment) in segments(&self.arena, &self.starts) {
            self.lossy.add(start, segment);
            for (index, piece) in self.lossy.text(start, segment).split('/').enumerate() {
                self.text.extend([if index == 0 { "/" } else { "%2F" }, piece]);
            }
            for (index, piece) in segment.split(|&byte| byte == b'/').enumerate() {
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

    pub(super) fn segments(&self) -> impl Iterator<Item = &str> + Clone {
        segments(&self.arena, &self.starts).map(|(start, segment)| self.lossy.text(start, segment))
    }

    pub(super) fn segments_bytes(&self) -> impl Iterator<Item = &[u8]> + Clone {
        segments(&self.arena, &self.starts).map(|(_, segment)| segment)
    }
}

/// Each segment, with where it starts.
fn segments<'a>(
    arena: &'a [u8],
    starts: &'a [usize],
) -> impl Iterator<Item = (usize, &'a [u8])> + Clone {
    let ends = starts.iter().copied().skip(1).chain([arena.len()]);
    starts.iter().zip(ends).map(|(&start, end)| (start, &arena[start..end]))
}

/// Removes `.` and `..` from a raw path that starts with `/` (RFC 3986 §5.2.4). Escapes and empty
/// segments stay, as a reference is resolved, whereas a router decodes the one and skips the other.
pub(super) fn resolve_dots(path: &mut Vec<u8>) {
    let mut read = 0;
    let mut written = 0;
    while read < path.len() {
        let (segment, rest) = split_at_first(&path[read + 1..], b'/');
        let end = read + 1 + segment.len();
        let is_last = rest.is_none();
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

/// Puts `path` at the front of `target`, with a first slash, and with all but the `safe` bytes escaped.
pub(super) fn prepend(target: &mut Vec<u8>, path: &[u8], safe: &percent::SafeBytes) {
    let len = target.len();
    if !path.starts_with(b"/") {
        target.push(b'/');
    }
    safe.encode(target, path);
    target.rotate_left(len);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_and_bytes_agree_on_what_is_plain() {
        const ODD: &[u8] = b"/.?%;\\]:>$-,0a\x7f\x80\xaf\xff";
        for (len, &first) in (2..26).flat_map(|len| ODD.iter().map(move |byte| (len, byte))) {
            for (at, &second) in (1..len).flat_map(|at| ODD.iter().map(move |byte| (at, byte))) {
                let mut target = vec![b'x'; len];
                (target[at - 1], target[at]) = (first, second);
                assert_eq!(
                    plain(&target).map(str::as_bytes),
                    plain_from(&target, 0),
                    "{}",
                    target.escape_ascii()
                );
            }
        }
    }
}
