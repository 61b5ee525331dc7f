//! WebSocket echoes on tokio-tungstenite and fastwebsockets, and a chat room on axum.

use std::net::TcpListener;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use common::Error;
use fastwebsockets::{FragmentCollector, OpCode, Role};
use futures_util::{SinkExt, StreamExt};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::sync::broadcast;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use crate::hyper::accept;

/// tungstenite zeroes its whole read buffer, of 128 KiB by default, for each read.
pub const READ_BUFFER: usize = 1024;

pub fn tungstenite(read_buffer: usize, listener: TcpListener) -> Result<(), Error> {
    accept(listener, |stream| async move {
        let config = WebSocketConfig::default().read_buffer_size(read_buffer);
        let mut socket = tokio_tungstenite::accept_async_with_config(stream, Some(config)).await?;
        while let Some(message) = socket.next().await.transpose()? {
            if message.is_text() || message.is_binary() {
                socket.send(message).await?;
            }
        }
        Ok::<_, Error>(())
    })
}

/// hyper does the handshake, and the bare socket is then taken back from it.
pub fn fastwebsockets(listener: TcpListener) -> Result<(), Error> {
    accept(listener, async |stream| -> Result<(), Error> {
        let upgrade = service_fn(async |mut request| {
            fastwebsockets::upgrade::upgrade(&mut request).map(|(response, _)| response)
        });
        let handshake = http1::Builder::new().serve_connection(TokioIo::new(stream), upgrade);
        let stream = Box::pin(handshake.without_shutdown()).await?.io.into_inner();
        let mut socket = FragmentCollector::new(fastwebsockets::WebSocket::after_handshake(
            stream,
            Role::Server,
        ));
        loop {
            let frame = socket.read_frame().await?;
            match frame.opcode {
                OpCode::Text | OpCode::Binary => socket.write_frame(frame).await?,
                OpCode::Close => return Ok(()),
                _ => {}
            }
        }
    })
}

pub fn axum_chat(gathers: bool, listener: TcpListener) -> Result<(), Error> {
    let join = async move |State(room): State<broadcast::Sender<Message>>,
                           upgrade: WebSocketUpgrade| {
        let news = room.subscribe();
        upgrade
            .read_buffer_size(READ_BUFFER)
            .on_upgrade(async move |socket| _ = chat(socket, room, news, gathers).await)
    };
    let app = axum::Router::new().route("/chat", axum::routing::get(join));
    let app = TowerToHyperService::new(app.with_state(broadcast::Sender::new(1024)));
    accept(listener, |stream| {
        http1::Builder::new().serve_connection(TokioIo::new(stream), app.clone()).with_upgrades()
    })
}

async fn chat(
    mut socket: WebSocket,
    room: broadcast::Sender<Message>,
    mut news: broadcast::Receiver<Message>,
    gathers: bool,
) -> Option<()> {
    loop {
        tokio::select! {
            message = news.recv() => {
                socket.feed(message.ok()?).await.ok()?;
                while gathers && let Ok(message) = news.try_recv() {
                    socket.feed(message).await.ok()?;
                }
                socket.flush().await.ok()?;
            }
            message = socket.recv() => if let text @ Message::Text(_) = message?.ok()? {
                room.send(text).ok()?;
            },
        }
    }
}
