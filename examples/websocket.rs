//! A WebSocket echo, by tokio-tungstenite over a hijacked connection: `websocket [ADDR]`.
//!
//! Open `http://127.0.0.1:8080/` in a browser, or point any WebSocket client at any path.

use std::io;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use zerohttp::{Error, Method, RequestCtx, Result, Server, StatusCode, Upgraded};

const PAGE: &str = r#"<!doctype html>
<meta charset="utf-8">
<title>WebSocket</title>
<form id="form"><input id="text" autofocus> <button>Send</button></form>
<pre id="echoes"></pre>
<script>
  const socket = new WebSocket(`ws://${location.host}/echo`);
  socket.onmessage = event => echoes.append(event.data, "\n");
  form.onsubmit = event => { event.preventDefault(); socket.send(text.value); form.reset(); };
</script>
"#;

// None of the server's limits applies after a hijack, so the new owner sets its own.
const MAX_MESSAGE: usize = 4 * 1024 * 1024;
const MAX_SILENCE: Duration = Duration::from_secs(300);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The opening handshake (RFC 6455 §4.2). A service that trusts cookies must also check `Origin`.
async fn upgrade(ctx: &mut RequestCtx) -> Result {
    let request = &ctx.request;
    if request.upgrade().is_none() || !request.headers().has_token("upgrade", "websocket") {
        ctx.response.set_content_type("text/html; charset=utf-8").set_body(PAGE);
        return Ok(());
    }
    if request.header("sec-websocket-version") != Some("13") {
        ctx.response.set_header("Sec-WebSocket-Version", "13");
        return Err(Error::public(StatusCode::BAD_REQUEST, "only WebSocket version 13 is spoken"));
    }
    let key = request.header("sec-websocket-key").filter(|key| key.len() == 24);
    let (Some(key), &Method::GET) = (key, request.method()) else {
        return Err(Error::public(StatusCode::BAD_REQUEST, "send a GET with a Sec-WebSocket-Key"));
    };
    ctx.response
        .set_status(StatusCode::SWITCHING_PROTOCOLS)
        .set_header("Connection", "Upgrade")
        .set_header("Upgrade", "websocket")
        .set_header("Sec-WebSocket-Accept", derive_accept_key(key.as_bytes()));

    // On a task of its own, the connection lets the context go back to the pool.
    tokio::spawn(echo(ctx.hijack().await?, ctx.stopping()));
    Ok(())
}

async fn echo(connection: Upgraded, stopping: impl Future<Output = ()>) {
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_frame_size(Some(MAX_MESSAGE))
        .max_message_size(Some(MAX_MESSAGE));
    let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await;
    tokio::select! {
        () = async { while let Ok(Some(())) = timeout(MAX_SILENCE, echo_one(&mut socket)).await {} } => {}
        () = stopping => {}
    }
    let farewell = async {
        _ = socket.close(Some(CloseFrame { code: CloseCode::Away, reason: "".into() })).await;
        while let Some(Ok(_)) = socket.next().await {}
    };
    _ = timeout(CLOSE_TIMEOUT, farewell).await;
}

/// `None` once the connection has ended. tungstenite answers pings and closes by itself.
async fn echo_one(socket: &mut WebSocketStream<Upgraded>) -> Option<()> {
    let message = socket.next().await?.ok()?;
    if message.is_text() || message.is_binary() {
        socket.send(message).await.ok()?;
    }
    Some(())
}

fn main() -> io::Result<()> {
    let addr = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let server = Server::new(upgrade).stop_on_signals().start(addr)?;
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
