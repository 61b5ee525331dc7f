//! The whole server loop. Whatever a client sends, and wherever the reads end:
//! - handlers see the requests that a second reading finds, and no others;
//! - each request gets one well-formed response, its own, and nothing follows a close;
//! - a connection goes on if its head said so;
//! - memory stays bounded, and everything is given back.

#![no_main]

use std::sync::{Arc, Mutex};

use zerohttp::{Error, Method, RequestCtx, Result, Server, StatusCode, streaming};
use zerohttp_fuzz::oracle::{self, Message};
use zerohttp_fuzz::{Case, Cuts, Fields, Script, run_paused, within_memory};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let [whole, cut] = [Cuts::NONE, case.cuts].map(|cuts| {
        let (served, output) = within_memory(256 * 1024 + 64 * data.len(), || serve(case, cuts));
        let responses = check_responses(&served, &output);
        check_requests(&served, &responses, case.bytes);
        // Whether a chunked body that nobody reads keeps its connection depends on how much of it
        // has arrived. The head says which, and all that follows may differ.
        let is_settled = |(served, response): &(&Served, Message)| {
            !served.request.as_ref().is_some_and(is_chunked) || response.start == b"200"
        };
        served.iter().zip(responses).take_while(is_settled).map(|it| it.1).collect::<Vec<_>>()
    });
    assert_eq!(whole, cut);
});

/// A request, as the completion hook saw it.
struct Served {
    /// `None` if its head was refused.
    request: Option<Message>,
    may_have_body: bool,
    is_whole: bool,
}

/// The first letter of the path picks a way to answer. Most echo the body.
async fn answer(ctx: &mut RequestCtx) -> Result {
    assert!(ctx.response.headers().is_empty() && ctx.response.body().is_empty());
    assert!(ctx.request.trailers().is_empty());
    let number = ctx.request_number();
    ctx.response.headers_mut().set_display("Number", number);
    match ctx.request.path().as_bytes().get(1) {
        Some(b'u') => _ = ctx.response.set_status(StatusCode::ACCEPTED).set_body("unread"),
        Some(b'e') => return Err(Error::from_status(StatusCode::FORBIDDEN)),
        Some(b'n') => _ = ctx.response.set_status(StatusCode::NO_CONTENT).set_body("left out"),
        Some(b's') if ctx.request.version() != zerohttp::Version::HTTP_10 => {
            let (mut reader, mut writer) = (ctx.body_reader(), ctx.stream().await?);
            while let Some(chunk) = reader.chunk().await? {
                writer.write_all(chunk).await?;
            }
        }
        Some(b'd') => {
            let body = ctx.read_body().await?.to_vec();
            ctx.detach(async move |reply| {
                reply.response().set_body(body);
                Ok(())
            });
        }
        _ => {
            ctx.read_body().await?;
            ctx.response.set_body(ctx.request.body());
            let request = &ctx.request;
            let field = request.form().ok().and_then(|form| form.get("a"));
            let _: [_; 3] = [request.host(), request.cookie("a"), field];
        }
    }
    Ok(())
}

fn serve(case: Case<'_>, cuts: Cuts) -> (Vec<Served>, Vec<u8>) {
    let (log, limits) = (Arc::new(Mutex::new(Vec::new())), case.head_limits());
    let served = Arc::clone(&log);
    let server = Server::new(streaming(answer))
        .max_head_size(limits.max_size)
        .max_header_fields(limits.max_fields)
        .max_body_size(case.knob.into())
        .max_drain_size(16)
        .send_date(false)
        .on_complete(move |completion| {
            let request = completion.request();
            let is_success = completion.status().is_some_and(|status| status.is_success());
            let is_bodiless =
                |method| method == Method::HEAD || (method == Method::CONNECT && is_success);
            served.lock().unwrap().push(Served {
                request: request.map(|request| Message {
                    start: [request.method().as_str().as_bytes(), b" ", request.target()].concat(),
                    fields: request.headers().iter().map(|(n, v)| (n.into(), v.into())).collect(),
                    body: None,
                }),
                may_have_body: !request.is_some_and(|request| is_bodiless(request.method())),
                is_whole: completion.is_whole(),
            });
        });

    let stream = Script::new(case.bytes, cuts);
    let output = stream.output();
    let stats = run_paused(async {
        let server = server.into_local();
        server.serve_connection(stream).await;
        server.stats()
    });
    let (served, output) =
        (std::mem::take(&mut *log.lock().unwrap()), output.lock().unwrap().clone());
    assert_eq!((stats.connections_open, stats.contexts_busy, stats.panics), (0, 0, 0));
    assert_eq!((stats.requests, stats.bytes_written), (served.len() as u64, output.len() as u64));
    (served, output)
}

fn is_chunked(request: &Message) -> bool {
    request.field("transfer-encoding").is_some()
}

fn check_requests(served: &[Served], responses: &[Message], mut input: &[u8]) {
    for (index, (ours, response)) in served.iter().zip(responses).enumerate() {
        let (is_last, may_have_body) = (index + 1 == served.len(), ours.may_have_body);
        let Some(ours) = &ours.request else {
            return assert!(is_last, "served on after a refusal");
        };
        let line = input.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap();
        let Some(theirs) = oracle::request(&mut input) else {
            // We serve a target that is not UTF-8, and a minor version above 1.
            return assert!(
                str::from_utf8(line).is_err() || line.trim_ascii().last() > Some(&b'1')
            );
        };
        assert_eq!(ours.fields, as_received(&theirs, ours));
        // A whole URL as the target is cut down to its path and query.
        assert!(ours.start == theirs.start || theirs.start.contains(&b':'));
        assert!(theirs.body.is_some() || is_last, "served on after a broken body");
        let is_kept = response.field("connection") != Some(b"close") && response.body.is_some();
        // A streamed head has left before it can be known whether the chunks are sound.
        let is_foreseeable = !is_chunked(ours) || response.start != b"200";
        if is_kept && is_foreseeable && theirs.body.is_some() && !input.trim_ascii().is_empty() {
            assert!(!is_last, "closed though the head said that it would go on");
        }
        if response.start == b"200" && may_have_body && response.body.is_some() {
            assert_eq!(response.body, theirs.body, "the echo differs");
        }
    }
}

/// The fields of `sent` as a handler gets them: with no repeat of one that has a single value, and with
/// the target's host, if that has one, as `Host`.
fn as_received(sent: &Message, ours: &Message) -> Fields {
    let mut fields = Fields::new();
    for (name, value) in &sent.fields {
        let is_single = ["authorization", "content-length", "content-range", "content-type"]
            .into_iter()
            .find(|single| name.eq_ignore_ascii_case(single.as_bytes()));
        if let Some(single) = is_single
            && fields.iter().any(|(other, _)| other.eq_ignore_ascii_case(name))
        {
            assert_eq!(sent.field(single), Some(&value[..]), "two values were accepted");
            continue;
        }
        fields.push((name.clone(), value.clone()));
    }

    let target = sent.start.split(|&byte| byte == b' ').nth(1).unwrap();
    if !target.starts_with(b"/") && target != b"*" {
        let host = ours.field("host").expect("the target's host is not in the fields");
        // The port may have lost its leading zeros.
        let name = host.split(|&byte| byte == b':').next().unwrap();
        assert!(target.windows(name.len()).any(|it| it.eq_ignore_ascii_case(name)));
        if !sent.field("host").is_some_and(|it| it.eq_ignore_ascii_case(host)) {
            fields.retain(|(name, _)| !name.eq_ignore_ascii_case(b"host"));
            fields.push((b"Host".to_vec(), host.to_vec()));
        }
    }
    fields
}

fn check_responses(served: &[Served], mut output: &[u8]) -> Vec<Message> {
    let mut responses = Vec::new();
    for (index, served) in served.iter().enumerate() {
        let mut next = || oracle::response(&mut output, served.may_have_body).expect("no response");
        let response = Some(next()).filter(|it| it.start != b"100").unwrap_or_else(next);
        if served.request.is_some() {
            assert_eq!(response.field("number"), Some((index + 1).to_string().as_bytes()));
            assert_eq!(response.body.is_some(), served.is_whole);
        }
        if response.body.is_none() {
            output = &[];
        }
        assert!(response.field("connection") != Some(b"close") || output.is_empty());
        responses.push(response);
    }
    assert!(output.is_empty(), "a response without a request");
    responses
}
