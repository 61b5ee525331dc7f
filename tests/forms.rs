//! Forms, cookies and coded bodies through a real server, from a client that writes raw bytes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use zerohttp::coding::{self, Coding, Level};
use zerohttp::multipart::Limits;
use zerohttp::server::ServerHandle;
use zerohttp::{Cookie, RequestCtx, Result, Server, streaming};

const PATIENCE: Duration = Duration::from_secs(20);
const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=B\r\n";
const URLENCODED: &str = "Content-Type: application/x-www-form-urlencoded; charset=UTF-8\r\n";
const MAX_FILE: usize = 1 << 20;

async fn handle(ctx: &mut RequestCtx, directory: &Path) -> Result {
    let limits = Limits::new().max_parts(3).max_file_size(MAX_FILE as u64).temp_dir(directory);
    if ctx.request.query("buffered").is_some() {
        ctx.read_body().await?;
    }
    match ctx.request.path() {
        "/form" => {
            let form = ctx.form_with(limits).await?;
            write!(ctx.response, "{}", form.fields());
            for file in form.files() {
                write!(ctx.response, " {}:{}", file.name(), file.read().await?.len());
            }
            assert!(ctx.request.query("panic").is_none(), "the handler was asked to panic");
        }
        "/parts" => {
            let mut form = ctx.multipart_with(limits)?;
            while let Some(mut part) = form.next_part().await? {
                if let Some(name) = part.file_name() {
                    part.save(directory.join(name)).await?;
                }
            }
        }
        "/decode" => ctx.request.decode_body(1000)?,
        #[cfg(feature = "json")]
        "/json" => ctx.response.set_json(&ctx.request.json::<Vec<u8>>()?.len())?,
        _ => {
            let theme = ctx.request.form_value("theme").unwrap_or("light");
            write!(ctx.response, "{:?}", ctx.request.cookie("sid"));
            ctx.response.set_cookie(Cookie::new("theme", theme));
        }
    }
    Ok(())
}

struct Site {
    server: ServerHandle,
    directory: TempDir,
}

impl Site {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_owned();
        let handler = streaming(async move |ctx: &mut RequestCtx| handle(ctx, &path).await);
        Self { server: Server::new(handler).workers(1).start("127.0.0.1:0").unwrap(), directory }
    }

    /// Declares a body of `len` bytes, and sends as much of it as `body` is.
    fn begin(&self, target: &str, fields: &str, len: usize, body: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(self.server.local_addr()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!("POST {target} HTTP/1.0\r\n{fields}Content-Length: {len}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        stream
    }

    fn post(&self, target: &str, fields: &str, body: impl AsRef<[u8]>) -> Answer {
        Answer::read(self.begin(target, fields, body.as_ref().len(), body.as_ref()))
    }

    fn files(&self) -> usize {
        self.directory.path().read_dir().unwrap().count()
    }

    fn wait_for_files(&self, count: usize) {
        let start = Instant::now();
        while self.files() != count {
            assert!(start.elapsed() < PATIENCE, "there are {} files, not {count}", self.files());
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.server.shutdown_within(Duration::ZERO);
    }
}

struct Answer(String);

impl Answer {
    fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        Self(text)
    }

    #[track_caller]
    fn expect(&self, status: u16, text: &str) {
        assert!(self.0[8..].starts_with(&format!(" {status} ")), "{}", self.0);
        assert!(self.0.contains(text), "no {text:?} in {}", self.0);
    }
}

/// The field `a=1`, then a file of `len` bytes, then `end`.
fn form(len: usize, end: &str) -> String {
    format!(
        "--B\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n\
         --B\r\nContent-Disposition: form-data; name=\"f\"; filename=\"../f.txt\"\r\n\r\n{}{end}",
        "x".repeat(len)
    )
}

fn packed(coding: Coding, fields: &str, body: &str) -> (String, Vec<u8>) {
    let mut packed = Vec::new();
    coding::encode(coding, Level::Fastest, body.as_bytes(), &mut packed);
    (format!("{fields}Content-Encoding: {coding}\r\n"), packed)
}

#[test]
fn a_form_reads_alike_streamed_buffered_and_compressed() {
    let site = Site::start();
    for target in ["/form", "/form?buffered"] {
        for &coding in Coding::ALL.iter().chain(&[Coding::Identity]) {
            let (fields, body) = packed(coding, MULTIPART, &form(MAX_FILE, "\r\n--B--"));
            site.post(target, &fields, body).expect(200, "a=1 f:1048576");
            let (fields, body) = packed(coding, URLENCODED, "a=1&b=%32");
            site.post(target, &fields, body).expect(200, "a=1&b=2");
        }
    }
    assert_eq!(site.files(), 0);
}

#[test]
fn a_part_is_saved_inside_the_directory() {
    let site = Site::start();
    for len in [0, 700_000] {
        site.post("/parts", MULTIPART, form(len, "\r\n--B--\r\n")).expect(200, "");
        let saved = std::fs::read(site.directory.path().join("f.txt")).unwrap();
        assert!(saved == vec![b'x'; len] && site.files() == 1);
    }
}

#[test]
fn a_bad_form_is_refused_with_its_cause_and_leaves_no_file() {
    let site = Site::start();
    let cases = [
        (MULTIPART, form(700_000, ""), 400, "ends before its closing boundary"),
        (MULTIPART, form(700_000, "\r\n--"), 400, "ends before its closing boundary"),
        (MULTIPART, form(700_000, "\r\n--B?"), 400, "followed by neither CRLF"),
        (MULTIPART, form(MAX_FILE + 1, "\r\n--B--"), 413, "part exceeds 1048576 bytes"),
        (MULTIPART, "--B\r\nX: y\r\n\r\n--B--".into(), 400, "Content-Disposition"),
        ("Content-Type: multipart/form-data\r\n", form(1, ""), 400, "no valid multipart boundary"),
        ("", "a=1".into(), 415, "Content-Type"),
        (&format!("{MULTIPART}Content-Encoding: lzma\r\n"), form(1, ""), 415, "Content-Encoding"),
    ];
    for (fields, body, status, cause) in cases {
        for target in ["/form", "/form?buffered", "/parts"] {
            site.post(target, fields, &body).expect(status, cause);
            assert_eq!(site.files(), 0, "{target}: {cause}");
        }
    }
    site.post("/form", URLENCODED, "a&b&c&d").expect(413, "more than 3 parts");
}

#[test]
fn an_oversized_upload_is_refused_before_it_has_all_been_sent() {
    let site = Site::start();
    let start = form(MAX_FILE + 1, "");
    Answer::read(site.begin("/form", MULTIPART, 4 << 20, start.as_bytes())).expect(413, "part");
    Answer::read(site.begin("/form", MULTIPART, 5 << 20, b"")).expect(413, "4194304 bytes");
    assert_eq!(site.files(), 0);
}

#[test]
fn compression_does_not_get_around_a_limit() {
    let site = Site::start();
    let long_epilogue = form(700_000, "\r\n--B--") + &"-".repeat(4 << 20);
    for &coding in Coding::ALL {
        let (fields, body) = packed(coding, MULTIPART, &long_epilogue);
        site.post("/form", &fields, &body).expect(413, "decoded body exceeds 4194304 bytes");
        site.post("/decode?buffered", &fields, &body).expect(413, "exceeds 1000 bytes");

        let (fields, body) = packed(coding, MULTIPART, &form(700_000, "\r\n--B--"));
        site.post("/form", &fields, &body[..body.len() - 1]).expect(400, "ends in the middle");
        assert_eq!(site.files(), 0);
    }
}

#[test]
fn no_file_outlives_a_disconnect_a_panic_or_a_shutdown() {
    let site = Site::start();
    let start = form(700_000, "");
    for target in ["/form", "/parts"] {
        let stream = site.begin(target, MULTIPART, 1 << 20, start.as_bytes());
        site.wait_for_files(1);
        drop(stream);
        site.wait_for_files(0);
    }

    site.post("/form?panic", MULTIPART, form(700_000, "\r\n--B--")).expect(500, "");
    site.wait_for_files(0);

    let _stream = site.begin("/form", MULTIPART, 1 << 20, start.as_bytes());
    site.wait_for_files(1);
    site.server.shutdown_within(Duration::ZERO);
    site.wait_for_files(0);
}

#[test]
fn cookies_go_both_ways_and_a_visitor_cannot_add_attributes() {
    let site = Site::start();
    let fields = format!("{URLENCODED}Cookie: flag; sid=7\r\n");
    let answer = site.post("/?buffered", &fields, "theme=dark");
    answer.expect(200, "\r\nSet-Cookie: theme=dark\r\n");
    answer.expect(200, "Some(\"7\")");

    let answer = site.post("/?buffered", &fields, "theme=x%3BDomain%3Dother.example");
    answer.expect(500, "");
    assert!(!answer.0.contains("other.example"));
}

#[cfg(feature = "json")]
#[test]
fn json_errors_carry_their_status() {
    let site = Site::start();
    let json = "Content-Type: application/json\r\n";
    site.post("/json?buffered", json, "[1, 2]").expect(200, "\r\n\r\n2");
    site.post("/json?buffered", json, "[1, ").expect(400, "not valid JSON");
    site.post("/json?buffered", URLENCODED, "[1]").expect(415, "application/json");
}
