//! Parsing and serialising messages with no server or client around them.

use std::io::ErrorKind;

use tokio::io::BufReader;
use zerohttp::{BadResponse, MessageReader, Method, ProtocolError, Request, Response};

use crate::support::request;

const REQUESTS: [&str; 3] = [
    "GET /a?b HTTP/1.0\r\n\r\n",
    "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi",
    "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n",
];

const RESPONSES: [(Method, &str); 4] = [
    (Method::GET, "HTTP/1.1 204 No Content\r\n\r\n"),
    (Method::HEAD, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"),
    (Method::GET, "HTTP/1.1 404 Gone Away\r\nA: 1\r\nContent-Length: 2\r\n\r\nhi"),
    (
        Method::GET,
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nB: 2\r\n\r\n",
    ),
];

#[tokio::test]
async fn a_stream_of_messages_survives_a_round_trip_wherever_reads_end() {
    let wire = REQUESTS.join("\r\n") + &RESPONSES.map(|it| it.1).concat();
    let (mut reader, mut request, mut response) =
        (MessageReader::new(), Request::new(), Response::new());
    for capacity in 1..=wire.len() {
        let (stream, mut copy) = (&mut BufReader::with_capacity(capacity, wire.as_bytes()), vec![]);
        for _ in REQUESTS {
            assert!(reader.read_request(stream, &mut request).await.unwrap());
            request.write_to(&mut copy).await.unwrap();
        }
        for (method, _) in RESPONSES {
            reader.read_response(stream, &method, &mut response).await.unwrap();
            response.write_to(&mut copy).await.unwrap();
        }
        assert!(!reader.read_request(stream, &mut request).await.unwrap());
        let expected = REQUESTS.concat() + &RESPONSES.map(|it| it.1).concat();
        assert_eq!(String::from_utf8(copy).unwrap(), expected);
    }
}

#[tokio::test]
async fn a_responses_head_can_be_read_before_its_body() {
    let (mut reader, mut response) = (MessageReader::new(), Response::new());
    let mut stream = RESPONSES[3].1.as_bytes();
    reader.read_response_head(&mut stream, &Method::GET, &mut response).await.unwrap();
    assert_eq!((response.status().as_u16(), response.try_body()), (200, None));
    reader.read_response_body(&mut stream, &mut response).await.unwrap();
    assert_eq!((response.body(), response.trailers().get("b")), (&b"a"[..], Some("2")));
    assert!(stream.is_empty());
}

#[test]
fn a_buffer_holds_a_whole_message_or_is_an_error() {
    let (mut reader, mut request, mut response) =
        (MessageReader::new(), Request::new(), Response::new());
    for wire in REQUESTS.map(str::as_bytes) {
        for cut in 0..wire.len() {
            let error = reader.parse_request(&wire[..cut], &mut request).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
        }
        assert_eq!(reader.parse_request(&wire.repeat(2), &mut request).unwrap(), wire.len());
        assert_eq!(request.to_bytes().unwrap(), wire);
    }
    for (method, wire) in RESPONSES.map(|(method, wire)| (method, wire.as_bytes())) {
        for cut in 0..wire.len() {
            let error = reader.parse_response(&wire[..cut], &method, &mut response).unwrap_err();
            assert!(error.get_ref().unwrap().is::<BadResponse<ProtocolError>>());
        }
        assert_eq!(reader.parse_response(wire, &method, &mut response).unwrap(), wire.len());
        assert_eq!(response.to_bytes().unwrap(), wire);
    }
    let until_close = format!("HTTP/1.0 200 OK\r\n\r\n{}", "x".repeat(1 << 20));
    reader.parse_response(until_close.as_bytes(), &Method::GET, &mut response).unwrap();
    assert_eq!(response.body().len(), 1 << 20);
}

#[test]
fn limits_and_strictness_hold() {
    let cases = [
        (MessageReader::new().max_body_size(1), REQUESTS[2], "max_body_size"),
        (MessageReader::new().max_head_size(30), REQUESTS[1], "max_head_size"),
        (MessageReader::new().max_header_fields(1), REQUESTS[1], "max_header_fields"),
        (MessageReader::new(), "GET / HTTP/1.1\r\n\r\n", "Host"),
    ];
    for (mut reader, wire, cause) in cases {
        let error = reader.parse_request(wire.as_bytes(), &mut Request::new()).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause));
    }
}

#[tokio::test]
async fn a_head_can_be_read_and_written_before_its_body() {
    let (mut reader, mut request) = (MessageReader::new(), Request::new());
    let stream = &mut REQUESTS[1].as_bytes();
    assert!(reader.read_request_head(stream, &mut request).await.unwrap());
    assert_eq!((*stream, request.try_body()), (&b"hi"[..], None));
    assert_eq!([request.head_to_bytes().unwrap(), b"hi".into()].concat(), REQUESTS[1].as_bytes());
    assert!(request.to_bytes().is_err() && request.write_to(&mut vec![]).await.is_err());
    reader.read_request_body(stream, &mut request).await.unwrap();
    assert_eq!(request.body(), b"hi");
}

#[tokio::test]
async fn a_streamed_body_is_chunked_and_a_bad_request_is_refused() {
    let (mut sent, mut wire) = (request(Method::POST, "http://me:pw@a:81/x"), Vec::new());
    let body = vec![7; 300_000];
    sent.set_body_reader(std::io::Cursor::new(body.clone()), None)
        .write_to(&mut wire)
        .await
        .unwrap();
    assert!(
        wire.starts_with(b"POST /x HTTP/1.1\r\nHost: a:81\r\nTransfer-Encoding: chunked\r\n\r\n")
    );
    MessageReader::new().parse_request(&wire, &mut sent).unwrap();
    assert!(sent.body() == body);

    assert!(sent.set_header("A", "1\r\nB: 2").to_bytes().is_err());
    assert!(Request::new().to_bytes().unwrap_err().to_string().contains("Host"));
}

#[test]
fn a_request_is_serialised_as_the_client_sends_it() {
    let cases = [
        (Method::CONNECT, "https://a.test", "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n"),
        (Method::GET, "http://[fe80::1%25lo]:81/", "GET / HTTP/1.1\r\nHost: [fe80::1]:81\r\n\r\n"),
    ];
    for (method, url, expected) in cases {
        assert_eq!(request(method, url).to_bytes().unwrap(), expected.as_bytes());
    }
}
