//! The names and values of a query string or a urlencoded form.

use std::{fmt, mem, str::FromStr};

use super::lossy::Lossy;
use super::percent;
use super::text::{HIDDEN, split_at_first};
use crate::wire::short::{all_bytes, ascii};
use crate::wire::syntax::split;

/// The arguments of a query string or an `application/x-www-form-urlencoded` body.
///
/// ```
/// use zerohttp::Args;
///
/// let mut args = Args::from("q=caf%C3%A9+noir&page=2&tag=a&tag=b");
/// assert_eq!(args.get("q"), Some("café noir"));
/// assert_eq!(args.get_as::<u32>("page"), Some(Ok(2)));
/// assert!(args.get_all("tag").eq(["a", "b"]));
///
/// args.remove("tag");
/// args.set("page", "3");
/// assert_eq!(args.to_string(), "q=caf%C3%A9+noir&page=3");
/// ```
///
/// Order and duplicates are kept, and names are case-sensitive. Parsing cannot fail: only `&`
/// separates, a `%` that starts no escape stays, and what is not UTF-8 reads as U+FFFD. The
/// `_bytes` methods give the exact bytes instead. `Debug` hides the values.
///
/// Storage is reused, so nothing allocates once it has grown to fit. A lookup is a linear search.
#[derive(Default)]
pub struct Args {
    /// Each `name=value` or bare `name`, decoded, in the order of `entries`.
    arena: Vec<u8>,
    entries: Vec<Entry>,
    lossy: Lossy,
    /// Where the arena is rebuilt after an edit.
    spare: Vec<u8>,
}

/// The name is `arena[start..name_end]`. From there to `end` is a `=` and the value, or nothing.
#[derive(Clone, Copy)]
struct Entry {
    start: usize,
    name_end: usize,
    end: usize,
}

impl Args {
    /// Makes an empty list, without allocating.
    pub const fn new() -> Self {
        Self { arena: Vec::new(), entries: Vec::new(), lossy: Lossy::new(), spare: Vec::new() }
    }

    /// Replaces the arguments with those in `encoded`, which has no leading `?`.
    pub fn parse(&mut self, encoded: impl AsRef<[u8]>) {
        self.clear();
        self.fill(encoded.as_ref());
    }

    fn fill(&mut self, encoded: &[u8]) {
        for pair in whole_pairs(encoded) {
            let (name, value) = split_at_first(pair, b'=');
            let start = self.arena.len();
            // Most pairs have no escape, and are stored as they are.
            let entry = if all_bytes(pair, |byte| (byte != b'%') & (byte != b'+')) {
                self.arena.extend_from_slice(pair);
                Entry { start, name_end: start + name.len(), end: start + pair.len() }
            } else {
                self.store(name, value, percent::decode_form)
            };
            self.entries.push(entry);
        }
        if !self.arena.is_ascii() {
            self.rebuild_lossy();
        }
    }

    /// The first value of `name`. It is empty for both `name` and `name=`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.get_all(name).next()
    }

    /// The first value of `name`, as the bytes that its escapes stand for.
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        self.named(name).next().map(|entry| entry.value(&self.arena))
    }

    /// Every value of `name`, in order.
    pub fn get_all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.named(name).map(|entry| entry.value_text(&self.arena, &self.lossy))
    }

    /// The first value of `name` as a number or any other [`FromStr`] type.
    ///
    /// An empty value counts as missing, because that is what a blank form field sends.
    pub fn get_as<T: FromStr>(&self, name: &str) -> Option<Result<T, T::Err>> {
        self.get(name).filter(|value| !value.is_empty()).map(str::parse)
    }

    /// Whether a value of `name` is `1`, `t`, `true`, `y`, `yes` or `on`, in any case.
    ///
    /// Any one counts, because frameworks send a hidden `0` or `false` along with a ticked box.
    pub fn is_true(&self, name: &str) -> bool {
        self.get_all(name).any(|value| parse_flag(value) == Some(true))
    }

    /// Whether `name` is present, with or without a value.
    pub fn contains(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        self.entries.iter().map(|entry| entry.texts(&self.arena, &self.lossy))
    }

    /// Every name and value as exact bytes. An argument without `=` has no value.
    pub fn iter_bytes(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> + Clone {
        self.entries.iter().map(|entry| {
            (entry.name(&self.arena), entry.has_value().then(|| entry.value(&self.arena)))
        })
    }

    /// The number of arguments, duplicates included.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no arguments.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Adds an argument at the end. Both parts are plain text, escaped when they are written.
    pub fn append(&mut self, name: &str, value: impl AsRef<[u8]>) -> &mut Self {
        self.push(name.as_bytes(), Some(value.as_ref()));
        self
    }

    /// Adds an argument that is written without `=`.
    pub fn append_flag(&mut self, name: &str) -> &mut Self {
        self.push(name.as_bytes(), None);
        self
    }

    /// Makes `value` the only value of `name`, in the place of the first one or else at the end.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) -> &mut Self {
        self.append(name, value).supersede(name)
    }

    /// Like [`set`](Self::set), for an argument that is written without `=`.
    pub fn set_flag(&mut self, name: &str) -> &mut Self {
        self.append_flag(name).supersede(name)
    }

    /// Like [`set`](Self::set), for a number or anything else that can be displayed.
    pub fn set_display(&mut self, name: &str, value: impl fmt::Display) -> &mut Self {
        use std::io::Write;

        let mut text = mem::take(&mut self.spare);
        text.clear();
        write!(text, "{value}").expect("writing to a Vec cannot fail");
        self.append(name, &text);
        self.spare = text;
        self.supersede(name)
    }

    /// Removes every value of `name`, and says whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        let before = self.len();
        self.retain(|other, _| other != name);
        self.len() < before
    }

    /// Keeps the arguments for whose name and value `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.entries.retain(|entry| {
            let (name, value) = entry.texts(&self.arena, &self.lossy);
            keep(name, value)
        });
        self.compact();
    }

    /// Sorts by name. The values of one name keep their order.
    #[inline]
    pub fn sort(&mut self) {
        self.sort_by(|(a, _), (b, _)| a.cmp(b));
    }

    /// Sorts by a comparison of `(name, value)` pairs. Equal arguments keep their order.
    pub fn sort_by(
        &mut self,
        mut compare: impl FnMut((&str, &str), (&str, &str)) -> std::cmp::Ordering,
    ) {
        let pair = |entry: &Entry| entry.texts(&self.arena, &self.lossy);
        // The stable sort allocates; offsets break ties just as well.
        self.entries.sort_unstable_by(|a, b| compare(pair(a), pair(b)).then(a.key().cmp(&b.key())));
        self.compact();
    }

    /// Removes every argument and keeps the storage.
    pub fn clear(&mut self) {
        self.arena.clear();
        self.entries.clear();
        self.lossy.clear();
    }

    /// Appends the encoded form, without a leading `?`. Only unreserved bytes stay unescaped.
    pub fn encode_into(&self, out: &mut Vec<u8>) {
        for (index, (name, value)) in self.iter_bytes().enumerate() {
            if index > 0 {
                out.push(b'&');
            }
            encode_pair(out, name, value);
        }
    }

    fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(move |entry| entry.is_named(name, &self.arena, &self.lossy))
    }

    fn push(&mut self, name: &[u8], value: Option<&[u8]>) {
        let entry = self.store(name, value, Vec::extend_from_slice);
        entry.add_to(&mut self.lossy, &self.arena);
        self.entries.push(entry);
    }

    fn store(
        &mut self,
        name: &[u8],
        value: Option<&[u8]>,
        copy: impl Fn(&mut Vec<u8>, &[u8]),
    ) -> Entry {
        let start = self.arena.len();
        copy(&mut self.arena, name);
        let name_end = self.arena.len();
        if let Some(value) = value {
            self.arena.push(b'=');
            copy(&mut self.arena, value);
        }
        Entry { start, name_end, end: self.arena.len() }
    }

    /// Moves the last entry, which is called `name`, over the earlier ones of that name.
    fn supersede(&mut self, name: &str) -> &mut Self {
        let mut newest = self.entries.last().copied();
        self.entries.retain_mut(|entry| {
            !entry.is_named(name, &self.arena, &self.lossy)
                || newest.take().map(|e| *entry = e).is_some()
        });
        self.compact();
        self
    }

    /// Drops the bytes that no entry uses, so that endless editing needs no more room.
    fn compact(&mut self) {
        self.spare.clear();
        for entry in &mut self.entries {
            let start = self.spare.len();
            self.spare.extend_from_slice(&self.arena[entry.start..entry.end]);
            let name_end = start + entry.name_end - entry.start;
            *entry = Entry { start, name_end, end: self.spare.len() };
        }
        self.arena.clone_from(&self.spare);
        if !self.lossy.is_empty() {
            self.rebuild_lossy();
        }
    }

    fn rebuild_lossy(&mut self) {
        self.lossy.clear();
        for entry in &self.entries {
            entry.add_to(&mut self.lossy, &self.arena);
        }
    }
}

impl Entry {
    fn name<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.start..self.name_end]
    }

    fn has_value(&self) -> bool {
        self.name_end < self.end
    }

    fn value_start(&self) -> usize {
        self.name_end + usize::from(self.has_value())
    }

    fn value<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.value_start()..self.end]
    }

    fn value_text<'a>(&self, arena: &'a [u8], lossy: &'a Lossy) -> &'a str {
        lossy.text(self.value_start(), self.value(arena))
    }

    #[inline]
    fn texts<'a>(&self, arena: &'a [u8], lossy: &'a Lossy) -> (&'a str, &'a str) {
        match ascii(&arena[self.start..self.end]) {
            Some(pair) => {
                (&pair[..self.name_end - self.start], &pair[self.value_start() - self.start..])
            }
            None => (lossy.text(self.start, self.name(arena)), self.value_text(arena, lossy)),
        }
    }

    fn is_named(&self, name: &str, arena: &[u8], lossy: &Lossy) -> bool {
        let own = self.name(arena);
        own == name.as_bytes() || (!lossy.is_empty() && lossy.text(self.start, own) == name)
    }

    fn add_to(&self, lossy: &mut Lossy, arena: &[u8]) {
        lossy.add(self.start, self.name(arena));
        lossy.add(self.value_start(), self.value(arena));
    }

    /// Orders entries as the arena does, empty ones included.
    fn key(&self) -> (usize, usize) {
        (self.start, self.end)
    }
}

/// Reads the words that forms and queries use for yes and no.
pub(super) fn parse_flag(word: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|it| word.eq_ignore_ascii_case(it));
    if is_any(["1", "t", "true", "y", "yes", "on"]) {
        return Some(true);
    }
    is_any(["0", "f", "false", "n", "no", "off"]).then_some(false)
}

/// Splits an encoded string into names and values, both still encoded.
#[inline]
pub(super) fn pairs(encoded: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    whole_pairs(encoded).map(|pair| split_at_first(pair, b'='))
}

#[inline]
fn whole_pairs(encoded: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(encoded, b'&').filter(|pair| !pair.is_empty())
}

pub(super) fn encode_pair(out: &mut Vec<u8>, name: &[u8], value: Option<&[u8]>) {
    percent::encode_form(out, name);
    if let Some(value) = value {
        out.push(b'=');
        percent::encode_form(out, value);
    }
}

impl Clone for Args {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.arena.clone_from(&source.arena);
        self.entries.clone_from(&source.entries);
        self.rebuild_lossy();
    }
}

impl PartialEq for Args {
    fn eq(&self, other: &Self) -> bool {
        self.iter_bytes().eq(other.iter_bytes())
    }
}

impl Eq for Args {}

/// Memory, for the server's budget.
impl Args {
    /// The bytes that it has allocated.
    pub(crate) fn capacity(&self) -> usize {
        let entries = self.entries.capacity() * size_of::<Entry>();
        self.arena.capacity() + self.spare.capacity() + entries + self.lossy.capacity()
    }

    /// About the most bytes that [`parse`](Self::parse) needs for `encoded`.
    pub(crate) fn memory_for(encoded: &[u8]) -> u64 {
        let entries = memchr::memchr_iter(b'&', encoded).count() + 1;
        let mut bytes = encoded.len() as u64 + entries as u64 * size_of::<Entry>() as u64;
        // Each of these may turn out not to be UTF-8. Its name or value is then kept a second time,
        // with three bytes in its place.
        let mut suspects = memchr::memchr_iter(b'%', encoded).count();
        if str::from_utf8(encoded).is_err() {
            suspects += encoded.iter().filter(|byte| !byte.is_ascii()).count();
        }
        if suspects > 0 {
            let pieces = suspects.min(2 * entries) as u64;
            bytes += encoded.len() as u64 + 2 * suspects as u64 + pieces * Lossy::PIECE_SIZE as u64;
        }
        bytes
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.arena.shrink_to_fit();
        self.entries.shrink_to_fit();
        self.lossy.shrink_to_fit();
    }
}

/// Parses an encoded string.
impl From<&str> for Args {
    fn from(encoded: &str) -> Self {
        let mut args = Self::new();
        args.parse(encoded);
        args
    }
}

impl<N: AsRef<str>, V: AsRef<[u8]>> Extend<(N, V)> for Args {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, pairs: I) {
        for (name, value) in pairs {
            self.append(name.as_ref(), value);
        }
    }
}

impl<N: AsRef<str>, V: AsRef<[u8]>> FromIterator<(N, V)> for Args {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut args = Self::new();
        args.extend(pairs);
        args
    }
}

/// The encoded form, as [`Args::encode_into`] writes it.
impl fmt::Display for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.iter_bytes().enumerate() {
            f.write_str(if index > 0 { "&" } else { "" })?;
            percent::write_form(f, name)?;
            if let Some(value) = value {
                f.write_str("=")?;
                percent::write_form(f, value)?;
            }
        }
        Ok(())
    }
}

/// Only the names are shown. One without a `=` may be a token, and is hidden too.
impl fmt::Debug for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.entries.iter().map(|entry| {
            if entry.has_value() { entry.texts(&self.arena, &self.lossy).0 } else { HIDDEN }
        });
        f.debug_map().entries(names.map(|name| (name, HIDDEN))).finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::message::seeded;

    #[test]
    fn parses_what_browsers_send_and_writes_it_back() {
        type Pairs = &'static [(&'static str, &'static str)];
        let cases: [(&str, Pairs, &str); 8] = [
            ("", &[], ""),
            ("a=1&b=2&a=3", &[("a", "1"), ("b", "2"), ("a", "3")], "a=1&b=2&a=3"),
            ("e=&flag&&=v", &[("e", ""), ("flag", ""), ("", "v")], "e=&flag&=v"),
            ("a+b=c%20d%2B", &[("a b", "c d+")], "a+b=c+d%2B"),
            ("sig=YQ==;x=1", &[("sig", "YQ==;x=1")], "sig=YQ%3D%3D%3Bx%3D1"),
            ("p=%zz%4%", &[("p", "%zz%4%")], "p=%25zz%254%25"),
            ("caf%E9=%e9", &[("caf\u{fffd}", "\u{fffd}")], "caf%E9=%E9"),
            ("once=%2541", &[("once", "%41")], "once=%2541"),
        ];
        for (encoded, pairs, written) in cases {
            let args = Args::from(encoded);
            assert_eq!(args.iter().collect::<Vec<_>>(), pairs, "{encoded}");
            assert_eq!(args.to_string(), written);
        }
    }

    #[test]
    fn getters_read_the_first_value() {
        let args = Args::from("n=7&n=x&blank=&neg=-1&caf%E9=%E9&on=Yes");
        assert_eq!(args.get_as::<u8>("n"), Some(Ok(7)));
        assert_eq!(args.get_as::<u8>("blank"), None);
        assert!(matches!(args.get_as::<u8>("neg"), Some(Err(_))));
        assert_eq!((args.get("café"), args.get_bytes("caf\u{fffd}")), (None, Some(&b"\xe9"[..])));
        assert!(args.is_true("on") && !args.is_true("n") && !args.is_true("absent"));
        assert!(args.contains("blank") && !args.contains("bl"));
    }

    #[test]
    fn edits_keep_order() {
        let mut args = Args::from("b=1&a=2&b=3&a=1&c");
        args.set("b", "x").set_display("n", 5).set_flag("f").append_flag("c");
        assert_eq!(args.to_string(), "b=x&a=2&a=1&c&n=5&f&c");
        args.sort();
        assert_eq!(args.to_string(), "a=2&a=1&b=x&c&c&f&n=5");
        assert!(args.remove("c") && !args.remove("c"));
        assert_eq!(args.to_string(), "a=2&a=1&b=x&f&n=5");
        args.sort_by(|left, right| left.1.cmp(right.1));
        assert_eq!(args.to_string(), "f&a=1&a=2&n=5&b=x");
    }

    #[test]
    fn what_is_not_utf8_survives_edits_and_copies() {
        let mut args = Args::from("z=%FFz&%C3=%A9&a=1&b=b%FE");
        args.remove("a");
        args.set("c", b"\xffc").sort();
        let text: String =
            args.clone().iter().map(|(name, value)| format!("{name}={value} ")).collect();
        assert_eq!(text.replace('\u{fffd}', "?"), "b=b? c=?c z=?z ?=? ");
        assert_eq!(args.to_string(), "b=b%FE&c=%FFc&z=%FFz&%C3=%A9");
    }

    #[test]
    fn endless_editing_needs_no_more_room() {
        let mut args = Args::new();
        for _ in 0..1000 {
            args.set("name", "value");
        }
        assert_eq!(args.arena, b"name=value");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_arguments_survive_encoding(pairs: Vec<(String, Vec<u8>)>) {
            let args: Args = pairs.iter().map(|(name, value)| (name, value)).collect();
            let mut encoded = Vec::new();
            args.encode_into(&mut encoded);
            prop_assert_eq!(&encoded, &args.to_string().into_bytes());
            let mut parsed = Args::new();
            parsed.parse(encoded);
            let expected = pairs.iter().map(|(name, value)| (name.as_bytes(), Some(&value[..])));
            prop_assert!(parsed.iter_bytes().eq(expected));
        }
    }
}
