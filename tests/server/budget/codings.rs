//! Decoders, what they decode to, and encoders.

use futures_util::future::join_all;
use zerohttp::coding::{self, Coding, Encoder, Level};
use zerohttp::handlers::Compress;
use zerohttp::{Handler, Result, streaming};

use super::forms::{URLENCODED, field, read_form};
use super::*;

/// A request whose body is encoded as a stream, so that it names its encoder's whole window.
fn coded(coding: Coding, fields: &str, body: &[u8]) -> Vec<u8> {
    let (mut encoder, mut packed) = (Encoder::new(coding, Level::Default), Vec::new());
    encoder.write(body, &mut packed);
    encoder.flush(&mut packed);
    encoder.finish(&mut packed);
    sized("/", &format!("{fields}Content-Encoding: {coding}\r\n"), &packed)
}

async fn decode(ctx: &mut RequestCtx) -> Result {
    if ctx.request.path() == "/hold" {
        return measure.handle(ctx).await;
    }
    let is_whole = ctx.read_decoded_body().await?.iter().all(|&byte| byte == b'x');
    let (request, used) = (&ctx.request, ctx.server_stats().memory_used as usize);
    assert!(is_whole && request.content_coding() == Ok(Coding::Identity));
    assert_eq!(request.content_length(), request.body_len());
    assert!(used >= request.body().len() || request.body().len() <= 64 * KIB);
    measure.handle(ctx).await
}

#[test]
fn a_body_is_decoded_into_the_request_within_its_limit() {
    in_each_setup(async |setup| {
        for server in [Server::new(streaming(decode)), Server::new(decode)] {
            let server = setup.serve(server.max_body_size(MIB as u64));
            for &coding in [Coding::Identity].iter().chain(Coding::ALL) {
                for len in [0, 100, 64 * KIB, 64 * KIB + 1, MIB] {
                    let answer = server.ask(coded(coding, "", &vec![b'x'; len])).await;
                    assert_eq!(answer.brief(), (200, &*len.to_string()), "{coding}");
                }
                assert_eq!(
                    try_ask(&server, &coded(coding, "", &vec![b'x'; MIB + 1])).await.status,
                    413
                );
                assert_all_given_back(&server).await;
            }
        }
    });
}

#[test]
fn a_few_bytes_that_decode_to_many_wait_but_a_small_body_does_not() {
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(streaming(decode))));
        let _holders = exhaust(&server).await;
        for &coding in Coding::ALL {
            assert_refused(&server.ask(coded(coding, "", &vec![b'x'; MIB])).await);

            let request = coded(coding, "", &[b'x'; 64 * KIB]);
            let (most, last) = request.split_at(request.len() - 3);
            let mut peer = server.send(most).await;
            assert!(is_silent(&mut peer).await);
            peer.send(last).await;
            assert_eq!(peer.answer().await.brief(), (200, "65536"), "{coding}");
        }
    });
}

#[test]
fn unfinished_coded_forms_stay_within_the_budget_with_their_windows() {
    in_each_setup(async |setup| {
        let budget = 16 * MIB as u64;
        let server = setup.serve(Server::new(streaming(read_form)).memory_budget(budget));
        let (mut encoder, mut packed) = (Encoder::new(Coding::Brotli, Level::Default), Vec::new());
        encoder.write(&field(MIB), &mut packed);
        encoder.flush(&mut packed);
        let head =
            post("/", &format!("{URLENCODED}Content-Encoding: br\r\nTransfer-Encoding: chunked"));
        let request = [format!("{head}{:x}\r\n", packed.len()).as_bytes(), &packed].concat();

        let peers = join_all((0..30).map(|_| server.send(&request))).await;
        settle().await;
        let stats = server.stats();
        assert!(
            stats.memory_used <= budget + 8 * MIB as u64 && stats.memory_waiting > 20,
            "{stats:?}"
        );
        for mut peer in peers {
            assert!(matches!(peer.answer().await.status, 408 | 503));
        }
        assert_all_given_back(&server).await;
    });
}

#[test]
fn a_coded_stream_may_trickle_but_a_coded_form_may_not() {
    async fn read(ctx: &mut RequestCtx) -> Result {
        if ctx.request.path() == "/form" {
            return read_form(ctx).await;
        }
        tokio::io::copy_buf(&mut ctx.decoded_body_reader()?, &mut tokio::io::sink()).await?;
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(read)));
        let fields = format!("{URLENCODED}Content-Encoding: br\r\nTransfer-Encoding: chunked");
        for (target, status) in [("/stream", 200), ("/form", 408)] {
            let mut peer = server.send(post(target, &fields)).await;
            let mut encoder = Encoder::new(Coding::Brotli, Level::Default);
            for is_last in [false, false, true] {
                let mut packed = Vec::new();
                encoder.write(b"a=1&", &mut packed);
                if is_last {
                    encoder.finish(&mut packed)
                } else {
                    encoder.flush(&mut packed)
                }
                let size = format!("{:x}\r\n", packed.len());
                let end = if is_last { "\r\n0\r\n\r\n" } else { "\r\n" };
                _ = peer
                    .stream
                    .write_all(&[size.as_bytes(), &packed, end.as_bytes()].concat())
                    .await;
                sleep(secs(16)).await;
            }
            assert_eq!(peer.answer().await.status, status, "{target}");
        }
    });
}

const LINE: &str = "a line that is worth compressing\n";

async fn lines(ctx: &mut RequestCtx) -> Result {
    match ctx.request.query("lines") {
        Some(lines) => _ = ctx.response.set_body(LINE.repeat(lines.parse()?)),
        None => {
            ctx.stream().await?.write_all(LINE).await?;
            sleep(secs(10)).await;
        }
    }
    Ok(())
}

#[test]
fn streams_are_sent_plain_while_there_is_no_room_for_an_encoder() {
    in_each_setup(async |setup| {
        for &coding in Coding::ALL {
            let server =
                setup.serve(Server::new(Compress::new(lines)).memory_budget(4 * MIB as u64));
            let accepting = [("Accept-Encoding", coding.as_str())];
            let streams = join_all((0..20).map(|_| server.call("/", &accepting)));
            let meanwhile = async {
                settle().await;
                assert!((1..=2 * MIB as u64).contains(&server.stats().memory_used));
                // A body of up to 2 MiB is compressed in one go, and needs nothing of the budget.
                for target in ["/?lines=100", "/?lines=20000"] {
                    assert_eq!(server.call(target, &accepting).await.content_coding(), Ok(coding));
                }
                let large = server.call("/?lines=64000", &accepting).await;
                assert_eq!(large.content_coding(), Ok(Coding::Identity));
            };
            let (streams, ()) = tokio::join!(streams, meanwhile);

            let mut plain = 0;
            for response in streams {
                let (coding, mut body) = (response.content_coding().unwrap(), Vec::new());
                coding::decode(coding, 1000, response.body(), &mut body).unwrap();
                assert_eq!(
                    (&*body, response.header("vary")),
                    (LINE.as_bytes(), Some("Accept-Encoding"))
                );
                plain += u64::from(coding == Coding::Identity);
            }
            assert!((1..20).contains(&plain), "{coding}: {plain}");
            assert_eq!(server.stats().compressions_skipped, plain + 1);
            assert_all_given_back(&server).await;
            assert_eq!(server.call("/", &accepting).await.content_coding(), Ok(coding));
        }
    });
}
