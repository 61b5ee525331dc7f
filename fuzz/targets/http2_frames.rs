//! Single frames: each is refused or read just as the table in this file says, and a part of one
//! is never taken for the whole.

#![no_main]

use zerohttp::internals::http2::ErrorCode;
use zerohttp::internals::http2::frame::{self, Frame};
use zerohttp_fuzz::Case;
use zerohttp_fuzz::frames::{self, RawFrame};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    for wire in [case.bytes, &frames::expand(case.bytes)] {
        let (mut rest, mut cuts) = (wire, case.cuts);
        loop {
            let (input, ours) = (rest, frame::parse(rest));
            let Some(raw) = RawFrame::take(&mut rest).filter(|it| it.payload.len() <= 16_384)
            else {
                let is_too_large = input.len() >= 9 && input[..3] > [0, 0x40, 0][..];
                assert_eq!(ours.ok(), (!is_too_large).then_some(None));
                break;
            };
            let len = 9 + raw.payload.len();
            assert_eq!(ours.ok(), read(raw).map(|frame| Some((frame, len))));
            assert_eq!(frame::parse(&input[..len - cuts.take(len)]), Ok(None));
        }
    }
    a_block_is_framed_whole(&case.bytes.repeat(case.knob.into()));
});

/// RFC 9113 §6.
fn read(raw: RawFrame<'_>) -> Option<Frame<'_>> {
    let RawFrame { kind, flags, id, payload } = raw;
    let (ends_stream, is_ack, ends_block) = (flags & 1 != 0, flags & 1 != 0, flags & 4 != 0);
    let bits = |at| raw.word(at).map(|word| word & !(1 << 31));
    let depends_on_itself = flags & 0x20 != 0 && bits(usize::from(flags & 8 != 0)) == Some(id);
    Some(match (kind, id, payload.len()) {
        (0, 1.., size) => Frame::Data { id, data: raw.content()?, size: size as u32, ends_stream },
        (1, 1.., _) if !depends_on_itself => {
            Frame::Headers { id, fragment: raw.content()?, ends_stream, ends_block }
        }
        (2, 1.., 5) if bits(0) != Some(id) => Frame::Ignored,
        (3, 1.., 4) => Frame::Reset { id, code: ErrorCode(raw.word(0)?) },
        (4, 0, 0) if is_ack => Frame::Ignored,
        (4, 0, len) if !is_ack && len % 6 == 0 => Frame::Settings(payload.as_chunks().0),
        (6, 0, 8) if is_ack => Frame::PingAck(payload.first_chunk()?),
        (6, 0, 8) => Frame::Ping(payload.first_chunk()?),
        (7, 0, 8..) => Frame::GoAway { last_id: bits(0)?, code: ErrorCode(raw.word(4)?) },
        (8, _, 4) => Frame::WindowUpdate { id, increment: bits(0)? },
        (9, 1.., _) => Frame::Continuation { id, fragment: payload, ends_block },
        (10.., _, _) => Frame::Ignored,
        _ => return None,
    })
}

fn a_block_is_framed_whole(block: &[u8]) {
    let mut wire = Vec::new();
    frame::write_block(&mut wire, 7, true, |out| out.extend_from_slice(block));
    let parts: Vec<_> = frames::split(&wire).collect();
    for (index, part) in parts.iter().enumerate() {
        let (kind, flags) =
            if index == 0 { (frames::HEADERS, 1) } else { (frames::CONTINUATION, 0) };
        let flags = if index + 1 == parts.len() { flags | 4 } else { flags };
        assert_eq!((part.kind, part.flags, part.id), (kind, flags, 7));
        assert!(part.payload.len() <= 16_384);
    }
    assert_eq!(parts.iter().map(|part| part.payload).collect::<Vec<_>>().concat(), block);
}
