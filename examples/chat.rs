//! A chat room over WebSockets: `chat [ADDR]`.
//!
//! Open `http://127.0.0.1:8080/` in two tabs. `curl -N http://127.0.0.1:8080/events` listens in.

use zerohttp::handlers::Router;
use zerohttp::push::Broadcast;
use zerohttp::websocket::Settings;
use zerohttp::{RequestCtx, Result, Server, State};

const PAGE: &str = r#"<!doctype html>
<meta charset="utf-8">
<title>Chat</title>
<form id="form"><input id="text" maxlength="1000" autofocus> <button>Send</button></form>
<pre id="lines"></pre>
<script>
  const socket = new WebSocket(`ws://${location.host}/chat`);
  socket.onmessage = event => lines.append(event.data, "\n");
  socket.onclose = event => lines.append(`(closed with ${event.code})\n`);
  form.onsubmit = event => { event.preventDefault(); socket.send(text.value); form.reset(); };
</script>
"#;

async fn chat(room: &Broadcast, ctx: &mut RequestCtx) -> Result {
    let room = room.clone();
    ctx.websocket_with(&Settings::new().max_message_size(4096), async move |mut socket| {
        socket.subscribe(&room);
        while let Some(message) = socket.recv().await? {
            room.send(message);
        }
        Ok(())
    })
}

async fn listen(room: &Broadcast, ctx: &mut RequestCtx) {
    let room = room.clone();
    ctx.event_stream(async move |events| events.follow(&room).await);
}

async fn page(ctx: &mut RequestCtx) {
    ctx.response.set_content_type("text/html; charset=utf-8").set_body(PAGE);
}

fn main() -> std::io::Result<()> {
    let addr = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let room = State::new(Broadcast::new());
    let app = Router::new()
        .get("/", page)
        .get("/chat", room.handler(chat))
        .get("/events", room.handler(listen));
    let server = Server::new(app).stop_on_signals();
    let server = server.start(&*addr.to_string_lossy()).unwrap_or_else(|error| {
        eprintln!("chat: {error}");
        std::process::exit(1)
    });
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
