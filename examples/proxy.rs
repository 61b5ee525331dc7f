//! A streaming reverse proxy: `proxy UPSTREAM [ADDR]`.
//!
//! Bodies of any size pass in both directions at once, and so do WebSockets. A path in the URL
//! `UPSTREAM` goes before every request's own. An upstream that fails gives 502, and one that
//! stays silent gives 504.

use std::cell::RefCell;
use std::fmt::Write as _;
use std::io::Write as _;
use std::net::IpAddr;
use std::pin::pin;
use std::process::ExitCode;

use zerohttp::client::{self, Download, Upload};
use zerohttp::server::BodyReader;
use zerohttp::{Client, Error, Method, RequestCtx, Result, Server, StatusCode, Uri, Version};

/// A request's body of up to this many bytes is read first, and leaves in one write with its head.
const SMALL_BODY: u64 = 16 * 1024;

struct Proxy {
    client: Client,
    upstream: Uri,
}

impl Proxy {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        let is_upgrade = self.rewrite(ctx)?;
        if ctx.has_unread_body() {
            // Over HTTP/2 even a GET can have a body that no field announces.
            if ctx.request.content_length().is_none() {
                ctx.request.set_header("Transfer-Encoding", "chunked");
            }
            if ctx.request.content_length().is_none_or(|len| len > SMALL_BODY) {
                return Box::pin(self.exchange(ctx)).await;
            }
            ctx.read_body().await?;
        }
        let sent = self.client.send_streaming(&mut ctx.request, &mut ctx.response).await;
        let download = sent.map_err(upstream_failed)?;
        if is_upgrade && ctx.response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Box::pin(tunnel(ctx, download)).await;
        }
        relay(ctx, download).await
    }

    /// Edits the visitor's request into the upstream's. Says whether it asks for an upgrade.
    fn rewrite(&self, ctx: &mut RequestCtx) -> Result<bool> {
        thread_local!(static FORWARDED: RefCell<String> = const { RefCell::new(String::new()) });

        let (visitor, request) = (ctx.remote_addr().ip(), &mut ctx.request);
        if request.method() == Method::CONNECT {
            return Err(Error::public(StatusCode::NOT_IMPLEMENTED, "this is a reverse proxy"));
        }
        let upgrade = request.upgrade().map(str::to_owned);
        FORWARDED.with_borrow_mut(|forwarded| {
            describe(visitor, request.host(), forwarded);
            // The server answers `Expect`. A visitor's own `Forwarded` could claim anything.
            let headers = request.headers_mut();
            headers.strip_hop_by_hop();
            headers.remove("expect");
            headers.set("Forwarded", forwarded);
        });
        if let Some(protocols) = &upgrade {
            request.set_header("Connection", "upgrade").set_header("Upgrade", protocols);
        }
        request.set_version(Version::HTTP_11).uri_mut().set_origin(&self.upstream);
        if self.upstream.raw_path() != b"/" && request.target() != b"*" {
            prefix_path(request.uri_mut(), self.upstream.raw_path())?;
        }
        Ok(upgrade.is_some())
    }

    /// Passes a long body up while the response comes down, since either may wait for the other.
    async fn exchange(&self, ctx: &mut RequestCtx) -> Result {
        let (upload, reply) =
            self.client.open(&ctx.request).await.map_err(upstream_failed)?.split();
        let mut sending = pin!(send_body(ctx.body_reader(), upload));
        let mut answering = pin!(async {
            let download = reply.response(&mut ctx.response).await.map_err(upstream_failed)?;
            relay(ctx, download).await.map(|()| ctx.response.status().is_success())
        });
        tokio::select! {
            biased;
            sent = &mut sending => {
                sent?;
                answering.await.map(drop)
            }
            // An upstream that has accepted the request may still want the rest of it.
            is_accepted = &mut answering => if is_accepted? { sending.await } else { Ok(()) },
        }
    }
}

/// Writes the value of `Forwarded` (RFC 7239). The server lets no quote into a host.
fn describe(visitor: IpAddr, host: Option<&str>, out: &mut String) {
    out.clear();
    _ = match visitor {
        IpAddr::V4(ip) => write!(out, "for={ip}"),
        IpAddr::V6(ip) => write!(out, "for=\"[{ip}]\""),
    };
    if let Some(host) = host {
        out.extend([";host=\"", host, "\""]);
    }
    out.push_str(";proto=http");
}

/// Puts `prefix` before the path, unless the upstream could read the result as leading out of it.
fn prefix_path(uri: &mut Uri, prefix: &[u8]) -> Result {
    let mut decoded = Vec::new();
    zerohttp::text::percent_decode(uri.raw_path(), &mut decoded);
    if decoded.split(|byte| b"/\\;".contains(byte)).any(|segment| segment == b"..") {
        return Err(Error::public(StatusCode::BAD_REQUEST, "the path has a `..` in it"));
    }
    uri.set_raw_path([prefix.strip_suffix(b"/").unwrap_or(prefix), uri.raw_path()].concat());
    Ok(())
}

/// Fails only by the visitor's fault. If the upstream stops reading, its response says why.
async fn send_body(mut body: BodyReader, mut upload: Upload) -> Result {
    while let Some(chunk) = body.chunk().await? {
        if upload.write_all(chunk).await.is_err() {
            return Ok(());
        }
    }
    upload.trailers_mut().clone_from(body.trailers());
    _ = upload.finish().await;
    Ok(())
}

/// Sends on the response whose head is in the context.
async fn relay(ctx: &mut RequestCtx, mut download: Download) -> Result {
    if ctx.response.status().is_informational() {
        ctx.response.reset();
        return Err(Error::new(StatusCode::BAD_GATEWAY, "the upstream switched protocols unasked"));
    }
    ctx.response.headers_mut().strip_hop_by_hop();
    if download.has_arrived() {
        return download.read_body(&mut ctx.response).await.map_err(upstream_failed);
    }
    // An event stream has no end of its own to wait for.
    let is_endless = ctx.response.media_type().is_some_and(|it| it.is("text/event-stream"));
    let (mut stopping, mut left) = (pin!(ctx.stopping()), pin!(ctx.client_left()));
    ctx.response.set_body("");
    let mut body = ctx.stream().await?;
    loop {
        let chunk = tokio::select! {
            biased;
            () = &mut stopping, if is_endless => return Ok(()),
            () = &mut left, if is_endless => return Ok(()),
            chunk = download.chunk() => chunk.map_err(upstream_failed)?,
        };
        let Some(chunk) = chunk else { break };
        body.write_all(chunk).await?;
    }
    ctx.response.trailers_mut().clone_from(download.trailers());
    Ok(())
}

/// Joins the two connections after a `101 Switching Protocols`.
async fn tunnel(ctx: &mut RequestCtx, download: Download) -> Result {
    let mut upstream = download.upgrade().map_err(upstream_failed)?;
    let protocol = ctx.response.header("upgrade").unwrap_or_default().to_owned();
    ctx.response.headers_mut().strip_hop_by_hop();
    ctx.response.set_header("Connection", "upgrade").set_header("Upgrade", protocol);
    let (mut visitor, stopping) = (ctx.hijack().await?, ctx.stopping());
    // In a task of its own, the tunnel holds no context.
    tokio::spawn(async move {
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut visitor, &mut upstream) => {}
            () = stopping => {}
        }
    });
    Ok(())
}

fn upstream_failed(error: client::Error) -> Error {
    // Unlike `eprintln!`, this does not panic once the reader of the log has gone.
    _ = writeln!(std::io::stderr(), "proxy: {error}");
    Error::new(error.status(), error)
}

/// The proxy, ready to be started.
pub fn server(upstream: &str) -> Result<Server> {
    let upstream: Uri = upstream.parse().map_err(|cause| format!("UPSTREAM: {cause}"))?;
    if upstream.host().is_none() || !matches!(upstream.scheme(), "http" | "https") {
        return Err("UPSTREAM must be an http or https URL".into());
    }
    // Each request under way gets a connection, or long streams would make all others queue.
    let client = Client::builder().user_agent("").max_connections_per_origin(usize::MAX).build();
    let proxy = Proxy { client, upstream };
    let handler = zerohttp::streaming(async move |ctx: &mut RequestCtx| proxy.handle(ctx).await);
    let server = Server::new(handler).max_body_size(u64::MAX);
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    Ok(server.default_content_type(None))
}

fn run(upstream: &str, addr: &str) -> Result {
    let server = server(upstream)?.stop_on_signals().start(addr)?;
    println!("listening on http://{}", server.local_addr());
    Ok(server.wait()?)
}

fn main() -> ExitCode {
    let result = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [upstream] => run(upstream, "127.0.0.1:8080"),
        [upstream, addr] => run(upstream, addr),
        _ => Err("usage: proxy UPSTREAM [ADDR]".into()),
    };
    result.inspect_err(|error| eprintln!("proxy: {error}")).map_or(ExitCode::FAILURE, |()| 0.into())
}
