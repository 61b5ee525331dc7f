//! The reverse proxy. Whatever a visitor sends, in either protocol, and wherever the reads end:
//! - the upstream reads the requests that the gateway passed, each once, and nothing else;
//! - each has the path that the router saw, and no dot segment;
//! - no reading of that path is under a prefix that the router guards;
//! - a body that looks whole is the visitor's whole body;
//! - only the gateway says who the visitor is, under any name that CGI takes for the same.

#![no_main]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use zerohttp::handlers::Router;
use zerohttp::handlers::proxy::{ReverseProxy, Verdict};
use zerohttp::{Handler, Http2Settings, Next, RequestCtx, Server, StatusCode};
use zerohttp_fuzz::frames::{self, NO_SETTINGS, PREFACE};
use zerohttp_fuzz::oracle::{self, Message};
use zerohttp_fuzz::{Case, Cuts, Output, Script, run_paused_within};

// The bits of the knob.
const HTTP2: u8 = 1;
const PEEK: u8 = 2;
const PASS_SLASHES: u8 = 4;
const KEEP_HOST: u8 = 8;

/// A request as the gateway saw it when it let it pass.
struct Passed {
    method: String,
    target: Vec<u8>,
    /// Those below the mount.
    segments: Vec<Vec<u8>>,
    is_mounted: bool,
    query: Option<Vec<u8>>,
    is_answered: bool,
}

#[derive(Default)]
struct Log {
    passed: Vec<Passed>,
    /// What each connection to the upstream has carried.
    wires: Vec<Output>,
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let (input, sent) = if case.knob & HTTP2 == 0 { http1(case.bytes) } else { http2(case.bytes) };
    for cuts in [Cuts::NONE, case.cuts.for_len(input.len())] {
        let log = serve(case.knob, &input, cuts);
        check(&log.lock().unwrap(), &sent);
    }
});

/// The target and the body of each whole request that the visitor has sent.
type Sent = Vec<(Vec<u8>, Vec<u8>)>;

fn http1(bytes: &[u8]) -> (Vec<u8>, Sent) {
    // A higher minor version is read as 1.1 (RFC 9110 §2.5), which httparse does not do.
    let mut bytes = bytes.to_vec();
    for at in 0..bytes.len() {
        if bytes[..at].ends_with(b"HTTP/1.") && matches!(bytes[at], b'2'..=b'9') {
            bytes[at] = b'1';
        }
    }
    let (text, mut sent) = (ascii(&bytes), Sent::new());
    let mut rest = &text[..];
    while let Some(Message { start, body: Some(body), .. }) = oracle::request(&mut rest) {
        sent.push((start.split(|&byte| byte == b' ').nth(1).unwrap().to_vec(), body));
    }
    (bytes, sent)
}

fn http2(notation: &[u8]) -> (Vec<u8>, Sent) {
    let input = frames::expand(notation);
    let whole = frames::streams(&input).0.into_values().filter(|it| it.has_ended);
    let sent = whole.filter_map(|it| Some((ascii(it.field(":path")?), ascii(&it.body)))).collect();
    ([PREFACE, NO_SETTINGS, &input].concat(), sent)
}

/// httparse wants a target to be UTF-8, so all that it reads or is compared with goes through this.
fn ascii(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().map(|&byte| if byte.is_ascii() { byte } else { b'~' }).collect()
}

fn serve(knob: u8, input: &[u8], cuts: Cuts) -> Arc<Mutex<Log>> {
    let log = Arc::<Mutex<Log>>::default();
    let server = Server::new(gateway(knob, &log)).http2(Http2Settings::new());
    // httparse is given room for 128 fields, and the proxy adds some.
    let server = server.max_header_fields(100);
    let stats = run_paused_within(Duration::from_secs(5), async {
        let server = server.into_local();
        server.serve_connection(Script::new(input, cuts)).await;
        tokio::time::sleep(Duration::from_millis(1)).await;
        server.stats()
    });
    assert_eq!((stats.connections_open, stats.contexts_busy, stats.panics), (0, 0, 0));
    log
}

fn gateway(knob: u8, log: &Arc<Mutex<Log>>) -> impl Handler + Send + Sync + use<> {
    let [dials, requests, responses] = [(); 3].map(|()| Arc::clone(log));
    let client = ReverseProxy::client_builder().dialer(move |_| {
        let ((near, far), wire) = (tokio::io::duplex(1 << 16), Output::default());
        dials.lock().unwrap().wires.push(Arc::clone(&wire));
        tokio::spawn(upstream(far, wire));
        std::future::ready(Ok(near))
    });
    let proxy = ReverseProxy::over(client.build_host("up.test").unwrap());
    let proxy = proxy.keep_host(knob & KEEP_HOST != 0);
    let proxy = proxy
        .strip_prefix(true)
        .pass_encoded_slashes(knob & PASS_SLASHES != 0)
        .on_request(async move |ctx, request| {
            let (seen, passed) = (&ctx.request, &mut requests.lock().unwrap().passed);
            request.headers_mut().set_display("Index", passed.len());
            passed.push(Passed {
                method: seen.method().to_string(),
                target: ascii(seen.target()),
                segments: seen.uri().segments_bytes().skip(seen.mount_depth()).map(ascii).collect(),
                is_mounted: seen.mount_depth() > 0,
                query: seen.uri().raw_query().map(ascii),
                is_answered: false,
            });
            Ok(Verdict::Pass)
        })
        .on_response(async move |_, response| {
            let index: usize = response.header("index").unwrap().parse().unwrap();
            responses.lock().unwrap().passed[index].is_answered = true;
            Ok(Verdict::Pass)
        });
    let guard = async |ctx: &mut RequestCtx| _ = ctx.response.set_status(StatusCode::FORBIDDEN);
    let router = Router::new().nest("/g", guard).nest("/m", proxy.clone()).fallback(proxy);
    router.around(async move |ctx: &mut RequestCtx, next: Next<'_>| {
        if knob & PEEK != 0 {
            ctx.peek_body(3).await?;
        }
        next.run(ctx).await
    })
}

/// Answers each request once it is whole.
async fn upstream(mut stream: DuplexStream, wire: Output) -> Option<()> {
    let (mut piece, mut answered) = (vec![0; 1 << 16], 0);
    loop {
        let len = stream.read(&mut piece).await.ok().filter(|&len| len > 0)?;
        let index = {
            let mut wire = wire.lock().unwrap();
            wire.extend(ascii(&piece[..len]));
            let mut rest = &wire[answered..];
            let Some(request) = oracle::request(&mut rest).filter(|it| it.body.is_some()) else {
                continue;
            };
            answered = wire.len() - rest.len();
            index_of(&request)
        };
        let response = format!("HTTP/1.1 204 No Content\r\nIndex: {index}\r\n\r\n");
        stream.write_all(response.as_bytes()).await.ok()?;
    }
}

fn index_of(request: &Message) -> usize {
    let index = request.field("index").expect("the gateway never saw this request");
    str::from_utf8(index).unwrap().parse().unwrap()
}

fn check(log: &Log, sent: &Sent) {
    let mut arrivals = vec![0; log.passed.len()];
    for wire in &log.wires {
        let wire = wire.lock().unwrap();
        let mut rest = &wire[..];
        while !rest.is_empty() {
            let request = oracle::request(&mut rest).expect("a head is cut or malformed");
            let passed = &log.passed[index_of(&request)];
            check_head(&request, passed);
            let Some(body) = &request.body else { break };
            // An absolute target has lost its origin, and perhaps gained a slash.
            let target = passed.target.strip_prefix(b"/").unwrap_or(&passed.target);
            assert!(
                sent.iter().any(|it| it.0.ends_with(target) && it.1 == *body),
                "a body differs"
            );
            arrivals[index_of(&request)] += 1;
        }
    }
    for (passed, arrivals) in log.passed.iter().zip(arrivals) {
        assert!(arrivals == 1 || (arrivals == 0 && !passed.is_answered));
    }
}

fn check_head(request: &Message, passed: &Passed) {
    let target = request.start.strip_prefix(format!("{} ", passed.method).as_bytes()).unwrap();
    let mut parts = target.splitn(2, |&byte| byte == b'?');
    let path = parts.next().unwrap();
    assert_eq!(parts.next(), passed.query.as_deref());
    if path != b"*" {
        let pieces = path.split(|&byte| byte == b'/').filter(|it| !it.is_empty());
        let segments: Vec<_> = pieces.map(|it| ascii(&oracle::percent_decode(it))).collect();
        assert_eq!(segments, passed.segments, "the router saw another path");
        assert!(segments.iter().all(|it| it != b"." && it != b".."));
        let decoded = oracle::percent_decode(path);
        let pieces = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
        let mut names = pieces.filter_map(|it| it.split(|&byte| byte == b';').next());
        let first = names.find(|name| !name.is_empty()).unwrap_or_default();
        assert!(passed.is_mounted || !first.eq_ignore_ascii_case(b"g"), "the guard was passed");
    }

    let as_cgi =
        |byte: &u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'-' };
    let count = |name: &str| {
        request.fields.iter().filter(|it| it.0.iter().map(as_cgi).eq(name.bytes())).count()
    };
    assert_eq!(["host", "index", "forwarded", "x-forwarded-proto"].map(count), [1; 4]);
    assert_eq!(["expect", "proxy", "x-original-url", "x-real-ip"].map(count), [0; 4]);
    assert_eq!(["http2-settings", "keep-alive"].map(|name| request.field(name)), [None; 2]);
    assert!(count("content-type") <= 1);
    assert!(count("content-length") + count("transfer-encoding") <= 1);
    assert_eq!(request.field("x-forwarded-proto"), Some(&b"http"[..]));
}
