//! The server over HTTP/2. Whatever frames a client sends, and wherever the reads end:
//! - what a handler sees reads the same when it is written as HTTP/1.1;
//! - each response is well formed, within the windows, and that of its own stream;
//! - a whole request is answered, unless a frame says why not;
//! - memory stays bounded, and everything is given back.

#![no_main]

use std::collections::BTreeMap;

use zerohttp::{Error, Http2Settings, Request, RequestCtx, Result, Server, StatusCode, streaming};
use zerohttp_fuzz::frames::{self, GOAWAY, NO_SETTINGS, PREFACE, SETTINGS, Sent};
use zerohttp_fuzz::{Case, Cuts, Script, oracle, run_paused, within_memory};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let input = frames::expand(case.bytes);
    let (requests, _) = frames::streams(&input);
    for cuts in [Cuts::NONE, case.cuts.for_len(input.len())] {
        let output = within_memory(512 * 1024 + 16 * input.len() + 4096 * requests.len(), || {
            serve(case, &input, cuts)
        });
        let responses = frames::own_streams(&output, &input);
        responses.iter().for_each(|(id, response)| check(&requests[id], response));
        check_all_are_answered(&input, &output, &responses);
    }
});

/// The first letter of the path picks a way to answer. Most echo the body.
async fn answer(ctx: &mut RequestCtx) -> Result {
    assert!(ctx.response.headers().is_empty() && ctx.request.trailers().is_empty());
    check_as_http1(&ctx.request);
    ctx.response.set_header("Target", ctx.request.target());
    match ctx.request.path().as_bytes().get(1) {
        Some(b'u') => _ = ctx.response.set_status(StatusCode::ACCEPTED).set_body("unread"),
        Some(b'e') => return Err(Error::from_status(StatusCode::FORBIDDEN)),
        Some(b'l') => _ = ctx.response.set_status(StatusCode::CREATED).set_body([b'l'; 20_000]),
        Some(b's') => {
            let (mut reader, mut writer) = (ctx.body_reader(), ctx.stream().await?);
            while let Some(chunk) = reader.chunk().await? {
                writer.write_all(chunk).await?;
            }
            ctx.response.trailers_mut().clone_from(reader.trailers());
        }
        Some(b'd') => {
            let body = ctx.read_body().await?.to_vec();
            ctx.detach(async move |reply| {
                tokio::task::yield_now().await;
                reply.response().set_body(body);
                Ok(())
            });
        }
        _ => {
            let len = ctx.read_body().await?.len();
            let declared = ctx.request.header("content-length");
            assert!(declared.is_none_or(|declared| declared.parse() == Ok(len)));
            ctx.response.set_body(ctx.request.body());
        }
    }
    Ok(())
}

fn check_as_http1(request: &Request) {
    // httparse wants a target to be UTF-8.
    let target = String::from_utf8_lossy(request.target());
    let mut head = format!("{} {target} HTTP/1.1\r\n", request.method()).into_bytes();
    let fields: Vec<(Vec<u8>, Vec<u8>)> =
        request.headers().iter().map(|(name, value)| (name.into(), value.into())).collect();
    for (name, value) in &fields {
        head.extend([name, &b": "[..], value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    let mut rest = &head[..];
    let read = oracle::request(&mut rest).expect("the head is not one of HTTP/1.1");
    assert_eq!((&read.fields, rest), (&fields, &[][..]));
    let count = |name: &str| fields.iter().filter(|it| it.0 == name.as_bytes()).count();
    assert_eq!(["host", "transfer-encoding", "connection", "upgrade"].map(count), [1, 0, 0, 0]);
    assert!(count("content-length") <= 1);
}

fn serve(case: Case<'_>, input: &[u8], cuts: Cuts) -> Vec<u8> {
    let (limits, mut settings) = (case.head_limits(), Http2Settings::new());
    if case.knob % 4 == 3 {
        settings = settings.max_concurrent_streams(2).max_continuation_frames(1).max_resets(3);
        settings = settings.max_control_frames(8).max_queued_replies(4);
    }
    let server = Server::new(streaming(answer))
        .http2(settings)
        // A plain port reads the preface as a head.
        .max_head_size(limits.max_size.max(PREFACE.len()))
        .max_header_fields(limits.max_fields)
        .max_body_size(if case.knob % 4 == 2 { 20 } else { 1 << 20 })
        .max_drain_size(16)
        .send_date(false);
    let stream = Script::new(&[PREFACE, NO_SETTINGS, input].concat(), cuts);
    let output = stream.output();
    let stats = run_paused(async {
        let server = server.into_local();
        server.serve_connection(stream).await;
        server.stats()
    });
    assert_eq!((stats.connections_open, stats.contexts_busy, stats.panics), (0, 0, 0));
    output.lock().unwrap().clone()
}

fn check(request: &Sent, response: &Sent) {
    if let (Some(target), Some(path)) = (response.field("target"), request.field(":path")) {
        assert_eq!(target, path, "the response is another stream's");
    }
    let has_body = request.field(":method") != Some(b"HEAD");
    if response.has_ended && has_body {
        let length = response.field("content-length");
        assert!(length.is_none_or(|it| it == response.body.len().to_string().as_bytes()));
    }
    if response.has_ended && has_body && response.field(":status") == Some(b"200") {
        assert!(request.has_ended && response.body == request.body, "the echo differs");
    }
}

fn check_all_are_answered(input: &[u8], output: &[u8], responses: &BTreeMap<u32, Sent>) {
    let is_excused = frames::split(output).any(|it| it.kind == GOAWAY && it.word(4) != Some(0))
        || frames::split(input).any(|it| matches!(it.kind, SETTINGS | GOAWAY));
    for (id, request) in frames::streams(input).0 {
        if request.has_ended && !request.is_reset && !request.blocks.is_empty() && !is_excused {
            let response = responses.get(&id);
            let is_settled = response.is_some_and(|it| it.has_ended || it.is_reset);
            // A lower id than an earlier one may belong to a stream that has been reset.
            assert!(is_settled || responses.range(id + 1..).any(|it| it.1.is_reset), "stream {id}");
        }
    }
}
