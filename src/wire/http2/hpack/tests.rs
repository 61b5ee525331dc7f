use proptest::prelude::*;

use super::huffman::{self, Case};
use super::table::{STATIC, static_index};
use super::{Decoder, Encoder};

type Fields = Vec<(Vec<u8>, Vec<u8>)>;

fn decode(decoder: &mut Decoder, block: &[u8]) -> Option<Fields> {
    let mut fields = Fields::new();
    let keep = |name: &[u8], value: &[u8]| fields.push((name.into(), value.into()));
    decoder.decode(block, &mut Vec::new(), keep).ok().map(|()| fields)
}

fn unhuffman(input: &[u8]) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    huffman::decode(input, &mut out).then_some(out)
}

#[test]
fn a_code_ends_in_fewer_than_eight_ones_and_never_holds_the_end_mark() {
    // The digit 0 is five zeros, and the end mark thirty ones.
    assert_eq!(unhuffman(&[0b0000_0111]), Some(b"0".into()));
    assert_eq!(unhuffman(&[0; 5]), Some(b"00000000".into()));
    for input in [
        &[0b0000_0110][..],
        &[0b0000_0111, 0xff],
        &[0xff],
        &[0xff; 4],
        &[0xff, 0xff, 0xff, 0xfc, 0x1f],
    ] {
        assert_eq!(unhuffman(input), None, "{input:?}");
    }
}

#[test]
fn broken_blocks_are_refused() {
    let cases: [(&str, &[u8]); 8] = [
        ("index zero", &[0x80]),
        ("an index past the table", &[0x80 + 62]),
        ("a name past the table", &[0x40 + 62, 0]),
        ("a cut string", &[0x01, 2, b'a']),
        ("a cut number", &[0xff, 0x80]),
        ("an endless number", &[0xff, 0x80, 0x80, 0x80, 0x80, 0]),
        ("a table of 4,097 bytes", &[0x3f, 0xe2, 0x1f]),
        ("a late resize", &[0x82, 0x20]),
    ];
    for (name, block) in cases {
        assert_eq!(decode(&mut Decoder::default(), block), None, "{name}");
    }
}

#[test]
fn a_repeated_field_takes_one_byte_unless_it_is_a_secret() {
    let mut encoder = Encoder::default();
    let mut encoded = |name: &[u8]| {
        let mut out = Vec::new();
        encoder.block(&mut out).field(name, b"some value");
        out
    };
    assert_eq!([encoded(b"X-Own").len() > 10, encoded(b"x-own").len() == 1], [true; 2]);
    for secret in [&b"Authorization"[..], b"Cookie", b"Set-Cookie"] {
        assert_eq!([encoded(secret)[0], encoded(secret)[0]], [0x1f; 2]);
    }
}

#[test]
fn each_static_name_is_found_at_its_first_index() {
    for (name, _) in STATIC {
        let first = STATIC.iter().position(|(other, _)| *other == name).unwrap() + 1;
        assert_eq!(static_index(name.to_uppercase().as_bytes()), first, "{name}");
    }
    assert_eq!(["", "a", "dote", "x-own"].map(|name| static_index(name.as_bytes())), [0; 4]);
}

#[test]
fn a_head_that_outgrows_the_table_keeps_its_first_fields_in_it() {
    let mut encoder = Encoder::default();
    let mut decoder = Decoder::default();
    let fields: Fields = (0..100).map(|n| (format!("x-{n}").into(), vec![b'v'; 28])).collect();
    let mut out = Vec::new();
    for _ in 0..2 {
        out.clear();
        let mut block = encoder.block(&mut out);
        fields.iter().for_each(|(name, value)| block.field(name, value));
        assert_eq!(decode(&mut decoder, &out).as_ref(), Some(&fields));
    }
    assert_eq!(out.iter().take_while(|&&byte| byte >= 0x80).count(), 32);
}

proptest! {
    #![proptest_config(crate::message::seeded())]

    #[test]
    fn any_bytes_survive_the_huffman_code(bytes: Vec<u8>) {
        let mut coded = Vec::new();
        huffman::encode(&bytes, Case::Kept, &mut coded);
        prop_assert_eq!(coded.len(), huffman::encoded_len(&bytes, Case::Kept));
        prop_assert_eq!(unhuffman(&coded), Some(bytes));
    }

    #[test]
    fn a_code_is_taken_only_if_encoding_gives_it(coded in prop::collection::vec(any::<u8>(), 0..20)) {
        if let Some(bytes) = unhuffman(&coded) {
            let mut again = Vec::new();
            huffman::encode(&bytes, Case::Kept, &mut again);
            prop_assert_eq!(again, coded);
        }
    }

    #[test]
    fn the_two_tables_stay_in_step(
        blocks in prop::collection::vec(
            (prop::option::weighted(0.05, 0..5000usize), prop::collection::vec(("[a-cA]{1,2}|Vary", 0..4usize), 0..9)),
            0..40,
        ),
    ) {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        for (limit, fields) in blocks {
            limit.inspect(|&size| encoder.limit_table(size));
            let fields = fields.iter().map(|(name, size)| (name.as_bytes(), vec![b'v'; [0, 9, 300, 1500][*size]]));
            let mut out = Vec::new();
            let mut block = encoder.block(&mut out);
            fields.clone().for_each(|(name, value)| block.field(name, &value));
            let expected = fields.map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
            prop_assert_eq!(decode(&mut decoder, &out), Some(expected));
        }
    }
}
