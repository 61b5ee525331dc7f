//! The handlers of the races that no example fits.

use std::hint::black_box;
use std::time::Duration;

use common::GREETING;
use common::api::{Found, RESOURCES};
use zerohttp::coding::Level;
use zerohttp::handlers::{Compress, Router};
use zerohttp::push::Broadcast;
use zerohttp::websocket::Settings;
use zerohttp::{Handler, Method, RequestCtx, Result};

/// What the `echo` example does, for the races that put something in front of it.
pub async fn echo(ctx: &mut RequestCtx) {
    if ctx.request.method() == Method::GET && ctx.request.path() == "/plaintext" {
        ctx.response.set_content_type("text/plain").set_body(GREETING);
    } else {
        ctx.response.set_body(ctx.request.body());
    }
}

/// Holds 16 KiB across a real suspension, so that the compiler has to keep it in the future.
pub async fn large_future(ctx: &mut RequestCtx) {
    let mut scratch = [1u8; 16 * 1024];
    black_box(&mut scratch);
    tokio::task::yield_now().await;
    black_box(&scratch);
    echo(ctx).await;
}

/// Blocks its worker for as many milliseconds as a path under `/block/` says.
pub async fn blocking(ctx: &mut RequestCtx) -> Result {
    match ctx.request.path().strip_prefix("/block/") {
        Some(millis) => std::thread::sleep(Duration::from_millis(millis.parse()?)),
        None => echo(ctx).await,
    }
    Ok(())
}

/// What the `chat` example does, without pings, which its peer does not send and the load does not answer.
pub async fn chat(room: &Broadcast, ctx: &mut RequestCtx) -> Result {
    let room = room.clone();
    ctx.websocket_with(&Settings::new().ping_interval(Duration::MAX), async move |mut socket| {
        socket.subscribe(&room);
        while let Some(message) = socket.recv().await? {
            room.send(message);
        }
        Ok(())
    })
}

/// The sixty routes of [`common::api`].
pub fn api() -> Router {
    RESOURCES.into_iter().fold(Router::new(), |router, resource| {
        let found = move |ctx: &mut RequestCtx, id, comment| -> Result {
            Ok(ctx.response.set_json(&Found { resource, id, comment })?)
        };
        let list = async move |ctx: &mut RequestCtx| found(ctx, None, None);
        let item = async move |ctx: &mut RequestCtx| {
            let id = ctx.parse_param("id")?;
            found(ctx, Some(id), None)
        };
        let comment = async move |ctx: &mut RequestCtx| {
            let (id, comment) = (ctx.parse_param("id")?, ctx.parse_param("comment")?);
            found(ctx, Some(id), Some(comment))
        };
        router
            .get(&format!("/api/{resource}"), list)
            .get(&format!("/api/{resource}/{{id}}"), item)
            .get(&format!("/api/{resource}/{{id}}/comments/{{comment}}"), comment)
    })
}

/// Compresses the contents of `file` anew for every request.
pub fn gzip(file: &str, level: u8) -> std::io::Result<impl Handler + Send + Sync + use<>> {
    let document: &[u8] = std::fs::read(file)?.leak();
    let plain = async move |ctx: &mut RequestCtx| {
        ctx.response.set_content_type("application/json").set_body_shared(document);
    };
    Ok(Compress::new(plain).level(Level::Exact(level)))
}
