//! The handlers of the races that no example fits.

use std::hint::black_box;
use std::time::Duration;

use common::api::{Found, RESOURCES};
use common::app::{FIELD_VALUE, Search};
use common::{GREETING, ORIGIN, PIECE, RATE, TIMEOUT};
use zerohttp::handlers::{Compress, Cors, RateLimit, Router, Timeout, Traced};
use zerohttp::push::Broadcast;
use zerohttp::websocket::Settings;
use zerohttp::{Handler, Method, RequestCtx, Result, streaming};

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

/// [`api`] behind what a service has in production, apart from the server's hooks.
pub fn stack() -> impl Handler + Send + Sync {
    let app = Compress::new(Timeout::new(api(), TIMEOUT));
    let limited = RateLimit::new(app, RATE, Duration::from_secs(1));
    Traced::new(Cors::new(limited).allow_origin(ORIGIN))
}

/// The routes of [`common::app`].
pub fn app() -> Router {
    let upload = async |ctx: &mut RequestCtx| {
        let len = ctx.request.body().len();
        write!(ctx.response.set_content_type("text/plain"), "{len}");
    };
    let form = async |ctx: &mut RequestCtx| -> Result {
        let form = ctx.form().await?;
        let values: usize = form.fields().iter().map(|(_, value)| value.len()).sum();
        let files: u64 = form.files().iter().map(|file| file.len()).sum();
        write!(ctx.response.set_content_type("text/plain"), "{}", values as u64 + files);
        Ok(())
    };
    let search = async |ctx: &mut RequestCtx| -> Result {
        let search: Search = ctx.request.query_as()?;
        Ok(ctx.response.set_json(&search)?)
    };
    let names = common::app::field_names();
    let fields = async move |ctx: &mut RequestCtx| -> Result {
        for name in names.iter().take(ctx.parse_param("count")?) {
            ctx.response.set_header(name, FIELD_VALUE);
        }
        ctx.response.set_content_type("text/plain").set_body(GREETING);
        Ok(())
    };
    Router::new()
        .post("/upload", upload)
        .post("/form", streaming(form))
        .get("/search", search)
        .get("/fields/{count}", fields)
}

/// Compresses `document` anew for every request. For `/pieces` it is streamed.
pub fn compress(document: &'static [u8]) -> Compress<impl Handler + Send + Sync> {
    Compress::new(async move |ctx: &mut RequestCtx| -> Result {
        ctx.response.set_content_type("application/json");
        if ctx.request.path() != "/pieces" {
            ctx.response.set_body_shared(document);
            return Ok(());
        }
        let mut body = ctx.stream().await?;
        for piece in document.chunks(PIECE) {
            body.write_all(piece).await?;
        }
        Ok(())
    })
}
