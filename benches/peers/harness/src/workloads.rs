//! What is raced: one row for each workload.

use std::time::Duration;

use self::Mode::*;
use crate::contenders::*;
use crate::exchange::Exchange::{self, *};

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub field: &'static [Contender],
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
    /// Each connection makes one request, closes, and is replaced.
    Reconnect(usize),
    /// Requests fall due at half of hyper's greatest rate, whether or not the server keeps up.
    Paced(usize),
    /// Each connection makes one request and stays open.
    Idle(usize),
    /// Each connection makes one request, while a handler blocks its thread for the slice.
    Blocked(usize),
    /// As `KeepAlive`, to a contender that passes each request on to [`UPSTREAM`].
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

/// How many requests a pipelining connection sends at once.
pub const DEPTH: usize = 16;

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    row("pipelined-plaintext",  PLAINTEXT,   Plaintext,     Pipelined(64),     SHORT,    "Plaintext, 64 connections, pipelined 16 deep"),
    row("pipelined-browser",    PLAINTEXT,   Browser,       Pipelined(64),     SHORT,    "A browser's head, 64 connections, pipelined 16 deep"),
    row("keepalive-plaintext",  PLAINTEXT,   Plaintext,     KeepAlive(128),    SHORT,    "Plaintext, 128 keep-alive connections"),
    row("keepalive-browser",    PLAINTEXT,   Browser,       KeepAlive(128),    SHORT,    "A browser's head, 128 keep-alive connections"),
    row("keepalive-echo",       ECHO,        Echo(4096),    KeepAlive(128),    SHORT,    "A 4 KiB echo, 128 keep-alive connections"),
    row("keepalive-crowd",      PLAINTEXT,   Plaintext,     KeepAlive(10_000), LONG,     "Plaintext, 10,000 keep-alive connections"),
    row("reconnect",            PLAINTEXT,   Plaintext,     Reconnect(64),     SHORT,    "Plaintext, a new connection for each request"),
    row("latency",              PLAINTEXT,   Plaintext,     Paced(128),        LONG,     "Latency at half of hyper's greatest rate, 128 connections"),
    row("blocked",              BLOCKERS,    Plaintext,     Blocked(16),       BLOCKS,   "The longest wait of 16 clients while a handler blocks one of two workers"),
    row("idle-few",             IDLE,        Plaintext,     Idle(1_500),       RESTARTS, "1,500 idle connections"),
    row("idle-many",            IDLE,        Plaintext,     Idle(15_000),      RESTARTS, "15,000 idle connections"),
    row("tls-keepalive",        TLS,         Tls,           KeepAlive(128),    SHORT,    "TLS 1.3, 128 keep-alive connections"),
    row("tls-handshake",        TLS,         Tls,           Reconnect(16),     SHORT,    "TLS 1.3, a full handshake for each request"),
    row("tls-idle",             TLS,         Tls,           Idle(1_500),       RESTARTS, "TLS 1.3, 1,500 idle connections"),
    row("file-small",           SMALL_FILE,  File(1 << 10), KeepAlive(128),    SHORT,    "A 1 KiB file, 128 keep-alive connections"),
    row("file-large",           LARGE_FILE,  File(1 << 20), KeepAlive(16),     SHORT,    "A 1 MiB file, 16 keep-alive connections"),
    row("routed",               ROUTERS,     Routed,        Pipelined(64),     SHORT,    "JSON from one of 60 routes, 64 connections, pipelined 16 deep"),
    row("axum-app",             AXUM_HOSTS,  Routed,        KeepAlive(128),    SHORT,    "One axum app on each server, 128 keep-alive connections"),
    row("gzip",                 COMPRESSORS, Gzip,          KeepAlive(16),     SHORT,    "16 KiB of JSON at gzip level 6, 16 keep-alive connections"),
    row("proxy-small",          PROXIES,     Plaintext,     Proxied(128),      SHORT,    "A reverse proxy, 128 keep-alive connections"),
    row("proxy-large",          LARGE_PROXIES, File(1 << 20), Proxied(16),     SHORT,    "A reverse proxy, responses of 1 MiB, 16 keep-alive connections"),

    row("http2-streams",        HTTP2,       Http2,         Multiplexed(64, 32), SHORT,    "HTTP/2, 64 connections with 32 streams each"),
    row("http2-single",         HTTP2,       Http2,         Multiplexed(64, 1),  SHORT,    "HTTP/2, 64 connections with one stream each"),
    row("http2-idle",           HTTP2,       Http2,         Idle(1_500),         RESTARTS, "HTTP/2, 1,500 idle connections"),
    row("http2-tls-streams",    HTTP2_TLS,   Http2Tls,      Multiplexed(64, 32), SHORT,    "HTTP/2 over TLS 1.3, 64 connections with 32 streams each"),
    row("http2-tls-single",     HTTP2_TLS,   Http2Tls,      Multiplexed(64, 1),  SHORT,    "HTTP/2 over TLS 1.3, 64 connections with one stream each"),

    row("websocket-echo",       WEBSOCKETS,  WebSocket,     KeepAlive(128),    SHORT,    "An echo of 64 bytes of text, 128 WebSockets"),
    row("websocket-idle",       WEBSOCKETS,  WebSocket,     Idle(15_000),      RESTARTS, "15,000 idle WebSockets"),
    row("websocket-broadcast",  CHATS,       Chat,          KeepAlive(10_000), LONG,     "64 bytes of text to 10,000 WebSockets, for each that gets it"),
    row("websocket-bursts",     CHATS,       Chat,          Pipelined(10_000), LONG,     "The same, 16 messages at a time"),

    row("client-single",        CLIENTS, Plaintext, Client("http://{upstream}/plaintext 1"),   SHORT,    "A client, one call at a time"),
    row("client-concurrent",    CLIENTS, Plaintext, Client("http://{upstream}/plaintext 100"), SHORT,    "A client, 100 concurrent calls"),
    row("client-http2",         HTTP2_CLIENTS,     Http2,    Client("http://{upstream}/plaintext 100"),  SHORT, "A client, 100 concurrent calls over HTTP/2"),
    row("client-http2-tls",     HTTP2_TLS_CLIENTS, Http2Tls, Client("https://{upstream}/plaintext 100"), SHORT, "A client, 100 concurrent calls over HTTP/2 and TLS 1.3"),

    row("memory-server-1",      SERVER_ALONE, Plaintext, InProcess("memory-server 1 1"),       SHORT,    "The server in memory, 1 request per connection"),
    row("memory-server-2",      SERVER_ALONE, Plaintext, InProcess("memory-server 1 2"),       SHORT,    "The server in memory, 2 requests per connection"),
    row("memory-server-10",     SERVER_ALONE, Plaintext, InProcess("memory-server 1 10"),      SHORT,    "The server in memory, 10 requests per connection"),
    row("memory-server-10000",  SERVER_ALONE, Plaintext, InProcess("memory-server 1 10000"),   SHORT,    "The server in memory, 10,000 requests per connection"),
    row("memory-crowd-1",       SERVER_ALONE, Plaintext, InProcess("memory-server 10000 1"),   LONG,     "The server in memory, 10,000 clients, 1 request per connection"),
    row("memory-crowd-2",       SERVER_ALONE, Plaintext, InProcess("memory-server 10000 2"),   LONG,     "The server in memory, 10,000 clients, 2 requests per connection"),
    row("memory-crowd-10",      SERVER_ALONE, Plaintext, InProcess("memory-server 10000 10"),  LONG,     "The server in memory, 10,000 clients, 10 requests per connection"),
    row("memory-crowd-100",     SERVER_ALONE, Plaintext, InProcess("memory-server 10000 100"), LONG,     "The server in memory, 10,000 clients, 100 requests per connection"),
    row("memory-client",        WITH_CLIENT,  Plaintext, InProcess("memory-client"),           SHORT,    "The client in memory, against a canned reply"),
    row("memory-both-1",        WITH_CLIENT,  Plaintext, InProcess("memory-both 1"),           SHORT,    "Client and server in memory, 1 caller"),
    row("memory-both-10",       WITH_CLIENT,  Plaintext, InProcess("memory-both 10"),          SHORT,    "Client and server in memory, 10 callers"),
    row("memory-both-100",      WITH_CLIENT,  Plaintext, InProcess("memory-both 100"),         SHORT,    "Client and server in memory, 100 callers"),
    row("memory-both-1000",     WITH_CLIENT,  Plaintext, InProcess("memory-both 1000"),        SHORT,    "Client and server in memory, 1,000 callers"),
    row("memory-both-10000",    WITH_CLIENT,  Plaintext, InProcess("memory-both 10000"),       LONG,     "Client and server in memory, 10,000 callers"),
    row("tcp-both-1",           WITH_CLIENT,  Plaintext, InProcess("tcp-both 1"),              SHORT,    "Client and server in one thread over TCP, 1 caller"),
    row("tcp-both-10",          WITH_CLIENT,  Plaintext, InProcess("tcp-both 10"),             SHORT,    "Client and server in one thread over TCP, 10 callers"),
    row("tcp-both-100",         WITH_CLIENT,  Plaintext, InProcess("tcp-both 100"),            SHORT,    "Client and server in one thread over TCP, 100 callers"),
];

impl Workload {
    /// The server that its proxies or clients call.
    pub fn upstream(&self) -> Option<&'static Contender> {
        match (self.mode, self.exchange) {
            (Client(_), Http2) => Some(&HTTP2[0]),
            (Client(_), Http2Tls) => Some(&HTTP2_TLS[0]),
            (Client(_) | Proxied(_), _) => Some(&UPSTREAM),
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
    exchange: Exchange,
    mode: Mode,
    schedule: Schedule,
    title: &'static str,
) -> Workload {
    Workload { name, title, field, exchange, mode, schedule }
}
