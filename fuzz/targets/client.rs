//! The whole client loop. Whatever a server sends, and wherever the reads end:
//! - every way of calling gets the response that a second reading finds, or an error;
//! - all that the client writes is well-formed, and no redirect takes credentials elsewhere;
//! - memory stays bounded, and every place in the pool is given back.
//!
//! Each connection that is dialled plays the input from its start.

#![no_main]

use std::sync::{Arc, Mutex};

use zerohttp::client::{ClientBuilder, CookieJar, Error, PipelineClient};
use zerohttp::{Client, Method, Request, Response};
use zerohttp_fuzz::oracle::{self, Message};
use zerohttp_fuzz::{Case, Cuts, Output, Script, run_paused, within_memory};

const ORIGIN: &str = "origin.test";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    within_memory(1024 * 1024 + 64 * data.len(), || {
        run_paused(async {
            let whole = calls(case, Cuts::NONE, Way::Buffered).await;
            let way = [Way::Buffered, Way::Streamed, Way::Opened, Way::Pipelined];
            let cut = calls(case, case.cuts, way[usize::from(case.knob / 4 % 4)]).await;
            assert_eq!(whole, cut);
            if whole.is_some_and(|first| first.start.starts_with(b"3")) {
                follow_redirects(case).await;
            }
        });
    });
});

#[derive(Clone, Copy)]
enum Way {
    Buffered,
    Streamed,
    Opened,
    Pipelined,
}

/// The host of each connection, and what has been written to it.
type Dialled = Arc<Mutex<Vec<(String, Output)>>>;

fn builder(case: Case<'_>, cuts: Cuts) -> (ClientBuilder, Dialled) {
    let (limits, input, dialled) = (case.head_limits(), case.bytes.to_vec(), Dialled::default());
    let log = Arc::clone(&dialled);
    let builder = Client::builder()
        .max_head_size(limits.max_size)
        .max_header_fields(limits.max_fields)
        .max_body_size(case.knob.into())
        .dialer(move |destination| {
            let stream = Script::new(&input, cuts);
            log.lock().unwrap().push((destination.host().to_owned(), stream.output()));
            std::future::ready(Ok(stream))
        });
    (builder, dialled)
}

fn request(case: Case<'_>) -> Request {
    let mut request = Request::new();
    request.set_uri(format!("http://{ORIGIN}/a/b?c")).unwrap();
    match case.knob % 4 {
        1 => request.set_method(Method::HEAD),
        2 => request.set_method(Method::POST).set_body("a body"),
        _ => &mut request,
    };
    request
}

/// Makes up to three calls, and returns the response to the first.
async fn calls(case: Case<'_>, cuts: Cuts, way: Way) -> Option<Message> {
    let (builder, dialled) = builder(case, cuts);
    let client = builder.build_host(ORIGIN).unwrap();
    let pipeline = PipelineClient::new(client.clone());
    let (mut request, mut response) = (request(case), Response::new());
    let (mut first, mut rest) = (None, None);
    for _ in 0..3 {
        let dials = dialled.lock().unwrap().len();
        let sent: Result<(), Error> = match way {
            Way::Buffered => client.send(&mut request, &mut response).await,
            Way::Pipelined => pipeline.send(&request, &mut response).await,
            Way::Streamed | Way::Opened => {
                let download = match way {
                    Way::Streamed => client.send_streaming(&mut request, &mut response).await,
                    _ => client.open(&request).await.unwrap().response(&mut response).await,
                };
                async { download?.read_body(&mut response).await }.await
            }
        };
        if sent.is_err() {
            assert!(response.try_body().is_none_or(<[u8]>::is_empty), "part of a body is left");
            break;
        }
        if dialled.lock().unwrap().len() > dials {
            rest = Some(case.bytes);
        }
        let ours = Message {
            start: response.status().as_str().into(),
            fields: response.headers().iter().map(|(n, v)| (n.into(), v.into())).collect(),
            body: Some(response.body().into()),
        };
        assert!(response.body().len() <= case.knob.into());
        rest = rest.and_then(|rest| compare(&ours, rest, request.method() != Method::HEAD));
        first.get_or_insert(ours);
    }
    tokio::task::yield_now().await;
    assert_eq!((client.stats().pending(), pipeline.pending()), (0, 0));
    first
}

/// Returns what follows the response, unless it is too sloppy for the second reading.
fn compare<'a>(ours: &Message, mut input: &'a [u8], may_have_body: bool) -> Option<&'a [u8]> {
    let mut responses = std::iter::from_fn(|| oracle::response(&mut input, may_have_body));
    let theirs = responses.find(|it| it.start[0] != b'1' || it.start == b"101")?;
    assert_eq!(ours.start, theirs.start);
    let is_plain = |(name, value): &(Vec<u8>, Vec<u8>)| match &name.to_ascii_lowercase()[..] {
        b"content-length" => value.iter().all(u8::is_ascii_digit),
        b"transfer-encoding" => value == b"chunked",
        _ => true,
    };
    theirs.fields.iter().all(is_plain).then(|| {
        assert_eq!(ours.body, theirs.body);
        input
    })
}

async fn follow_redirects(case: Case<'_>) {
    let (builder, dialled) = builder(case, Cuts::NONE);
    let client = builder.max_redirects(3).cookie_jar(CookieJar::new()).build();
    let mut request = request(case);
    request.set_header("Authorization", "secret");
    _ = client.send(&mut request, &mut Response::new()).await;

    for (host, output) in dialled.lock().unwrap().iter() {
        let mut output = &output.lock().unwrap()[..];
        while !output.is_empty() {
            let sent = oracle::request(&mut output).expect("a malformed request was sent");
            assert!(sent.body.is_some() && sent.field("host").is_some());
            assert!(host == ORIGIN || sent.field("authorization") != Some(b"secret"));
        }
    }
}
