//! Answers `GET /plaintext` with a greeting, and any other request with its own body:
//! `echo [ADDR]`. With the feature `http2` it also takes HTTP/2 by prior knowledge.

use zerohttp::{Method, RequestCtx, Server};

async fn echo(ctx: &mut RequestCtx) {
    if ctx.request.method() == Method::GET && ctx.request.path() == "/plaintext" {
        ctx.response.set_content_type("text/plain").set_body("Hello, World!");
    } else {
        // Trading buffers spares a copy, and both are reused.
        std::mem::swap(ctx.response.body_mut(), ctx.request.body_mut());
    }
}

fn main() -> std::io::Result<()> {
    let addr = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let server = Server::new(echo).stop_on_signals();
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    let server = server.start(&*addr.to_string_lossy()).unwrap_or_else(|error| {
        eprintln!("echo: {error}");
        std::process::exit(1)
    });
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
