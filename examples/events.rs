//! A message board over server-sent events: `events [ADDR]`.
//!
//! Follow it in a browser or with `curl -N http://127.0.0.1:8080/events`, and post to it with
//! `curl -d hello http://127.0.0.1:8080/events`. The server adds a tick every second.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::{self, Receiver, Sender};
use zerohttp::server::Detached;
use zerohttp::{Error, Method, RequestCtx, Result, Server, StatusCode};

const PAGE: &str = r#"<!doctype html>
<meta charset="utf-8">
<title>Events</title>
<p id="tick"></p>
<pre id="board"></pre>
<script>
  const events = new EventSource("/events");
  events.addEventListener("tick", event => tick.textContent = `Up for ${event.data} s`);
  events.onmessage = event => board.append(event.data, "\n");
</script>
"#;

/// How far a follower may fall behind, in events. With [`MAX_MESSAGE`], this bounds the memory.
const BACKLOG: usize = 256;
const MAX_MESSAGE: usize = 16 * 1024;

/// An event as it goes on the wire, encoded once for all followers.
type Event = Arc<str>;

async fn board(ctx: &mut RequestCtx, events: &Sender<Event>) -> Result {
    match (ctx.request.method(), ctx.request.path()) {
        (&Method::GET | &Method::HEAD, "/") => {
            ctx.response.set_content_type("text/html; charset=utf-8").set_body(PAGE);
        }
        (&Method::GET | &Method::HEAD, "/events") => {
            ctx.response.set_content_type("text/event-stream");
            ctx.response.set_header("Cache-Control", "no-store");
            // Detached, a waiting follower holds no context and no buffer.
            let events = events.subscribe();
            ctx.detach(async |reply| follow(reply, events).await);
        }
        (&Method::POST, "/events") => {
            if ctx.request.body().len() > MAX_MESSAGE {
                return Err(Error::public(StatusCode::PAYLOAD_TOO_LARGE, "16 KiB at most"));
            }
            let message = String::from_utf8_lossy(ctx.request.body());
            let followers = events.send(encode("message", &message)).unwrap_or(0);
            writeln!(ctx.response, "sent to {followers}");
        }
        _ => _ = ctx.response.not_found(),
    }
    Ok(())
}

async fn follow(reply: &mut Detached, mut events: Receiver<Event>) -> Result {
    let mut body = reply.stream().await?;
    loop {
        tokio::select! {
            event = events.recv() => match event {
                Ok(event) => body.write_all(event.as_bytes()).await?,
                // It has missed events. Ending the stream tells it so, and a browser reconnects.
                Err(_) => return Ok(()),
            },
            () = reply.stopping() => return Ok(()),
        }
    }
}

/// Each line gets a `data:` of its own, so that no text can end the event or add a field.
fn encode(kind: &str, text: &str) -> Event {
    let data = text.replace("\r\n", "\n").replace(['\r', '\n'], "\ndata: ");
    format!("event: {kind}\ndata: {data}\n\n").into()
}

fn main() -> io::Result<()> {
    let addr = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let (events, _) = broadcast::channel(BACKLOG);

    let ticks = events.clone();
    std::thread::spawn(move || {
        for second in 1_u64.. {
            std::thread::sleep(Duration::from_secs(1));
            _ = ticks.send(encode("tick", &second.to_string()));
        }
    });

    let handler = async move |ctx: &mut RequestCtx| board(ctx, &events).await;
    let server = Server::new(handler).stop_on_signals().start(addr)?;
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
