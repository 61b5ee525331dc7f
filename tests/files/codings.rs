//! Files in a content coding: siblings on disk, and copies made in memory.

use std::fs;
use std::time::Duration;

use zerohttp::coding::{Coding, Level, encode};
use zerohttp::handlers::{Compress, Files, send_file};
use zerohttp::{Handler, RequestCtx, Response};

use crate::support::*;

const GZIP: (&str, &str) = ("Accept-Encoding", "gzip");

fn coding(response: &Response) -> Option<&str> {
    response.header("content-encoding")
}

#[test]
fn each_coding_has_its_own_tag_and_nothing_is_written() {
    in_each_setup(async |setup| {
        let (small, large) = (prose(10_000), prose(200_000));
        let site = Site::new(&[("small.txt", &small), ("large.txt", &large)]);
        let embedded =
            Files::embedded([("small.txt", small.clone()), ("large.txt", large.clone())]);
        for files in [site.files(), embedded] {
            let server = setup.serve_handler(files.compress(Level::Fastest));
            for (target, content) in [("/small.txt", &small), ("/large.txt", &large)] {
                let mut tags = Vec::new();
                for &wanted in Coding::ALL.iter().chain(&[Coding::Identity]) {
                    let accept = ("Accept-Encoding", wanted.as_str());
                    let response = server.call(target, &[accept]).await;
                    assert_eq!(response.content_coding(), Ok(wanted));
                    assert!(*decoded(&response) == *content.as_bytes());
                    assert_eq!(response.header("vary"), Some("Accept-Encoding"));
                    let tag = etag(&response);
                    let again = server.call(target, &[accept, ("If-None-Match", &tag)]).await;
                    assert_eq!(
                        (brief(&again).0, again.header("vary")),
                        (304, Some("Accept-Encoding"))
                    );
                    assert!(!tags.contains(&tag));
                    tags.push(tag);
                }
            }
        }
        assert_eq!(fs::read_dir(site.root()).unwrap().count(), 2);
    });
}

#[test]
fn a_range_is_of_plain_bytes_whoever_compresses() {
    in_each_setup(async |setup| {
        let content = prose(10_000);
        let site = Site::new(&[("a.txt", &content)]);
        let by_files = site.serve(setup, |files| files.compress(Level::Default));
        for server in [by_files, setup.serve_handler(Compress::new(site.files()))] {
            let range = ("Range", "bytes=100-1099");
            let part = server.call("/a.txt", &[GZIP, range]).await;
            assert_eq!((brief(&part), coding(&part)), ((206, &content[100..1100]), None));
            assert_eq!(part.header("vary"), Some("Accept-Encoding"));

            let coded = server.call("/a.txt", &[GZIP]).await;
            assert_eq!((coding(&coded), coded.header("accept-ranges")), (Some("gzip"), None));
            let resumed = server.call("/a.txt", &[GZIP, range, ("If-Range", &etag(&coded))]).await;
            assert_eq!(resumed.status(), 200);
            for accepted in ["gzip", "identity"] {
                let fields = [("Accept-Encoding", accepted), range, ("If-Range", DATE)];
                assert_eq!(server.call("/a.txt", &fields).await.status(), 200);
            }
            let known = server.call("/a.txt", &[GZIP, ("If-None-Match", &etag(&coded))]).await;
            assert_eq!((brief(&known).0, etag(&known)), (304, etag(&coded)));
            assert_eq!(known.header("vary"), Some("Accept-Encoding"));
        }
    });
}

#[test]
fn a_sibling_is_preferred_unless_it_is_older() {
    in_each_setup(async |setup| {
        let content = prose(1000);
        let files =
            [("a.css", &*content), ("a.css.gz", "G"), ("a.css.br", "B"), ("a.css.zst", "Z")];
        let site = Site::new(&files);
        site.date("a.css.br", SECONDS - 1);
        let server = site.serve(setup, |files| files.precompressed(true));
        let cases = [
            ("gzip, br, zstd", Some("zstd"), "Z"),
            ("gzip, zstd;q=0.9", Some("gzip"), "G"),
            ("br", None, &content),
            ("gzip;q=0", None, &content),
            ("gzip;q=0.5, identity", None, &content),
        ];
        for (accepted, expected, body) in cases {
            let response = server.call("/a.css", &[("Accept-Encoding", accepted)]).await;
            assert_eq!((coding(&response), brief(&response).1), (expected, body), "{accepted}");
            assert_eq!(response.content_type(), Some("text/css; charset=utf-8"));
        }
        let server = site.serve(setup, |files| files.precompressed(true).compress(Level::Default));
        assert_eq!(server.call("/a.css", &[("Accept-Encoding", "br, gzip")]).await.body(), b"G");
        let made = server.call("/a.css", &[("Accept-Encoding", "br")]).await;
        assert_eq!((coding(&made), &*decoded(&made)), (Some("br"), content.as_bytes()));
        assert_eq!(fs::read(site.path("a.css.br")).unwrap(), b"B");

        assert_eq!(coding(&site.serve(setup, |files| files).call("/a.css", &[GZIP]).await), None);
        assert_eq!(coding(&server.call("/a.css.gz", &[GZIP]).await), None);
    });
}

#[test]
fn a_date_does_not_resume_a_file_that_has_a_sibling() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("a.bin", "plain"), ("a.bin.gz", "G")]);
        let server = site.serve(setup, |files| files.precompressed(true));
        let resumed = server.call("/a.bin", &[("Range", "bytes=1-"), ("If-Range", DATE)]).await;
        assert_eq!(brief(&resumed), (200, "plain"));
    });
}

#[test]
fn a_gzipped_svg_says_so_and_is_not_coded_again() {
    in_each_setup(async |setup| {
        for len in [10, 1000, 100_000] {
            // Stored as it is, so that another coding would shrink it.
            let mut stored = Vec::new();
            encode(Coding::Gzip, Level::Exact(0), prose(len).as_bytes(), &mut stored);
            let site = Site::new(&[("logo.svgz.br", "B"), ("plain.svgz", "<svg/>")]);
            site.write("logo.svgz", &stored);
            let root = site.root();
            let servers = [
                site.serve(setup, |files| files.precompressed(true).compress(Level::Fastest)),
                setup.serve_handler(Compress::new(site.files())),
                setup.serve_handler(async move |ctx: &mut RequestCtx| {
                    let path = root.join(&ctx.request.path()[1..]);
                    send_file(ctx, path).await
                }),
            ];
            for server in servers {
                for accepted in ["gzip, br", "br", "identity"] {
                    let accept = ("Accept-Encoding", accepted);
                    let whole = server.call("/logo.svgz", &[accept]).await;
                    let resume = [accept, ("Range", "bytes=5-"), ("If-Range", &etag(&whole))];
                    let rest = server.call("/logo.svgz", &resume).await;
                    assert!(whole.body() == stored && rest.body() == &stored[5..]);
                    for response in [&whole, &rest] {
                        let described = (response.content_type(), coding(response));
                        assert_eq!(described, (Some("image/svg+xml"), Some("gzip")));
                    }
                }
                let outside = server.call("/logo.svgz", &[("Range", "bytes=999999-")]).await;
                assert_eq!((brief(&outside).0, coding(&outside)), (416, None));
                assert_eq!(coding(&server.get("/plain.svgz").await), None);
            }
        }
    });
}

#[test]
fn the_type_and_the_coding_that_a_handler_has_set_stay_true() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("a.txt", &prose(1000))]);
        site.write("logo.svgz", b"\x1f\x8b\x08");
        let files = site.files().compress(Level::Fastest);
        let server = setup.serve_handler(async move |ctx: &mut RequestCtx| {
            match ctx.request.path() {
                "/a.txt" => ctx.response.set_header("Content-Encoding", "own"),
                _ => ctx.response.set_content_type("application/gzip"),
            };
            files.handle(ctx).await
        });
        let own = server.call("/a.txt", &[GZIP]).await;
        assert_eq!((coding(&own), brief(&own).1), (Some("own"), &*prose(1000)));
        assert_eq!(coding(&server.call("/logo.svgz", &[GZIP]).await), None);
    });
}

#[test]
fn what_is_not_worth_compressing_or_has_no_room_is_sent_plain() {
    in_each_setup(async |setup| {
        let (text, long) = (prose(5000), prose(5001));
        let site =
            Site::new(&[("a.txt", &text), ("a.png", &text), ("long.txt", &long), ("b.txt", "b")]);
        let noise =
            std::iter::successors(Some(7_u64), |it| Some(it.wrapping_mul(0x5851_f42d_4c95_7f2d)));
        site.write("noise.txt", Vec::from_iter(noise.take(5000).map(|it| (it >> 56) as u8)));
        let server =
            site.serve(setup, |files| files.compress(Level::Default).max_compress_size(5000));
        assert_eq!(coding(&server.call("/a.txt", &[GZIP]).await), Some("gzip"));
        for target in ["/a.png", "/long.txt", "/b.txt", "/noise.txt", "/noise.txt"] {
            assert_eq!(coding(&server.call(target, &[GZIP]).await), None, "{target}");
        }
        let server = site.serve(setup, |files| files.compress(Level::Default).max_cache_size(0));
        assert_eq!(brief(&server.call("/a.txt", &[GZIP]).await), (200, &*text));
    });
}

#[test]
fn a_compressed_copy_follows_its_file() {
    in_each_setup(async |setup| {
        let site = Site::new(&[]);
        let server = site.serve(setup, |files| files.compress(Level::Fastest));
        for len in [1000, 1001, 1001, 100_000, 100_001] {
            site.write("a.txt", prose(len));
            tokio::time::advance(Duration::from_secs(1)).await;
            let together = [(); 4].map(|()| server.call("/a.txt", &[GZIP]));
            for response in futures_util::future::join_all(together).await {
                assert_eq!(coding(&response), Some("gzip"));
                assert!(*decoded(&response) == *prose(len).as_bytes());
            }
        }
    });
}
