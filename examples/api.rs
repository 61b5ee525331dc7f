//! A JSON API for notes, with authentication, metrics, an access log and SQLite: `api [ADDR]`.
//!
//! Anybody may read. Writing needs the token in `API_TOKEN`, and so does `/metrics`. The notes are
//! kept in the file `API_DATABASE`, or else in memory.
//!
//! ```sh
//! API_TOKEN=sesame cargo run --example api --features json
//! curl --oauth2-bearer sesame --json '{"text":"buy milk"}' localhost:8080/api/notes
//! curl localhost:8080/api/notes/1
//! ```

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{env, io};

use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};
use zerohttp::handlers::{
    AccessLog, BodyLimit, LogFormat, Metrics, RequestTimes, Router, Timeout, Traced,
};
use zerohttp::{
    Error, Layer, Next, Request, RequestCtx, Response, Result, Server, State, StatusCode,
};

/// What a client has to present in order to write.
struct Token(String);

#[derive(Serialize)]
struct Note {
    id: i64,
    text: String,
}

#[derive(Deserialize)]
struct Draft {
    text: String,
}

/// The newest hundred notes, or the hundred before the id in `?before=`.
async fn list(db: &Database, ctx: &mut RequestCtx) -> Result {
    let before = ctx.parse_query("before")?.unwrap_or(i64::MAX);
    let sql = "SELECT id, text FROM notes WHERE id < ? ORDER BY id DESC LIMIT 100";
    let notes: Vec<_> =
        db.run(move |db| db.prepare(sql)?.query_map([before], note)?.collect()).await?;
    Ok(ctx.response.set_json(&notes)?)
}

async fn create(db: &Database, ctx: &mut RequestCtx) -> Result {
    let Draft { text } = ctx.request.json()?;
    let note = db.one("INSERT INTO notes (text) VALUES (?) RETURNING id, text", [text]).await?;
    ctx.response.headers_mut().set_display("Location", format_args!("/api/notes/{}", note.id));
    Ok(ctx.response.set_status(StatusCode::CREATED).set_json(&note)?)
}

async fn read(db: &Database, ctx: &mut RequestCtx) -> Result {
    let id: i64 = ctx.parse_param("id")?;
    let note = db.one("SELECT id, text FROM notes WHERE id = ?", [id]).await?;
    Ok(ctx.response.set_json(&note)?)
}

async fn update(db: &Database, ctx: &mut RequestCtx) -> Result {
    let (id, Draft { text }): (i64, _) = (ctx.parse_param("id")?, ctx.request.json()?);
    let sql = "UPDATE notes SET text = ? WHERE id = ? RETURNING id, text";
    Ok(ctx.response.set_json(&db.one(sql, (text, id)).await?)?)
}

async fn delete(db: &Database, ctx: &mut RequestCtx) -> Result {
    let id: i64 = ctx.parse_param("id")?;
    db.one("DELETE FROM notes WHERE id = ? RETURNING id, text", [id]).await?;
    ctx.response.set_status(StatusCode::NO_CONTENT);
    Ok(())
}

fn note(row: &Row<'_>) -> rusqlite::Result<Note> {
    Ok(Note { id: row.get(0)?, text: row.get(1)? })
}

struct Database(Arc<Mutex<Connection>>);

impl Database {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        let db = Connection::open(path)?;
        db.execute("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text TEXT)", [])?;
        Ok(Self(Arc::new(Mutex::new(db))))
    }

    /// SQLite blocks, so it runs on the blocking pool and not on a worker.
    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let db = Arc::clone(&self.0);
        let job = move || job(&db.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(tokio::task::spawn_blocking(job).await??)
    }

    /// The note that `sql` gives.
    async fn one(
        &self,
        sql: &'static str,
        params: impl rusqlite::Params + Send + 'static,
    ) -> Result<Note> {
        self.run(move |db| db.query_row(sql, params, note)).await
    }
}

/// Middleware runs on the head alone, so a stranger's upload is never read.
async fn check_token(Token(token): &Token, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    let given = ctx.request.header("authorization").and_then(|field| field.split_once(' '));
    if given.is_some_and(|(how, given)| how.eq_ignore_ascii_case("bearer") && same(given, token)) {
        return next.run(ctx).await;
    }
    ctx.response.set_header("WWW-Authenticate", "Bearer");
    Err(Error::public(StatusCode::UNAUTHORIZED, "this needs the API's token"))
}

/// Does not stop at the first difference, so that its speed does not give the token away.
fn same(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).fold(0, |all, (a, b)| all | (a ^ b)) == 0
}

/// Every failure becomes JSON: a handler's, the router's 404 and 405, and a refused request.
fn as_json(error: &Error, _: &Request, response: &mut Response) {
    let message = if error.is_public() { error.to_string() } else { response.reason().to_owned() };
    _ = response.set_json(&serde_json::json!({ "error": message }));
}

fn database_failed(error: &rusqlite::Error, response: &mut Response) {
    let (status, message) = match error {
        rusqlite::Error::QueryReturnedNoRows => (StatusCode::NOT_FOUND, "there is no such note"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "Internal Server Error"),
    };
    _ = response.set_status(status).set_json(&serde_json::json!({ "error": message }));
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let addr = env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let path = env::var_os("API_DATABASE").unwrap_or_else(|| ":memory:".into());
    if path.is_empty() {
        // SQLite would take that for a temporary file, and the notes would be lost.
        return Err("API_DATABASE is empty; unset it to keep the notes in memory".into());
    }
    let db = Database::open(path.as_ref()).map_err(|error| format!("API_DATABASE: {error}"))?;
    let random: String =
        db.0.lock().unwrap().query_row("SELECT hex(randomblob(16))", [], |it| it.get(0))?;
    let token = match env::var("API_TOKEN") {
        Ok(token) if !token.is_empty() => token,
        Err(env::VarError::NotUnicode(_)) => return Err("API_TOKEN: it is not UTF-8".into()),
        _ => {
            eprintln!("API_TOKEN is not set, so the token is {random}");
            random
        }
    };
    let token = State::new(Token(token));

    let db = State::new(db);
    let times = RequestTimes::new();
    let writes = Router::new()
        .post("/", db.handler(create))
        .put("/{id}", db.handler(update))
        .delete("/{id}", db.handler(delete));
    let notes = Router::new()
        .get("/", db.handler(list))
        .get("/{id}", db.handler(read))
        .group(token.layer(check_token), writes)
        .layer(Timeout::layer(Duration::from_secs(5)))
        .layer(BodyLimit::layer(16 << 10));
    let metrics = token.layer(check_token).wrap(Metrics::new().request_times(&times));
    let app =
        Router::new().nest("/api/notes", notes).get("/metrics", metrics).layer(Traced::layer());

    let log = AccessLog::new(io::stdout(), LogFormat::Combined)?
        .field("id", |done, out| out.extend(done.request_id()));
    let server = Server::new(app).map_errors(as_json).error_response(database_failed);
    let server = server.on_complete(log.hook()).on_complete(times.hook()).stop_on_signals();
    let server = server.start(&*addr.to_string_lossy())?;
    println!("listening on http://{}", server.local_addr());
    let stopped = server.wait();
    log.flush()?;
    Ok(stopped?)
}

fn main() {
    if let Err(error) = run() {
        eprintln!("api: {error}");
        std::process::exit(1);
    }
}
