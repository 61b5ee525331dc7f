//! The names and values of a query string or a urlencoded form.

use std::{fmt, mem, str::FromStr};

use super::text::split_at_first;
use super::{dual, percent};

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
/// separates, a `%` that starts no escape stays, and what is not UTF-8 is read as Latin-1. The
/// `_bytes` methods give the exact bytes instead.
///
/// Storage is reused, so nothing allocates once it has grown to fit. A lookup is a linear search.
#[derive(Default)]
pub struct Args {
    /// Names and values as [dual strings](dual), in the order of `entries`.
    arena: Vec<u8>,
    entries: Vec<Entry>,
    /// Where the arena is rebuilt after an edit.
    spare: Vec<u8>,
}

/// The name is `arena[name..value]` and the value `arena[value..end]`.
#[derive(Clone, Copy)]
struct Entry {
    name: usize,
    value: usize,
    end: usize,
}

/// The value of `flag`, as opposed to that of `flag=`. Both read as empty.
const NO_VALUE: &[u8] = &[dual::DIVIDER];

impl Args {
    /// Makes an empty list, without allocating.
    pub const fn new() -> Self {
        Self { arena: Vec::new(), entries: Vec::new(), spare: Vec::new() }
    }

    /// Replaces the arguments with those in `encoded`, which has no leading `?`.
    pub fn parse(&mut self, encoded: impl AsRef<[u8]>) {
        self.clear();
        for (name, value) in pairs(encoded.as_ref()) {
            self.push(name, value, percent::decode_form);
        }
    }

    /// The first value of `name`. It is empty for both `name` and `name=`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values(name).next().map(dual::text)
    }

    /// The first value of `name`, as the bytes that its escapes stand for.
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        self.values(name).next().map(dual::bytes)
    }

    /// Every value of `name`, in order.
    pub fn get_all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.values(name).map(dual::text)
    }

    /// The first value of `name` as a number or any other [`FromStr`] type.
    ///
    /// An empty value counts as missing, because that is what a blank form field sends.
    pub fn get_as<T: FromStr>(&self, name: &str) -> Option<Result<T, T::Err>> {
        self.get(name).filter(|value| !value.is_empty()).map(str::parse)
    }

    /// Whether the first value of `name` is `1`, `t`, `true`, `y`, `yes` or `on`, in any case.
    pub fn is_true(&self, name: &str) -> bool {
        let words = ["1", "t", "true", "y", "yes", "on"];
        self.get(name).is_some_and(|value| words.iter().any(|w| value.eq_ignore_ascii_case(w)))
    }

    /// Whether `name` is present, with or without a value.
    pub fn contains(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> + Clone {
        self.dual_pairs().map(|(name, value)| (dual::text(name), dual::text(value)))
    }

    /// Every name and value as exact bytes. An argument without `=` has no value.
    pub fn iter_bytes(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> + Clone {
        self.dual_pairs().map(|(name, value)| {
            (dual::bytes(name), (value != NO_VALUE).then(|| dual::bytes(value)))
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
        self.push(name.as_bytes(), Some(value.as_ref()), Vec::extend_from_slice);
        self
    }

    /// Adds an argument that is written without `=`.
    pub fn append_flag(&mut self, name: &str) -> &mut Self {
        self.push(name.as_bytes(), None, Vec::extend_from_slice);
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
        let arena = &self.arena;
        self.entries.retain(|e| keep(dual::text(e.name(arena)), dual::text(e.value(arena))));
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
        let arena = &self.arena;
        let pair = |e: &Entry| (dual::text(e.name(arena)), dual::text(e.value(arena)));
        // The stable sort allocates; offsets break ties just as well.
        self.entries.sort_unstable_by(|a, b| compare(pair(a), pair(b)).then(a.key().cmp(&b.key())));
        self.compact();
    }

    /// Removes every argument and keeps the storage.
    pub fn clear(&mut self) {
        self.arena.clear();
        self.entries.clear();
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

    fn dual_pairs(&self) -> impl ExactSizeIterator<Item = (&[u8], &[u8])> + Clone {
        self.entries.iter().map(|entry| (entry.name(&self.arena), entry.value(&self.arena)))
    }

    fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.dual_pairs().filter(move |(other, _)| is_named(other, name)).map(|(_, value)| value)
    }

    fn push(&mut self, name: &[u8], value: Option<&[u8]>, copy: impl Fn(&mut Vec<u8>, &[u8])) {
        let arena = &mut self.arena;
        let name_start = arena.len();
        copy(arena, name);
        dual::convert(arena, name_start);
        let value_start = arena.len();
        match value {
            Some(value) => {
                copy(arena, value);
                dual::convert(arena, value_start);
            }
            None => arena.extend_from_slice(NO_VALUE),
        }
        self.entries.push(Entry { name: name_start, value: value_start, end: arena.len() });
    }

    /// Moves the last entry, which is called `name`, over the earlier ones of that name.
    fn supersede(&mut self, name: &str) -> &mut Self {
        let mut newest = self.entries.last().copied();
        self.entries.retain_mut(|entry| {
            !is_named(entry.name(&self.arena), name) || newest.take().map(|e| *entry = e).is_some()
        });
        self.compact();
        self
    }

    /// Drops the bytes that no entry uses, so that endless editing needs no more room.
    fn compact(&mut self) {
        self.spare.clear();
        for entry in &mut self.entries {
            let name = self.spare.len();
            self.spare.extend_from_slice(&self.arena[entry.name..entry.end]);
            *entry = Entry { name, value: name + entry.value - entry.name, end: self.spare.len() };
        }
        self.arena.clone_from(&self.spare);
    }
}

impl Entry {
    fn name<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.name..self.value]
    }

    fn value<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.value..self.end]
    }

    /// Orders entries as the arena does, empty ones included.
    fn key(&self) -> (usize, usize) {
        (self.name, self.end)
    }
}

fn is_named(dual: &[u8], name: &str) -> bool {
    matches!(dual.strip_prefix(name.as_bytes()), Some([] | [dual::DIVIDER, ..]))
}

/// Splits an encoded string into names and values, both still encoded.
#[inline]
pub(super) fn pairs(encoded: &[u8]) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
    let pairs = encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| split_at_first(pair, b'='))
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
        Self { arena: self.arena.clone(), entries: self.entries.clone(), spare: Vec::new() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.arena.clone_from(&source.arena);
        self.entries.clone_from(&source.entries);
    }
}

impl PartialEq for Args {
    fn eq(&self, other: &Self) -> bool {
        self.dual_pairs().eq(other.dual_pairs())
    }
}

impl Eq for Args {}

/// Memory, for the server's budget.
impl Args {
    /// The bytes that it has allocated.
    pub(crate) fn capacity(&self) -> usize {
        self.arena.capacity() + self.spare.capacity() + self.entries.capacity() * size_of::<Entry>()
    }

    /// About the most bytes that [`parse`](Self::parse) needs for `encoded`.
    pub(crate) fn memory_for(encoded: &[u8]) -> u64 {
        let entries = memchr::memchr_iter(b'&', encoded).count() + 1;
        // What is not UTF-8 is kept a second time, as text.
        let is_text = str::from_utf8(encoded).is_ok() && !encoded.contains(&b'%');
        encoded.len() as u64 * if is_text { 1 } else { 3 } + (entries * size_of::<Entry>()) as u64
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.arena.shrink_to_fit();
        self.entries.shrink_to_fit();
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

impl fmt::Debug for Args {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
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
            ("caf%E9=%e9", &[("café", "é")], "caf%E9=%E9"),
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
        assert_eq!((args.get("café"), args.get_bytes("café")), (Some("é"), Some(&b"\xe9"[..])));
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
    fn endless_editing_needs_no_more_room() {
        let mut args = Args::new();
        for _ in 0..1000 {
            args.set("name", "value");
        }
        assert_eq!(args.arena, b"namevalue");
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
