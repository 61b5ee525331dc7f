//! Serving one request: straight from the cache if it can be, and else through the loader.

use std::cell::Cell;
use std::io;
use std::path::Path;

use tokio::time::Instant;

use super::cache::Key;
use super::content::{Content, Lookup, MAX_MEMORY_FILE_SIZE};
use super::disk::{self, Blocking, Node};
use super::entry::Entry;
use super::media::{Media, Overrides};
use super::path::{self, PathRefusal};
use super::queue::Queue;
use super::site::{Found, MAX_LOOKUPS, is_missing};
use super::tree::Opened;
use super::{Files, respond};
use crate::handlers::router::rivals;
use crate::server::run_blocking;
use crate::{Error, Handler, Request, RequestCtx, Result, StatusCode};

const HTML: &str = "text/html; charset=utf-8";

thread_local! {
    static PATH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    /// The lookups of [`send_file`], which has no `Files` to queue them.
    static LOOKUPS: Queue = Queue::new(MAX_LOOKUPS);
}

/// Who chose the path, which decides what a directory means.
#[derive(Clone, Copy, Eq, PartialEq)]
enum ChosenBy {
    Client,
    Program,
}

impl<N: Handler> Handler for Files<N> {
    async fn handle(&self, ctx: &mut RequestCtx) -> Result {
        if !respond::is_retrieval(&ctx.request) {
            ctx.response.error(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed");
            ctx.response.set_header("Allow", "GET, HEAD");
            return Ok(());
        }
        rivals::check_case_on_disk(ctx)?;
        let site = &self.loader.site;
        let chosen_by = if site.only_file.is_some() { ChosenBy::Program } else { ChosenBy::Client };
        let map = |request: &Request, path: &mut Vec<u8>| match &site.only_file {
            Some(only) => {
                path.clone_from(only);
                Ok(())
            }
            None => site.mapping.map(request, path),
        };
        match self.answer_at_once(ctx, map) {
            None => Ok(()),
            // Boxed, so that a hit does not carry room for this.
            Some(rest) => Box::pin(self.answer_slowly(ctx, rest, chosen_by)).await,
        }
    }
}

impl<N: Handler> Files<N> {
    /// Answers with the file at `path` under the root, whatever the request's own path and method.
    ///
    /// `path` is literal, with `/` between its names: nothing in it is decoded or rewritten. It is
    /// confined like a request's, so it may come from the client. If there is no such file, the
    /// [not-found handler](Self::not_found) answers. If a `%2F` in the request's path may have taken it
    /// past another route of a [`Router`](crate::handlers::Router), it fails with 400. The notes on [`send_file`] apply.
    ///
    /// ```no_run
    /// # use zerohttp::{RequestCtx, handlers::Files};
    /// let reports = Files::new("/srv/reports")?;
    /// let download = async move |ctx: &mut RequestCtx| {
    ///     let name = format!("{}.pdf", ctx.request.query("year").unwrap_or("latest"));
    ///     reports.send(ctx, &name).await
    /// };
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub async fn send(&self, ctx: &mut RequestCtx, path: &str) -> Result {
        rivals::check_file(ctx, path)?;
        let literally = |_: &Request, own: &mut Vec<u8>| {
            path.as_bytes().clone_into(own);
            path::normalize_slashes(own);
            self.loader.site.mapping.check(own)
        };
        match self.answer_at_once(ctx, literally) {
            None => Ok(()),
            Some(rest) => Box::pin(self.answer_slowly(ctx, rest, ChosenBy::Program)).await,
        }
    }

    /// Answers from this thread's view of the cache, or returns what is left to deal with.
    #[inline]
    fn answer_at_once(
        &self,
        ctx: &mut RequestCtx,
        map: impl FnOnce(&Request, &mut Vec<u8>) -> Result<(), PathRefusal>,
    ) -> Option<Result<Key, PathRefusal>> {
        let site = &self.loader.site;
        let now = self.arrival(ctx);
        let mut path = PATH.take();
        let mapped = map(&ctx.request, &mut path);
        let answer = |entry: &Entry| {
            let choice = entry.choose(ctx);
            let is_hit = choice.wanted.is_none()
                && entry.is_fresh(now, site.max_staleness)
                && choice.content.is_intact();
            if is_hit {
                respond::file(ctx, entry, choice, site.cache_control.as_deref());
            }
            is_hit
        };
        let answered = mapped.is_ok() && self.loader.cache.peek(&path, now, answer) == Some(true);
        let rest = (!answered).then(|| mapped.map(|()| Key::from(&*path)));
        PATH.set(path);
        rest
    }

    async fn answer_slowly(
        &self,
        ctx: &mut RequestCtx,
        key: Result<Key, PathRefusal>,
        chosen_by: ChosenBy,
    ) -> Result {
        let mut key = match key {
            Ok(key) => key,
            Err(PathRefusal::Unserved) => return self.not_found.handle(ctx).await,
            Err(PathRefusal::BareHost) => {
                respond::add_slash(ctx);
                return Ok(());
            }
            Err(PathRefusal::Malformed) => {
                let cause = "the path has a NUL byte, or a `.` or `..` segment";
                return Err(Error::public(StatusCode::BAD_REQUEST, cause));
            }
        };
        let mut found = self.find(ctx, &key).await;
        // A rewrite took away the slash, and asking the client to add one would never end.
        if matches!(found, Ok(Found::Directory))
            && chosen_by == ChosenBy::Client
            && ctx.request.path().ends_with('/')
        {
            key = [&key, &b"/"[..]].concat().into();
            found = self.find(ctx, &key).await;
        }
        match found {
            Ok(Found::File(entry)) => {
                let choice = entry.choose(ctx);
                respond::file(ctx, &entry, choice, self.loader.site.cache_control.as_deref());
            }
            Ok(Found::Directory) if chosen_by == ChosenBy::Client => respond::add_slash(ctx),
            Ok(Found::Listing(listing)) if chosen_by == ChosenBy::Client => {
                ctx.response.set_content_type(HTML).set_body("");
                write!(ctx.response, "{}", listing.page(ctx.request.path()));
            }
            Ok(Found::LongListing) if chosen_by == ChosenBy::Client => {
                match self.loader.list(key, ctx.request.path()).await.map_err(failure)? {
                    Some(page) => _ = ctx.response.set_content_type(HTML).set_body_shared(page),
                    None => {
                        let cause = "too many long listings are being sent";
                        ctx.response.error(StatusCode::SERVICE_UNAVAILABLE, cause);
                        ctx.response.set_header("Retry-After", "1");
                    }
                }
            }
            Err(error) if !is_missing(&error) => return Err(failure(error)),
            Ok(_) | Err(_) => return self.not_found.handle(ctx).await,
        }
        Ok(())
    }

    /// What `key` leads to. A file comes with the copy that the request wants, if that can be made.
    async fn find(&self, ctx: &RequestCtx, key: &Key) -> io::Result<Found> {
        let loader = &self.loader;
        let now = self.arrival(ctx);
        let can_send = |entry: &Entry| entry.choose(ctx).content.is_intact();
        let wants_copy = |entry: &Entry| entry.choose(ctx).wanted.is_some();
        if let Some(found) = loader.find_at_once(key, now, |it| !wants_copy(it) && can_send(it)) {
            return found;
        }
        // Boxed, so that a lookup on the worker does not carry room for this.
        Box::pin(async {
            let found = loader.find(key, now, |entry| wants_copy(entry) || can_send(entry)).await?;
            let Found::File(entry) = &found else { return Ok(found) };
            if let Some(copy) = entry.choose(ctx).wanted {
                loader.make_copy(key, entry, copy).await;
            }
            if can_send(entry) { Ok(found) } else { loader.find(key, now, can_send).await }
        })
        .await
    }

    /// The server reads its clock once for a batch of requests, which is close enough unless no
    /// staleness is allowed at all.
    #[inline]
    fn arrival(&self, ctx: &RequestCtx) -> Instant {
        let is_exact = self.loader.site.max_staleness.is_zero();
        if is_exact { Instant::now() } else { ctx.received_at().into() }
    }
}

/// Answers with the file at `path`: its type and validators, and the range or the 304 that the
/// request asks for. The file is opened anew on the blocking pool, and the request is not changed.
///
/// ```
/// use zerohttp::{RequestCtx, Result, handlers::send_file};
///
/// async fn export(ctx: &mut RequestCtx) -> Result {
///     ctx.response.set_header("Content-Disposition", "attachment");
///     send_file(ctx, "/var/lib/shop/orders #2.csv").await
/// }
/// ```
///
/// A `Content-Type` that is already set stays. If the status is already other than 200, or the
/// method is neither GET nor HEAD, the file is sent whole and without validators.
///
/// **`path` is not confined to any directory.** For a name that a client had a hand in, use
/// [`Files::send`], which also caches.
///
/// # Errors
///
/// 404 if there is no regular file at `path`, 403 if it may not be read, and otherwise 500.
pub async fn send_file(ctx: &mut RequestCtx, path: impl AsRef<Path>) -> Result {
    let path = path.as_ref().to_owned();
    let now = Instant::now();
    let permit = LOOKUPS.with(Queue::clone).permit().await;
    let entry = run_blocking(permit, move || {
        let load = || {
            let Node::File(file) = disk::open_anywhere(&path)? else {
                return Err(io::Error::new(io::ErrorKind::NotFound, "it is a directory"));
            };
            // With no cache, a small file is this response's own, like any other body.
            let lookup = Lookup { now, blocking: Blocking::Allowed, reserve: &|_| None };
            let content = Content::new(Opened::Disk(file), MAX_MEMORY_FILE_SIZE, None, lookup)?;
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let media =
                Media::of(name, |len| content.front(len, lookup.blocking), &Overrides::new())?;
            Ok(Entry::new(name, content, media, now))
        };
        load().map_err(|error| super::error_with_path(&path, &error))
    });
    let entry = entry.await?.map_err(failure)?;
    respond::file(ctx, &entry, entry.uncoded(), None);
    Ok(())
}

fn failure(error: io::Error) -> Error {
    let status = match error.kind() {
        _ if is_missing(&error) => StatusCode::NOT_FOUND,
        io::ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Error::new(status, error)
}
