//! Writing a field block (RFC 7541 §6). Names go in as they are, and come out in lower case.

use http::StatusCode;

use super::huffman::{self, Case};
use super::table::{DEFAULT_SIZE, DynamicTable, ENTRY_OVERHEAD, STATIC, static_index};
use crate::wire::short::eq_literal;

/// How much of the peer's table is used. The peer need not know: it keeps older entries, which are
/// never referred to.
const TABLE_SIZE: usize = 2048;

const INDEXED: u8 = 0x80;
const INCREMENTAL_INDEXING: u8 = 0x40;
const SIZE_UPDATE: u8 = 0x20;
const NEVER_INDEXED: u8 = 0x10;
const NOT_INDEXED: u8 = 0x00;

pub struct Encoder {
    table: DynamicTable,
    /// The least size that the peer has ever allowed.
    allowed_size: usize,
    /// Whether the next block has to announce that size.
    owes_size_update: bool,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            table: DynamicTable::new(TABLE_SIZE),
            allowed_size: DEFAULT_SIZE,
            owes_size_update: false,
        }
    }
}

impl Encoder {
    /// Follows the peer's limit on the table. It never grows again, so one update always says all
    /// that there is to say (§4.2).
    pub fn limit_table(&mut self, size: usize) {
        if size < self.allowed_size {
            self.allowed_size = size;
            self.owes_size_update = true;
            self.table.resize(size.min(TABLE_SIZE));
        }
    }

    /// Starts a block at the end of `out`.
    #[inline]
    pub fn block<'a>(&'a mut self, out: &'a mut Vec<u8>) -> Block<'a> {
        if std::mem::take(&mut self.owes_size_update) {
            write_integer(out, SIZE_UPDATE, 5, self.allowed_size);
        }
        Block { room: self.table.max_size(), guess: 0, table: &mut self.table, out }
    }
}

/// A field block that is being written.
pub struct Block<'a> {
    table: &'a mut DynamicTable,
    out: &'a mut Vec<u8>,
    /// How much of the table is not taken by this block's own fields. Those beyond it stay out, or a large
    /// head would evict each of its entries just before it is needed again.
    room: usize,
    /// The index after the last match. Heads repeat their order, so it is likely to be the next.
    guess: usize,
}

impl Block<'_> {
    #[inline]
    pub fn status(&mut self, status: StatusCode) {
        match status {
            StatusCode::OK => self.out.push(INDEXED | 8),
            _ => self.field(b":status", status.as_str().as_bytes()),
        }
    }

    #[inline]
    pub fn content_length(&mut self, len: u64) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(len).as_bytes();
        // Index 28, which overflows its four bits by 13.
        self.out.extend_from_slice(&[NOT_INDEXED | 15, 13, digits.len() as u8]);
        self.out.extend_from_slice(digits);
    }

    #[inline]
    pub fn field(&mut self, name: &[u8], value: &[u8]) {
        let index = match (name, value) {
            (b":method", b"GET") => 2,
            (b":method", b"POST") => 3,
            (b":scheme", b"http") => 6,
            (b":scheme", b"https") => 7,
            _ => return self.dynamic_field(name, value),
        };
        self.out.push(INDEXED | index);
    }

    fn dynamic_field(&mut self, name: &[u8], value: &[u8]) {
        let size = name.len() + value.len() + ENTRY_OVERHEAD;
        if size <= self.room
            && let Some(index) = self.table.find(name, value, self.guess)
        {
            self.room -= size;
            self.guess = index - 1;
            write_integer(self.out, INDEXED, 7, index);
        } else {
            self.new_field(name, value, size);
        }
    }

    #[inline(never)]
    fn new_field(&mut self, name: &[u8], value: &[u8], size: usize) {
        let index = static_index(name);
        match representation(index, name, value) {
            INCREMENTAL_INDEXING if size <= self.room.min(self.table.max_size() / 2) => {
                write_integer(self.out, INCREMENTAL_INDEXING, 6, index);
                self.room -= size;
                self.guess += 1;
                self.table.reserve();
                self.table.insert(name, value).make_ascii_lowercase();
            }
            NEVER_INDEXED => write_integer(self.out, NEVER_INDEXED, 4, index),
            _ => write_integer(self.out, NOT_INDEXED, 4, index),
        }
        write_strings(self.out, index, name, value);
    }
}

/// Appends a field without using the dynamic table, so that it can be sent at any later time.
pub fn write_literal(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    let index = static_index(name);
    write_integer(out, NOT_INDEXED, 4, index);
    write_strings(out, index, name, value);
}

/// Secrets stay out of the table, where their size could be probed (§7.1). So do values that seldom
/// come twice, and would only push out those that do.
fn representation(index: usize, name: &[u8], value: &[u8]) -> u8 {
    match index.checked_sub(1).map_or("", |index| STATIC[index].0) {
        "" if eq_literal(name, b"x-request-id") || eq_literal(name, b"traceparent") => NOT_INDEXED,
        "authorization" | "proxy-authorization" | "cookie" | "set-cookie" => NEVER_INDEXED,
        ":path" if value.contains(&b'?') => NOT_INDEXED,
        "age" | "content-length" | "content-range" | "etag" | "if-modified-since"
        | "if-none-match" | "last-modified" | "location" | "range" => NOT_INDEXED,
        _ => INCREMENTAL_INDEXING,
    }
}

#[inline]
fn write_strings(out: &mut Vec<u8>, name_index: usize, name: &[u8], value: &[u8]) {
    if name_index == 0 {
        write_string(out, name, Case::Lower);
    }
    write_string(out, value, Case::Kept);
}

/// How many bytes a value takes in a block, apart from its length.
pub fn string_len(value: &[u8]) -> usize {
    huffman::encoded_len(value, Case::Kept).min(value.len())
}

fn write_string(out: &mut Vec<u8>, bytes: &[u8], case: Case) {
    let coded_len = huffman::encoded_len(bytes, case);
    if coded_len < bytes.len() {
        write_integer(out, 0x80, 7, coded_len);
        return huffman::encode(bytes, case, out);
    }
    write_integer(out, 0, 7, bytes.len());
    let start = out.len();
    out.extend_from_slice(bytes);
    if case == Case::Lower {
        out[start..].make_ascii_lowercase();
    }
}

/// Appends `value`, starting in the low `bits` of a byte whose others are `pattern` (§5.1).
#[inline(always)]
fn write_integer(out: &mut Vec<u8>, pattern: u8, bits: u32, value: usize) {
    let mask = (1 << bits) - 1;
    out.push(pattern | value.min(mask) as u8);
    if let Some(mut rest) = value.checked_sub(mask) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}
