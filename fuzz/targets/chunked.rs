//! The chunked coding: the same at any cuts, as httparse reads it, and there and back again.

#![no_main]

use zerohttp::ProtocolError;
use zerohttp::internals::{ChunkStep, ChunkedDecoder, Strictness};
use zerohttp_fuzz::{Case, Cuts, oracle};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let (wire, allowance) = (case.bytes, usize::from(case.knob));
    let [strict, lenient] = [Strictness::Strict, Strictness::Lenient].map(|strictness| {
        let decoder = ChunkedDecoder::new(strictness, allowance);
        let whole = decode(decoder, wire, Cuts::NONE);
        assert_eq!(whole, decode(decoder, wire, case.cuts));
        if let (body, Ok(Some(len))) = &whole {
            let mut rest = wire;
            assert_eq!(oracle::dechunk(&mut rest).as_ref(), Some(body));
            assert_eq!(rest, &wire[*len..]);
            // Per byte of data: 16 digits, two line ends, the byte, and 8 bytes of extensions.
            assert!(*len <= allowance + 29 * (body.len() + 1), "framing without a bound");
        }
        whole
    });
    if strict.1.is_ok() {
        assert_eq!(strict, lenient);
    }

    let mut encoded = Vec::new();
    for piece in case.cuts.pieces(wire) {
        encoded.extend([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
    }
    encoded.extend(b"0\r\n");
    let decoded = decode(ChunkedDecoder::new(Strictness::Strict, 0), &encoded, case.cuts);
    assert_eq!(decoded, (wire.to_vec(), Ok(Some(encoded.len()))));
});

/// The data, and where the trailers start if they were reached.
type Decoded = (Vec<u8>, Result<Option<usize>, ProtocolError>);

fn decode(mut decoder: ChunkedDecoder, wire: &[u8], cuts: Cuts) -> Decoded {
    let (mut body, mut at) = (Vec::new(), 0);
    for end in cuts.ends(wire.len()) {
        loop {
            match decoder.step(&wire[at..end]) {
                Ok(ChunkStep::NeedMore) => break assert_eq!(at, end),
                Ok(ChunkStep::Skip(len)) => at += len,
                Ok(ChunkStep::Data(len)) => {
                    body.extend_from_slice(&wire[at..at + len]);
                    at += len;
                }
                Ok(ChunkStep::Trailers) => return (body, Ok(Some(at))),
                Err(error) => return (body, Err(error)),
            }
        }
    }
    (body, Ok(None))
}
