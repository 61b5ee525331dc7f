//! The client waits for a server that is still reading an upload, however that shows in its credit.

use tokio::io::DuplexStream;
use tokio::time::sleep;
use zerohttp::testing::MemoryListener;
use zerohttp::{Client, Http2Settings, Method, Request, Response};

use crate::support::frames::*;
use crate::support::secs;

const INITIAL_WINDOW_SIZE: u16 = 4;

type Connection = Frames<DuplexStream>;

/// Uploads `len` bytes to a server that acts as told, and then has to end its response.
async fn upload(len: usize, act: impl AsyncFnOnce(&mut Connection)) {
    let mut listener = MemoryListener::new();
    let dialer = listener.dialer();
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new()).dialer(move |_| {
        let dialer = dialer.clone();
        async move { dialer.dial().await }
    });
    let (client, mut request) = (client.build_host("a").unwrap(), Request::new());
    let call = async {
        let mut exchange = client.open(request.set_method(Method::POST)).await?;
        exchange.upload().write_all(vec![0; len]).await?;
        let mut response = Response::new();
        exchange.response(&mut response).await?.read_body(&mut response).await
    };
    let serve = async {
        let greeting = [frame(SETTINGS, 0, 0, ""), credit(0, 1 << 30)].concat();
        let mut server = Frames::server(listener.accept().await.0, greeting).await;
        act(&mut server).await;
        server.send(frame(DATA, END_STREAM, 1, "")).await;
        server
    };
    tokio::join!(call, serve).0.unwrap();
}

async fn receive(server: &mut Connection, mut len: usize) {
    while len > 0 {
        match server.raw().await.unwrap() {
            (DATA, _, _, data) => len -= data.len(),
            (kind, ..) => assert_ne!(kind, RST_STREAM),
        }
    }
}

/// Gives 4 KiB of credit every 10 s, for over three timeouts.
async fn read_slowly(server: &mut Connection) {
    for _ in 0..10 {
        sleep(secs(10)).await;
        server.send(credit(1, 4096)).await;
    }
}

async fn begin_response(server: &mut Connection) {
    server.send(headers(1, ":status=200", false)).await;
}

#[tokio::test(start_paused = true)]
async fn after_the_head_of_the_response() {
    upload(60_000, async |server| {
        receive(server, 60_000).await;
        begin_response(server).await;
        read_slowly(server).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_a_larger_window_has_crossed_the_end() {
    upload(60_000, async |server| {
        receive(server, 60_000).await;
        server.send(credit(1, 1 << 20)).await;
        read_slowly(server).await;
        begin_response(server).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_settings_have_grown_the_window_in_steps() {
    upload(8 * 65_535, async |server| {
        for step in 2..10 {
            receive(server, 65_535).await;
            server.send(setting(INITIAL_WINDOW_SIZE, step * 65_535)).await;
        }
        // It has 512 KiB to read, and gives no credit for a request that is whole.
        sleep(secs(100)).await;
        begin_response(server).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn after_a_setting_has_left_the_window_below_zero() {
    upload(100_000, async |server| {
        receive(server, 65_535).await;
        server.send(setting(INITIAL_WINDOW_SIZE, 16_384)).await;
        read_slowly(server).await;
        server.send(credit(1, 100_000)).await;
        receive(server, 100_000 - 65_535).await;
        begin_response(server).await;
    })
    .await;
}
