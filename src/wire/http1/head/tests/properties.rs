//! Generated heads, sound and damaged: against httparse, and the fast path against the grammar.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::wire::scan::BASELINE;
use crate::wire::syntax::{is_field_value, is_token};
use crate::wire::testing::{damaged, for_all};

const REQUEST_STARTS: &[&str] = &[
    "GET / HTTP/1.1\r\nHost: example.test\r\n",
    "POST /a/path/that/is/longer/than/a/block?and=query HTTP/1.1\r\nhost: 10.0.0.1:8080\r\n",
    "PUT /é HTTP/1.0\r\n",
    "OPTIONS * HTTP/1.1\r\nHost: [::1]\r\n",
];

const RESPONSE_STARTS: &[&str] =
    &["HTTP/1.1 200 OK\r\n", "HTTP/1.0 404 Not Found\r\n", "HTTP/1.1 204 \r\n"];

const FIELDS: &[&str] = &[
    "Content-Length: 12",
    "Transfer-Encoding: chunked",
    "Connection: keep-alive",
    "Connection: close",
    "Expect: 100-continue",
    "X-B3-TraceId:\t80f198ee ",
    "Empty:",
    "Name: naïve",
];

/// One of `starts`, some fields of lengths that put line ends anywhere in a block, and some damage.
fn heads(starts: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let sized = (1..40_usize, 1..90_usize)
        .prop_map(|(name, value)| format!("{}: {}", "n".repeat(name), "v".repeat(value)));
    let field = prop_oneof![3 => sized, 1 => select(FIELDS).prop_map(String::from)];
    damaged((select(starts), vec(field, 0..6)).prop_map(|(start, fields)| {
        let fields: String = fields.iter().flat_map(|field| [field, "\r\n"]).collect();
        format!("{start}{fields}\r\n").into_bytes()
    }))
}

fn texts(headers: &[httparse::Header<'_>]) -> Vec<String> {
    headers.iter().map(|header| format!("{}={}", header.name, latin1(header.value))).collect()
}

/// Whether httparse may accept, or still wait for, a request that we refuse with `error`.
fn we_are_stricter(error: ProtocolError, wire: &[u8]) -> bool {
    use ProtocolError::*;

    match error {
        // httparse does not look at what fields mean.
        MissingHost | RepeatedHost | InvalidHost | UnsupportedExpectation => true,
        InvalidContentLength | RepeatedContentLength | AmbiguousFraming => true,
        InvalidTransferEncoding | UnsupportedTransferCoding => true,
        // It lets each line choose its own ending.
        MixedLineEndings => true,
        // It allows `*` with any method.
        InvalidTarget => wire.windows(3).any(|bytes| bytes == b" * "),
        // It skips blank lines, which our callers do.
        InvalidMethod => matches!(wire[0], b'\r' | b'\n'),
        _ => false,
    }
}

#[test]
fn requests_agree_with_httparse_apart_from_the_listed_differences() {
    let (accepted, refused) = (Cell::new(0), Cell::new(0));
    for_all(1500, (heads(REQUEST_STARTS), any::<Index>()), |(wire, cut)| {
        let ours = parse_with(Request, &wire, HeadLimits::default(), [cut.index(wire.len())]);
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut theirs = httparse::Request::new(&mut headers);
        match (ours, theirs.parse(&wire)) {
            (Ok(Some((head, fields))), Ok(httparse::Status::Complete(len))) => {
                assert_eq!((head.len, Some(head.method.as_str())), (len, theirs.method));
                assert_eq!(Some(head.target.of(&wire)), theirs.path.map(str::as_bytes));
                assert_eq!(Some(u8::from(head.version == Version::HTTP_11)), theirs.version);
                assert_eq!(fields, texts(theirs.headers));
                accepted.set(accepted.get() + 1);
            }
            // We serve a target that is not UTF-8, and a minor version above 1.
            (Ok(Some((head, _))), Err(_)) => assert!(
                str::from_utf8(head.target.of(&wire)).is_err()
                    || wire[head.target.end as usize + " HTTP/1.".len()] > b'1'
            ),
            // We judge a line when it has ended.
            (Ok(None), Ok(httparse::Status::Partial) | Err(_)) => {}
            (Err(_), Err(_)) => refused.set(refused.get() + 1),
            (Err(error), Ok(_)) => assert!(we_are_stricter(error, &wire), "{error:?}"),
            (ours, theirs) => panic!("we say {ours:?}, httparse says {theirs:?}"),
        }
    });
    assert!(accepted.get() > 300 && refused.get() > 300, "{accepted:?} and {refused:?}");
}

#[test]
fn responses_that_httparse_accepts_are_read_alike_unless_their_framing_is_doubtful() {
    use ProtocolError::*;

    let accepted = Cell::new(0);
    for_all(1500, (heads(RESPONSE_STARTS), any::<Index>()), |(wire, cut)| {
        let entry = ResponseTo(&Method::GET);
        let ours = parse_with(entry, &wire, HeadLimits::default(), [cut.index(wire.len())]);
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut theirs = httparse::Response::new(&mut headers);
        let Ok(httparse::Status::Complete(len)) = theirs.parse(&wire) else { return };
        match ours {
            Ok(Some((head, mut fields))) => {
                let mut expected = texts(theirs.headers);
                // Repeats and an overridden length are dropped, so that they are not sent on.
                for name in ["content-length=", "transfer-encoding="] {
                    let is_named = |field: &String| field.to_lowercase().starts_with(name);
                    let count = |fields: &[String]| fields.iter().filter(|it| is_named(it)).count();
                    let is_tidied = count(&fields) != count(&expected)
                        || expected.iter().any(|it| is_named(it) && it.contains(','));
                    if is_tidied {
                        assert!(count(&fields) <= 1 || head.framing == Framing::None);
                        expected.retain(|field| !is_named(field));
                        fields.retain(|field| !is_named(field));
                    }
                }
                assert_eq!((head.len, Some(head.status.as_u16())), (len, theirs.code));
                assert_eq!(fields, expected);
                accepted.set(accepted.get() + 1);
            }
            Err(InvalidContentLength | RepeatedContentLength) => {}
            Err(InvalidTransferEncoding | UnsupportedTransferCoding) => {}
            // httparse skips blank lines, and allows a code that starts with a zero.
            Err(InvalidStatusLine) if wire[0] != b'H' || theirs.code < Some(100) => {}
            other => panic!("httparse accepts what gives {other:?}"),
        }
    });
    assert!(accepted.get() > 300, "{accepted:?}");
}

#[test]
fn whatever_leniency_lets_through_is_safe_to_send_on() {
    fn assert_sound(fields: Option<Vec<String>>) {
        for field in fields.unwrap_or_default() {
            let bytes = |text: &str| text.chars().map(|char| char as u8).collect::<Vec<_>>();
            let (name, value) = field.split_once('=').unwrap();
            assert!(is_token(&bytes(name)) && is_field_value(&bytes(value)), "{field:?}");
            assert_eq!(value, value.trim_matches([' ', '\t']));
        }
    }
    let pieces = ["A: b", "Host: c", "odd", ":", " ", "\t", "\n", "\r\n", "\r\n ", "\n\t"];
    for_all(500, vec(select(pieces.to_vec()), 0..12), |pieces| {
        let (lines, limits) = (pieces.concat() + "\r\n\r\n", HeadLimits::default());
        let trailers = parse_with(Trailers(Strictness::Lenient), lines.as_bytes(), limits, None);
        assert_sound(trailers.unwrap().map(|(_, fields)| fields));
        let wire = format!("HTTP/1.1 200 OK\r\n{lines}");
        let response = parse_with(ResponseTo(&Method::GET), wire.as_bytes(), limits, None);
        assert_sound(response.unwrap().map(|(_, fields)| fields));
    });
}

#[test]
fn any_byte_anywhere_in_a_plain_head_is_read_as_the_grammar_reads_it() {
    fn check(entry: impl Entry, head: &[u8]) {
        for at in 0..head.len() {
            for byte in *b"\0\t\n\r\x1f !-./09:@AZ[`az{~\x7f\x80\xff" {
                let mut wire = head.to_vec();
                wire[at] = byte;
                let _same_on_every_path = parse_with(entry, &wire, HeadLimits::default(), None);
            }
        }
    }
    check(Request, b"PUT /a HTTP/1.1\r\nHost: a.test:80\r\nContent-Length: 12\r\nA: b\r\n\r\n");
    check(ResponseTo(&Method::GET), b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nA: b\r\n\r\n");
}

#[test]
fn the_fast_path_takes_plain_lines_wherever_they_end_in_a_block() {
    for len in 1..200 {
        let wire = format!("GET / HTTP/1.1\r\nPad: {}\r\nHost: a\r\nB: c\r\n\r\n", "p".repeat(len));
        let (input, mut fields) = (wire.as_bytes(), Vec::with_capacity(3));
        let (_, start) = plain::request_line(BASELINE, input).unwrap();
        let run = plain::fields(BASELINE, input, start, &mut fields, 128);
        assert_eq!((run.next, run.known().collect()), (input.len() - 2, vec![1]));
        assert_eq!(
            parse_with(Request, input, HeadLimits::default(), None).unwrap().unwrap().1.len(),
            3
        );
    }
}

#[cfg(unix)]
#[test]
fn no_byte_outside_the_input_is_read() {
    fn check(entry: impl Entry, start: &str) {
        let wire = format!("{start}Cookie: {}\r\nA: b\r\nHost: a:1\r\n\r\n", "c".repeat(70));
        for len in 0..=wire.len() {
            crate::wire::testing::at_page_edges(&wire.as_bytes()[..len], |input| {
                for scan in AnyScan::ALL {
                    let outcome = parse_cut(entry, scan, input, HeadLimits::default(), None);
                    assert_eq!(outcome.unwrap().is_some(), len == wire.len());
                }
            });
        }
    }
    check(Request, "GET /a/path/that/is/longer/than/a/block HTTP/1.1\r\n");
    check(ResponseTo(&Method::GET), "HTTP/1.1 200 OK\r\n");
    check(Trailers(Strictness::Lenient), "");
}
