//! Calls that wait on a thread which then blocks must not hold up those of other threads.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::sleep;
use zerohttp::client::{ClientBuilder, HostClient, PipelineClient};
use zerohttp::{Client, Method, Response, Server};

use crate::support::*;

/// Starts ten calls on a new thread, which then blocks. The result lets it go on, and says how many
/// of them succeeded.
fn call_and_block(client: &Client, url: &str) -> impl AsyncFnOnce() -> usize + use<> {
    let client = client.clone();
    let url = url.to_owned();
    start_and_block(async move {
        let calls = join_all((0..10).map(|_| client.get(&url).into_future()));
        calls.await.iter().flatten().count()
    })
}

fn start_and_block<F>(calls: F) -> impl AsyncFnOnce() -> usize
where
    F: Future<Output = usize> + Send + 'static,
{
    let (blocks, has_blocked) = mpsc::channel();
    let (resume, resumed) = mpsc::channel();
    let (done, outcome) = tokio::sync::oneshot::channel();
    thread::spawn(move || {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut calls = calls.boxed();
            assert!(tokio::time::timeout(Duration::from_millis(50), &mut calls).await.is_err());
            blocks.send(()).unwrap();
            if resumed.recv().is_ok() {
                _ = done.send(calls.await);
            }
        });
    });
    has_blocked.recv().unwrap();
    async move || {
        resume.send(()).unwrap();
        outcome.await.unwrap()
    }
}

/// A client whose dials wait until the gate is opened.
fn gated(builder: ClientBuilder) -> (Client, watch::Sender<bool>) {
    let (gate, is_open) = watch::channel(false);
    let builder = builder.timeout(secs(20)).dialer(move |to| {
        let mut is_open = is_open.clone();
        async move {
            _ = is_open.wait_for(|is_open| *is_open).await;
            TcpStream::connect(("127.0.0.1", to.port())).await
        }
    });
    (builder.build(), gate)
}

/// Queues a blocked thread's calls, and then makes room by `finish_first`. Later calls get through, and so do
/// the thread's once it goes on.
async fn assert_others_pass(client: &Client, url: &str, finish_first: impl Future<Output = ()>) {
    let resume = call_and_block(client, url);
    finish_first.await;
    let calls = join_all((0..5).map(|_| client.get(url).into_future())).await;
    assert_eq!(calls.iter().flatten().count(), 5);
    assert_eq!(resume().await, 10);
}

/// One call takes all that `builder` allows, and a blocked thread's calls are next in line.
async fn passes_blocked_waiters(builder: ClientBuilder) {
    let server = Server::new(echo).workers(1).start("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", server.local_addr());
    let (client, gate) = gated(builder);
    let mut first = client.get(&url).into_future().boxed();
    assert!(tokio::time::timeout(Duration::from_millis(10), &mut first).await.is_err());
    assert_others_pass(&client, &url, async {
        gate.send_replace(true);
        first.await.unwrap();
    })
    .await;
    assert_eq!(client.stats().calls_waiting, 0);
}

#[tokio::test]
async fn they_keep_no_connection() {
    passes_blocked_waiters(Client::builder().max_connections_per_origin(1)).await;
}

#[tokio::test]
async fn they_keep_no_permit_to_dial() {
    passes_blocked_waiters(Client::builder().max_concurrent_dials(1)).await;
}

#[cfg(feature = "http2")]
#[tokio::test]
async fn they_do_not_keep_the_front_of_the_queue_for_streams() {
    let server = Server::new(echo)
        .http2(zerohttp::Http2Settings::new())
        .workers(1)
        .start("127.0.0.1:0")
        .unwrap();
    let url = format!("http://{}/", server.local_addr());
    let settings = zerohttp::Http2Settings::new().max_concurrent_streams(1);
    let builder = Client::builder().http2_prior_knowledge(settings);
    let (client, gate) = gated(builder.max_connections_per_origin(1));
    let mut first = client.get(&url).into_future().boxed();
    assert!((&mut first).now_or_never().is_none());
    assert_others_pass(&client, &url, async {
        gate.send_replace(true);
        first.await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn they_keep_no_room_in_a_pipeline() {
    let server = Server::new(echo).workers(1).start("127.0.0.1:0").unwrap();
    let host = HostClient::new(server.local_addr().to_string().as_str()).unwrap();
    let client = PipelineClient::builder(host).max_pending(1).build().with_timeout(secs(20));
    let call = move || {
        let client = client.clone();
        async move {
            let sent = client.send(&request(Method::GET, "/"), &mut Response::new()).await;
            usize::from(sent.is_ok())
        }
    };
    let mut first = call().boxed();
    assert!((&mut first).now_or_never().is_none());
    let resume = start_and_block(call());
    assert_eq!((first.await, call().await, resume().await), (1, 1, 1));
}

#[tokio::test]
async fn another_thread_takes_over_the_lookup_of_a_name() {
    let server = Server::new(echo).workers(1).start("127.0.0.1:0").unwrap();
    let address = server.local_addr();
    let answers = Arc::new(AtomicBool::new(false));
    let does_answer = Arc::clone(&answers);
    let client = Client::builder().resolver(move |_| {
        let does_answer = does_answer.load(SeqCst);
        async move { if does_answer { Ok(vec![address]) } else { pending().await } }
    });
    let client = client.build();
    let _blocked = call_and_block(&client, "http://a.test/");
    answers.store(true, SeqCst);
    assert_eq!(text(client.get("http://a.test/").await), "/");
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_not_polled_keep_one_connection_each() {
    let client = answering(|_| ok("x")).0.max_connections_per_origin(2).build();
    let mut calls = [(); 3].map(|()| client.get("http://a/").into_future().boxed());
    for call in &mut calls {
        assert!(call.now_or_never().is_none());
    }
    let [first, second, _forgotten] = calls;
    join_all([first, second]).await;
    sleep(secs(1)).await;
    assert_eq!(text(client.get("http://a/").await), "x");
}
