//! What is raced: one row for each workload.

use std::time::Duration;

use self::Mode::*;
use crate::contenders::*;
use crate::exchange::Exchange::{self, *};
use crate::exchange::Protocol::{self, *};

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub field: &'static [Contender],
    pub protocol: Protocol,
    pub exchange: Exchange,
    pub mode: Mode,
    pub schedule: Schedule,
}

/// How requests arrive. A lone number counts connections.
#[derive(Clone, Copy)]
pub enum Mode {
    /// Each connection sends its next request when the last is answered.
    KeepAlive(usize),
    /// Each connection sends [`DEPTH`] requests at once, and again when all are answered.
    Pipelined(usize),
    /// So many connections each open so many streams at once, and again when all are answered.
    Multiplexed(usize, usize),
    /// As `KeepAlive`, but a round starts with an [`ABSENCE`], and a slice asks once for each file.
    Returning(usize),
    /// Each connection makes one request, closes, and is replaced.
    Reconnect(usize),
    /// Requests fall due at half of hyper's greatest rate, whether or not the server keeps up.
    Paced(usize),
    /// Each connection makes one request and stays open.
    Idle(usize),
    /// Each connection makes one request, while a handler blocks its thread for the slice.
    Blocked(usize),
    /// As `KeepAlive`, to a contender that passes each request on to its workload's upstream.
    Proxied(usize),
    /// The contender calls its workload's upstream, as these arguments say.
    Client(&'static str),
    /// The contender is both sides. It takes these arguments.
    InProcess(&'static str),
}

/// How the contenders take turns, unless flags say otherwise.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// Rounds that come first and are not counted.
    pub warm_up_rounds: usize,
    pub rounds: usize,
    /// The length of one contender's turn.
    pub slice: Duration,
}

/// The shorter a round, the less the machine's speed changes within it.
const SHORT: Schedule =
    Schedule { warm_up_rounds: 3, rounds: 60, slice: Duration::from_millis(30) };

/// For where a short slice would not reach all of 10,000 clients, or hold enough slow requests for
/// a percentile.
const LONG: Schedule =
    Schedule { warm_up_rounds: 1, rounds: 15, slice: Duration::from_millis(200) };

/// Memory hardly varies, so it has the fewest rounds that give an interval.
const RESTARTS: Schedule = Schedule { warm_up_rounds: 0, rounds: 6, slice: Duration::ZERO };

/// A slice is how long a handler blocks.
const BLOCKS: Schedule =
    Schedule { warm_up_rounds: 1, rounds: 15, slice: Duration::from_millis(300) };

/// A slice lasts as long as the files take.
const PASSES: Schedule = Schedule { warm_up_rounds: 1, rounds: 15, slice: Duration::ZERO };

/// Longer than the second for which a server may trust what it knows of a file.
pub const ABSENCE: Duration = Duration::from_millis(1100);

/// How many requests a pipelining connection sends at once.
pub const DEPTH: usize = 16;

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    row("pipelined-plaintext", PLAINTEXT,     Http1,    Plaintext,     Pipelined(64),     SHORT,    "Plaintext, 64 connections, pipelined 16 deep"),
    row("pipelined-browser",   PLAINTEXT,     Http1,    Browser,       Pipelined(64),     SHORT,    "A browser's head, 64 connections, pipelined 16 deep"),
    row("keepalive-plaintext", PLAINTEXT,     Http1,    Plaintext,     KeepAlive(128),    SHORT,    "Plaintext, 128 keep-alive connections"),
    row("keepalive-browser",   PLAINTEXT,     Http1,    Browser,       KeepAlive(128),    SHORT,    "A browser's head, 128 keep-alive connections"),
    row("keepalive-echo",      ECHO,          Http1,    Echo(4096),    KeepAlive(128),    SHORT,    "A 4 KiB echo, 128 keep-alive connections"),
    row("keepalive-crowd",     PLAINTEXT,     Http1,    Plaintext,     KeepAlive(10_000), LONG,     "Plaintext, 10,000 keep-alive connections"),
    row("reconnect",           PLAINTEXT,     Http1,    Plaintext,     Reconnect(64),     SHORT,    "Plaintext, a new connection for each request"),
    row("latency",             PLAINTEXT,     Http1,    Plaintext,     Paced(128),        LONG,     "Latency at half of hyper's greatest rate, 128 connections"),
    row("blocked",             BLOCKERS,      Http1,    Plaintext,     Blocked(16),       BLOCKS,   "The longest wait of 16 clients while a handler blocks one of two workers"),
    row("idle-few",            IDLE,          Http1,    Plaintext,     Idle(1_500),       RESTARTS, "1,500 idle connections"),
    row("idle-many",           IDLE,          Http1,    Plaintext,     Idle(15_000),      RESTARTS, "15,000 idle connections"),
    row("tls-keepalive",       TLS,           Http1Tls, Plaintext,     KeepAlive(128),    SHORT,    "TLS 1.3, 128 keep-alive connections"),
    row("tls-handshake",       TLS,           Http1Tls, Plaintext,     Reconnect(16),     SHORT,    "TLS 1.3, a full handshake for each request"),
    row("tls-idle",            TLS,           Http1Tls, Plaintext,     Idle(1_500),       RESTARTS, "TLS 1.3, 1,500 idle connections"),
    row("file-small",          SMALL_FILE,    Http1,    File(1 << 10), KeepAlive(128),    SHORT,    "A 1 KiB file, 128 keep-alive connections"),
    row("file-large",          LARGE_FILE,    Http1,    File(1 << 20), KeepAlive(16),     SHORT,    "A 1 MiB file, 16 keep-alive connections"),
    row("routed",              ROUTERS,       Http1,    Routed,        Pipelined(64),     SHORT,    "JSON from one of 60 routes, 64 connections, pipelined 16 deep"),
    row("axum-app",            AXUM_HOSTS,    Http1,    Routed,        KeepAlive(128),    SHORT,    "One axum app on each server, 128 keep-alive connections"),
    row("gzip",                COMPRESSORS,   Http1,    Gzip,          KeepAlive(16),     SHORT,    "16 KiB of JSON at gzip level 6, 16 keep-alive connections"),
    row("proxy-small",         PROXIES,       Http1,    Plaintext,     Proxied(128),      SHORT,    "A reverse proxy, 128 keep-alive connections"),
    row("proxy-large",         LARGE_PROXIES, Http1,    File(1 << 20), Proxied(16),       SHORT,    "A reverse proxy, responses of 1 MiB, 16 keep-alive connections"),

    row("http2-streams",     HTTP2,     Http2,    Plaintext, Multiplexed(64, 32), SHORT,    "HTTP/2, 64 connections with 32 streams each"),
    row("http2-single",      HTTP2,     Http2,    Plaintext, Multiplexed(64, 1),  SHORT,    "HTTP/2, 64 connections with one stream each"),
    row("http2-idle",        HTTP2,     Http2,    Plaintext, Idle(1_500),         RESTARTS, "HTTP/2, 1,500 idle connections"),
    row("http2-tls-streams", HTTP2_TLS, Http2Tls, Plaintext, Multiplexed(64, 32), SHORT,    "HTTP/2 over TLS 1.3, 64 connections with 32 streams each"),
    row("http2-tls-single",  HTTP2_TLS, Http2Tls, Plaintext, Multiplexed(64, 1),  SHORT,    "HTTP/2 over TLS 1.3, 64 connections with one stream each"),

    row("websocket-echo",      WEBSOCKETS, Http1, WebSocket(64), KeepAlive(128),    SHORT,    "An echo of 64 bytes of text, 128 WebSockets"),
    row("websocket-idle",      WEBSOCKETS, Http1, WebSocket(64), Idle(15_000),      RESTARTS, "15,000 idle WebSockets"),
    row("websocket-broadcast", CHATS,      Http1, Chat,          KeepAlive(10_000), LONG,     "64 bytes of text to 10,000 WebSockets, for each that gets it"),
    row("websocket-bursts",    CHATS,      Http1, Chat,          Pipelined(10_000), LONG,     "The same, 16 messages at a time"),

    row("client-single",     CLIENTS,           Http1,    Plaintext, Client("http://{upstream}/plaintext 1"),    SHORT, "A client, one call at a time"),
    row("client-concurrent", CLIENTS,           Http1,    Plaintext, Client("http://{upstream}/plaintext 100"),  SHORT, "A client, 100 concurrent calls"),
    row("client-http2",      HTTP2_CLIENTS,     Http2,    Plaintext, Client("http://{upstream}/plaintext 100"),  SHORT, "A client, 100 concurrent calls over HTTP/2"),
    row("client-http2-tls",  HTTP2_TLS_CLIENTS, Http2Tls, Plaintext, Client("https://{upstream}/plaintext 100"), SHORT, "A client, 100 concurrent calls over HTTP/2 and TLS 1.3"),

    row("memory-server-1",     SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 1 1"),       SHORT, "The server in memory, 1 request per connection"),
    row("memory-server-2",     SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 1 2"),       SHORT, "The server in memory, 2 requests per connection"),
    row("memory-server-10",    SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 1 10"),      SHORT, "The server in memory, 10 requests per connection"),
    row("memory-server-10000", SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 1 10000"),   SHORT, "The server in memory, 10,000 requests per connection"),
    row("memory-crowd-1",      SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 10000 1"),   LONG,  "The server in memory, 10,000 clients, 1 request per connection"),
    row("memory-crowd-2",      SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 10000 2"),   LONG,  "The server in memory, 10,000 clients, 2 requests per connection"),
    row("memory-crowd-10",     SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 10000 10"),  LONG,  "The server in memory, 10,000 clients, 10 requests per connection"),
    row("memory-crowd-100",    SERVER_ALONE, Http1, Plaintext, InProcess("memory-server 10000 100"), LONG,  "The server in memory, 10,000 clients, 100 requests per connection"),
    row("memory-client",       WITH_CLIENT,  Http1, Plaintext, InProcess("memory-client"),           SHORT, "The client in memory, against a canned reply"),
    row("memory-both-1",       WITH_CLIENT,  Http1, Plaintext, InProcess("memory-both 1"),           SHORT, "Client and server in memory, 1 caller"),
    row("memory-both-10",      WITH_CLIENT,  Http1, Plaintext, InProcess("memory-both 10"),          SHORT, "Client and server in memory, 10 callers"),
    row("memory-both-100",     WITH_CLIENT,  Http1, Plaintext, InProcess("memory-both 100"),         SHORT, "Client and server in memory, 100 callers"),
    row("memory-both-1000",    WITH_CLIENT,  Http1, Plaintext, InProcess("memory-both 1000"),        SHORT, "Client and server in memory, 1,000 callers"),
    row("memory-both-10000",   WITH_CLIENT,  Http1, Plaintext, InProcess("memory-both 10000"),       LONG,  "Client and server in memory, 10,000 callers"),
    row("tcp-both-1",          WITH_CLIENT,  Http1, Plaintext, InProcess("tcp-both 1"),              SHORT, "Client and server in one thread over TCP, 1 caller"),
    row("tcp-both-10",         WITH_CLIENT,  Http1, Plaintext, InProcess("tcp-both 10"),             SHORT, "Client and server in one thread over TCP, 10 callers"),
    row("tcp-both-100",        WITH_CLIENT,  Http1, Plaintext, InProcess("tcp-both 100"),            SHORT, "Client and server in one thread over TCP, 100 callers"),

    row("everyday-upload",          APPS,                Http1,    Upload(4_000_000),       KeepAlive(4),       SHORT,  "An upload of 4 MB that the handler gets whole, 4 connections"),
    row("everyday-upload-axum",     AXUM_APP_HOSTS,      Http1,    Upload(1 << 20),         KeepAlive(16),      SHORT,  "An upload of 1 MiB to one axum app on each server, 16 connections"),
    row("everyday-form",            APPS,                Http1,    Form(100 << 10),         KeepAlive(16),      SHORT,  "A form with a file of 100 KiB, 16 connections"),
    row("everyday-query",           APPS,                Http1,    Query,                   Pipelined(64),      SHORT,  "A query of six typed values, 64 connections, pipelined 16 deep"),
    row("everyday-fields",          APPS,                Http1,    Fields(100),             KeepAlive(64),      SHORT,  "A handler sets 100 fields, 64 connections"),
    row("everyday-fields-http2",    HTTP2_APPS,          Http2,    Fields(100),             Multiplexed(16, 4), SHORT,  "A handler sets 100 fields, HTTP/2, 16 connections with 4 streams each"),
    row("everyday-stack",           STACKS,              Http2Tls, CrossOrigin,             Multiplexed(16, 8), SHORT,  "The production stack, HTTP/2 over TLS 1.3, 16 connections with 8 streams each"),
    row("everyday-coding-gzip",     DEFAULT_COMPRESSORS, Http1,    Gzip,                    KeepAlive(16),      SHORT,  "16 KiB of JSON in gzip, at default levels, 16 connections"),
    row("everyday-coding-browser",  DEFAULT_COMPRESSORS, Http1,    Negotiated,              KeepAlive(16),      SHORT,  "16 KiB of JSON to a browser, at default levels, 16 connections"),
    row("everyday-coding-stream",   DEFAULT_COMPRESSORS, Http1,    BrotliStream,            KeepAlive(16),      SHORT,  "100 KiB of JSON in pieces of 1 KiB, in brotli at default levels, 16 connections"),
    row("everyday-file-stale",      SITES,               Http1,    Files(1_024, 20_000),    Returning(16),      PASSES, "1,024 files of 20 kB, none asked for in the last second, 16 connections"),
    row("everyday-file-many",       SITES,               Http1,    Files(10_000, 20_000),   KeepAlive(16),      SHORT,  "10,000 files of 20 kB in turn, 16 connections"),
    row("everyday-file-missing",    SITES,               Http1,    Missing,                 KeepAlive(16),      SHORT,  "1,000 files that are not there, 16 connections"),
    row("everyday-file-tls",        TLS_FILE,            Http1Tls, File(1 << 20),           KeepAlive(16),      SHORT,  "A 1 MiB file over TLS 1.3, 16 connections"),
    row("everyday-file-http2",      TLS_FILE,            Http2Tls, File(1 << 20),           Multiplexed(4, 4),  SHORT,  "A 1 MiB file, HTTP/2 over TLS 1.3, 4 connections with 4 streams each"),
    row("everyday-proxy-tls",       TLS_PROXIES,         Http1Tls, Upload(1 << 20),         Proxied(16),        SHORT,  "A reverse proxy, uploads of 1 MiB over TLS 1.3, 16 connections"),
    row("everyday-proxy-http2",     TLS_PROXIES,         Http2Tls, Upload(1 << 20),         Proxied(16),        SHORT,  "A reverse proxy, uploads of 1 MiB, HTTP/2 over TLS 1.3, 16 connections"),
    row("everyday-websocket-ascii", LARGE_WEBSOCKETS,    Http1,    WebSocket(1 << 20),      KeepAlive(16),      SHORT,  "An echo of 1 MiB of ASCII, 16 WebSockets"),
    row("everyday-websocket-utf8",  LARGE_WEBSOCKETS,    Http1,    Multilingual(100 << 10), KeepAlive(16),      SHORT,  "An echo of 100 KiB of text in several scripts, 16 WebSockets"),

    row("everyday-client-download", BULK_CLIENTS, Http1, File(10 << 20),  Client("http://{upstream}/page.txt 4"), LONG,  "A client, 4 concurrent downloads of 10 MiB"),
    row("everyday-client-upload",   BULK_CLIENTS, Http1, Upload(1 << 20), Client("http://{upstream}/upload 4"),   SHORT, "A client, 4 concurrent uploads of 1 MiB"),
];

impl Workload {
    /// The server that its proxies or clients call.
    pub fn upstream(&self) -> Option<&'static Contender> {
        match (self.mode, self.protocol, self.exchange) {
            (Client(_) | Proxied(_), _, Upload(_)) => Some(&AXUM_APP),
            (Client(_), _, File(_)) => Some(&OUR_FILES),
            (Client(_), Http2, _) => Some(&HTTP2[0]),
            (Client(_), Http2Tls, _) => Some(&HTTP2_TLS[0]),
            (Client(_) | Proxied(_), ..) => Some(&UPSTREAM),
            _ => None,
        }
    }

    /// The program that it runs besides its contenders.
    pub fn helper(&self) -> Option<&'static Contender> {
        if let Paced(_) = self.mode { Some(&HYPER) } else { self.upstream() }
    }
}

impl Mode {
    /// How many requests a connection sends at once.
    pub fn depth(self) -> usize {
        match self {
            Pipelined(_) => DEPTH,
            Multiplexed(_, streams) => streams,
            _ => 1,
        }
    }

    /// How many connections the load opens.
    pub fn connections(self) -> usize {
        match self {
            KeepAlive(count)
            | Pipelined(count)
            | Returning(count)
            | Reconnect(count)
            | Paced(count)
            | Idle(count)
            | Blocked(count)
            | Proxied(count)
            | Multiplexed(count, _) => count,
            Client(_) | InProcess(_) => 0,
        }
    }
}

const fn row(
    name: &'static str,
    field: &'static [Contender],
    protocol: Protocol,
    exchange: Exchange,
    mode: Mode,
    schedule: Schedule,
    title: &'static str,
) -> Workload {
    Workload { name, title, field, protocol, exchange, mode, schedule }
}
