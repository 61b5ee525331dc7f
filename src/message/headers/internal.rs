//! What the parsers, the encoders and the other message types need of [`Headers`].

use super::{Headers, InvalidField, Known, Layout};
use crate::wire::{self, Field, encode};

impl Headers {
    /// Like [`set`](Self::set), for a name in the crate's own code that is [known](Known). Its
    /// checks fold to constants, and the first such field is added without a search.
    #[inline(always)]
    pub(crate) fn set_known(&mut self, name: &'static str, value: &[u8]) {
        let is_new =
            matches!(self.layout, Layout::Lines(has) if !has.has(Known::of(name.as_bytes())));
        debug_assert!(Known::of(name.as_bytes()) != Known::NONE);
        if is_new && self.validate_value(name.len(), value).is_ok() {
            self.push(name.as_bytes(), value);
        } else {
            self.set_out_of_line(name, value);
        }
    }

    /// Like [`append`](Self::append), for a name in the crate's own code, which needs no check.
    #[inline(always)]
    pub(crate) fn append_literal(&mut self, name: &'static str, value: &[u8]) {
        debug_assert!(wire::is_token(name.as_bytes()));
        match self.validate_value(name.len(), value) {
            Ok(()) => self.push(name.as_bytes(), value),
            refusal => _ = self.remember(refusal),
        }
    }

    #[inline(never)]
    fn set_out_of_line(&mut self, name: &str, value: &[u8]) {
        self.set(name, value);
    }

    /// Adds a field whose value is whatever `value` appends to the buffer.
    #[inline]
    pub(crate) fn append_with(&mut self, name: &[u8], value: impl FnOnce(&mut Vec<u8>)) {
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

    /// Makes the message unsendable if `result` is the first refusal.
    #[inline]
    pub(crate) fn remember(&mut self, result: Result<(), InvalidField>) -> &mut Self {
        if let Err(refusal) = result {
            self.refused.get_or_insert(refusal);
        }
        self
    }

    /// Makes the message sendable again. What was refused has never been stored.
    pub(crate) fn forget_refusal(&mut self) {
        self.refused = None;
    }

    /// Becomes the fields that a parser found in `head`, and swaps its list of offsets with the parser's.
    #[inline]
    pub(crate) fn adopt(&mut self, head: &[u8], fields: &mut Vec<Field>) {
        self.clear();
        self.bytes.extend_from_slice(head);
        std::mem::swap(&mut self.fields, fields);
        self.layout = Layout::Received;
    }

    /// Becomes a copy of `fields`, which are in `lines` and have been vetted.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn copy_lines(&mut self, (lines, fields): (&[u8], &[Field])) {
        self.clear();
        self.bytes.extend_from_slice(lines);
        self.fields.extend_from_slice(fields);
        self.layout = Layout::Edited;
    }

    /// The names and the values, without the check that makes text of a name.
    #[inline]
    pub(crate) fn iter_bytes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.fields.iter().map(|field| (field.name.of(&self.bytes), field.value.of(&self.bytes)))
    }

    /// The whole head that these fields came in, if they are unchanged.
    pub(crate) fn as_received(&self) -> Option<&[u8]> {
        match self.layout {
            Layout::Received => Some(&self.bytes),
            Layout::ReceivedAndHost => Some(&self.bytes[..self.fields.last()?.name.start as usize]),
            Layout::Lines(_) | Layout::Edited => None,
        }
    }

    /// Which of the known names are present.
    #[inline(always)]
    pub(crate) fn known(&self) -> Known {
        match self.layout {
            Layout::Lines(known) => known,
            Layout::Received | Layout::ReceivedAndHost | Layout::Edited => self.find_known(),
        }
    }

    fn find_known(&self) -> Known {
        let names = self.fields.iter().map(|field| field.name.of(&self.bytes));
        names.fold(Known::NONE, |known, name| known | Known::of(name))
    }

    /// The length that the `Content-Length` fields declare, if there are any.
    pub(crate) fn declared_length(&self) -> Result<Option<u64>, InvalidField> {
        let mut lengths = self.get_all_bytes("content-length").map(wire::parse_decimal);
        match lengths.next() {
            None => Ok(None),
            Some(Some(len)) if lengths.all(|other| other == Some(len)) => Ok(Some(len)),
            Some(_) => Err(InvalidField::ContentLength),
        }
    }

    /// The field lines, if they are stored as they are sent and none is named in `skip`.
    #[inline(always)]
    pub(crate) fn as_lines(&self, skip: Known) -> Option<&[u8]> {
        matches!(self.layout, Layout::Lines(known) if !known.has(skip)).then_some(&self.bytes)
    }

    /// Appends the field lines to `out`, except those named in `skip`.
    #[inline(always)]
    pub(crate) fn encode(&self, out: &mut Vec<u8>, skip: Known) {
        match self.as_lines(skip) {
            Some(lines) => out.extend_from_slice(lines),
            None if matches!(self.layout, Layout::Lines(_)) => self.copy_runs(out, skip),
            None => self.encode_each(out, skip),
        }
    }

    /// Copies the lines between those that are skipped, several at a time.
    fn copy_runs(&self, out: &mut Vec<u8>, skip: Known) {
        let mut start = 0;
        for field in self.fields.iter().filter(|it| Known::of(it.name.of(&self.bytes)).has(skip)) {
            out.extend_from_slice(&self.bytes[start..field.name.start as usize]);
            start = field.value.end as usize + encode::CRLF.len();
        }
        out.extend_from_slice(&self.bytes[start..]);
    }

    fn encode_each(&self, out: &mut Vec<u8>, skip: Known) {
        for field in &self.fields {
            let name = field.name.of(&self.bytes);
            // A sloppy server's odd name is readable here, but is not passed on.
            if !Known::of(name).has(skip) && wire::is_token(name) {
                encode::field(out, name, field.value.of(&self.bytes));
            }
        }
    }

    /// The heap bytes held.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity() + self.fields.capacity() * size_of::<Field>()
    }
}
