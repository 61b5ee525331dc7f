//! Response heads and trailers: the same at any cuts, safe to send on, and as httparse reads them.

#![no_main]

use httparse::Status;
use zerohttp::internals::{
    Framing, ResponseHead, ResponseParser, Strictness, TrailerParser, is_dropped_trailer,
};
use zerohttp::{Method, ProtocolError};
use zerohttp_fuzz::{Case, Cuts, Fields, oracle, sound_fields};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let ours = head(case, Cuts::NONE);
    assert_eq!(ours, head(case, case.cuts));
    compare(ours, case.bytes);

    // What follows the first line is read as a trailer section too.
    let Some(first_line) = case.bytes.iter().position(|&byte| byte == b'\n') else { return };
    let case = Case { bytes: &case.bytes[first_line + 1..], ..case };
    let [strict, lenient] = [Strictness::Strict, Strictness::Lenient].map(|strictness| {
        let whole = trailers(case, Cuts::NONE, strictness);
        assert_eq!(whole, trailers(case, case.cuts, strictness));
        whole
    });
    if let Ok(Some((len, fields))) = &strict {
        let (lenient_len, mut kept) = lenient.unwrap().unwrap();
        kept.retain(|(name, _)| !is_dropped_trailer(name));
        assert_eq!((*len, fields), (lenient_len, &kept));
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let (their_len, theirs) =
            httparse::parse_headers(case.bytes, &mut headers).unwrap().unwrap();
        let mut expected = oracle::copy(theirs);
        expected.retain(|(name, _)| !is_dropped_trailer(name));
        assert_eq!((*len, fields), (their_len, &expected));
    }
});

type Parsed<T> = Result<Option<(T, Fields)>, ProtocolError>;

fn head(case: Case<'_>, cuts: Cuts) -> Parsed<ResponseHead> {
    let method = &[Method::GET, Method::GET, Method::HEAD, Method::CONNECT][case.knob as usize % 4];
    let (mut parser, mut wire) = (ResponseParser::default(), case.bytes.to_vec());
    let (mut fields, limits) = (Vec::with_capacity(wire.len() % 32), case.head_limits());
    for end in cuts.ends(wire.len()) {
        if let Some(head) = parser.parse(&mut wire[..end], &mut fields, limits, method)? {
            assert!(head.len <= limits.max_size && fields.len() <= limits.max_fields);
            assert_eq!(wire[head.len..], case.bytes[head.len..], "the body was edited");
            assert!(!(head.persistent && head.framing == Framing::UntilClose));
            return Ok(Some((head, sound_fields(&fields, &wire))));
        }
    }
    assert!(wire.len() < limits.max_size, "still waiting at the limit");
    Ok(None)
}

fn trailers(case: Case<'_>, cuts: Cuts, strictness: Strictness) -> Parsed<usize> {
    let (mut parser, mut fields, limits) =
        (TrailerParser::default(), Vec::new(), case.head_limits());
    for end in cuts.ends(case.bytes.len()) {
        if let Some(len) = parser.parse(&case.bytes[..end], &mut fields, limits, strictness)? {
            let fields = sound_fields(&fields, case.bytes);
            for name in ["content-length", "transfer-encoding", "host"] {
                assert!(oracle::field(&fields, name).is_none());
            }
            return Ok(Some((len, fields)));
        }
    }
    Ok(None)
}

fn compare(ours: Parsed<ResponseHead>, wire: &[u8]) {
    use ProtocolError::*;

    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut theirs = httparse::Response::new(&mut headers);
    let Ok(Status::Complete(len)) = theirs.parse(wire) else { return };
    match ours {
        Ok(Some((head, mut fields))) => {
            assert_eq!((head.len, Some(head.status.as_u16())), (len, theirs.code));
            let mut expected = oracle::copy(theirs.headers);
            // Framing fields that are repeated, lists or overridden are tidied before they are sent
            // on. What is left of them is one plain field.
            let mut framing = take_framing(&mut fields);
            match &take_framing(&mut expected)[..] {
                [(_, value)]
                    if value.contains(&b',') || value.eq_ignore_ascii_case(b"identity") => {}
                [(_, value)] if value.is_empty() => {}
                theirs @ ([] | [_]) => assert_eq!(framing, theirs),
                _ => {}
            }
            let value = framing.pop().map(|(_, value)| value.to_ascii_lowercase());
            match head.framing {
                Framing::None => {}
                Framing::UntilClose => assert_eq!(value, None),
                Framing::Chunked => assert!(framing.is_empty() && value.unwrap() == b"chunked"),
                Framing::Length(len) => {
                    assert!(framing.is_empty());
                    assert_eq!(String::from_utf8(value.unwrap()).unwrap().parse(), Ok(len));
                }
            }
            assert_eq!(fields, expected);
        }
        Err(HeadTooLarge { .. } | TooManyFields { .. }) => {}
        Err(InvalidContentLength | RepeatedContentLength) => {}
        Err(InvalidTransferEncoding | UnsupportedTransferCoding) => {}
        // httparse skips blank lines, and allows a code that starts with a zero.
        Err(InvalidStatusLine) if wire[0] != b'H' || theirs.code < Some(100) => {}
        other => panic!("httparse accepts what gives {other:?}"),
    }
}

fn take_framing(fields: &mut Fields) -> Fields {
    let names: [&[u8]; 2] = [b"content-length", b"transfer-encoding"];
    fields
        .extract_if(.., |(name, _)| names.iter().any(|it| name.eq_ignore_ascii_case(it)))
        .collect()
}
