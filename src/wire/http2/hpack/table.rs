//! The fields that an index can stand for (RFC 7541 §2.3).

use std::collections::VecDeque;

use crate::wire::short::{eq_ignore_case, eq_literal};

/// The size of a dynamic table until a setting changes it. This side never allows its peer more.
pub(super) const DEFAULT_SIZE: usize = 4096;
/// What an entry counts for besides its name and value (§4.1).
pub(super) const ENTRY_OVERHEAD: usize = 32;

/// Indices 1 to 61 (Appendix A).
pub(super) static STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

/// The first index of each name in [`STATIC`], at its [`slot`]. The rest is zero.
static BY_NAME: [u8; 256] = {
    let mut slots = [0; 256];
    let mut index = STATIC.len();
    while index > 0 {
        slots[slot(STATIC[index - 1].0.as_bytes())] = index as u8;
        index -= 1;
    }
    slots
};

/// With these factors, no two names in [`STATIC`] share a slot.
const fn slot(name: &[u8]) -> usize {
    let [first, .., last] = *name else { return 0 };
    (name.len() + 3 * (first | 0x20) as usize + 68 * (last | 0x20) as usize) % 256
}

/// Where the static table has `name`, in any case, or zero.
#[inline]
pub(super) fn static_index(name: &[u8]) -> usize {
    match usize::from(BY_NAME[slot(name)]) {
        index @ 1.. if eq_ignore_case(name, STATIC[index - 1].0.as_bytes()) => index,
        _ => 0,
    }
}

/// The entries from index 62 on, in one buffer.
pub(super) struct DynamicTable {
    /// Names in lower case, each followed by its value. Evicted ones stay until their room is needed.
    bytes: Vec<u8>,
    /// The newest first.
    entries: VecDeque<Entry>,
    size: usize,
    max_size: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u16,
    name_len: u16,
    value_len: u16,
}

impl DynamicTable {
    pub(super) fn new(max_size: usize) -> Self {
        Self { bytes: Vec::new(), entries: VecDeque::new(), size: 0, max_size }
    }

    pub(super) fn max_size(&self) -> usize {
        self.max_size
    }

    /// `max_size` is at most [`DEFAULT_SIZE`].
    pub(super) fn resize(&mut self, max_size: usize) {
        self.max_size = max_size;
        self.make_room(0);
    }

    /// Allocates all that it can ever need, so that no later field does.
    pub(super) fn reserve(&mut self) {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve_exact(self.max_size);
            self.entries.reserve_exact(self.max_size / ENTRY_OVERHEAD);
        }
    }

    /// The field at `index`, in either table.
    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<(&[u8], &[u8])> {
        match index.checked_sub(STATIC.len() + 1) {
            Some(index) => self.entries.get(index).map(|&entry| self.field(entry)),
            None => {
                let (name, value) = STATIC[index.checked_sub(1)?];
                Some((name.as_bytes(), value.as_bytes()))
            }
        }
    }

    /// The index of an entry with this name, in any case, and this value. The index `guess` is tried first.
    #[inline]
    pub(super) fn find(&self, name: &[u8], value: &[u8], guess: usize) -> Option<usize> {
        let first = STATIC.len() + 1;
        let holds = |entry: &Entry| {
            usize::from(entry.name_len) == name.len()
                && usize::from(entry.value_len) == value.len()
                && self.is_field(*entry, name, value)
        };
        if self.entries.get(guess.wrapping_sub(first)).is_some_and(holds) {
            return Some(guess);
        }
        Some(first + self.entries.iter().position(holds)?)
    }

    /// Out of line, so that the loop over the lengths stays tight.
    #[inline(never)]
    fn is_field(&self, entry: Entry, name: &[u8], value: &[u8]) -> bool {
        let (own_name, own_value) = self.field(entry);
        eq_literal(name, own_name) && own_value == value
    }

    #[inline]
    fn field(&self, entry: Entry) -> (&[u8], &[u8]) {
        let (name, rest) = self.bytes[entry.start.into()..].split_at(entry.name_len.into());
        (name, &rest[..entry.value_len.into()])
    }

    /// Adds a field, and lends its name. One that is too large only empties the table (§4.4).
    pub(super) fn insert(&mut self, name: &[u8], value: &[u8]) -> &mut [u8] {
        let len = name.len() + value.len();
        if !self.make_room(len + ENTRY_OVERHEAD) {
            return &mut [];
        }
        if self.bytes.len() + len > self.max_size {
            let evicted =
                self.entries.back().map_or(self.bytes.len() as u16, |oldest| oldest.start);
            self.bytes.drain(..usize::from(evicted));
            self.entries.iter_mut().for_each(|entry| entry.start -= evicted);
        }
        let start = self.bytes.len();
        let name_len = name.len() as u16;
        let value_len = value.len() as u16;
        self.entries.push_front(Entry { start: start as u16, name_len, value_len });
        self.size += len + ENTRY_OVERHEAD;
        self.bytes.extend_from_slice(name);
        self.bytes.extend_from_slice(value);
        &mut self.bytes[start..][..name.len()]
    }

    fn make_room(&mut self, size: usize) -> bool {
        while self.size + size > self.max_size {
            let Some(oldest) = self.entries.pop_back() else { return false };
            self.size -= usize::from(oldest.name_len + oldest.value_len) + ENTRY_OVERHEAD;
        }
        true
    }
}
