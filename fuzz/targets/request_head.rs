//! Request heads: the same at any cuts, and as httparse reads them unless we mean to differ.

#![no_main]

use httparse::Status;
use zerohttp::internals::{Framing, HeadLimits, RequestHead, RequestParser};
use zerohttp::{ProtocolError, Version};
use zerohttp_fuzz::{Case, Cuts, Fields, oracle, sound_fields};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let (wire, limits, parser) = (case.bytes, case.head_limits(), &mut RequestParser::default());
    let ours = parse(parser, wire, limits, Cuts::NONE);
    if ours == Ok(None) {
        assert!(wire.len() < limits.max_size, "still waiting at the limit");
        parser.reset();
    }
    assert_eq!(ours, parse(parser, wire, limits, case.cuts));
    if let Ok(Some((head, fields))) = &ours {
        assert!(head.len <= limits.max_size && fields.len() <= limits.max_fields);
        check_framing(head, fields);
    }
    compare(ours, wire);
});

type Parsed = Result<Option<(RequestHead, Fields)>, ProtocolError>;

fn parse(parser: &mut RequestParser, wire: &[u8], limits: HeadLimits, cuts: Cuts) -> Parsed {
    // With room for fields, as in a warm server, since the fast path takes no others.
    let mut fields = Vec::with_capacity(wire.len() % 32);
    for end in cuts.ends(wire.len()) {
        if let Some(head) = parser.parse(&wire[..end], &mut fields, limits)? {
            return Ok(Some((head, sound_fields(&fields, wire))));
        }
    }
    Ok(None)
}

/// An accepted head has one reading only.
fn check_framing(head: &RequestHead, fields: &Fields) {
    let all = |name: &str| -> Vec<&[u8]> {
        let named = fields.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, value)| &value[..]).collect()
    };
    let number = |digits: &[u8]| {
        assert!(digits.iter().all(u8::is_ascii_digit));
        str::from_utf8(digits).unwrap().parse::<u64>().unwrap()
    };
    let expected = match (&all("content-length")[..], &all("transfer-encoding")[..]) {
        ([], []) => Framing::None,
        ([length, repeats @ ..], []) if repeats.iter().all(|it| number(it) == number(length)) => {
            Framing::Length(number(length))
        }
        ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") => Framing::Chunked,
        doubtful => panic!("accepted {doubtful:?}"),
    };
    assert_eq!(head.framing, expected);
    match head.version {
        Version::HTTP_11 => assert_eq!(all("host").len(), 1),
        _ => assert!(all("host").len() <= 1 && expected != Framing::Chunked),
    }
}

fn compare(ours: Parsed, wire: &[u8]) {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut theirs = httparse::Request::new(&mut headers);
    match (ours, theirs.parse(wire)) {
        (Ok(Some((head, fields))), Ok(Status::Complete(len))) => {
            assert_eq!((head.len, Some(head.method.as_str())), (len, theirs.method));
            assert_eq!(Some(head.target.of(wire)), theirs.path.map(str::as_bytes));
            assert_eq!(Some(u8::from(head.version == Version::HTTP_11)), theirs.version);
            assert_eq!(fields, oracle::copy(theirs.headers));
        }
        // We serve a target that is not UTF-8, and a minor version above 1.
        (Ok(Some((head, _))), Err(_)) => assert!(
            str::from_utf8(head.target.of(wire)).is_err()
                || wire[head.target.end as usize + " HTTP/1.".len()] > b'1'
        ),
        // We judge a line when it has ended, and httparse has not seen the end of this one.
        (Ok(None) | Err(_), Ok(Status::Partial) | Err(_)) => {}
        (Err(error), Ok(_)) => assert!(we_are_stricter(error, wire), "{error:?}"),
        (ours, theirs) => panic!("we say {ours:?}, httparse says {theirs:?}"),
    }
}

fn we_are_stricter(error: ProtocolError, wire: &[u8]) -> bool {
    use ProtocolError::*;

    match error {
        // httparse has no limits, and does not look at what fields mean.
        RequestLineTooLong { .. } | HeadTooLarge { .. } | TooManyFields { .. } => true,
        MissingHost | RepeatedHost | InvalidHost | UnsupportedExpectation => true,
        InvalidContentLength | RepeatedContentLength | AmbiguousFraming => true,
        InvalidTransferEncoding | UnsupportedTransferCoding => true,
        // It lets each line choose its own ending.
        MixedLineEndings => true,
        // It allows `*` with any method, and a path with `CONNECT`.
        InvalidTarget => {
            wire.windows(3).any(|bytes| bytes == b" * ") || wire.starts_with(b"CONNECT /")
        }
        // It skips blank lines, which the server does before it calls the parser.
        InvalidMethod => matches!(wire[0], b'\r' | b'\n'),
        _ => false,
    }
}
