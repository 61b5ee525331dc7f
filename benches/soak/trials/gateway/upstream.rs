//! The server behind the gateway. It writes down each order that it gets, before it answers.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;

use xxhash_rust::xxh64::{Xxh64, xxh64};
use zerohttp::handlers::Router;
use zerohttp::{RequestCtx, Server, StatusCode, streaming};

use crate::trials::peer::text;
use crate::trials::process::Process;
use crate::trials::{Result, pause};

/// The argument that makes this program the server. The ledger and an address follow it.
pub const FLAG: &str = "--upstream";

/// `/huge` is so many pieces, each of which is [`piece`].
pub const PIECES: usize = 1024;

pub fn piece() -> Vec<u8> {
    text(1, 1 << 20)
}

/// Takes any port, unless it is given the address of an earlier one.
pub fn start(ledger: &Path, addr: Option<SocketAddr>) -> Result<Process> {
    let addr = addr.map_or("127.0.0.1:0".into(), |addr| addr.to_string());
    Process::own("true", [FLAG.as_ref(), ledger.as_os_str(), addr.as_ref()])
}

pub fn serve(ledger: &str, addr: &str) -> Result {
    let ledger = File::options().create(true).append(true).open(ledger)?;
    let order = async move |ctx: &mut RequestCtx| -> zerohttp::Result {
        let line = format!("{}\n", ctx.request.query("id").unwrap_or_default());
        (&ledger).write_all(line.as_bytes())?;
        digest(ctx).await;
        Ok(())
    };
    let router = Router::new()
        .get("/health", async |_: &mut RequestCtx| {})
        .get("/text", some_text)
        .put("/digest", digest)
        .post("/order", order)
        .get("/events", events)
        .get("/socket", socket)
        .get("/huge", huge)
        .put("/huge", streaming(digest_huge));
    let server = Server::new(router).max_body_size(u64::MAX).workers(1).start(addr)?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}

/// Takes a moment, so that a kill finds requests under way, and then says who has answered.
async fn work(ctx: &mut RequestCtx) {
    pause(2).await;
    ctx.response.headers_mut().set_display("Process", std::process::id());
}

async fn some_text(ctx: &mut RequestCtx) {
    work(ctx).await;
    let seed = ctx.request.query("id").and_then(|id| id.parse().ok()).unwrap_or_default();
    ctx.response.set_body(text(seed, seed as usize % 4000));
}

async fn digest(ctx: &mut RequestCtx) {
    work(ctx).await;
    write!(ctx.response, "{}", xxh64(ctx.request.body(), 0));
}

async fn events(ctx: &mut RequestCtx) -> zerohttp::Result {
    ctx.response.set_content_type("text/event-stream");
    let mut body = ctx.stream().await?;
    for number in 0u64.. {
        body.write_all(format!("data: {number}\n\n").as_bytes()).await?;
        pause(100).await;
    }
    Ok(())
}

/// To a gateway, a WebSocket is an upgrade and then bytes. These come back as they are.
async fn socket(ctx: &mut RequestCtx) -> zerohttp::Result {
    ctx.response
        .set_status(StatusCode::SWITCHING_PROTOCOLS)
        .set_header("Connection", "upgrade")
        .set_header("Upgrade", "websocket");
    let (mut from, mut to) = tokio::io::split(ctx.hijack().await?);
    tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
    Ok(())
}

async fn huge(ctx: &mut RequestCtx) -> zerohttp::Result {
    let piece = piece();
    ctx.response.headers_mut().set_display("Content-Length", PIECES * piece.len());
    let mut body = ctx.stream().await?;
    for _ in 0..PIECES {
        body.write_all(&piece).await?;
    }
    Ok(())
}

async fn digest_huge(ctx: &mut RequestCtx) -> zerohttp::Result {
    let (mut body, mut digest) = (ctx.body_reader(), Xxh64::new(0));
    while let Some(chunk) = body.chunk().await? {
        digest.update(chunk);
    }
    write!(ctx.response, "{}", digest.digest());
    Ok(())
}
