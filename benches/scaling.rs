//! Shows that cost is linear, and fails where it is not: `cargo bench --bench scaling`.
//!
//! Each kind of input goes through the whole server loop at one size and at ten times that size,
//! both whole and one byte at a time. Then input that never ends meets each default limit.

#[path = "../tests/support/memory.rs"]
mod memory;

use std::io;
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use memory::Gauge;
use tokio::io::{AsyncRead, ReadBuf};
use zerohttp::multipart::Limits;
use zerohttp::server::LocalServer;
use zerohttp::{RequestCtx, Result, Server, streaming};

/// Linear cost gives 10, and quadratic 100. The slack is for caches, which larger input outgrows.
const MAX_RATIO: f64 = 15.0;
/// The most memory that refusing may take: twice the default body limit, and some.
const MAX_HELD: usize = 10 << 20;
/// The dearest refusal comes after four million chunks of one byte.
const MAX_REFUSAL_TIME: Duration = Duration::from_millis(500);

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n";
const CHUNKED: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
const URLENCODED: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=XX";
const PART: &str = "--XX\r\nContent-Disposition: form-data; name=a\r\n";

/// A name, the smaller count, and the input with that many of something.
type Growing = (&'static str, usize, fn(usize) -> String);

const GROWING: &[Growing] = &[
    ("target bytes", 20_000, |n| get(&"a".repeat(n))),
    ("path segments", 2000, |n| get(&("%61/".repeat(n) + &"../".repeat(n / 2)))),
    ("field bytes", 20_000, |n| format!("{GET}A: {}\r\n\r\n", "b".repeat(n))),
    ("field blanks", 20_000, |n| format!("{GET}A:{0}b{0}\r\n\r\n", " ".repeat(n / 2))),
    ("fields", 1000, |n| format!("{GET}{}\r\n", each(n, |i| format!("F{i}: v\r\n")))),
    ("hop-by-hop fields", 300, |n| {
        let (names, fields) = (each(n, |i| format!("F{i},")), each(n, |i| format!("F{i}: v\r\n")));
        format!("{GET}Connection: {names}\r\n{fields}\r\n")
    }),
    ("args", 2000, |n| get(&format!("?{}", each(n, |i| format!("a{i}=%62&"))))),
    ("cookies", 2000, |n| format!("{GET}Cookie: {}\r\n\r\n", each(n, |i| format!("c{i}=v; ")))),
    ("accepted codings", 2000, |n| {
        format!("{GET}Accept-Encoding: {}\r\n\r\n", "x;q=0.5,".repeat(n))
    }),
    ("body bytes", 20_000, |n| post("text/plain", &"a".repeat(n))),
    ("form fields", 2000, |n| post(URLENCODED, &each(n, |i| format!("a{i}=%62&")))),
    ("chunks", 2000, |n| format!("{CHUNKED}{}0\r\n\r\n", "1\r\na\r\n".repeat(n))),
    ("chunk extension bytes", 20_000, |n| format!("{CHUNKED}0;{}\r\n\r\n", "a".repeat(n))),
    ("trailers", 1000, |n| format!("{CHUNKED}0\r\n{}\r\n", each(n, |i| format!("T{i}: v\r\n")))),
    ("parts", 300, |n| post(MULTIPART, &(format!("{PART}\r\nv\r\n").repeat(n) + "--XX--"))),
    ("part head bytes", 20_000, |n| {
        post(MULTIPART, &format!("{PART}A: {}\r\n\r\nv\r\n--XX--", "b".repeat(n)))
    }),
    ("near boundaries", 4000, |n| {
        post(MULTIPART, &format!("{PART}\r\n{}\r\n--XX--", "\r\n--X".repeat(n)))
    }),
    ("pipelined requests", 500, |n| get("").repeat(n)),
];

/// A name, how the input starts, what it then repeats, and the status that refuses it.
const ENDLESS: &[(&str, &[&str], &str, usize)] = &[
    ("blank lines", &[], "\r\n", 400),
    ("target", &["GET /"], "a", 414),
    ("field", &[GET, "A: "], "b", 431),
    ("fields", &[GET], "A: b\r\n", 431),
    ("declared body", &[GET, "Content-Length: 1000000000000\r\n\r\n"], "a", 413),
    ("chunk", &[CHUNKED, "ffffffffff\r\n"], "a", 413),
    ("chunks", &[CHUNKED], "1\r\na\r\n", 413),
    ("chunk size", &[CHUNKED], "0", 400),
    ("chunk extension", &[CHUNKED, "1;"], "a", 413),
    ("trailers", &[CHUNKED, "0\r\n"], "A: b\r\n", 431),
    (
        "parts",
        &[FORM, "ffffffffff\r\n"],
        "--XX\r\nContent-Disposition: form-data; name=a\r\n\r\n\r\n",
        413,
    ),
    ("part head", &[FORM, "ffffffffff\r\n", PART], "A: b\r\n", 413),
];
const FORM: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\
    Content-Type: multipart/form-data; boundary=XX\r\n\r\n";

fn get(path: &str) -> String {
    format!("GET /{path} HTTP/1.1\r\nHost: a\r\n\r\n")
}

fn post(media_type: &str, body: &str) -> String {
    let fields = format!("Content-Type: {media_type}\r\nContent-Length: {}", body.len());
    format!("POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n{body}")
}

fn each(count: usize, item: fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// A server whose handler looks at everything in a request, and the last status that it sent.
fn inspector(limits: Limits) -> (Server, Arc<AtomicUsize>) {
    let inspect = async move |ctx: &mut RequestCtx| -> Result {
        let fields = match ctx.request.content_type() {
            Some(MULTIPART) => ctx.form_with(limits.clone()).await?.fields().len(),
            _ => {
                ctx.read_body().await?;
                ctx.request.form().map_or(0, |form| form.len())
            }
        };
        let request = &mut ctx.request;
        request.headers_mut().strip_hop_by_hop();
        let counts = [request.uri().args().len(), request.cookies().count()];
        let absent = [request.header("z"), request.query("z"), request.cookie("z")];
        let weight = request.encoding_weight("gzip");
        std::hint::black_box((fields, counts, absent, weight, request.path()));
        Ok(())
    };
    let status = Arc::new(AtomicUsize::new(0));
    let last = Arc::clone(&status);
    let server = Server::new(streaming(inspect)).on_complete(move |completion| {
        last.store(completion.status().map_or(0, |status| status.as_u16().into()), Relaxed);
    });
    (server, status)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // `cargo test` runs benchmarks too, unoptimised and without this argument.
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    if is_linear().await & refuses_cheaply().await { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn is_linear() -> bool {
    let (server, status) = inspector(Limits::new().max_parts(usize::MAX).max_head_size(1 << 20));
    let server = server.max_head_size(1 << 20).max_header_fields(usize::MAX);
    let server = server.max_pooled_buffer_size(usize::MAX).into_local();
    let mut holds = true;
    println!("{:<24}{:>8}{:>32}{:>32}", "ten times the", "from", "whole", "a byte at a time");
    for &(name, count, input) in GROWING {
        print!("{name:<24}{count:>8}");
        let inputs = [count, 10 * count].map(|count| Arc::<[u8]>::from(input(count).as_bytes()));
        for (piece, tries) in [(usize::MAX, 40), (1, 7)] {
            // The least of several tries, in turns, is what other work has disturbed least.
            let mut least = [Duration::MAX; 2];
            for side in (0..2 * tries).map(|turn| turn % 2) {
                let feed = Feed { bytes: Arc::clone(&inputs[side]), at: 0, piece, repeat: None };
                least[side] = least[side].min(serve(&server, feed).await);
                assert_eq!(status.load(Relaxed), 200, "{name}");
            }
            let ([small, large], ratio) = (least, least[1].div_duration_f64(least[0]));
            print!("{:>32}", format!("{small:.0?} to {large:.0?}, x{ratio:4.1}"));
            holds &= ratio <= MAX_RATIO;
        }
        println!();
    }
    holds
}

async fn refuses_cheaply() -> bool {
    let mut holds = true;
    println!("\n{:<24}{:>8}{:>16}{:>16}", "endless", "status", "after", "most held");
    for &(name, start, unit, expected) in ENDLESS {
        let (server, status) = inspector(Limits::new());
        let (server, start) = (server.into_local(), start.concat());
        let bytes = (start.clone() + &unit.repeat(65_536 / unit.len())).into_bytes().into();
        let repeat = Some((start.len(), Arc::clone(&status)));
        let (feed, gauge) = (Feed { bytes, at: 0, piece: usize::MAX, repeat }, Gauge::new());
        let took = serve(&server, feed).await;
        let (status, held) = (status.load(Relaxed), gauge.peak());
        println!("{name:<24}{status:>8}{took:>16.1?}{:>12} KiB", held / 1024);
        holds &= status == expected && held <= MAX_HELD && took <= MAX_REFUSAL_TIME;
    }
    holds
}

async fn serve(server: &LocalServer, feed: Feed) -> Duration {
    let start = thread_time();
    server.serve_connection(tokio::io::join(feed, tokio::io::sink())).await;
    thread_time() - start
}

/// A client's bytes, at most `piece` of them for each read.
struct Feed {
    bytes: Arc<[u8]>,
    at: usize,
    piece: usize,
    /// Where to go on from at the end, until this status is set.
    repeat: Option<(usize, Arc<AtomicUsize>)>,
}

impl AsyncRead for Feed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some((from, status)) = &self.repeat
            && self.at == self.bytes.len()
            && status.load(Relaxed) == 0
        {
            self.at = *from;
        }
        let len = buf.remaining().min(self.piece).min(self.bytes.len() - self.at);
        buf.put_slice(&self.bytes[self.at..][..len]);
        self.at += len;
        Poll::Ready(Ok(()))
    }
}

/// The time that this thread has spent on a core, which other programs do not add to.
#[cfg(unix)]
#[allow(unsafe_code)]
fn thread_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, and `time` is one.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(unix))]
fn thread_time() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
