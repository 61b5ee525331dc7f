//! How fields are stored: their lines in one buffer, and offsets into it.

use std::collections::HashSet;
use std::fmt;
use std::sync::OnceLock;

use super::known::Known;
use crate::message::lazy::{Lazy, forget_cached};
use crate::message::lossy::{Lossy, as_utf8};
use crate::wire::short::{ascii, eq_ignore_case, eq_literal, tag};
use crate::wire::{self, Field, ProtocolError, Span, encode};

/// The fields by which a guard judges a request or its body. It reads the first line, and an upstream may
/// read the last. Others, such as `User-Agent`, are repeated by real clients and decide nothing.
const SINGLETONS: [&[u8]; 4] =
    [b"content-type", b"authorization", b"content-range", b"content-length"];

/// Up to this many fields, comparing each name costs less than making their [tags](Derived::tags).
const FEW: usize = 24;

#[derive(Default)]
pub(super) struct FieldList {
    bytes: Vec<u8>,
    /// In ascending order of position in `bytes`.
    fields: Vec<Field>,
    layout: Layout,
    refused: Option<InvalidField>,
    derived: Lazy<Derived>,
}

/// What few messages need. It is one cache, so that the others pay one test for all of it.
#[derive(Default)]
struct Derived {
    /// The [`tag`] of each name. A search passes over a whole vector of them at a time.
    tags: Vec<u8>,
    /// Built when a value that is not UTF-8 is first read as text.
    lossy: OnceLock<Lossy>,
}

/// The indices of the fields that are called `name`, from `next` on.
struct Positions<'a, N> {
    list: &'a FieldList,
    name: N,
    next: usize,
}

impl<N: AsRef<[u8]>> Iterator for Positions<'_, N> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        let index = self.list.find(self.name.as_ref(), self.next)?;
        self.next = index + 1;
        Some(index)
    }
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

/// Reading.
impl FieldList {
    #[inline]
    pub(super) fn get_all_bytes(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.positions(name).map(|index| self.fields[index].value.of(&self.bytes))
    }

    #[inline]
    pub(super) fn positions(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = usize> {
        Positions { list: self, name, next: 0 }
    }

    /// The index of the first field from `start` on that is called `name`.
    #[inline]
    pub(super) fn find(&self, name: &[u8], start: usize) -> Option<usize> {
        if self.fields.len() > FEW {
            return self.find_by_tag(name, start);
        }
        for (offset, field) in self.fields[start..].iter().enumerate() {
            if self.is_named(field, name) {
                return Some(start + offset);
            }
        }
        None
    }

    #[inline(never)]
    fn find_by_tag(&self, name: &[u8], mut start: usize) -> Option<usize> {
        let tags = &self.derived().tags;
        let wanted = tag(name);
        loop {
            let index = start + memchr::memchr(wanted, &tags[start..])?;
            if self.is_named(&self.fields[index], name) {
                return Some(index);
            }
            start = index + 1;
        }
    }

    /// Whether `test` holds for one of the names that are a [twin](wire::is_cgi_twin) of `name`, or the same.
    pub(super) fn any_twin(&self, name: &[u8], test: impl Fn(&[u8]) -> bool) -> bool {
        let passes = |field: &Field| {
            let other = field.name.of(&self.bytes);
            wire::is_cgi_twin(other, name) && test(other)
        };
        if self.fields.len() <= FEW {
            return self.fields.iter().any(passes);
        }
        memchr::memchr_iter(tag(name), &self.derived().tags).any(|at| passes(&self.fields[at]))
    }

    #[inline(always)]
    fn is_named(&self, field: &Field, name: &[u8]) -> bool {
        let own = field.name;
        (own.end - own.start) as usize == name.len() && eq_ignore_case(own.of(&self.bytes), name)
    }

    #[inline]
    fn derived(&self) -> &Derived {
        self.derived.get_or_fill(|derived| {
            derived.tags.clear();
            derived.tags.extend(self.fields.iter().map(|field| tag(field.name.of(&self.bytes))));
            derived.lossy.take();
        })
    }

    pub(super) fn text(&self, index: usize) -> &str {
        let value = self.fields[index].value;
        as_utf8(value.of(&self.bytes)).unwrap_or_else(|| self.lossy_text(value))
    }

    #[cold]
    fn lossy_text(&self, value: Span) -> &str {
        let lossy = self.derived().lossy.get_or_init(|| {
            let mut lossy = Lossy::new();
            for Field { value, .. } in &self.fields {
                lossy.add(value.start as usize, value.of(&self.bytes));
            }
            lossy
        });
        lossy.text(value.start as usize, value.of(&self.bytes))
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &[u8])> {
        self.fields.iter().map(|field| entry(field, &self.bytes))
    }

    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    #[inline]
    pub(super) fn check(&self) -> Result<(), InvalidField> {
        self.refused.map_or(Ok(()), Err)
    }

    /// Whether it can be told without a search that no field has one of these `names`.
    #[inline(always)]
    pub(super) fn is_known_to_lack(&self, names: Known) -> bool {
        matches!(self.layout, Layout::Lines(known) if !known.has(names))
    }

    #[inline]
    pub(super) fn iter_bytes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields.iter().map(|field| (field.name.of(&self.bytes), field.value.of(&self.bytes)))
    }

    #[inline(always)]
    pub(super) fn known(&self) -> Known {
        match self.layout {
            Layout::Lines(known) => known,
            Layout::Received | Layout::ReceivedAndHost | Layout::Edited => self.find_known(),
        }
    }

    fn find_known(&self) -> Known {
        let names = self.fields.iter().map(|field| field.name.of(&self.bytes));
        names.fold(Known::NONE, |known, name| known | Known::look_up(name))
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        // Each field may have a tag.
        self.bytes.capacity() + self.fields.capacity() * (size_of::<Field>() + 1)
    }
}

/// Editing.
impl FieldList {
    /// Also removes the fields whose name `is_unwanted`.
    pub(super) fn strip_hop_by_hop(&mut self, is_unwanted: impl Fn(&[u8]) -> bool) {
        // The listed names move to the end of the buffer, where compaction does not reach.
        let lines = self.bytes.len();
        for field in &self.fields {
            if eq_literal(field.name.of(&self.bytes), b"Connection") {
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

    #[inline]
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.fields.clear();
        self.layout = Layout::default();
        self.refused = None;
        self.derived.reset();
    }

    #[inline(always)]
    pub(super) fn validate(&self, name: &[u8], value: &[u8]) -> Result<(), InvalidField> {
        if wire::is_token(name) {
            self.validate_value(name.len(), value)
        } else {
            Err(InvalidField::Name)
        }
    }

    #[inline(always)]
    pub(super) fn validate_value(&self, name_len: usize, value: &[u8]) -> Result<(), InvalidField> {
        if !wire::is_field_value(value) {
            Err(InvalidField::Value)
        } else if u32::try_from(self.bytes.len() + name_len + value.len() + 4).is_err() {
            Err(InvalidField::TooLarge)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, name: &[u8], value: &[u8]) {
        let start = self.bytes.len();
        encode::field(&mut self.bytes, name, value);
        self.index_last_line(start, name);
    }

    /// Overwrites the value at `index`, and drops the later fields of the same name.
    pub(super) fn replace(&mut self, index: usize, name: &[u8], value: &[u8]) {
        let old = self.fields[index].value;
        // Middleware often sets what it has set before.
        if old.of(&self.bytes) != value {
            self.bytes.splice(old.start as usize..old.end as usize, value.iter().copied());
            let end = old.start + value.len() as u32;
            self.fields[index].value.end = end;
            self.fields[index + 1..].iter_mut().for_each(|field| shift(field, old.end, end));
        }
        self.edited(|known| known, |_| {});
        if self.find(name, index + 1).is_some() {
            let mut first = true;
            self.retain_bytes(|other, _| {
                !eq_ignore_case(other, name) || std::mem::take(&mut first)
            });
        }
    }

    /// Removes the fields that are called `name`.
    pub(super) fn remove(&mut self, name: &[u8]) {
        let Some(index) = self.find(name, 0) else { return };
        if !matches!(self.layout, Layout::Lines(_)) || self.find(name, index + 1).is_some() {
            return self.retain_bytes(|other, _| !eq_ignore_case(other, name));
        }
        // One line goes, and the others need no second look.
        let field = self.fields.remove(index);
        let start = field.name.start;
        let end = field.value.end + encode::CRLF.len() as u32;
        self.bytes.drain(start as usize..end as usize);
        self.fields[index..].iter_mut().for_each(|field| shift(field, end, start));
        self.edited(|known| known.without(Known::look_up(name)), |tags| _ = tags.remove(index));
    }

    pub(super) fn retain_bytes(&mut self, mut keep: impl FnMut(&[u8], &[u8]) -> bool) {
        self.compact(self.bytes.len(), &mut |name, value, _| keep(name, value));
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
        self.edited(|known| known | added, |tags| push_tag(tags, name));
    }

    /// Brings what was derived from the fields up to date, given how their known names and their tags change.
    #[inline(always)]
    fn edited(&mut self, known: impl FnOnce(Known) -> Known, tags: impl FnOnce(&mut Vec<u8>)) {
        self.layout = match self.layout {
            Layout::Lines(old) => Layout::Lines(known(old)),
            Layout::Received | Layout::ReceivedAndHost | Layout::Edited => Layout::Edited,
        };
        if let Some(derived) = self.derived.get_mut() {
            tags(&mut derived.tags);
            forget_cached(&mut derived.lossy);
        }
    }

    /// Moves the kept lines to the front, so that editing a reused message never grows it.
    /// `keep` also sees the bytes past `lines`, which are cut off afterwards.
    fn compact(&mut self, lines: usize, keep: &mut KeepField<'_>) {
        let mut kept = 0;
        let mut end = 0;
        let mut known = Known::NONE;
        let mut are_lines = true;
        for index in 0..self.fields.len() {
            let mut field = self.fields[index];
            let name = field.name.of(&self.bytes);
            if !keep(name, field.value.of(&self.bytes), &self.bytes[lines..]) {
                continue;
            }
            let which = Known::look_up(name);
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
            kept += 1;
            end += next - start as usize;
        }
        self.fields.truncate(kept);
        self.bytes.truncate(end);
        self.layout = if are_lines { Layout::Lines(known) } else { Layout::Edited };
        self.derived.reset();
    }

    /// Whether `field` is stored just as an encoder would write it.
    #[inline]
    fn is_as_sent(&self, Field { name, value }: Field, which: Known) -> bool {
        matches!(self.layout, Layout::Lines(_))
            || (self.bytes.get(name.end as usize..value.start as usize) == Some(b": ")
                && self.bytes[value.end as usize..].starts_with(encode::CRLF)
                && (which != Known::NONE || wire::is_token(name.of(&self.bytes))))
    }

    /// Adds a field with a name in the crate's own code, which needs no check.
    pub(super) fn append_literal(&mut self, name: &'static str, value: &[u8]) {
        debug_assert!(wire::is_token(name.as_bytes()));
        match self.validate_value(name.len(), value) {
            Ok(()) => self.push(name.as_bytes(), value),
            refusal => self.remember(refusal),
        }
    }

    #[inline]
    pub(super) fn append_with(&mut self, name: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(b": ");
        value(&mut self.bytes);
        let result = self.validate(name, &self.bytes[start + name.len() + 2..]);
        if result.is_ok() {
            self.bytes.extend_from_slice(encode::CRLF);
            self.index_last_line(start, name);
        } else {
            self.bytes.truncate(start);
        }
        self.remember(result);
    }

    #[inline]
    pub(super) fn remember(&mut self, result: Result<(), InvalidField>) {
        if let Err(refusal) = result {
            self.refused.get_or_insert(refusal);
        }
    }

    pub(super) fn forget_refusal(&mut self) {
        self.refused = None;
    }

    pub(super) fn copy_from(&mut self, source: &Self) {
        self.bytes.clone_from(&source.bytes);
        self.fields.clone_from(&source.fields);
        self.layout = source.layout;
        self.refused = source.refused;
        self.derived.reset();
    }
}

/// Receiving. A line that is overruled is taken out of the index alone, so that the head can still be had
/// as it came.
impl FieldList {
    #[inline]
    pub(super) fn adopt(&mut self, head: &[u8], fields: &mut Vec<Field>) {
        self.clear();
        self.bytes.extend_from_slice(head);
        std::mem::swap(&mut self.fields, fields);
        self.layout = Layout::Received;
    }

    #[cfg(feature = "http2")]
    #[inline]
    pub(super) fn copy_lines(&mut self, (lines, fields): (&[u8], &[Field])) {
        self.clear();
        self.bytes.extend_from_slice(lines);
        self.fields.extend_from_slice(fields);
        self.layout = Layout::Edited;
    }

    #[inline(always)]
    pub(super) fn merge_repeats(&mut self) -> Result<(), ProtocolError> {
        // A repeat has the length and the initial of an earlier name. The length alone would send every
        // browser's `Sec-Fetch-*` fields the slow way, which cost 290 ns in the `pipelined-browser` race.
        let mut seen = 0;
        for Field { name, .. } in &self.fields {
            let len = name.end - name.start;
            if !(12..=14).contains(&len) {
                continue;
            }
            let bit: u32 = match self.bytes[name.start as usize] {
                b'c' | b'C' => 1 << len,
                b'a' | b'A' if len == 13 => 1,
                _ => continue,
            };
            if seen & bit != 0 {
                return self.merge_singletons();
            }
            seen |= bit;
        }
        Ok(())
    }

    #[inline(never)]
    fn merge_singletons(&mut self) -> Result<(), ProtocolError> {
        for name in SINGLETONS {
            let mut values = self.get_all_bytes(name);
            let (Some(first), Some(second)) = (values.next(), values.next()) else { continue };
            let agree = second == first && values.all(|value| value == first);
            drop(values);
            if !agree {
                return Err(ProtocolError::ConflictingFields);
            }
            let mut is_first = true;
            self.fields.retain(|field| {
                !eq_ignore_case(field.name.of(&self.bytes), name) || std::mem::take(&mut is_first)
            });
            self.derived.reset();
        }
        Ok(())
    }

    #[cold]
    pub(super) fn override_host(&mut self, authority: &str) {
        if self
            .get_all_bytes("host")
            .next()
            .is_some_and(|it| eq_ignore_case(it, authority.as_bytes()))
        {
            return;
        }
        let is_as_received = matches!(self.layout, Layout::Received);
        self.fields.retain(|field| !eq_ignore_case(field.name.of(&self.bytes), b"host"));
        self.derived.reset();
        self.push(b"Host", authority.as_bytes());
        if is_as_received {
            self.layout = Layout::ReceivedAndHost;
        }
    }

    pub(super) fn as_received(&self) -> Option<&[u8]> {
        match self.layout {
            Layout::Received => Some(&self.bytes),
            Layout::ReceivedAndHost => Some(&self.bytes[..self.fields.last()?.name.start as usize]),
            Layout::Lines(_) | Layout::Edited => None,
        }
    }
}

/// Encoding.
impl FieldList {
    #[inline(always)]
    pub(super) fn as_lines(&self, skip: Known) -> Option<&[u8]> {
        self.is_known_to_lack(skip).then_some(&self.bytes)
    }

    #[inline(always)]
    pub(super) fn encode(&self, out: &mut Vec<u8>, skip: Known) {
        match self.as_lines(skip) {
            Some(lines) => out.extend_from_slice(lines),
            None if matches!(self.layout, Layout::Lines(_)) => self.copy_runs(out, skip),
            None => self.encode_each(out, skip),
        }
    }

    /// Copies the lines between those that are skipped, several at a time.
    fn copy_runs(&self, out: &mut Vec<u8>, skip: Known) {
        let mut start = 0;
        for field in
            self.fields.iter().filter(|it| Known::look_up(it.name.of(&self.bytes)).has(skip))
        {
            out.extend_from_slice(&self.bytes[start..field.name.start as usize]);
            start = field.value.end as usize + encode::CRLF.len();
        }
        out.extend_from_slice(&self.bytes[start..]);
    }

    fn encode_each(&self, out: &mut Vec<u8>, skip: Known) {
        for field in &self.fields {
            let name = field.name.of(&self.bytes);
            // A sloppy server's odd name is readable here, but is not passed on.
            if !Known::look_up(name).has(skip) && wire::is_token(name) {
                encode::field(out, name, field.value.of(&self.bytes));
            }
        }
    }
}

#[inline]
pub(super) fn is_hop_by_hop(name: &[u8]) -> bool {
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
    NAMES.into_iter().any(|other| eq_literal(name, other))
}

/// Out of line, since every setter would otherwise carry a copy.
#[inline(never)]
fn push_tag(tags: &mut Vec<u8>, name: &[u8]) {
    tags.push(tag(name));
}

fn entry<'a>(field: &Field, bytes: &'a [u8]) -> (&'a str, &'a [u8]) {
    (name_text(field.name.of(bytes)), field.value.of(bytes))
}

/// Names are ASCII, except where a sloppy server's response was tolerated.
pub(super) fn name_text(name: &[u8]) -> &str {
    ascii(name).unwrap_or("\u{fffd}")
}

/// Moves a field as far as the offset `from` moves to become `to`.
fn shift(field: &mut Field, from: u32, to: u32) {
    for span in [&mut field.name, &mut field.value] {
        *span = Span { start: span.start - from + to, end: span.end - from + to };
    }
}

/// A name or value was refused because it would break the message's framing, or be lost on the way.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum InvalidField {
    /// A field name was empty or not a token (RFC 9110 §5.1).
    Name,
    /// A field value or reason phrase held CR, LF, NUL or another control byte (RFC 9110 §5.5).
    Value,
    /// `Content-Length` or `Transfer-Encoding` was among the trailers (RFC 9110 §6.5.1).
    Trailer,
    /// `Content-Length` was not one decimal number.
    ContentLength,
    /// A cookie held a `;` or a control byte, or its name was empty or held a `=`.
    Cookie,
    /// A cookie was larger than browsers keep (RFC 6265bis §5.6).
    CookieTooLarge,
    /// A `__Host-` cookie had a domain, or a path other than `/`, for which browsers drop it.
    CookieScope,
    /// A byte range had no bytes in it.
    EmptyRange,
    /// The fields of one message outgrew 4 GiB.
    TooLarge,
}

impl fmt::Display for InvalidField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Name => "a field name is empty or has a space, colon or other separator in it",
            Self::Value => "a field value has a line break or another control byte in it",
            Self::Trailer => "Content-Length and Transfer-Encoding cannot be sent as trailers",
            Self::ContentLength => "Content-Length is not one decimal number",
            Self::Cookie => "a cookie has a bad name, a `;` or a control byte; percent-encode it",
            Self::CookieTooLarge => {
                "a cookie has over 4096 bytes of name and value, or over 1024 of path or domain, \
                 which browsers drop; keep the data on the server"
            }
            Self::CookieScope => "a `__Host-` cookie can have no domain, and no path but `/`",
            Self::EmptyRange => "a byte range is empty, which `Range` cannot express",
            Self::TooLarge => "the fields of one message exceed 4 GiB",
        })
    }
}

impl std::error::Error for InvalidField {}
