//! The client over HTTP/2. Whatever frames a server sends to three calls, and wherever the reads end:
//! - each call gets the whole response that a second reading finds on its stream, or an error;
//! - all that the client writes is well formed, and within the windows;
//! - memory stays bounded, and every stream is given back.
//!
//! Each connection that is dialled plays the input from its start.

#![no_main]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use zerohttp::client::{Error, HostClient};
use zerohttp::{Client, Http2Settings, Method, Request, Response};
use zerohttp_fuzz::frames::{self, NO_SETTINGS, PREFACE};
use zerohttp_fuzz::{Case, Cuts, Output, oracle, run_paused_within, within_memory};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let input: Arc<[u8]> = frames::expand(case.bytes).into();
    let (answers, _) = frames::streams(&input);
    for cuts in [Cuts::NONE, case.cuts.for_len(input.len())] {
        let (responses, outputs) = within_memory(16 << 20, || {
            run_paused_within(RESEND_PAUSES, three_calls(case, &input, cuts))
        });
        let read = |output: &Output| {
            frames::own_streams(output.lock().unwrap().strip_prefix(PREFACE).unwrap(), &input)
        };
        let requests: Vec<_> = outputs.iter().flat_map(read).collect();
        for (path, response) in PATHS.iter().zip(responses) {
            let Some(response) = response else { continue };
            let own = requests.iter().filter(|(_, it)| it.field(":path") == Some(path.as_bytes()));
            let is_same = |answer: &frames::Sent| {
                answer.field(":status") == Some(response.status().as_str().as_bytes())
                    && answer.body == response.body()
                    && (answer.has_ended || response.body().is_empty())
            };
            assert!(own.filter_map(|(id, _)| answers.get(id)).any(is_same), "{response:?}");
            for (name, value) in response.headers().iter().chain(response.trailers().iter()) {
                assert!(oracle::is_token(name.as_bytes()) && name != "transfer-encoding");
                assert!(!value.iter().any(|byte| b"\0\r\n".contains(byte)));
            }
        }
    }
});

/// More than the client waits in all for a request that every connection refuses.
const RESEND_PAUSES: Duration = Duration::from_millis(1500);

// These are too short for the client to Huffman-code them, and it sends no `User-Agent`. loona-hpack
// builds its whole code table anew for each string that is so coded.
const HOST: &str = "o";
const BUFFERED: &str = "/b";
const STREAMED: &str = "/s";
const OPENED: &str = "/o";
const PATHS: [&str; 3] = [BUFFERED, STREAMED, OPENED];

async fn three_calls(
    case: Case<'_>,
    input: &Arc<[u8]>,
    cuts: Cuts,
) -> ([Option<Response>; 3], Vec<Output>) {
    let (limits, outputs) = (case.head_limits(), Arc::new(Mutex::new(Vec::new())));
    let (input, dialled) = (Arc::clone(input), Arc::clone(&outputs));
    let client = Client::builder()
        .http2_prior_knowledge(Http2Settings::new().max_window_size(0).max_control_frames(20))
        .user_agent("")
        .max_head_size(limits.max_size)
        .max_header_fields(limits.max_fields)
        .max_body_size(if case.knob % 8 == 7 { 20 } else { 1 << 20 })
        .dialer(move |_| {
            let ((near, far), output) = (tokio::io::duplex(1 << 17), Output::default());
            dialled.lock().unwrap().push(Arc::clone(&output));
            tokio::spawn(play(far, Arc::clone(&input), cuts, output));
            std::future::ready(Ok(near))
        });
    let client = client.build_host(HOST).unwrap();
    let [first, second, third] = PATHS.map(|path| call(&client, path, case.knob));
    let responses = tokio::join!(biased; first, second, third).into();
    assert_eq!(client.stats().pending(), 0);
    drop(client);
    tokio::time::sleep(Duration::from_millis(10)).await;
    (responses, std::mem::take(&mut outputs.lock().unwrap()))
}

async fn call(client: &HostClient, path: &str, knob: u8) -> Option<Response> {
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_uri(path).unwrap();
    match knob % 4 {
        1 => request.set_method(Method::HEAD),
        2 => request.set_method(Method::POST).set_body("a body"),
        3 => request.set_method(Method::PUT).set_body(vec![0; 40_000]),
        _ => &mut request,
    };
    let sent: Result<(), Error> = async {
        let mut download = match path {
            BUFFERED => return client.send(&mut request, &mut response).await,
            STREAMED => client.send_streaming(&mut request, &mut response).await?,
            _ => client.open(&request).await?.response(&mut response).await?,
        };
        download.read_body(&mut response).await
    }
    .await;
    assert!(sent.is_ok() || response.try_body().is_none_or(<[u8]>::is_empty));
    sent.ok().map(|()| response)
}

/// Sends its settings, and `input` once the client has nothing more to say. Then it closes.
async fn play(stream: DuplexStream, input: Arc<[u8]>, cuts: Cuts, output: Output) {
    let ((mut reader, mut writer), mut written) = (tokio::io::split(stream), Vec::new());
    let write = async {
        writer.write_all(NO_SETTINGS).await?;
        tokio::time::sleep(Duration::from_millis(1)).await;
        for piece in cuts.pieces(&input) {
            writer.write_all(piece).await?;
            tokio::task::yield_now().await;
        }
        writer.shutdown().await
    };
    _ = tokio::join!(biased; write, reader.read_to_end(&mut written));
    *output.lock().unwrap() = written;
}
