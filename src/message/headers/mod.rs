//! The fields of a head or a trailer section: one buffer, and offsets into it.

mod claims;
mod internal;
mod invalid;
mod known;
mod received;

use std::collections::HashSet;
use std::fmt::{self, Write as _};
use std::sync::OnceLock;

use self::claims::{Author, Claims, Edit};
pub use self::invalid::InvalidField;
pub(crate) use self::known::Known;
use super::lazy::forget_cached;
use super::lossy::{Lossy, as_utf8};
use super::text::HIDDEN;
use crate::wire::short::{ascii, eq_ignore_case};
use crate::wire::{self, Field, Span, encode};

#[inline]
fn is_hop_by_hop(name: &[u8]) -> bool {
    const NAMES: [&[u8]; 8] = [
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    ];
    NAMES.into_iter().any(|other| eq_ignore_case(other, name))
}

/// The header or trailer fields of a message.
///
/// ```
/// let mut headers = zerohttp::Headers::new();
/// headers.set("Cache-Control", "no-store").append("Vary", "Origin").append("Vary", "Accept");
///
/// assert_eq!(headers.get("cache-control"), Some("no-store"));
/// assert!(headers.get_all("vary").eq(["Origin", "Accept"]));
/// ```
///
/// Case, order and duplicates are kept, and lookups ignore case. A name is any bytes or text,
/// the constants in [`header`](crate::header) included. `Debug` shows every name, but only values
/// that hold no secret, such as those of `Host` and `Content-Type`.
///
/// # A visitor's fields
///
/// On a request that was received, what the program does to a name holds however the visitor has spelled
/// it. To set, append or remove `X-User` also drops the visitor's `X_User` and `X.User`, which PHP and
/// WSGI read as the same. It takes that name out of `Connection` too, so that no proxy drops the
/// program's field. [`retain`](Self::retain) is shown each name as it was sent.
///
/// # Refused fields
///
/// A name or value that would break framing is never stored. The plain setters remember the
/// refusal instead of returning it, and the message then cannot be sent until it is cleared: a
/// server answers 500 and logs the cause, and a client returns it. [`try_set`](Self::try_set)
/// and [`try_append`](Self::try_append) report it on the spot and leave the message sendable.
#[derive(Default)]
pub struct Headers {
    bytes: Vec<u8>,
    /// In ascending order of position in `bytes`.
    fields: Vec<Field>,
    layout: Layout,
    refused: Option<InvalidField>,
    author: Author,
    claims: Option<Box<Claims>>,
    /// Built when a value that is not UTF-8 is first read as text.
    lossy: OnceLock<Box<Lossy>>,
}

/// Is shown a field's name and value, and the bytes past the lines.
type KeepField<'a> = dyn FnMut(&[u8], &[u8], &[u8]) -> bool + 'a;

#[derive(Clone, Copy)]
enum Layout {
    /// `bytes` is exactly the field lines as they will be sent, and has these known names.
    Lines(Known),
    /// `bytes` is a peer's head, with its start line and its spacing.
    Received,
    /// `bytes` is that, and then the line of a `Host` that the target has overridden.
    ReceivedAndHost,
    /// `bytes` was a peer's head, and has been edited.
    Edited,
}

impl Default for Layout {
    fn default() -> Self {
        Self::Lines(Known::NONE)
    }
}

impl Headers {
    /// No fields. Allocates nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// The first value of `name` as text.
    ///
    /// What is not UTF-8 reads as U+FFFD, which allocates. So a field that is there is never `None`.
    #[inline]
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&str> {
        self.positions(name).next().map(|index| self.text(index))
    }

    /// The first value of `name`, exactly as it stands.
    #[inline]
    pub fn get_bytes(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.get_all_bytes(name).next()
    }

    /// Every value of `name` as text, in order.
    pub fn get_all(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &str> {
        self.positions(name).map(|index| self.text(index))
    }

    /// Every value of `name`, exactly as it stands, in order.
    #[inline]
    pub fn get_all_bytes(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.positions(name).map(|index| self.fields[index].value.of(&self.bytes))
    }

    /// The items of the comma-separated list in the `name` fields, trimmed and without the empty ones
    /// (RFC 9110 §5.6.1). It is meant for tokens: a comma inside a quoted string separates too.
    ///
    /// ```
    /// let headers = zerohttp::Headers::from_iter([("Vary", "Origin, Accept"), ("Vary", "Cookie")]);
    /// assert!(headers.get_list("vary").eq([&b"Origin"[..], b"Accept", b"Cookie"]));
    /// ```
    pub fn get_list(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.get_all_bytes(name).flat_map(wire::list_items)
    }

    /// Whether there is a field called `name`.
    #[inline]
    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.positions(name).next().is_some()
    }

    /// Whether the comma-separated list in the `name` fields has `token`, in any case.
    pub fn has_token(&self, name: impl AsRef<[u8]>, token: &str) -> bool {
        let is_token = |item: &[u8]| eq_ignore_case(item, token.as_bytes());
        // Most lists have one item.
        self.get_all_bytes(name).any(|list| is_token(list) || wire::list_items(list).any(is_token))
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.fields.iter().map(|field| entry(field, &self.bytes))
    }

    /// The number of fields, duplicates included.
    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether there is no field.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// Gives `name` this one value, in the place of its first value if it has any.
    #[inline]
    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        let result = self.try_set(name, value);
        self.remember(result)
    }

    /// Like [`set`](Self::set), for a number or other formatted value, with no `String` between. The
    /// field goes after all others.
    pub fn set_display(&mut self, name: impl AsRef<[u8]>, value: impl fmt::Display) -> &mut Self {
        let mut formatted = Ok(());
        self.remove(name.as_ref());
        self.append_with(name.as_ref(), |out| formatted = write!(Appender(out), "{value}"));
        if formatted.is_err() {
            self.remove(name);
        }
        self.remember(formatted.map_err(|_| InvalidField::Value))
    }

    /// Adds a field after all others, whether or not `name` has values already.
    #[inline]
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> &mut Self {
        let result = self.try_append(name, value);
        self.remember(result)
    }

    /// Like [`set`](Self::set), but a refused field is an error here and changes nothing.
    #[inline]
    pub fn try_set(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), InvalidField> {
        let (name, value) = (name.as_ref(), value.as_ref());
        self.validate(name, value)?;
        self.claim(name, Edit::Replaces);
        let first = self.positions(name).next();
        match first {
            None => self.push(name, value),
            Some(index) => self.replace(index, name, value),
        }
        Ok(())
    }

    /// Like [`append`](Self::append), but a refused field is an error here and changes nothing.
    #[inline]
    pub fn try_append(
        &mut self,
        name: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<(), InvalidField> {
        let (name, value) = (name.as_ref(), value.as_ref());
        self.validate(name, value)?;
        self.claim(name, Edit::Adds);
        self.push(name, value);
        Ok(())
    }

    /// Removes every field called `name`, and says whether there was one.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> bool {
        let name = name.as_ref();
        let present = self.contains(name);
        self.claim(name, Edit::Replaces);
        if present {
            self.retain_bytes(|other, _| !eq_ignore_case(other, name));
        }
        present
    }

    /// Keeps the fields for which `keep(name, value)` is true, in order.
    pub fn retain(&mut self, mut keep: impl FnMut(&str, &[u8]) -> bool) {
        self.retain_bytes(|name, value| keep(name_text(name), value));
    }

    /// Removes the fields that concern one connection only, as a gateway must before it sends a
    /// message on: `Connection`, those that it lists, and the other hop-by-hop fields (RFC 9110 §7.6.1).
    /// Allocates if the list is longer than 256 bytes.
    pub fn strip_hop_by_hop(&mut self) {
        self.strip_hop_by_hop_and(|_| false);
    }

    /// In the same pass, also removes the fields whose name `is_unwanted`.
    pub(crate) fn strip_hop_by_hop_and(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        // The listed names move to the end of the buffer, where compaction does not reach.
        let lines = self.bytes.len();
        for field in &self.fields {
            if Known::of(field.name.of(&self.bytes)) == Known::CONNECTION {
                self.bytes.extend_from_within(field.value.start as usize..field.value.end as usize);
                self.bytes.push(b',');
            }
        }
        // To walk a long list for every field would be quadratic, so such a list becomes a set.
        let long = (self.bytes.len() - lines > 256).then(|| {
            let listed = self.bytes.split_off(lines);
            wire::list_items(&listed).map(<[u8]>::to_ascii_lowercase).collect::<HashSet<_>>()
        });
        self.compact(lines, &mut |name, _, listed| {
            let is_named = |hop: &[u8]| eq_ignore_case(hop, name);
            !is_hop_by_hop(name)
                && (listed.is_empty() || !wire::list_items(listed).any(is_named))
                && !is_unwanted(name)
                && !long.as_ref().is_some_and(|long| long.contains(&name.to_ascii_lowercase()))
        });
    }

    /// Removes every field and forgets a refusal. Keeps capacity.
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.fields.clear();
        self.layout = Layout::default();
        self.refused = None;
        self.author = Author::Program;
        forget_cached(&mut self.lossy);
    }

    /// The first refusal that a plain setter met since the fields were last cleared.
    #[inline]
    pub fn check(&self) -> Result<(), InvalidField> {
        self.refused.map_or(Ok(()), Err)
    }

    #[inline]
    fn positions(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = usize> {
        self.fields.iter().enumerate().filter_map(move |(index, field)| {
            let name = name.as_ref();
            let same_length = (field.name.end - field.name.start) as usize == name.len();
            (same_length && eq_ignore_case(field.name.of(&self.bytes), name)).then_some(index)
        })
    }

    fn text(&self, index: usize) -> &str {
        let value = self.fields[index].value;
        as_utf8(value.of(&self.bytes)).unwrap_or_else(|| self.lossy_text(value))
    }

    #[cold]
    fn lossy_text(&self, value: Span) -> &str {
        let lossy = self.lossy.get_or_init(|| {
            let mut lossy = Box::<Lossy>::default();
            for Field { value, .. } in &self.fields {
                lossy.add(value.start as usize, value.of(&self.bytes));
            }
            lossy
        });
        lossy.text(value.start as usize, value.of(&self.bytes))
    }

    #[inline(always)]
    fn validate(&self, name: &[u8], value: &[u8]) -> Result<(), InvalidField> {
        if wire::is_token(name) {
            self.validate_value(name.len(), value)
        } else {
            Err(InvalidField::Name)
        }
    }

    #[inline(always)]
    fn validate_value(&self, name_len: usize, value: &[u8]) -> Result<(), InvalidField> {
        if !wire::is_field_value(value) {
            Err(InvalidField::Value)
        } else if u32::try_from(self.bytes.len() + name_len + value.len() + 4).is_err() {
            Err(InvalidField::TooLarge)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn push(&mut self, name: &[u8], value: &[u8]) {
        let start = self.bytes.len();
        encode::field(&mut self.bytes, name, value);
        self.index_last_line(start, name);
    }

    /// Records the line that runs from `start` to the end of the buffer.
    #[inline(always)]
    fn index_last_line(&mut self, start: usize, name: &[u8]) {
        let colon = (start + name.len()) as u32;
        self.fields.push(Field {
            name: Span { start: start as u32, end: colon },
            value: Span { start: colon + 2, end: self.bytes.len() as u32 - 2 },
        });
        let added = Known::of(name);
        self.edited(|known| known | added);
    }

    /// Outdates what was derived from the fields. `update` says which known names they now have.
    #[inline(always)]
    fn edited(&mut self, update: impl FnOnce(Known) -> Known) {
        self.layout = match self.layout {
            Layout::Lines(known) => Layout::Lines(update(known)),
            Layout::Received | Layout::ReceivedAndHost | Layout::Edited => Layout::Edited,
        };
        forget_cached(&mut self.lossy);
    }

    /// Overwrites the value at `index`, and drops the later fields of the same name.
    fn replace(&mut self, index: usize, name: &[u8], value: &[u8]) {
        let old = self.fields[index].value;
        self.bytes.splice(old.start as usize..old.end as usize, value.iter().copied());
        let end = old.start + value.len() as u32;
        self.fields[index].value.end = end;
        self.fields[index + 1..].iter_mut().for_each(|field| shift(field, old.end, end));
        self.edited(|known| known);
        if self.positions(name).nth(1).is_some() {
            let mut first = true;
            self.retain_bytes(|other, _| {
                !eq_ignore_case(other, name) || std::mem::take(&mut first)
            });
        }
    }

    fn retain_bytes(&mut self, mut keep: impl FnMut(&[u8], &[u8]) -> bool) {
        self.compact(self.bytes.len(), &mut |name, value, _| keep(name, value));
    }

    /// Moves the kept lines to the front, so that editing a reused message never grows it.
    /// `keep` also sees the bytes past `lines`, which are cut off afterwards.
    fn compact(&mut self, lines: usize, keep: &mut KeepField<'_>) {
        let (mut kept, mut end, mut known) = (0, 0, Known::NONE);
        let mut are_lines = true;
        for index in 0..self.fields.len() {
            let mut field = self.fields[index];
            let name = field.name.of(&self.bytes);
            if !keep(name, field.value.of(&self.bytes), &self.bytes[lines..]) {
                continue;
            }
            let which = Known::of(name);
            known = known | which;
            let start = field.name.start;
            let next = if self.is_as_sent(field, which) {
                field.value.end as usize + 2
            } else {
                are_lines = false;
                self.fields.get(index + 1).map_or(lines, |next| next.name.start as usize)
            };
            self.bytes.copy_within(start as usize..next, end);
            shift(&mut field, start, end as u32);
            self.fields[kept] = field;
            (kept, end) = (kept + 1, end + next - start as usize);
        }
        self.fields.truncate(kept);
        self.bytes.truncate(end);
        self.layout = if are_lines { Layout::Lines(known) } else { Layout::Edited };
        forget_cached(&mut self.lossy);
    }

    /// Whether `field` is stored just as an encoder would write it.
    #[inline]
    fn is_as_sent(&self, Field { name, value }: Field, which: Known) -> bool {
        matches!(self.layout, Layout::Lines(_))
            || (self.bytes.get(name.end as usize..value.start as usize) == Some(b": ")
                && self.bytes[value.end as usize..].starts_with(encode::CRLF)
                && (which != Known::NONE || wire::is_token(name.of(&self.bytes))))
    }
}

impl Clone for Headers {
    fn clone(&self) -> Self {
        let mut copy = Self::new();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.bytes.clone_from(&source.bytes);
        self.fields.clone_from(&source.fields);
        (self.layout, self.refused) = (source.layout, source.refused);
        self.copy_claims(source);
        forget_cached(&mut self.lossy);
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, fields: I) {
        for (name, value) in fields {
            self.append(name, value);
        }
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        let mut headers = Self::new();
        headers.extend(fields);
        headers
    }
}

/// This output ends up in logs, and any field may hold a key. So only values that are known to be
/// harmless are shown.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HARMLESS: [&str; 26] = [
            "accept",
            "accept-encoding",
            "accept-language",
            "accept-ranges",
            "age",
            "allow",
            "cache-control",
            "connection",
            "content-encoding",
            "content-language",
            "content-length",
            "content-range",
            "content-type",
            "date",
            "etag",
            "expect",
            "host",
            "last-modified",
            "origin",
            "range",
            "retry-after",
            "server",
            "transfer-encoding",
            "upgrade",
            "user-agent",
            "vary",
        ];
        let entries = self.iter().enumerate().map(|(index, (name, _))| {
            let is_harmless = HARMLESS.iter().any(|it| it.eq_ignore_ascii_case(name));
            (name, if is_harmless { self.text(index) } else { HIDDEN })
        });
        f.debug_map().entries(entries).finish()
    }
}

/// Formats into bytes. `io::Write` would panic where a `Display` implementation reports an error.
struct Appender<'a>(&'a mut Vec<u8>);

impl fmt::Write for Appender<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

fn entry<'a>(field: &Field, bytes: &'a [u8]) -> (&'a str, &'a [u8]) {
    (name_text(field.name.of(bytes)), field.value.of(bytes))
}

/// Names are ASCII, except where a sloppy server's response was tolerated.
fn name_text(name: &[u8]) -> &str {
    ascii(name).unwrap_or("\u{fffd}")
}

/// Moves a field as far as the offset `from` moves to become `to`.
fn shift(field: &mut Field, from: u32, to: u32) {
    for span in [&mut field.name, &mut field.value] {
        *span = Span { start: span.start - from + to, end: span.end - from + to };
    }
}

#[cfg(test)]
mod tests;
