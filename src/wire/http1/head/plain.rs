//! The fast path: whole lines of printable ASCII in their usual shape, ended by CRLF.
//!
//! Each function either returns what the whole grammar would, or `None` to let it decide.

use std::num::NonZeroU64;

use http::{StatusCode, Version};

use super::start_line::{RequestLine, StatusLine};
use crate::wire::http1::framing::{common_host_len, may_be_known};
use crate::wire::scan::{COMMON_NAME, PRINTABLE, Scan, VISIBLE, WIDTH, array_at};
use crate::wire::syntax::token_len;
use crate::wire::{Field, Span, rarely};

/// A name of up to one block, its colon, a space and the first byte of the value.
///
/// Shorter input is left to the whole grammar, so that every scan here can load a whole block.
const FRONT: usize = WIDTH + 3;

/// Recognises `METHOD /target HTTP/1.1`, and says where the next line starts.
#[inline(always)]
pub fn request_line(scan: impl Scan, input: &[u8]) -> Option<(RequestLine, usize)> {
    let front = input.first_chunk::<FRONT>()?;
    let start = if front.starts_with(b"GET ") {
        4
    } else if front.starts_with(b"POST") && front[4] == b' ' {
        5
    } else {
        // Too short to be `CONNECT`, which cannot have a path.
        let len = token_len(&front[..6]);
        (len > 0 && front[len] == b' ').then_some(len + 1)?
    };
    let end = scan.skip(input, start, VISIBLE);
    // Compared as two machine words, which overlap.
    let ending = array_at::<11>(input, end)?;
    let line = RequestLine { target: Span::between(start, end), version: Version::HTTP_11 };
    (front[start] == b'/' && ending.starts_with(b" HTTP/1.") && ending.ends_with(b".1\r\n"))
        .then_some((line, end + ending.len()))
}

/// Recognises `Host: name:port` at `start`, and says where the next line starts.
///
/// Clients send this field first (RFC 9110 §7.2), and the scan that checks it also finds its end.
/// A head with no other field then takes about 40% fewer instructions.
#[inline(always)]
pub fn host_line(scan: impl Scan, input: &[u8], start: usize) -> Option<(Field, usize)> {
    let [initial, rest @ ..] = array_at::<6>(input, start)?;
    if initial | 0x20 != b'h' || !rest.starts_with(b"ost:") || rest[4] != b' ' {
        return None;
    }
    let colon = start + "Host".len();
    let value = start + "Host: ".len();
    let end = value + common_host_len(scan, input, value)?;
    let field = Field { name: Span::between(start, colon), value: Span::between(value, end) };
    Some((field, crlf(input, end)?))
}

/// Recognises `HTTP/1.1 200 Reason`, and says where the next line starts.
#[inline(always)]
pub fn status_line(scan: impl Scan, input: &[u8]) -> Option<(StatusLine, usize)> {
    const REASON: usize = "HTTP/1.1 200 ".len();

    let front = input.first_chunk::<FRONT>()?;
    let status = StatusCode::from_bytes(&front[REASON - 4..REASON - 1]).ok()?;
    if !front.starts_with(b"HTTP/1.1") || [front[8], front[REASON - 1]] != *b"  " {
        return None;
    }
    let end = REASON + scan.run_len(input, REASON, PRINTABLE);
    let [last, ending @ ..] = array_at::<3>(input, end - 1)?;
    let line = StatusLine { version: Version::HTTP_11, status, reason: Span::between(REASON, end) };
    (ending == b"\r\n" && front[REASON] != b' ' && *last != b' ').then_some((line, end + 2))
}

/// A run of field lines.
pub struct Run {
    /// Where the first line that is not part of it starts.
    pub next: usize,
    /// Bit `i` is set if `fields[i]` is of this run and may be one that the protocol acts on.
    known: u64,
}

impl Run {
    /// The indices of the fields that the protocol may act on.
    #[inline(always)]
    pub fn known(&self) -> impl Iterator<Item = usize> + use<> {
        let mut known = self.known;
        std::iter::from_fn(move || {
            let index = NonZeroU64::new(known)?.trailing_zeros();
            known &= known - 1;
            Some(index as usize)
        })
    }
}

/// Adds the plain field lines from `start` on to `fields`, while it has room and fewer than 64.
#[inline(always)]
pub fn fields(
    scan: impl Scan,
    input: &[u8],
    start: usize,
    fields: &mut Vec<Field>,
    max_fields: usize,
) -> Run {
    let mut run = Run { next: start, known: 0 };
    if input.len() < FRONT {
        return run;
    }
    let mut ends = LineEnds::new(scan, input, start);
    // A local vector that never grows stays in registers.
    let mut found = std::mem::take(fields);
    while found.len() < max_fields.min(64)
        && let Some((initial, name_len)) = field_name(scan, input, run.next)
        && let Some(end) = ends.next(scan, input, run.next)
        && found.len() != found.capacity()
    {
        if may_be_known(name_len, initial) {
            rarely();
            run.known |= 1 << found.len();
        }
        let colon = run.next + name_len;
        found.push(Field {
            name: Span::between(run.next, colon),
            value: Span::between(colon + 2, end),
        });
        run.next = end + 2;
    }
    // What `take` left behind owns nothing, so there is no need to look at it and drop it.
    std::mem::forget(std::mem::replace(fields, found));
    run
}

/// Recognises `Name: ` and a value that starts there, and gives the name's first byte and length.
#[inline(always)]
fn field_name(scan: impl Scan, input: &[u8], start: usize) -> Option<(u8, usize)> {
    let (initial, len);
    if let Some(front) = array_at::<FRONT>(input, start) {
        initial = front[0];
        len = scan.run_len(front, 0, COMMON_NAME);
        starts_value(front[len..].first_chunk()?)?;
    } else {
        initial = *input.get(start).filter(|&&byte| byte != b'\r')?;
        len = scan.run_len(input, start, COMMON_NAME);
        starts_value(array_at(input, start + len)?)?;
    }
    (len > 0).then_some((initial, len))
}

/// Recognises a colon and exactly one space.
#[inline(always)]
fn starts_value([separator @ .., first]: &[u8; 3]) -> Option<()> {
    (separator == b": " && *first != b' ').then_some(())
}

/// Finds the ends of lines in one mask per 64 bytes.
///
/// Searching from the start of each line takes no more instructions, but then every load waits for
/// the search before it. Blocks at fixed offsets load ahead, which takes a fifth off the time of
/// the `browser request` benchmark.
struct LineEnds {
    /// The offset that bit 0 of `stops` stands for.
    block: usize,
    /// The bytes of this block that are not printable and have not been passed.
    stops: u64,
}

impl LineEnds {
    #[inline(always)]
    fn new(scan: impl Scan, input: &[u8], block: usize) -> Self {
        let (front, back) = match array_at::<{ 2 * WIDTH }>(input, block) {
            Some(bytes) => (scan.window(bytes, 0, PRINTABLE), scan.window(bytes, WIDTH, PRINTABLE)),
            None => {
                (scan.window(input, block, PRINTABLE), scan.window(input, block + WIDTH, PRINTABLE))
            }
        };
        // What lies past the input is not printable, so a search always stops.
        Self { block, stops: !(u64::from(front) | u64::from(back) << WIDTH) }
    }

    /// Recognises the line at `start` as printable and ended by CRLF, with no space before that.
    #[inline(always)]
    fn next(&mut self, scan: impl Scan, input: &[u8], start: usize) -> Option<usize> {
        while self.stops == 0 {
            *self = Self::new(scan, input, self.block + 2 * WIDTH);
            if start > self.block {
                // The CRLF before this line lay across the edge.
                rarely();
                self.pass();
            }
        }
        let end = self.block + self.stops.trailing_zeros() as usize;
        self.pass();
        self.pass();
        let [last, ending @ ..] = array_at::<3>(input, end - 1)?;
        (ending == b"\r\n" && *last != b' ').then_some(end)
    }

    #[inline(always)]
    fn pass(&mut self) {
        self.stops &= self.stops.wrapping_sub(1);
    }
}

/// Recognises a CRLF at `start`, and says where it ends. At the start of a line, the head ends too.
#[inline(always)]
pub fn crlf(input: &[u8], start: usize) -> Option<usize> {
    (array_at(input, start)? == b"\r\n").then_some(start + 2)
}
