//! A directory to serve, and short ways to ask for what is in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;
use zerohttp::handlers::Files;
use zerohttp::testing::TestServer;
use zerohttp::{Method, Request, Response};

/// The date of every file that [`Site::write`] makes.
pub const DATE: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
pub const SECONDS: u64 = 1_000_000_000;

/// A root, with room beside it for what must stay out of reach.
pub struct Site(TempDir);

impl Site {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        fs::create_dir(site.root()).unwrap();
        files.iter().for_each(|(path, content)| site.write(path, content));
        site
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    pub fn files(&self) -> Files {
        Files::new(self.root()).unwrap()
    }

    pub fn serve(&self, configure: impl FnOnce(Files) -> Files) -> TestServer {
        TestServer::new(configure(self.files()))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self.date(path, SECONDS);
    }

    pub fn date(&self, path: &str, seconds: u64) {
        let file = File::options().write(true).open(self.path(path)).unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }
}

/// Sends a request: `line` is a target with an optional method before it.
pub async fn ask(server: &TestServer, line: &str, fields: &[(&str, &str)]) -> Response {
    let (method, target) = line.split_once(' ').unwrap_or(("GET", line));
    let mut request = Request::new();
    request.set_method(method.parse::<Method>().unwrap()).set_uri(target).unwrap();
    request.headers_mut().extend(fields.iter().copied());
    server.send(&mut request).await.unwrap()
}

pub async fn get(server: &TestServer, line: &str) -> Response {
    ask(server, line, &[]).await
}

pub async fn status(server: &TestServer, line: &str) -> u16 {
    get(server, line).await.status().as_u16()
}

/// The body of a 200.
pub async fn text(server: &TestServer, line: &str) -> String {
    let response = get(server, line).await;
    assert_eq!(response.status(), 200, "{line}");
    brief(&response).1.into()
}

pub fn brief(response: &Response) -> (u16, &str) {
    (response.status().as_u16(), str::from_utf8(response.body()).unwrap())
}

pub fn etag(response: &Response) -> String {
    response.header("etag").unwrap().into()
}

/// Text that compresses well, and in which every offset looks different.
pub fn prose(len: usize) -> String {
    (0..).flat_map(|line| format!("line {line}\n").into_bytes()).take(len).map(char::from).collect()
}
