//! A message board over server-sent events: `events [ADDR]`.
//!
//! Follow it in a browser or with `curl -N http://127.0.0.1:8080/events`, and post to it with
//! `curl -d hello http://127.0.0.1:8080/events`. The server adds a tick every second.

use std::time::Duration;

use zerohttp::handlers::{BodyLimit, Router};
use zerohttp::push::Broadcast;
use zerohttp::{Error, RequestCtx, Result, Server, State, StatusCode};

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

async fn page(ctx: &mut RequestCtx) {
    ctx.response.set_content_type("text/html; charset=utf-8").set_body(PAGE);
}

/// A browser that connects again gets what it has missed.
async fn follow(board: &Broadcast, ctx: &mut RequestCtx) {
    let board = board.clone();
    ctx.event_stream(async move |events| events.follow(&board).await);
}

async fn post(board: &Broadcast, ctx: &mut RequestCtx) -> Result {
    let text = str::from_utf8(ctx.request.body())
        .map_err(|_| Error::public(StatusCode::BAD_REQUEST, "the message is not UTF-8"))?;
    let followers = board.send_named("message", text);
    writeln!(ctx.response, "sent to {followers}");
    Ok(())
}

fn main() -> std::io::Result<()> {
    let addr = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let board = State::new(Broadcast::new());

    let ticks = board.clone();
    std::thread::spawn(move || {
        for second in 1_u64.. {
            std::thread::sleep(Duration::from_secs(1));
            ticks.send_named("tick", &second.to_string());
        }
    });

    let app = Router::new()
        .get("/", page)
        .get("/events", board.handler(follow))
        .post("/events", BodyLimit::new(board.handler(post), 16 * 1024));
    let server = Server::new(app).stop_on_signals();
    let server = server.start(&*addr.to_string_lossy()).unwrap_or_else(|error| {
        eprintln!("events: {error}");
        std::process::exit(1)
    });
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
