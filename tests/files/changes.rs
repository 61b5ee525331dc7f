//! A file that changes while it is sent.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use tokio::io::AsyncReadExt;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

/// More than all buffers between the file and the client hold.
const LEN: usize = 12 << 20;

type Change = fn(&Site);

/// What happens to the file `a`, and whether its download is still whole.
const CHANGES: &[(&str, Change, bool)] = &[
    ("cp", |site| fs::write(site.path("a"), vec![b'b'; LEN]).unwrap(), false),
    ("cp of more", |site| fs::write(site.path("a"), vec![b'b'; LEN + 9]).unwrap(), false),
    #[cfg(unix)]
    ("cp with the same date", |site| site.write("a", vec![b'b'; LEN]), false),
    ("cp of more with the same ends", |site| site.write("a", with_other_middle(LEN + 9)), false),
    #[cfg(unix)]
    ("the same with the same size", |site| site.write("a", with_other_middle(LEN)), false),
    ("an append", |site| append(site, b"more"), true),
    ("mv", |site| fs::rename(site.path("a"), site.path("b")).unwrap(), true),
    ("mv over it", replace, true),
];

fn with_other_middle(len: usize) -> Vec<u8> {
    let mut bytes = vec![b'a'; len];
    bytes[4096..len - 4096].fill(b'b');
    bytes
}

fn append(site: &Site, bytes: &[u8]) {
    File::options().append(true).open(site.path("a")).unwrap().write_all(bytes).unwrap();
}

fn replace(site: &Site) {
    site.write("b", "another");
    fs::rename(site.path("b"), site.path("a")).unwrap();
}

fn large_site() -> Site {
    let site = Site::new(&[]);
    site.write("a", vec![b'a'; LEN]);
    site
}

/// Asks for `a`, calls `change` once the body has begun, and says whether that arrived whole.
async fn is_whole(mut client: RawClient<impl Io>, fields: &str, change: impl FnOnce()) -> bool {
    client.send(format!("GET /a HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{fields}\r\n")).await;
    let head = client.head().await;
    assert!(matches!(head.status, 200 | 206));
    let mut body = vec![client.stream.read_u8().await.unwrap()];
    // On a paused clock this lets the server read as far ahead as it will.
    tokio::time::sleep(Duration::from_millis(1)).await;
    change();
    _ = client.stream.read_to_end(&mut body).await;
    match head.field("content-length") {
        Some(len) => body.len().to_string() == len,
        None => body.ends_with(b"\r\n0\r\n\r\n"),
    }
}

#[test]
fn a_download_is_cut_if_its_bytes_change_and_only_then() {
    in_each_setup(async |setup| {
        for (name, change, expected) in CHANGES {
            let site = large_site();
            let server = site.serve(setup, |files| files);
            assert_eq!(is_whole(server.connect(), "", || change(&site)).await, *expected, "{name}");
        }
    });
}

#[tokio::test]
async fn so_is_one_by_sendfile_and_a_range() {
    for fields in ["", "Range: bytes=5-12000000\r\n"] {
        for (name, change, expected) in CHANGES {
            let site = large_site();
            let server = start_workers(1, Server::new(site.files()));
            let socket = tokio::net::TcpSocket::new_v4().unwrap();
            socket.set_recv_buffer_size(256 * 1024).unwrap();
            let client = RawClient::new(socket.connect(server.local_addr()).await.unwrap());
            assert_eq!(is_whole(client, fields, || change(&site)).await, *expected, "{name}");
        }
    }
}

#[cfg(all(feature = "self-signed", feature = "gzip"))]
#[test]
fn so_is_a_handlers_own_file_that_is_compressed_under_tls() {
    use zerohttp::{coding::Level, handlers::Compress};
    over_http1(async |setup| {
        let site = large_site();
        let path = site.path("a");
        let handler = Compress::new(async move |ctx: &mut RequestCtx| {
            ctx.response.set_body_file(File::open(&path).unwrap(), 0..LEN as u64);
        });
        let (tls, config) = localhost();
        let server = setup.serve(Server::new(handler.level(Level::Exact(0))).tls(tls));
        let client = RawClient::new(secure(&config, server.dial()).await);
        assert!(!is_whole(client, "Accept-Encoding: gzip\r\n", || CHANGES[0].1(&site)).await);
    });
}

#[tokio::test]
async fn a_version_that_leaves_in_one_call_is_not_sent_under_the_head_of_the_one_before() {
    // One that is copied, and one that goes by `sendfile`.
    for len in [5, 100_000] {
        let site = Site::new(&[("a", &"a".repeat(len))]);
        let files = site.files().max_memory_file_size(0);
        let server = start(Server::new(async move |ctx: &mut RequestCtx| {
            let sent = files.send(ctx, "a").await;
            fs::write(site.path("a"), "b".repeat(len + 1)).unwrap();
            sent
        }));
        let stream = tokio::net::TcpStream::connect(server.local_addr()).await.unwrap();
        assert!(Hyper::on(stream).await.try_get("/").await.is_err(), "{len}");
    }
}

#[test]
fn a_copy_that_is_under_way_does_not_pass_for_the_file() {
    over_http1(async |setup| {
        let site = large_site();
        // A date ahead stands for a write just now, however long this test takes to get going.
        let file = File::options().write(true).open(site.path("a")).unwrap();
        file.set_modified(SystemTime::now() + PATIENCE).unwrap();
        let server = site.serve(setup, |files| files);
        assert!(!is_whole(server.connect(), "", || append(&site, &vec![b'a'; LEN / 4])).await);
    });
}

#[test]
fn a_busy_log_may_grow_by_much_in_a_long_download() {
    over_http1(async |setup| {
        let site = large_site();
        let file = File::options().write(true).open(site.path("a")).unwrap();
        let began = SystemTime::now() + PATIENCE;
        file.set_modified(began).unwrap();
        let server = site.serve(setup, |files| files);
        let grow = || {
            let mut log = File::options().append(true).open(site.path("a")).unwrap();
            log.write_all(&vec![b'a'; LEN / 4]).unwrap();
            log.set_modified(began + secs(10)).unwrap();
        };
        assert!(is_whole(server.connect(), "", grow).await);
    });
}

#[test]
fn a_small_file_is_cached_only_once_it_has_been_left_alone() {
    over_http1(async |setup| {
        let site = Site::new(&[]);
        let server = site.serve(setup, |files| files);
        fs::write(site.path("a"), "text").unwrap();
        assert_eq!(server.text("/a").await, "text");
        let age = site.path("a").metadata().unwrap().modified().unwrap().elapsed().unwrap();
        assert!(age >= Duration::from_millis(20), "{age:?}");
    });
}
