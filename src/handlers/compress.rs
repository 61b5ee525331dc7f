//! [`Compress`]: content codings for another handler's responses.

use std::{fmt, io};

use crate::coding::{self, Coding, Encoder, Level};
use crate::server::{MAX_FILTERED_AT_ONCE, MemoryBudget, Reservation, ResponseFilter};
use crate::{Handler, Headers, Layer, Method, Next, RequestCtx, Response, Result};

/// Below this many bytes, a coding's own framing takes back most of what it saves.
pub(super) const MIN_SIZE: u64 = 200;
/// At the default level, this much JSON takes about 8 ms, and what compresses badly takes longer. gzip is much slower in pieces.
const MAX_AT_ONCE_BY_DEFAULT: usize = 2 << 20;

/// Compresses the responses of the handler inside it, in the coding that the client weighs highest.
///
/// ```
/// use zerohttp::{RequestCtx, Server, handlers::Compress};
///
/// async fn report(ctx: &mut RequestCtx) {
///     ctx.response.set_content_type("text/csv").set_body("month,sales\n".repeat(1000));
/// }
///
/// let server = Server::new(Compress::new(report));
/// ```
///
/// A body in memory keeps a `Content-Length`. A streamed or detached one turns chunked, and what has
/// been written can be decoded as soon as the handler flushes or waits. The work is done on the
/// worker's thread, with encoders that it reuses. One that has to outlast a wait, for a stream or a
/// body of over 2 MiB (512 KiB at any but the default level), is drawn from the
/// [memory budget](crate::Server::memory_budget). If that is half full, the response is sent plain.
///
/// A response that could be compressed gets `Vary: Accept-Encoding`, whether or not it is. One that
/// is compressed loses `Accept-Ranges`, and its `ETag` becomes weak. These are left as they are:
/// partial content, and a response with a `Content-Encoding`, a digest, or
/// `Cache-Control: no-transform`.
///
/// The size of a compressed page can give away a secret in it, if the page also repeats text that
/// an attacker chooses (BREACH). So a request that another site has made a browser send with the
/// user's credentials is answered plain, unless the answer is a file.
#[derive(Clone)]
#[must_use]
pub struct Compress<H = ()> {
    inner: H,
    /// Ends with `Identity`, which the client may prefer to any of the others.
    offered: Vec<Coding>,
    level: Level,
    own_levels: Vec<(Coding, Level)>,
    rules: Rules,
}

#[derive(Clone, Copy)]
struct Rules {
    min_size: u64,
    admits: fn(&str) -> bool,
}

impl Compress {
    /// Like [`new`](Self::new), as a [layer](super::Router::layer).
    pub fn layer() -> Self {
        Self::new(())
    }
}

impl<H> Compress<H> {
    /// Wraps `handler`.
    pub fn new(handler: H) -> Self {
        let rules = Rules { min_size: MIN_SIZE, admits: is_compressible };
        let (offered, own_levels) = Default::default();
        Self { inner: handler, offered, level: Level::Default, own_levels, rules }
            .codings(Coding::ALL)
    }

    /// The codings to offer. Of those that a client weighs alike, it gets the first. Default:
    /// [`Coding::ALL`].
    pub fn codings(mut self, codings: &[Coding]) -> Self {
        self.offered = [codings, &[Coding::Identity]].concat();
        self
    }

    /// How hard to compress. Default: [`Level::Default`].
    pub fn level(mut self, level: Level) -> Self {
        self.level = level;
        self
    }

    /// How hard to compress in `coding`, whatever [`level`](Self::level) says.
    pub fn level_for(mut self, coding: Coding, level: Level) -> Self {
        self.own_levels.insert(0, (coding, level));
        self
    }

    /// The smallest body to compress, in bytes. Default: 200. A smaller one is sent plain. A stream
    /// of unknown length counts as large.
    pub fn min_size(mut self, bytes: u64) -> Self {
        self.rules.min_size = bytes;
        self
    }

    /// Compresses the media types for which `admits` is true. It is given the `Content-Type`
    /// without parameters, or `text/plain` if there is none yet.
    ///
    /// By default these are text, JSON, XML, SVG, scripts, WebAssembly and uncompressed fonts and
    /// images. `text/event-stream` is not among them, since each open stream would hold an encoder.
    pub fn media_types(mut self, admits: fn(&str) -> bool) -> Self {
        self.rules.admits = admits;
        self
    }

    async fn run(&self, ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        let request = &ctx.request;
        if request.method() != Method::CONNECT {
            let coding = request.preferred_encoding(&self.offered).unwrap_or(Coding::Identity);
            let own_level = self.own_levels.iter().find(|(other, _)| *other == coding);
            let mut held_tags = request.headers().get_all_bytes("if-none-match");
            let holds_weak_tag = held_tags.any(|tags| tags.windows(3).any(|it| it == b"W/\""));
            drop(held_tags);
            ctx.add_filter(Filter {
                coding,
                level: own_level.map_or(self.level, |&(_, level)| level),
                rules: self.rules,
                holds_weak_tag,
                may_be_probe: coding != Coding::Identity && is_cross_site_with_credentials(ctx),
                stream: Stream::NotStarted { len: None },
                budget: ctx.memory_budget(),
                memory: None,
            });
        }
        next.run(ctx).await
    }
}

impl<H: Handler> Handler for Compress<H> {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        self.run(ctx, Next::new(&self.inner))
    }
}

impl Layer for Compress {
    fn handle(&self, ctx: &mut RequestCtx, next: Next<'_>) -> impl Future<Output = Result> {
        self.run(ctx, next)
    }
}

impl<H> fmt::Debug for Compress<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compress").field("level", &self.level).finish_non_exhaustive()
    }
}

struct Filter {
    coding: Coding,
    level: Level,
    rules: Rules,
    /// Whether the client is revalidating what may be a compressed copy.
    holds_weak_tag: bool,
    /// Whether another site may have sent the request to learn from the size of its answer.
    may_be_probe: bool,
    stream: Stream,
    budget: MemoryBudget,
    /// Covers the encoder of a body that does not come in one piece.
    memory: Option<Reservation>,
}

/// The encoder is taken at the first byte, so a response that is still waiting holds none.
enum Stream {
    NotStarted { len: Option<u64> },
    Open(Encoder),
    Finished,
}

impl ResponseFilter for Filter {
    fn head(&mut self, response: &mut Response, len: Option<u64>) -> bool {
        let in_memory = response.try_body().map(|body| body.len() as u64);
        let status = response.status().as_u16();
        let headers = response.headers_mut();
        let is_part = status == 206 || headers.contains("content-range");
        if status != 304 && !is_part && len.is_some_and(|len| len < self.rules.min_size) {
            return false;
        }
        let media_type = headers.get("content-type").map(essence);
        // A 304 has no type to go by, and must vary as its 200 did (RFC 9110 §15.4.5).
        let is_admitted = match status {
            100..200 | 204 | 205 => false,
            304 => media_type.is_none_or(self.rules.admits),
            _ => (self.rules.admits)(media_type.unwrap_or("text/plain")),
        };
        if !is_admitted || forbids_transform(headers) {
            return false;
        }
        vary_by(headers, "Accept-Encoding");
        if self.coding == Coding::Identity || is_part {
            return false;
        }
        if status == 304 && self.holds_weak_tag {
            weaken_etag(headers);
            headers.remove("content-length");
            return false;
        }
        if self.may_be_probe && !is_file(status, headers) {
            // This keeps a cache from giving the plain copy to everybody. A compressed copy needs no
            // such mark: it answers a URL that the user's own site has chosen, not a guess.
            vary_by(headers, "Sec-Fetch-Site");
            return false;
        }
        if status == 304 {
            return false;
        }
        let is_one_call =
            len == in_memory && len.is_some_and(|len| len <= self.max_at_once() as u64);
        if !is_one_call {
            self.memory = self.budget.try_reserve(Encoder::memory_for(self.coding, self.level));
            if self.memory.is_none() {
                self.budget.count_skipped_compression();
                return false;
            }
        }
        weaken_etag(headers);
        headers.remove("accept-ranges");
        headers.append("Content-Encoding", self.coding.as_str());
        self.stream = Stream::NotStarted { len };
        true
    }

    fn max_at_once(&self) -> usize {
        if self.level == Level::Default { MAX_AT_ONCE_BY_DEFAULT } else { MAX_FILTERED_AT_ONCE }
    }

    fn chunk(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        match &mut self.stream {
            // Given a whole body at once, an encoder can size its tables to fit.
            Stream::NotStarted { len } if *len == Some(input.len() as u64) => {
                coding::encode(self.coding, self.level, input, output);
                self.stream = Stream::Finished;
            }
            Stream::NotStarted { .. } => {
                // The head has promised the coding, even if the body was expected in one piece.
                let bytes = Encoder::memory_for(self.coding, self.level);
                self.memory.get_or_insert_with(|| self.budget.force_reserve(bytes));
                let mut encoder = Encoder::new(self.coding, self.level);
                encoder.write(input, output);
                self.stream = Stream::Open(encoder);
            }
            Stream::Open(encoder) => encoder.write(input, output),
            Stream::Finished => {
                return Err(io::Error::other("the body is over its declared length"));
            }
        }
        Ok(())
    }

    fn flush(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        if let Stream::Open(encoder) = &mut self.stream {
            encoder.flush(output);
        }
        Ok(())
    }

    fn finish(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        match std::mem::replace(&mut self.stream, Stream::Finished) {
            Stream::NotStarted { .. } => coding::encode(self.coding, self.level, &[], output),
            Stream::Open(mut encoder) => encoder.finish(output),
            Stream::Finished => {}
        }
        self.memory = None;
        Ok(())
    }
}

/// Whether another site has had a browser send the request, with credentials that the browser adds
/// by itself. A bearer token is none of those: a page that sends one knows it already.
fn is_cross_site_with_credentials(ctx: &RequestCtx) -> bool {
    let headers = ctx.request.headers();
    if headers.get_bytes("sec-fetch-site") != Some(b"cross-site") {
        return false;
    }
    #[cfg(feature = "tls")]
    if ctx.tls().is_some_and(|tls| !tls.peer_certificates().is_empty()) {
        return true;
    }
    let is_bearer = |it: &[u8]| it.get(..7).is_some_and(|it| it.eq_ignore_ascii_case(b"bearer "));
    headers.contains("cookie") || !headers.get_all_bytes("authorization").all(is_bearer)
}

/// Whether the head is that of stored bytes, which repeat nothing of the request. `Files` and other
/// file servers offer ranges of those, and name their version.
fn is_file(status: u16, headers: &Headers) -> bool {
    let has_validator = headers.contains("etag") || headers.contains("last-modified");
    has_validator && (status == 304 || headers.has_token("accept-ranges", "bytes"))
}

/// Whether the head rules out any change to the body's bytes.
fn forbids_transform(headers: &Headers) -> bool {
    const BINDING: [&str; 4] = ["content-encoding", "content-digest", "repr-digest", "content-md5"];
    BINDING.iter().any(|name| headers.contains(name))
        || headers.has_token("cache-control", "no-transform")
}

/// Two codings must not share a strong tag (RFC 9110 §8.8.3). A weak one still matches the
/// handler's own in `If-None-Match`, and never lets a range of plain bytes continue coded ones.
fn weaken_etag(headers: &mut Headers) {
    let Some(tag @ [b'"', ..]) = headers.get_bytes("etag") else { return };
    let mut room = [0; 128];
    match room.get_mut(..tag.len() + 2) {
        Some(weak) => {
            weak[..2].copy_from_slice(b"W/");
            weak[2..].copy_from_slice(tag);
            headers.set("ETag", weak)
        }
        None => headers.set("ETag", [b"W/", tag].concat()),
    };
}

/// Says that the response depends on the request's field `name`, unless it says so already.
pub(super) fn vary_by(headers: &mut Headers, name: &str) {
    if !headers.has_token("vary", name) && !headers.has_token("vary", "*") {
        headers.append("Vary", name);
    }
}

fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

/// Whether content of this type is usually worth compressing.
pub(super) fn is_compressible(media_type: &str) -> bool {
    const SYNTAXES: [&str; 7] = ["json", "xml", "yaml", "toml", "javascript", "ndjson", "jsonl"];
    const OTHERS: [&str; 12] = [
        "bmp",
        "font-sfnt",
        "graphql",
        "json-seq",
        "otf",
        "rtf",
        "ttf",
        "vnd.microsoft.icon",
        "vnd.ms-fontobject",
        "wasm",
        "x-icon",
        "x-www-form-urlencoded",
    ];
    let Some((kind, subtype)) = essence(media_type).split_once('/') else { return false };
    if kind.eq_ignore_ascii_case("text") {
        return !subtype.eq_ignore_ascii_case("event-stream");
    }
    // As in `svg+xml` and `x-ndjson`.
    let syntax = subtype.rsplit(['+', '-']).next().unwrap_or_default();
    SYNTAXES.iter().any(|known| known.eq_ignore_ascii_case(syntax))
        || OTHERS.iter().any(|known| known.eq_ignore_ascii_case(subtype))
}
