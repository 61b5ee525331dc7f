//! Forms, cookies and coded bodies through a real server, from a client that writes raw bytes.

mod support;

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use zerohttp::coding::{self, Coding, Level};
use zerohttp::multipart::Limits;
use zerohttp::{Cookie, RequestCtx, Result, streaming};

use crate::support::*;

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
        "/decode" => _ = ctx.read_decoded_body().await?,
        #[cfg(feature = "json")]
        "/json" => ctx.response.set_json(&ctx.request.json::<Vec<u8>>()?.len())?,
        _ => {
            let form = ctx.form().await?;
            let theme = form.field("theme").unwrap_or("light");
            write!(ctx.response, "{:?}", ctx.request.cookie("sid"));
            ctx.response.set_cookie(Cookie::new("theme", theme));
        }
    }
    Ok(())
}

/// A server, and the directory that it keeps uploads in.
struct Uploads {
    server: ServerUnderTest,
    directory: TempDir,
}

impl Uploads {
    fn start(setup: Setup) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_owned();
        let handler = streaming(async move |ctx: &mut RequestCtx| handle(ctx, &path).await);
        Self { server: setup.serve_handler(handler), directory }
    }

    /// Declares a body of `len` bytes, and sends as much of it as `body` is.
    async fn begin(&self, target: &str, fields: &str, len: usize, body: &[u8]) -> RawClient {
        let head = format!("POST {target} HTTP/1.0\r\n{fields}Content-Length: {len}\r\n\r\n");
        self.server.send([head.as_bytes(), body].concat()).await
    }

    /// Returns once the server has closed the connection.
    async fn post(&self, target: &str, fields: &str, body: impl AsRef<[u8]>) -> Answer {
        last_answer(self.begin(target, fields, body.as_ref().len(), body.as_ref()).await).await
    }

    fn files(&self) -> usize {
        self.directory.path().read_dir().unwrap().count()
    }

    async fn wait_for_files(&self, count: usize) {
        eventually(|| self.files() == count).await;
    }
}

async fn last_answer(mut client: RawClient) -> Answer {
    let answer = client.answer().await;
    assert_eq!(client.rest().await, "");
    answer
}

impl Answer {
    /// Checks the status, and that `text` is somewhere in the head or the body.
    #[track_caller]
    fn expect(&self, status: u16, text: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(self.whole().contains(text), "no {text:?} in {self:?}");
    }

    fn whole(&self) -> String {
        self.head.clone() + &self.body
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
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        for target in ["/form", "/form?buffered"] {
            for &coding in Coding::ALL.iter().chain(&[Coding::Identity]) {
                let (fields, body) = packed(coding, MULTIPART, &form(MAX_FILE, "\r\n--B--"));
                site.post(target, &fields, body).await.expect(200, "a=1 f:1048576");
                let (fields, body) = packed(coding, URLENCODED, "a=1&b=%32");
                site.post(target, &fields, body).await.expect(200, "a=1&b=2");
            }
        }
        assert_eq!(site.files(), 0);
    });
}

/// The field `theme` in quoted-printable, then a file in base64.
fn encoded_form(field: &str, file: &str) -> String {
    format!(
        "--B\r\nContent-Disposition: form-data; name=theme\r\n\
         Content-Transfer-Encoding: quoted-printable\r\n\r\n{field}\r\n\
         --B\r\nContent-Disposition: form-data; name=f; filename=f.txt\r\n\
         Content-Transfer-Encoding: base64\r\n\r\n{file}\r\n--B--\r\n"
    )
}

#[test]
fn encoded_parts_are_decoded_on_every_path() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let body =
            encoded_form("d=61r=\r\nk", &(("eHh4".repeat(19) + "\r\n").repeat(5000) + "eA=="));
        for target in ["/form", "/form?buffered"] {
            site.post(target, MULTIPART, &body).await.expect(200, "theme=dark f:285001");
        }
        site.post("/?buffered", MULTIPART, &body).await.expect(200, "theme=dark\r\n");
        site.post("/parts", MULTIPART, &body).await.expect(200, "");
        assert!(std::fs::read(site.directory.path().join("f.txt")).unwrap() == [b'x'; 285_001]);
    });
}

#[test]
fn an_empty_form_is_read_as_each_client_writes_it() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        for body in ["--B--\r\n", "\r\n--B--\r\n", "--B\r\n\r\n--B--\r\n"] {
            assert_eq!(site.post("/form", MULTIPART, body).await.brief(), (200, ""), "{body:?}");
        }
    });
}

#[test]
fn a_part_is_saved_inside_the_directory() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        for len in [0, 700_000] {
            site.post("/parts", MULTIPART, form(len, "\r\n--B--\r\n")).await.expect(200, "");
            let saved = std::fs::read(site.directory.path().join("f.txt")).unwrap();
            assert!(saved == vec![b'x'; len] && site.files() == 1);
        }
    });
}

#[test]
fn a_bad_form_is_refused_with_its_cause_and_leaves_no_file() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let cases = [
            (MULTIPART, form(700_000, ""), 400, "ends before its closing boundary"),
            (MULTIPART, form(700_000, "\r\n--"), 400, "ends before its closing boundary"),
            (MULTIPART, form(700_000, "\r\n--B?"), 400, "followed by neither CRLF"),
            (MULTIPART, form(MAX_FILE + 1, "\r\n--B--"), 413, "part exceeds 1048576 bytes"),
            (MULTIPART, "--B\r\nX: y\r\n\r\n--B--".into(), 400, "Content-Disposition"),
            (
                "Content-Type: multipart/form-data\r\n",
                form(1, ""),
                400,
                "no valid multipart boundary",
            ),
            (MULTIPART, "a=1".into(), 400, "does not open with"),
            (MULTIPART, "a=1\r\n--B--\r\n".into(), 400, "does not open with"),
            (MULTIPART, encoded_form("=4", ""), 400, "Content-Transfer-Encoding"),
            (MULTIPART, encoded_form("", &("eHh4".repeat(99_000) + "e")), 400, "Transfer-Encoding"),
            ("", "a=1".into(), 415, "Content-Type"),
            (
                &format!("{MULTIPART}Content-Encoding: lzma\r\n"),
                form(1, ""),
                415,
                "Content-Encoding",
            ),
        ];
        for (fields, body, status, cause) in cases {
            for target in ["/form", "/form?buffered", "/parts"] {
                site.post(target, fields, &body).await.expect(status, cause);
                assert_eq!(site.files(), 0, "{target}: {cause}");
            }
        }
        site.post("/form", URLENCODED, "a&b&c&d").await.expect(413, "more than 3 parts");
    });
}

#[test]
fn an_oversized_upload_is_refused_before_it_has_all_been_sent() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let start = form(MAX_FILE + 1, "");
        last_answer(site.begin("/form", MULTIPART, 4 << 20, start.as_bytes()).await)
            .await
            .expect(413, "part");
        last_answer(site.begin("/form", MULTIPART, 5 << 20, b"").await)
            .await
            .expect(413, "4194304 bytes");
        assert_eq!(site.files(), 0);
    });
}

#[test]
fn compression_does_not_get_around_a_limit() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let long_epilogue = form(700_000, "\r\n--B--") + &"-".repeat(4 << 20);
        for &coding in Coding::ALL {
            let (fields, body) = packed(coding, MULTIPART, &long_epilogue);
            site.post("/form", &fields, &body)
                .await
                .expect(413, "decoded body exceeds 4194304 bytes");
            site.post("/decode?buffered", &fields, &body)
                .await
                .expect(413, "exceeds 4194304 bytes");

            let (fields, body) = packed(coding, MULTIPART, &form(700_000, "\r\n--B--"));
            site.post("/form", &fields, &body[..body.len() - 1])
                .await
                .expect(400, "ends in the middle");
            assert_eq!(site.files(), 0);
        }
    });
}

#[test]
fn no_file_outlives_a_disconnect_a_panic_or_a_shutdown() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let start = form(700_000, "");
        for target in ["/form", "/parts"] {
            let stream = site.begin(target, MULTIPART, 1 << 20, start.as_bytes()).await;
            site.wait_for_files(1).await;
            drop(stream);
            site.wait_for_files(0).await;
        }

        site.post("/form?panic", MULTIPART, form(700_000, "\r\n--B--")).await.expect(500, "");
        site.wait_for_files(0).await;

        let _stream = site.begin("/form", MULTIPART, 1 << 20, start.as_bytes()).await;
        site.wait_for_files(1).await;
        site.server.shutdown_within(Duration::ZERO);
        site.wait_for_files(0).await;
    });
}

#[test]
fn cookies_go_both_ways_and_a_visitor_cannot_add_attributes() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let fields = format!("{URLENCODED}Cookie: flag; sid=7\r\n");
        let answer = site.post("/?buffered", &fields, "theme=dark").await;
        answer.expect(200, "\r\nSet-Cookie: theme=dark\r\n");
        answer.expect(200, "Some(\"7\")");

        let answer = site.post("/?buffered", &fields, "theme=x%3BDomain%3Dother.example").await;
        answer.expect(500, "");
        assert!(!answer.whole().contains("other.example"));
    });
}

#[cfg(feature = "json")]
#[test]
fn json_errors_carry_their_status() {
    in_each_setup(async |setup| {
        let site = Uploads::start(setup);
        let json = "Content-Type: application/json\r\n";
        site.post("/json?buffered", json, "[1, 2]").await.expect(200, "\r\n\r\n2");
        site.post("/json?buffered", json, "[1, ").await.expect(400, "not valid JSON");
        site.post("/json?buffered", URLENCODED, "[1]").await.expect(415, "application/json");
    });
}
