//! `Compress` around a handler.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use zerohttp::coding::{self, Coding, Decoder, Level};
use zerohttp::handlers::Compress;
use zerohttp::server::BodyWriter;
use zerohttp::{RequestCtx, Result, StatusCode};

use crate::support::*;

const GZIP: (&str, &str) = ("Accept-Encoding", "gzip");
const PAUSE: Duration = Duration::from_secs(2);

/// Answers with the `len`, `status` and fields that the query names.
async fn as_told(ctx: &mut RequestCtx) {
    ctx.response.set_body(prose(2000));
    for (name, value) in ctx.request.uri().args().iter() {
        match name {
            "len" => ctx.response.set_body(prose(value.parse().unwrap())),
            "status" => ctx.response.set_status(value.parse::<StatusCode>().unwrap()),
            _ => ctx.response.set_header(name, value),
        };
    }
}

#[test]
fn the_clients_weights_choose_the_coding() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Compress::new(as_told));
        let cases = [
            ("gzip;q=0.8", Coding::Gzip),
            ("gzip,br", Coding::Brotli),
            ("br;q=0.5, deflate", Coding::Deflate),
            ("*", Coding::ALL[0]),
            ("gzip;q=0", Coding::Identity),
            ("gzip;q=0.5, identity", Coding::Identity),
            ("compress", Coding::Identity),
            ("", Coding::Identity),
        ];
        for (accepted, expected) in cases {
            let response = server.call("/", &[("Accept-Encoding", accepted)]).await;
            assert_eq!(response.content_coding(), Ok(expected), "{accepted}");
            assert_eq!(*decoded(&response), *prose(2000).as_bytes());
            assert_eq!(response.content_length(), response.body_len());
            assert_eq!(response.header("vary"), Some("Accept-Encoding"));
            let head = server.call("HEAD /", &[("Accept-Encoding", accepted)]).await;
            assert_eq!(
                (head.content_coding(), head.content_length()),
                (Ok(expected), response.body_len())
            );
        }
    });
}

#[test]
fn only_what_may_and_should_be_compressed_is() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Compress::new(as_told));
        let cases = [
            ("len=200", true),
            ("status=404", true),
            ("content-type=Application/Problem%2BJSON;+charset=utf-8", true),
            ("content-type=image/svg%2Bxml", true),
            ("content-type=application/x-ndjson", true),
            ("len=199", false),
            ("status=204", false),
            ("status=206", false),
            ("content-type=image/png", false),
            ("content-type=application/zip", false),
            ("content-type=text/event-stream", false),
            ("cache-control=public,+No-Transform", false),
            ("content-encoding=br", false),
            ("content-digest=sha-256=:x:", false),
        ];
        for (query, expected) in cases {
            let response = server.call(&format!("/?{query}"), &[GZIP]).await;
            assert_eq!(
                response.headers().has_token("content-encoding", "gzip"),
                expected,
                "{query}"
            );
        }
    });
}

#[test]
fn vary_is_added_to_and_a_strong_tag_is_weakened() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Compress::new(as_told));
        let cases: [(_, &[_]); 3] = [
            ("Origin", &["Origin", "Accept-Encoding"]),
            ("origin,accept-encoding", &["origin,accept-encoding"]),
            ("*", &["*"]),
        ];
        for (own, expected) in cases {
            let response = server.call(&format!("/?vary={own}"), &[GZIP]).await;
            assert_eq!(Vec::from_iter(response.headers().get_all("vary")), expected);
        }
        for tag in ["7".into(), "7".repeat(200)] {
            for own in [format!("%22{tag}%22"), format!("W/%22{tag}%22")] {
                let response = server.call(&format!("/?etag={own}"), &[GZIP]).await;
                assert_eq!(etag(&response), format!("W/\"{tag}\""));
            }
        }
        assert_eq!(etag(&server.get("/?etag=%227%22").await), "\"7\"");
    });
}

#[test]
fn the_settings_take_effect() {
    in_each_setup(async |setup| {
        let compress = Compress::new(as_told)
            .codings(&[Coding::Gzip, Coding::Deflate])
            .level_for(Coding::Gzip, Level::Exact(0))
            .level(Level::Best)
            .min_size(0)
            .media_types(|media_type| media_type == "image/png");
        let server = setup.serve_handler(compress);
        let cases =
            [("*", Coding::Gzip, Level::Exact(0)), ("br, deflate", Coding::Deflate, Level::Best)];
        for (accepted, coding, level) in cases {
            for len in [0, 5000] {
                let target = format!("/?content-type=image/png&len={len}");
                let mut expected = Vec::new();
                coding::encode(coding, level, prose(len).as_bytes(), &mut expected);
                assert_eq!(
                    server.call(&target, &[("Accept-Encoding", accepted)]).await.body(),
                    expected
                );
            }
        }
        assert_eq!(server.call("/", &[GZIP]).await.header("content-encoding"), None);
    });
}

#[test]
fn a_file_or_a_stream_of_any_length_turns_chunked() {
    in_each_setup(async |setup| {
        let content = prose(300_000);
        let site = Site::new(&[("a.txt", &content)]);
        let files = site.files();
        let server =
            setup.serve_handler(Compress::new(async move |ctx: &mut RequestCtx| -> Result {
                match ctx.request.path() {
                    "/file" => return files.send(ctx, "a.txt").await,
                    "/empty" => return Ok(_ = ctx.stream().await?),
                    _ => ctx.response.set_content_length(300_000),
                };
                Ok(ctx.stream().await?.write_all(prose(300_000)).await?)
            }));
        for (target, expected) in [("/file", &*content), ("/declared", &content), ("/empty", "")] {
            let response = server.call(target, &[GZIP]).await;
            assert_eq!(
                (response.content_coding(), response.content_length()),
                (Ok(Coding::Gzip), None)
            );
            assert!(*decoded(&response) == *expected.as_bytes(), "{target}");
        }
    });
}

async fn one_then_two(mut body: BodyWriter) -> Result {
    body.write_all("one").await?;
    sleep(PAUSE).await;
    Ok(body.write_all("two").await?)
}

async fn slow(ctx: &mut RequestCtx) -> Result {
    match ctx.request.path() {
        "/streamed" => one_then_two(ctx.stream().await?).await?,
        "/detached" => ctx.detach(async |reply| one_then_two(reply.stream().await?).await),
        _ => {
            let (mut writer, reader) = tokio::io::duplex(64);
            ctx.response.set_body_reader(reader, None);
            tokio::spawn(async move {
                writer.write_all(b"one").await?;
                sleep(PAUSE).await;
                writer.write_all(b"two").await
            });
        }
    }
    Ok(())
}

#[test]
fn the_first_piece_of_a_stream_decodes_before_the_second_is_made() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Compress::new(slow));
        for target in ["/streamed", "/detached", "/reader"] {
            for &coding in Coding::ALL {
                let (mut stream, start) = (server.dial(), Instant::now());
                // HTTP/1.0 gets the body without chunks around it.
                let request = format!("GET {target} HTTP/1.0\r\nAccept-Encoding: {coding}\r\n\r\n");
                let receive = async {
                    stream.write_all(request.as_bytes()).await.unwrap();
                    let (mut bytes, mut decoded) = (Vec::new(), Vec::new());
                    while !bytes.ends_with(b"\r\n\r\n") {
                        bytes.push(stream.read_u8().await.unwrap());
                    }
                    let mut decoder = Decoder::new(coding, 100);
                    while decoded != b"one" {
                        decoder.write(&[stream.read_u8().await.unwrap()], &mut decoded).unwrap();
                    }
                    assert!(start.elapsed() < PAUSE, "{target} in {coding}");
                    bytes.clear();
                    stream.read_to_end(&mut bytes).await.unwrap();
                    decoder.write(&bytes, &mut decoded).and_then(|()| decoder.finish()).unwrap();
                    decoded
                };
                assert_eq!(receive.await, b"onetwo");
            }
        }
    });
}

#[test]
fn a_page_that_another_site_asks_for_in_the_users_name_is_sent_plain() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Compress::new(as_told));
        let site = Site::new(&[("a.txt", &prose(2000))]);
        let files = setup.serve_handler(Compress::new(site.files()));
        let cookie = ("Cookie", "session=1");
        let cases = [
            ("cross-site", cookie, false),
            ("cross-site", ("Authorization", "Basic dTpw"), false),
            ("cross-site", ("Authorization", "Negotiate dTpw"), false),
            ("cross-site", ("Authorization", "bearer token"), true),
            ("cross-site", ("Accept", "*/*"), true),
            ("same-site", cookie, true),
            ("same-origin", cookie, true),
            ("none", cookie, true),
        ];
        for (from, field, is_coded) in cases {
            let fields = [GZIP, ("Sec-Fetch-Site", from), field];
            let page = server.call("/", &fields).await;
            assert_eq!(page.headers().contains("content-encoding"), is_coded, "{fields:?}");
            assert_eq!(page.headers().has_token("vary", "sec-fetch-site"), !is_coded);
            assert!(page.headers().has_token("vary", "accept-encoding"));
            let file = files.call("/a.txt", &fields).await;
            assert_eq!(file.header("content-encoding"), Some("gzip"));
            let tag = etag(&file);
            let again = [&fields[..], &[("If-None-Match", &*tag)]].concat();
            assert_eq!(etag(&files.call("/a.txt", &again).await), tag);
        }
    });
}

#[cfg(feature = "self-signed")]
#[test]
fn a_client_certificate_is_a_credential_that_another_site_can_have_sent() {
    over_http1(async |setup| {
        let [own, user] = ["localhost", "user"].map(certificate);
        let tls = zerohttp::server::Tls::builder()
            .add_certificate_pem(own.pem(), own.key_pem())
            .add_client_roots_pem(user.pem())
            .require_client_certificate(false);
        let server = zerohttp::Server::new(Compress::new(as_told));
        let server = setup.serve(server.tls(tls.build().unwrap()));
        let anonymous = client_of(&server, own.pem()).decompress(false).build();
        let known = client_of(&server, own.pem()).identity_pem(user.pem(), user.key_pem());
        let known = known.unwrap().decompress(false).build();
        for (client, from, is_coded) in [
            (&known, "cross-site", false),
            (&known, "same-origin", true),
            (&anonymous, "cross-site", true),
        ] {
            let call = client.get("https://localhost/").header(GZIP.0, GZIP.1);
            let page = call.header("Sec-Fetch-Site", from).await.unwrap();
            assert_eq!(page.headers().contains("content-encoding"), is_coded, "{from}");
            assert_eq!(page.headers().has_token("vary", "sec-fetch-site"), !is_coded);
        }
    });
}
