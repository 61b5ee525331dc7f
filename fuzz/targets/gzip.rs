//! The gzip and deflate codings, whose wrappers we read ourselves: the same at any cuts, within
//! the limit, never whole when cut short, and there and back again.

#![no_main]

use zerohttp::coding::{self, Coding, DecodeError, Decoder, Encoder, Level};
use zerohttp_fuzz::{Case, Cuts, within_memory};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let coding = [Coding::Gzip, Coding::Deflate][usize::from(case.knob % 2)];
    let limit = u64::from(case.knob) * 64;
    let [whole, cut] = [Cuts::NONE, case.cuts]
        .map(|cuts| within_memory(256 * 1024, || decode(coding, limit, case.bytes, cuts)));
    // Which of two faults is met first depends on how much is decoded at a time.
    assert_eq!(whole.as_ref().ok(), cut.ok().as_ref());
    assert!(whole.map_or(0, |body| body.len() as u64) <= limit);

    // Compressing is by far the slower half.
    if case.knob % 8 < 2 {
        there_and_back(coding, case);
    }
});

fn decode(coding: Coding, limit: u64, input: &[u8], cuts: Cuts) -> Result<Vec<u8>, DecodeError> {
    let (mut decoder, mut body) = (Decoder::new(coding, limit), Vec::new());
    cuts.pieces(input).try_for_each(|piece| decoder.write(piece, &mut body))?;
    decoder.finish().map(|()| body)
}

fn there_and_back(coding: Coding, mut case: Case<'_>) {
    let (mut encoder, mut coded) = (Encoder::new(coding, Level::Fastest), Vec::new());
    let (front, back) = case.bytes.split_at(case.cuts.take(case.bytes.len()));
    encoder.write(front, &mut coded);
    encoder.flush(&mut coded);
    let mut flushed = Vec::new();
    Decoder::new(coding, u64::MAX).write(&coded, &mut flushed).unwrap();
    assert_eq!(flushed, front, "a flush held something back");

    encoder.write(back, &mut coded);
    encoder.finish(&mut coded);
    assert_eq!(decode(coding, case.bytes.len() as u64, &coded, case.cuts).unwrap(), case.bytes);
    let cut_short = &coded[..coded.len() - case.cuts.take(coded.len() - 1)];
    assert!(coding::decode(coding, u64::MAX, cut_short, &mut Vec::new()).is_err());
}
