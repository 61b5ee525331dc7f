//! A proxy and its HTTP/2 upstream, each on its default settings in 1 GiB of address space.

use std::ffi::OsStr;

use zerohttp::handlers::{ReverseProxy, Router};
use zerohttp::websocket::Settings;
use zerohttp::{Http2Settings, RequestCtx, Server, streaming};

use crate::trials::peer::{Peer, get};
use crate::trials::process::Process;
use crate::trials::{Result, pause};

/// The argument that makes this program the upstream, or with a URL behind it the proxy.
pub const FLAG: &str = "--capped";

static FILLER: [u8; 64 * 1024] = [b'x'; 64 * 1024];

pub fn serve(upstream: Option<&String>) -> Result {
    let own = Router::new().get("/stats", stats).get("/socket", socket);
    let router = match upstream {
        Some(url) => own.fallback(ReverseProxy::new(url)?),
        None => own
            .post("/", echo)
            .post("/relay", streaming(relay))
            .post("/discard", streaming(discard))
            .get("/endless", endless)
            .get("/asset", asset)
            .get("/events", events)
            .get("/slow", async |_: &mut RequestCtx| pause(10_000).await),
    };
    let server = Server::new(router).http2(Http2Settings::new()).start("127.0.0.1:0")?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}

/// Returns the proxy, and then its upstream.
pub fn start() -> Result<[Process; 2]> {
    const CAP: &str = "ulimit -v 1048576";
    let upstream = Process::own(CAP, [OsStr::new(FLAG)])?;
    let url = format!("h2c://{}", upstream.addr);
    Ok([Process::own(CAP, [FLAG, &url].map(OsStr::new))?, upstream])
}

/// What a server says of itself.
pub struct Counts {
    /// Of its budget.
    pub reserved_kib: u64,
    pub connections: u64,
    pub requests: u64,
}

impl Counts {
    pub async fn of(server: &Process) -> Result<Self> {
        let answer = Peer::connect(server.addr).await?.ask(get("/stats", "")).await?;
        let mut numbers = str::from_utf8(&answer.body)?.split(' ').map(str::parse::<u64>);
        let mut next = || -> Result<u64> { Ok(numbers.next().ok_or("too few counts")??) };
        // Asking is a connection and a request too.
        Ok(Self {
            reserved_kib: next()?.div_ceil(1024),
            connections: next()?.saturating_sub(1),
            requests: next()?.saturating_sub(1),
        })
    }
}

async fn stats(ctx: &mut RequestCtx) {
    let stats = ctx.server_stats();
    write!(
        ctx.response,
        "{} {} {}",
        stats.memory_used, stats.connections_open, stats.contexts_busy
    );
}

async fn socket(ctx: &mut RequestCtx) -> zerohttp::Result {
    ctx.websocket_with(&Settings::new().compress(true), async |mut socket| {
        while let Some(message) = socket.recv().await? {
            socket.send(message).await?;
        }
        Ok(())
    })
}

async fn echo(ctx: &mut RequestCtx) {
    ctx.response.set_body(ctx.request.body());
}

async fn relay(ctx: &mut RequestCtx) -> zerohttp::Result {
    let (mut reader, mut writer) = (ctx.body_reader(), ctx.stream().await?);
    while let Some(chunk) = reader.chunk().await? {
        writer.write_all(chunk).await?;
    }
    Ok(())
}

async fn discard(ctx: &mut RequestCtx) -> zerohttp::Result {
    let mut reader = ctx.body_reader();
    while reader.chunk().await?.is_some() {}
    Ok(())
}

async fn endless(ctx: &mut RequestCtx) -> zerohttp::Result {
    let mut body = ctx.stream().await?;
    loop {
        body.write_all(&FILLER).await?;
    }
}

async fn asset(ctx: &mut RequestCtx) {
    ctx.response.set_body(&FILLER[..20_000]);
}

async fn events(ctx: &mut RequestCtx) {
    ctx.event_stream(async |events| {
        events.send("hello").await?;
        std::future::pending().await
    });
}
