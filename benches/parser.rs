//! The head parser beside httparse: `cargo bench --bench parser`.
//!
//! httparse runs at its best, with room for as many fields as we allow and none of it initialised.
//! It only splits a head; our time also covers checking `Host` and deciding the framing.

use std::hint::black_box;
use std::mem::MaybeUninit;

use criterion::{Criterion, Throughput};
use zerohttp::Method;
use zerohttp::internals::{HeadLimits, RequestParser, ResponseParser};

/// What a desktop browser sends for a page: 16 fields.
const BROWSER: &[u8] = b"GET /articles/2026/the-life-of-a-request?ref=front-page HTTP/1.1\r\n\
Host: www.example.com\r\n\
Connection: keep-alive\r\n\
sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\", \"Google Chrome\";v=\"140\"\r\n\
sec-ch-ua-mobile: ?0\r\n\
sec-ch-ua-platform: \"Linux\"\r\n\
Upgrade-Insecure-Requests: 1\r\n\
User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
Chrome/140.0.0.0 Safari/537.36\r\n\
Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,\
image/apng,*/*;q=0.8\r\n\
Sec-Fetch-Site: same-origin\r\n\
Sec-Fetch-Mode: navigate\r\n\
Sec-Fetch-User: ?1\r\n\
Sec-Fetch-Dest: document\r\n\
Referer: https://www.example.com/articles/2026/?sort=newest&page=2\r\n\
Accept-Encoding: gzip, deflate, br, zstd\r\n\
Accept-Language: en-GB,en-US;q=0.9,en;q=0.8\r\n\
Cookie: session=6f1c2a9be04d47d3a85b7c90e1f23456; theme=dark; consent=necessary\r\n\
\r\n";

/// What curl sends: three fields.
const SMALL: &[u8] = b"GET /plaintext HTTP/1.1\r\n\
Host: 127.0.0.1:8080\r\n\
User-Agent: curl/8.14.1\r\n\
Accept: */*\r\n\
\r\n";

/// What a web server answers for a static file: eight fields.
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\n\
Server: nginx/1.26.3\r\n\
Date: Mon, 05 Jan 2026 09:30:00 GMT\r\n\
Content-Type: text/html; charset=utf-8\r\n\
Content-Length: 10671\r\n\
Last-Modified: Fri, 02 Jan 2026 17:04:11 GMT\r\n\
Connection: keep-alive\r\n\
ETag: \"6957fb0b-29af\"\r\n\
Accept-Ranges: bytes\r\n\
\r\n";

const MAX_FIELDS: usize = 128;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    request(&mut criterion, "browser request", BROWSER);
    request(&mut criterion, "three-field request", SMALL);
    response(&mut criterion, "response", RESPONSE);
    criterion.final_summary();
}

fn request(criterion: &mut Criterion, name: &str, wire: &[u8]) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes(wire.len() as u64));
    group.bench_function("zerohttp", |bencher| {
        let (mut parser, mut fields) = (RequestParser::default(), Vec::new());
        let limits = black_box(HeadLimits::default());
        bencher.iter(|| {
            let head = parser.parse(black_box(wire), &mut fields, limits);
            assert!(matches!(&head, Ok(Some(head)) if head.len == wire.len()));
            black_box((&head, &fields));
        });
    });
    group.bench_function("httparse", |bencher| {
        bencher.iter(|| {
            let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
            let mut head = httparse::Request::new(&mut []);
            let status = head.parse_with_uninit_headers(black_box(wire), &mut fields);
            assert!(status == Ok(httparse::Status::Complete(wire.len())));
            black_box(&head);
        });
    });
    group.finish();
}

fn response(criterion: &mut Criterion, name: &str, wire: &[u8]) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes(wire.len() as u64));
    group.bench_function("zerohttp", |bencher| {
        let (mut parser, mut fields, mut input) =
            (ResponseParser::default(), Vec::new(), wire.to_vec());
        let (limits, method) = black_box((HeadLimits::default(), Method::GET));
        bencher.iter(|| {
            let head = parser.parse(black_box(&mut input), &mut fields, limits, &method);
            assert!(matches!(&head, Ok(Some(head)) if head.len == wire.len()));
            black_box((&head, &fields));
        });
    });
    group.bench_function("httparse", |bencher| {
        let config = httparse::ParserConfig::default();
        bencher.iter(|| {
            let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
            let mut head = httparse::Response::new(&mut []);
            let status =
                config.parse_response_with_uninit_headers(&mut head, black_box(wire), &mut fields);
            assert!(status == Ok(httparse::Status::Complete(wire.len())));
            black_box(&head);
        });
    });
    group.finish();
}
