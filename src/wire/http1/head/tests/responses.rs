//! Responses, as literal bytes.

use super::*;
use ProtocolError::*;

const TO_GET: ResponseTo<'_> = ResponseTo(&Method::GET);

#[test]
fn status_lines_are_split_leniently() {
    let cases = [
        ("HTTP/1.1 200 OK", Version::HTTP_11, 200, "OK"),
        ("HTTP/1.0  404 Not Found", Version::HTTP_10, 404, "Not Found"),
        ("http/1.1 200 OK", Version::HTTP_11, 200, "OK"),
        ("HTTP/1.1 200", Version::HTTP_11, 200, ""),
        ("HTTP/1.1 200 ", Version::HTTP_11, 200, ""),
        ("HTTP/1.1 200  OK", Version::HTTP_11, 200, "OK"),
        ("HTTP/1.1 200 OK ", Version::HTTP_11, 200, "OK"),
        ("HTTP/1.2\t999\tRefusé", Version::HTTP_11, 999, "Refusé"),
    ];
    for (line, version, status, reason) in cases {
        let wire = format!("{line}\r\nContent-Length: 2\r\n\r\n");
        let (head, _) = accept(TO_GET, &wire);
        assert_eq!(
            (head.version, head.status.as_u16(), head.reason.of(wire.as_bytes()), head.len),
            (version, status, reason.as_bytes(), wire.len()),
        );
    }
}

#[test]
fn what_is_not_a_response_is_refused() {
    let cases = [
        ("HTTP/1.1\r\n", InvalidStatusLine),
        ("HTTP/1.1200 OK\r\n", InvalidStatusLine),
        ("HTTP/1.1 20 OK\r\n", InvalidStatusLine),
        ("HTTP/1.1 2000 OK\r\n", InvalidStatusLine),
        ("HTTP/1.1 099 Low\r\n", InvalidStatusLine),
        ("HTTP/1.1 +20 OK\r\n", InvalidStatusLine),
        ("HTTP/1.1 200 O\0K", InvalidStatusLine),
        ("SSH-2.0", InvalidStatusLine),
        ("\x15\x03\x03", UnexpectedTls),
        ("HTTP/2.0 200 OK\r\n", UnsupportedVersion),
        ("HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", InvalidTransferEncoding),
    ];
    for (wire, error) in cases {
        assert_eq!(parse(TO_GET, wire), Err(error), "{wire:?}");
    }
}

#[test]
fn doubtful_framing_and_control_bytes_are_refused() {
    let cases = [
        ("Content-Length: -1", InvalidContentLength),
        ("Content-Length: 1\r\n 2", InvalidContentLength),
        ("Content-Length: 1\r\nContent-Length: 2", RepeatedContentLength),
        ("Content-Length:\r\nContent-Length: 2", InvalidContentLength),
        ("Transfer-Encoding: gzip", UnsupportedTransferCoding),
        ("Transfer-Encoding: chunked\r\n , gzip", InvalidTransferEncoding),
        ("Note: a\rContent-Length: 1", InvalidFieldValue),
        ("Content-Length: \x0b1", InvalidContentLength),
        ("Note: a\0b", InvalidFieldValue),
    ];
    for (fields, error) in cases {
        let wire = format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n");
        assert_eq!(parse(TO_GET, wire), Err(error), "{fields:?}");
    }
}

#[test]
fn method_status_and_fields_decide_the_framing() {
    let cases = [
        ("GET", "1.1 200", "Content-Length: 5", Framing::Length(5), true),
        ("GET", "1.1 200", "Content-Length: 0\r\nConnection: Close", Framing::Length(0), false),
        ("GET", "1.1 200", "Transfer-Encoding: chunked", Framing::Chunked, true),
        ("GET", "1.1 200", "Connection: keep-alive", Framing::UntilClose, false),
        ("GET", "1.1 200", "Content-Length : 5", Framing::UntilClose, false),
        ("GET", "1.1 200", "Note: a\r\n Content-Length: 5", Framing::UntilClose, false),
        ("GET", "1.1 200", "Content-Length:\r\n 5", Framing::Length(5), true),
        ("GET", "1.1 200", "Content-Length: 5\r\nHost: /\r\nExpect: x", Framing::Length(5), true),
        ("GET", "1.0 200", "Content-Length: 5", Framing::Length(5), false),
        ("GET", "1.0 200", "Content-Length: 5\r\nConnection: keep-alive", Framing::Length(5), true),
        ("GET", "1.1 100", "Content-Length: 5", Framing::None, true),
        ("GET", "1.1 101", "Connection: Upgrade", Framing::None, true),
        ("GET", "1.1 204", "Content-Length: 0", Framing::None, true),
        ("GET", "1.1 204", "Content-Length: 5", Framing::None, false),
        ("GET", "1.1 304", "Content-Length: 5", Framing::None, true),
        ("HEAD", "1.1 200", "Transfer-Encoding: gzip, chunked", Framing::None, true),
        ("CONNECT", "1.1 200", "Content-Length: 5", Framing::None, true),
        ("CONNECT", "1.1 407", "Content-Length: 5", Framing::Length(5), true),
    ];
    for (method, status, fields, framing, persistent) in cases {
        let wire = format!("HTTP/{status} Reason\r\n{fields}\r\n\r\n");
        let (head, _) = accept(ResponseTo(&method.parse().unwrap()), &wire);
        assert_eq!((head.framing, head.persistent), (framing, persistent), "{method}: {wire:?}");
    }
}

#[test]
fn chunked_overrides_a_length_which_is_dropped_with_the_connection() {
    let wire = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n";
    let (head, fields) = accept(TO_GET, wire);
    assert_eq!((head.framing, head.persistent), (Framing::Chunked, false));
    assert_eq!(fields, ["Transfer-Encoding=chunked"]);
}

#[test]
fn sloppy_lines_are_mended_or_left_out() {
    let cases: [(&str, &[&str]); 11] = [
        ("A: 1\x012\x7f\r\n\x01B: 2\r\n", &["A=1?2?"]),
        ("Transfer-Encoding:\r\nA: 1\r\n", &["A=1"]),
        ("A: 1\nB: 2\r\nC: 3\n", &["A=1", "B=2", "C=3"]),
        ("A: 1\r\n 2\r\n\t3 \r\nB: 4\r\n", &["A=1   2  \t3", "B=4"]),
        ("A: 1\n 2\n", &["A=1  2"]),
        ("A:\r\n 1\r\n", &["A=1"]),
        ("A: 1\r\n \r\n", &["A=1"]),
        (" A: 1\r\nB: 2\r\n", &["B=2"]),
        ("Frame Policy: none\r\nB: 2\r\n", &["B=2"]),
        ("A: 1\r\nno colon\r\n continued\r\nB: 2\r\n 3\r\n", &["A=1", "B=2   3"]),
        (": 1\r\n", &[]),
    ];
    for (lines, expected) in cases {
        assert_eq!(accept(TO_GET, format!("HTTP/1.1 200 OK\r\n{lines}\r\n")).1, expected);
    }
    let (head, _) = accept(TO_GET, "HTTP/1.1 200 OK\nContent-Length: 2\n\n");
    assert_eq!((head.framing, head.persistent), (Framing::Length(2), true));
}

#[test]
fn limits_hold_for_responses() {
    let wire = b"HTTP/1.1 200 OK\r\nServer: example\r\nContent-Length: 2\r\n\r\n";
    let error = |max_size, max_fields| {
        parse_with(TO_GET, wire, HeadLimits { max_size, max_fields }, 0..wire.len()).err()
    };
    assert_eq!(error(wire.len(), 2), None);
    assert_eq!(error(wire.len(), 1), Some(TooManyFields { limit: 1 }));
    assert_eq!(error(wire.len() - 1, 2), Some(HeadTooLarge { limit: wire.len() - 1 }));
    assert_eq!(error(10, 2), Some(HeadTooLarge { limit: 10 }));
}
