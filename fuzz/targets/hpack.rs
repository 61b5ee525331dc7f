//! Field blocks, one after another on the same tables:
//! - they decode as in loona-hpack, but for one intended difference;
//! - what either side encodes, the other decodes, also after the table has been made smaller.

#![no_main]

use zerohttp::internals::http2::Fault;
use zerohttp::internals::http2::hpack::{Decoder, Encoder, write_literal};
use zerohttp_fuzz::{Case, Fields, within_memory};

/// loona-hpack lets this pass, though RFC 7541 §4.2 does not.
const LATE_RESIZE: &str = "the field table was resized inside a block";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let (mut ours, mut theirs) = (Decoder::default(), loona_hpack::Decoder::new());
    theirs.set_max_allowed_table_size(4096);
    let (mut blocks, mut rest) = (Vec::new(), case.bytes);
    while let Some(&len) = rest.split_off_first() {
        let block = rest.split_off(..rest.len().min(usize::from(len) * 2)).unwrap();
        // loona-hpack refuses a block that ends in a resize, so each gets one more field.
        let block = [block, &[0x82]].concat();
        match (decode(&mut ours, &block), theirs.decode(&block)) {
            (Ok(ours), theirs) => {
                assert_eq!(ours, theirs.unwrap());
                blocks.push(ours);
            }
            (Err(fault), theirs) => {
                assert!(theirs.is_err() || fault.cause == LATE_RESIZE, "{fault}");
                break;
            }
        }
    }
    from_ours(&blocks, case.knob);
    from_theirs(&blocks);
});

fn decode(decoder: &mut Decoder, block: &[u8]) -> Result<Fields, Fault> {
    let mut fields = Fields::new();
    let keep = |name: &[u8], value: &[u8]| fields.push((name.into(), value.into()));
    decoder.decode(block, &mut Vec::new(), keep).map(|()| fields)
}

fn from_ours(blocks: &[Fields], knob: u8) {
    let (mut encoder, mut decoder) = (Encoder::default(), loona_hpack::Decoder::new());
    for (index, fields) in blocks.iter().chain(blocks).enumerate() {
        if index == usize::from(knob % 8) {
            encoder.limit_table(usize::from(knob / 8).pow(2) * 4);
            decoder.set_max_allowed_table_size(usize::from(knob / 8).pow(2) * 4);
        }
        let mut out = Vec::new();
        let len: usize = fields.iter().map(|(name, value)| name.len() + value.len() + 8).sum();
        within_memory(4096 + 4 * len, || {
            let mut block = encoder.block(&mut out);
            fields.iter().for_each(|(name, value)| block.field(name, value));
        });
        write_literal(&mut out, &fields[0].0, &fields[0].1);
        let expected = fields.iter().chain(&fields[..1]);
        let expected = expected.map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
        assert_eq!(decoder.decode(&out).unwrap(), expected.collect::<Fields>());
    }
}

fn from_theirs(blocks: &[Fields]) {
    let (mut encoder, mut decoder) = (loona_hpack::Encoder::new(), Decoder::preallocated());
    for fields in blocks {
        let block = encoder.encode(fields.iter().map(|(name, value)| (&name[..], &value[..])));
        assert_eq!(decode(&mut decoder, &block).as_ref(), Ok(fields));
    }
}
