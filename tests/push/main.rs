//! WebSockets, event streams and broadcasts.

mod broadcast;
mod budget;
mod client;
mod endings;
mod events;
mod handshake;
#[path = "../support/memory.rs"]
mod memory;
mod messages;
mod pace;
#[path = "../support/mod.rs"]
mod support;

use tokio::io::AsyncReadExt;
use zerohttp::websocket::{Settings, WebSocket};
use zerohttp::{RequestCtx, Result, Server};

use self::support::*;

/// A handshake with more `fields`.
fn opening(fields: &str) -> String {
    format!(
        "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n{fields}\r\n"
    )
}

/// A server that gives each WebSocket to `function`.
fn serving<F>(settings: Settings, function: F) -> Server
where
    F: AsyncFn(WebSocket) -> Result + Clone + Send + Sync + 'static,
{
    Server::new(async move |ctx: &mut RequestCtx| ctx.websocket_with(&settings, function.clone()))
}

async fn echo(mut socket: WebSocket) -> Result {
    while let Some(message) = socket.recv().await? {
        socket.send(message).await?;
    }
    Ok(())
}

/// A client's frame with the `first` byte, under a mask of zeros.
fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let len = payload.as_ref().len() as u64;
    [&[first, 0xff], &len.to_be_bytes()[..], &[0; 4], payload.as_ref()].concat()
}

async fn open_raw(server: &ServerUnderTest) -> RawClient {
    let mut client = server.send(opening("")).await;
    assert_eq!(client.head().await.status, 101);
    client
}

/// All bytes up to the close.
async fn rest(client: &mut RawClient) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = client.stream.read_to_end(&mut bytes).await;
    bytes
}

fn close_frame(code: u16) -> Vec<u8> {
    [[0x88, 2], code.to_be_bytes()].concat()
}

async fn open(server: &ServerUnderTest, settings: Settings) -> WebSocket {
    let (mut request, mut response) =
        (request(zerohttp::Method::GET, "ws://a.test/"), Default::default());
    server.client().build().websocket_with(&settings, &mut request, &mut response).await.unwrap()
}

async fn next_text(socket: &mut WebSocket) -> String {
    socket.recv().await.unwrap().unwrap().text().unwrap().to_owned()
}
