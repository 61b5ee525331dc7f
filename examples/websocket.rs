//! A WebSocket echo: `websocket [ADDR]`.
//!
//! Open `http://127.0.0.1:8080/` in a browser, or point any WebSocket client at any path.

use zerohttp::websocket::Settings;
use zerohttp::{RequestCtx, Result, Server, State};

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

async fn echo(settings: &Settings, ctx: &mut RequestCtx) -> Result {
    if !ctx.wants_websocket() {
        ctx.response.set_content_type("text/html; charset=utf-8").set_body(PAGE);
        return Ok(());
    }
    ctx.websocket_with(settings, async |mut socket| {
        while let Some(message) = socket.recv().await? {
            socket.send(message).await?;
        }
        Ok(())
    })
}

fn main() -> std::io::Result<()> {
    let addr = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    // An echo has nothing to hide from another site's page.
    let settings = Settings::new().allow_any_origin().compress(true).max_message_size(16 << 20);
    let server = Server::new(State::new(settings).handler(echo)).stop_on_signals();
    let server = server.start(&*addr.to_string_lossy()).unwrap_or_else(|error| {
        eprintln!("websocket: {error}");
        std::process::exit(1)
    });
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
