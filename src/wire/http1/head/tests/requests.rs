//! Requests, as literal bytes.

use super::*;
use ProtocolError::*;

fn with_line(line: &str) -> String {
    format!("{line}\r\nHost: example.test\r\n\r\n")
}

fn with_fields(version: &str, fields: &str) -> String {
    format!("POST / HTTP/{version}\r\nHost: example.test\r\n{fields}\r\n\r\n")
}

#[test]
fn request_lines_are_split() {
    let cases = [
        ("GET", "/", "1.1", Version::HTTP_11),
        ("POST", "/a?b=c", "1.0", Version::HTTP_10),
        ("DELETE", "/", "1.2", Version::HTTP_11),
        ("POSTS", "/", "1.1", Version::HTTP_11),
        ("get", "/", "1.1", Version::HTTP_11),
        ("RE-INDEX_2", "/", "1.1", Version::HTTP_11),
        ("UPDATEREDIRECTREF", "/", "1.1", Version::HTTP_11),
        ("OPTIONS", "*", "1.1", Version::HTTP_11),
        ("CONNECT", "example.test:443", "1.1", Version::HTTP_11),
        ("GET", "http://other.test/x", "1.1", Version::HTTP_11),
        ("GET", "/find?ids[]=1|2&where={a:b}&v=^1.2&more=than-one-block", "1.1", Version::HTTP_11),
        ("GET", "/find?q=crème+寿司", "1.1", Version::HTTP_11),
    ];
    for (method, target, number, version) in cases {
        let wire = with_line(&format!("{method} {target} HTTP/{number}"));
        let (head, _) = accept(Request, &wire);
        assert_eq!(
            (head.method.as_str(), head.target.of(wire.as_bytes()), head.version, head.len),
            (method, target.as_bytes(), version, wire.len()),
        );
    }
}

#[test]
fn malformed_request_lines_are_refused() {
    let cases = [
        ("GE(T / HTTP/1.1", InvalidMethod),
        (" GET / HTTP/1.1", InvalidMethod),
        ("GET\t/ HTTP/1.1", InvalidMethod),
        ("", InvalidMethod),
        ("GET", InvalidRequestLine),
        ("GET /", InvalidRequestLine),
        ("GET HTTP/1.1", InvalidRequestLine),
        ("GET  HTTP/1.1", InvalidRequestLine),
        ("GET / HTTP/1.1 ", InvalidRequestLine),
        ("GET / HTTP/1.1 please", InvalidRequestLine),
        ("GET / http/1.1", InvalidRequestLine),
        ("GET / HTTP/1.10", InvalidRequestLine),
        ("GET / HTTP/1.1\rAccept: */*", InvalidRequestLine),
        ("GET /a\0b HTTP/1.1", InvalidRequestLine),
        ("GET /a\x7fb HTTP/1.1", InvalidRequestLine),
        ("GET  / HTTP/1.1", InvalidTarget),
        ("GET /two words HTTP/1.1", InvalidTarget),
        ("GET /a\tb HTTP/1.1", InvalidTarget),
        ("GET * HTTP/1.1", InvalidTarget),
        ("CONNECT / HTTP/1.1", InvalidTarget),
        ("GET / HTTP/0.9", UnsupportedVersion),
        ("PRI * HTTP/2.0", UnsupportedVersion),
    ];
    for (line, error) in cases {
        assert_eq!(parse(Request, with_line(line)), Err(error), "{line:?}");
    }
}

#[test]
fn other_protocols_are_refused_without_waiting_for_a_line_end() {
    assert_eq!(parse(Request, b"\x16\x03\x01\x02\x00\x01"), Err(UnexpectedTls));
    assert_eq!(parse(Request, b"\x05\x01\x00"), Err(InvalidMethod));
    assert_eq!(parse(Request, "{\"id\":1}"), Err(InvalidMethod));
    assert_eq!(parse(Request, "GET /still-to-come"), Ok(None));
}

#[test]
fn values_lose_only_the_whitespace_around_them() {
    let cases: [(&[u8], &str); 11] = [
        (b"A: b", "A=b"),
        (b"A:b", "A=b"),
        (b"A:  b", "A=b"),
        (b"A: b ", "A=b"),
        (b"A: \t b \t c\t ", "A=b \t c"),
        (b"A:", "A="),
        (b"A: ", "A="),
        (b"A: b: c", "A=b: c"),
        (b"City: Besan\xe7on \xff", "City=Besançon ÿ"),
        (b"!#$%&'*+-.^_`|~09azAZ: v", "!#$%&'*+-.^_`|~09azAZ=v"),
        (b"A-Name-That-Is-Longer-Than-One-Block: v", "A-Name-That-Is-Longer-Than-One-Block=v"),
    ];
    for (line, expected) in cases {
        let wire = [b"GET / HTTP/1.1\r\n", line, b"\r\nHost: example.test\r\n\r\n"].concat();
        assert_eq!(accept(Request, wire).1, [expected, "Host=example.test"]);
    }
}

#[test]
fn malformed_and_contradictory_fields_are_refused() {
    let cases = [
        ("Colour : red", InvalidFieldName),
        ("Colour", InvalidFieldName),
        (": red", InvalidFieldName),
        ("Fill Colour: red", InvalidFieldName),
        ("Größe: 3", InvalidFieldName),
        ("Note: one\r\n\ttwo", FoldedField),
        ("Note: one\r\n ", FoldedField),
        ("Note: a\0b", InvalidFieldValue),
        ("Note: a\x7fb", InvalidFieldValue),
        ("Note: one\rContent-Length: 5", InvalidFieldValue),
        ("Note: one\nContent-Length: 5", MixedLineEndings),
        ("HOST: example.test", RepeatedHost),
        ("Content-Length:", InvalidContentLength),
        ("Content-Length: +5", InvalidContentLength),
        ("Content-Length: 0x5", InvalidContentLength),
        ("Content-Length: 5, 5", InvalidContentLength),
        ("Content-Length: 18446744073709551616", InvalidContentLength),
        ("Content-Length: 5\r\ncontent-length: 6", RepeatedContentLength),
        ("Content-Length: 0\r\nTransfer-Encoding: chunked", AmbiguousFraming),
        ("Transfer-Encoding: chunked\r\nContent-Length: 5", AmbiguousFraming),
        ("Transfer-Encoding:", InvalidTransferEncoding),
        ("Transfer-Encoding: , chunked", InvalidTransferEncoding),
        ("Transfer-Encoding: chunked, gzip", InvalidTransferEncoding),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", InvalidTransferEncoding),
        ("Transfer-Encoding: identity", UnsupportedTransferCoding),
        ("Transfer-Encoding: gzip, chunked", UnsupportedTransferCoding),
        ("Expect: 100-continue, tea", UnsupportedExpectation),
    ];
    for (fields, error) in cases {
        assert_eq!(parse(Request, with_fields("1.1", fields)), Err(error), "{fields:?}");
    }
    let chunked_in_1_0 = with_fields("1.0", "Transfer-Encoding: chunked");
    assert_eq!(parse(Request, chunked_in_1_0), Err(InvalidTransferEncoding));
}

#[test]
fn fields_decide_framing_persistence_and_expectation() {
    let cases = [
        ("1.1", "Accept: */*", Framing::None, true, false),
        ("1.1", "Content-Length: 5\r\ncontent-length: 5", Framing::Length(5), true, false),
        ("1.1", "Content-Length: 0", Framing::Length(0), true, false),
        ("1.1", "CONTENT-LENGTH:\t0010 ", Framing::Length(10), true, false),
        ("1.1", "Content-Length: 18446744073709551615", Framing::Length(u64::MAX), true, false),
        ("1.1", "Content_Length: 5\r\nTransfer-Encodinx: chunked", Framing::None, true, false),
        ("1.1", "TRANSFER-encoding: ChunKed", Framing::Chunked, true, false),
        ("1.1", "Connection: TE, CLOSE", Framing::None, false, false),
        ("1.1", "Connection: close\r\nConnection: keep-alive", Framing::None, false, false),
        ("1.1", "Connection: keep-alive, Upgrade, closed", Framing::None, true, false),
        ("1.1", "Expect: 100-Continue\r\nContent-Length: 1", Framing::Length(1), true, true),
        ("1.0", "Accept: */*", Framing::None, false, false),
        ("1.0", "Connection: Keep-Alive", Framing::None, true, false),
        ("1.0", "Connection: TE,keep-alive", Framing::None, true, false),
        ("1.0", "Expect: 100-continue\r\nExpect: tea", Framing::None, false, false),
    ];
    for (version, fields, framing, persistent, expects_continue) in cases {
        let (head, _) = accept(Request, with_fields(version, fields));
        assert_eq!(
            (head.framing, head.persistent, head.expects_continue),
            (framing, persistent, expects_continue),
            "{fields:?} in {version}",
        );
    }
}

#[test]
fn host_is_required_and_checked() {
    // First it has a fast path of its own.
    let first = |host| format!("GET /some/path HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let later = |host| format!("GET /some/path HTTP/1.1\r\nA: b\r\nHost: {host}\r\n\r\n");
    let long = "a-name-of-more-than-thirty-two-bytes.test:8080";
    for host in
        ["", "a", "a:", "10.0.0.1:80", "Example.TEST", "my_service", "[2001:db8::7]:80", long]
    {
        accept(Request, first(host));
        accept(Request, later(host));
    }
    for host in [":80", "a b", "a/x", "a:8o", "a:1:2", "user@a", "[::1", "a\t:1"] {
        assert_eq!(parse(Request, first(host)), Err(InvalidHost), "{host:?}");
        assert_eq!(parse(Request, later(host)), Err(InvalidHost), "{host:?}");
    }
    assert_eq!(parse(Request, "GET / HTTP/1.1\r\nAccept: */*\r\n\r\n"), Err(MissingHost));
    accept(Request, "GET / HTTP/1.0\r\n\r\n");
    accept(Request, "GET / HTTP/1.0\r\nHost:\r\n\r\n");
}

#[test]
fn a_head_with_only_bare_line_feeds_is_served_once() {
    let (head, fields) = accept(Request, "POST / HTTP/1.1\nHost: a\nContent-Length: 5\n\n");
    assert_eq!((head.framing, head.persistent), (Framing::Length(5), false));
    assert_eq!(fields, ["Host=a", "Content-Length=5"]);
    for wire in [
        "GET / HTTP/1.1\r\nHost: a\n\n",
        "GET / HTTP/1.1\nHost: a\r\n\n",
        "GET / HTTP/1.1\nHost: a\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\n\n",
    ] {
        assert_eq!(parse(Request, wire), Err(MixedLineEndings), "{wire:?}");
    }
}

#[test]
fn the_size_limit_is_exact() {
    let line = "GET /a/path HTTP/1.1\r\n";
    let wire = format!("{line}Host: example.test\r\nAccept: */*\r\n\r\n");
    for limit in (0..=wire.len() + 1).chain([usize::MAX]) {
        let limits = HeadLimits { max_size: limit, ..HeadLimits::default() };
        let expected = match limit {
            _ if limit < line.len() => Err(RequestLineTooLong { limit }),
            _ if limit < wire.len() => Err(HeadTooLarge { limit }),
            _ => Ok(wire.len()),
        };
        let outcome = parse_with(Request, wire.as_bytes(), limits, None);
        assert_eq!(outcome.map(|parsed| parsed.unwrap().0.len), expected);
    }
}

#[test]
fn the_field_limit_is_exact_and_the_last_field_still_counts() {
    for count in [2, 63, 64, 65, 128] {
        let wire = with_fields("1.1", &("A: b\r\n".repeat(count - 2) + "Content-Length: 7"));
        let parse = |max_fields| {
            let limits = HeadLimits { max_fields, ..HeadLimits::default() };
            parse_with(Request, wire.as_bytes(), limits, None)
        };
        let (head, fields) = parse(count).unwrap().unwrap();
        assert_eq!((head.framing, fields.len()), (Framing::Length(7), count));
        assert_eq!(parse(count - 1), Err(TooManyFields { limit: count - 1 }));
    }
}

#[test]
fn a_limit_of_no_fields_refuses_even_the_host() {
    let limits = HeadLimits { max_fields: 0, ..HeadLimits::default() };
    let outcome = parse_with(Request, with_line("GET / HTTP/1.1").as_bytes(), limits, None);
    assert_eq!(outcome, Err(TooManyFields { limit: 0 }));
}

#[test]
fn the_list_of_fields_grows_when_it_is_full() {
    let wire = with_fields("1.1", "A: b\r\nContent-Length: 7\r\nC: d");
    for capacity in 0..=4 {
        let mut fields = Vec::with_capacity(capacity);
        let head =
            RequestParser::default().parse(wire.as_bytes(), &mut fields, HeadLimits::default());
        assert_eq!((head.unwrap().unwrap().framing, fields.len()), (Framing::Length(7), 4));
    }
}

#[test]
fn nothing_is_carried_from_one_head_to_the_next() {
    let (mut parser, mut fields, limits) =
        (RequestParser::default(), vec![], HeadLimits::default());
    let first =
        with_fields("1.1", "Connection: close\r\nExpect: 100-continue\r\nContent-Length: 5");
    let second = with_line("GET / HTTP/1.1");
    let (expected, _) = accept(Request, &second);
    for cut in 0..=first.len() {
        let whole = parser.parse(&first.as_bytes()[..cut], &mut fields, limits);
        if whole.unwrap().is_none() {
            parser.reset();
        }
        let head = parser.parse(second.as_bytes(), &mut fields, limits);
        assert_eq!((head, fields.len()), (Ok(Some(expected.clone())), 1), "cut at {cut}");
    }
}

#[test]
fn bytes_that_were_searched_are_not_searched_again() {
    let mut wire = with_fields("1.1", &format!("Cookie: {}", "a".repeat(500))).into_bytes();
    let (mut parser, mut fields, limits) =
        (RequestParser::default(), vec![], HeadLimits::default());
    assert_eq!(parser.parse(&wire[..400], &mut fields, limits), Ok(None));
    // A second look would find this and refuse the head.
    wire[100..400].fill(0);
    assert_eq!(parser.parse(&wire, &mut fields, limits).unwrap().unwrap().len, wire.len());
}
