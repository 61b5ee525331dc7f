//! A second reading of HTTP/2: loona-hpack for fields, and the plainest code for frames.

use std::collections::BTreeMap;

use crate::Fields;
use crate::oracle::field;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const NO_SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

#[derive(Clone, Copy)]
pub struct RawFrame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub id: u32,
    pub payload: &'a [u8],
}

impl<'a> RawFrame<'a> {
    /// Takes a frame from the front of `wire`, if all of it is there.
    pub fn take(wire: &mut &'a [u8]) -> Option<Self> {
        let (&[a, b, c, kind, flags, id @ ..], mut rest) = wire.split_first_chunk::<9>()?;
        let payload = rest.split_off(..u32::from_be_bytes([0, a, b, c]) as usize)?;
        *wire = rest;
        Some(Self { kind, flags, id: u32::from_be_bytes(id) & !(1 << 31), payload })
    }

    /// The payload without its padding and its priority, if it has room for those.
    pub fn content(self) -> Option<&'a [u8]> {
        let mut content = self.payload;
        if self.kind != CONTINUATION && self.flags & 8 != 0 {
            let padding = usize::from(*content.split_off_first()?);
            content = &content[..content.len().checked_sub(padding)?];
        }
        content.get(if self.kind == HEADERS && self.flags & 0x20 != 0 { 5 } else { 0 }..)
    }

    pub fn word(self, at: usize) -> Option<u32> {
        Some(u32::from_be_bytes(*self.payload.get(at..)?.first_chunk()?))
    }
}

pub fn split(mut wire: &[u8]) -> impl Iterator<Item = RawFrame<'_>> {
    std::iter::from_fn(move || RawFrame::take(&mut wire))
}

/// Makes frames of a short notation, in which most mutations leave the others intact: a byte each
/// for the length, the kind, the flags and the stream, and then the payload. A length of 255 stands
/// for the largest payload, filled with one byte.
pub fn expand(mut notation: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    while let Some(&[len, kind, flags, id]) = notation.split_off(..4) {
        let payload = match len {
            255 if wire.len() < 100_000 => vec![flags; 16_384],
            _ => notation.split_off(..notation.len().min(len.into())).unwrap().to_vec(),
        };
        wire.extend(&(payload.len() as u32).to_be_bytes()[1..]);
        wire.extend([kind, flags, 0, 0, 0, id]);
        wire.extend(payload);
    }
    wire
}

/// What one side has sent on a stream, up to its end or its reset.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Sent {
    pub blocks: Vec<Fields>,
    pub body: Vec<u8>,
    pub has_ended: bool,
    pub is_reset: bool,
    /// Whether more of a message came after that.
    pub goes_on: bool,
}

impl Sent {
    /// A field of the first head that is not an interim one.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let is_final = |head: &&Fields| !matches!(field(head, ":status"), Some([b'1', ..]));
        field(self.blocks.iter().find(is_final)?, name)
    }
}

/// Each stream of `wire`, and whether all of that could be read.
pub fn streams(wire: &[u8]) -> (BTreeMap<u32, Sent>, bool) {
    let (mut streams, mut decoder) = (BTreeMap::<u32, Sent>::new(), loona_hpack::Decoder::new());
    let mut frames = split(wire);
    while let Some(frame) = frames.next() {
        if frame.kind == RST_STREAM {
            streams.entry(frame.id).or_default().is_reset = true;
        }
        if !matches!(frame.kind, DATA | HEADERS) {
            continue;
        }
        let Some(mut content) = frame.content().map(Vec::from) else { return (streams, false) };
        let mut last = frame;
        while frame.kind == HEADERS && last.flags & 4 == 0 {
            let Some(next) = frames.next() else { return (streams, false) };
            content.extend(next.payload);
            last = next;
        }
        let block = (frame.kind == HEADERS).then(|| {
            // loona-hpack refuses a block that ends in a size update, so a field follows for a moment.
            let fields = decoder.decode(&[&content[..], b"\x82"].concat());
            fields.map(|mut fields| fields.pop().map_or_else(Vec::new, |_| fields))
        });
        let Ok(block) = block.transpose() else { return (streams, false) };
        let sent = streams.entry(frame.id).or_default();
        sent.goes_on |= sent.has_ended || sent.is_reset;
        if !sent.goes_on {
            sent.has_ended = frame.flags & 1 != 0;
            block.map_or_else(|| sent.body.extend(content), |it| sent.blocks.push(it));
        }
    }
    (streams, true)
}

/// Reads what zerohttp has written, and checks that it keeps the rules and the windows that `peer`
/// has given it at any time.
pub fn own_streams(wire: &[u8], peer: &[u8]) -> BTreeMap<u32, Sent> {
    let credit = |id| -> u64 {
        let updates = split(peer).filter(|it| (it.kind, it.id) == (WINDOW_UPDATE, id));
        updates.filter_map(|it| it.word(0)).map(u64::from).sum()
    };
    let settings = split(peer).filter(|it| it.kind == SETTINGS).flat_map(|it| it.payload.chunks(6));
    let windows = settings.filter_map(|it| it.strip_prefix(&[0, 4])?.try_into().ok());
    let window = windows.map(u32::from_be_bytes).fold(65_535, u32::max);

    let (streams, is_sound) = streams(wire);
    assert!(is_sound && split(wire).all(|frame| frame.payload.len() <= 16_384));
    for (&id, sent) in &streams {
        assert!(id % 2 == 1 && !sent.goes_on, "stream {id} is not open");
        assert!(sent.body.len() as u64 <= u64::from(window) + credit(id));
        assert!(sent.body.is_empty() || !sent.blocks.is_empty());
    }
    let total: usize = streams.values().map(|sent| sent.body.len()).sum();
    assert!(total as u64 <= 65_535 + credit(0));
    streams
}
