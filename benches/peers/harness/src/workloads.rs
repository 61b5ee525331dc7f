//! What is raced: one row for each workload.

use self::Mode::{Client, Idle, InProcess, KeepAlive, Paced, Pipelined, Proxied, Reconnect};
use crate::contenders::*;
use crate::exchange::Exchange::{self, Browser, Echo, File, Gzip, Plaintext, Routed, Tls};

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub field: &'static [Contender],
    pub exchange: Exchange,
    pub mode: Mode,
}

/// How requests arrive. A lone number counts connections.
#[derive(Clone, Copy)]
pub enum Mode {
    /// Each connection sends its next request when the last is answered.
    KeepAlive(usize),
    /// Each connection sends [`DEPTH`] requests at once, and again when all are answered.
    Pipelined(usize),
    /// Each connection makes one request, closes, and is replaced.
    Reconnect(usize),
    /// Requests fall due at half of hyper's greatest rate, whether or not the server keeps up.
    Paced(usize),
    /// Each connection makes one request and stays open.
    Idle(usize),
    /// As `KeepAlive`, to a contender that passes each request on to [`UPSTREAM`].
    Proxied(usize),
    /// The contender calls [`UPSTREAM`] with these arguments and times itself.
    Client(&'static str),
    /// The contender is both sides. It takes these arguments and times itself.
    InProcess(&'static str),
}

/// How many requests a pipelining connection sends at once.
pub const DEPTH: usize = 16;

#[rustfmt::skip]
pub const WORKLOADS: &[Workload] = &[
    row("pipelined-plaintext",  PLAINTEXT,   Plaintext,     Pipelined(64),     "Plaintext, 64 connections, pipelined 16 deep"),
    row("pipelined-browser",    PLAINTEXT,   Browser,       Pipelined(64),     "A browser's head, 64 connections, pipelined 16 deep"),
    row("keepalive-plaintext",  PLAINTEXT,   Plaintext,     KeepAlive(128),    "Plaintext, 128 keep-alive connections"),
    row("keepalive-browser",    PLAINTEXT,   Browser,       KeepAlive(128),    "A browser's head, 128 keep-alive connections"),
    row("keepalive-echo",       ECHO,        Echo(4096),    KeepAlive(128),    "A 4 KiB echo, 128 keep-alive connections"),
    row("keepalive-crowd",      PLAINTEXT,   Plaintext,     KeepAlive(10_000), "Plaintext, 10,000 keep-alive connections"),
    row("reconnect",            PLAINTEXT,   Plaintext,     Reconnect(64),     "Plaintext, a new connection for each request"),
    row("latency",              PLAINTEXT,   Plaintext,     Paced(128),        "Latency at half of hyper's greatest rate, 128 connections"),
    row("idle-few",             IDLE,        Plaintext,     Idle(1_500),       "1,500 idle connections"),
    row("idle-many",            IDLE,        Plaintext,     Idle(15_000),      "15,000 idle connections"),
    row("tls-keepalive",        TLS,         Tls,           KeepAlive(128),    "TLS 1.3, 128 keep-alive connections"),
    row("tls-handshake",        TLS,         Tls,           Reconnect(16),     "TLS 1.3, a full handshake for each request"),
    row("tls-idle",             TLS,         Tls,           Idle(1_500),       "TLS 1.3, 1,500 idle connections"),
    row("file-small",           SMALL_FILE,  File(1 << 10), KeepAlive(128),    "A 1 KiB file, 128 keep-alive connections"),
    row("file-large",           LARGE_FILE,  File(1 << 20), KeepAlive(16),     "A 1 MiB file, 16 keep-alive connections"),
    row("routed",               ROUTERS,     Routed,        Pipelined(64),     "JSON from one of 60 routes, 64 connections, pipelined 16 deep"),
    row("axum-app",             AXUM_HOSTS,  Routed,        KeepAlive(128),    "One axum app on each server, 128 keep-alive connections"),
    row("gzip",                 COMPRESSORS, Gzip,          KeepAlive(16),     "16 KiB of JSON at gzip level 6, 16 keep-alive connections"),
    row("proxy",                PROXIES,     Plaintext,     Proxied(128),      "A reverse proxy, 128 keep-alive connections"),

    row("client-single",        CLIENTS, Plaintext, Client("http://{upstream}/plaintext 1"),   "A client, one call at a time"),
    row("client-concurrent",    CLIENTS, Plaintext, Client("http://{upstream}/plaintext 100"), "A client, 100 concurrent calls"),

    row("memory-server-1",      SERVER_ALONE, Plaintext, InProcess("memory-server 1 1"),       "The server in memory, 1 request per connection"),
    row("memory-server-2",      SERVER_ALONE, Plaintext, InProcess("memory-server 1 2"),       "The server in memory, 2 requests per connection"),
    row("memory-server-10",     SERVER_ALONE, Plaintext, InProcess("memory-server 1 10"),      "The server in memory, 10 requests per connection"),
    row("memory-server-10000",  SERVER_ALONE, Plaintext, InProcess("memory-server 1 10000"),   "The server in memory, 10,000 requests per connection"),
    row("memory-crowd-1",       SERVER_ALONE, Plaintext, InProcess("memory-server 10000 1"),   "The server in memory, 10,000 clients, 1 request per connection"),
    row("memory-crowd-2",       SERVER_ALONE, Plaintext, InProcess("memory-server 10000 2"),   "The server in memory, 10,000 clients, 2 requests per connection"),
    row("memory-crowd-10",      SERVER_ALONE, Plaintext, InProcess("memory-server 10000 10"),  "The server in memory, 10,000 clients, 10 requests per connection"),
    row("memory-crowd-100",     SERVER_ALONE, Plaintext, InProcess("memory-server 10000 100"), "The server in memory, 10,000 clients, 100 requests per connection"),
    row("memory-client",        WITH_CLIENT,  Plaintext, InProcess("memory-client"),           "The client in memory, against a canned reply"),
    row("memory-both-1",        WITH_CLIENT,  Plaintext, InProcess("memory-both 1"),           "Client and server in memory, 1 caller"),
    row("memory-both-10",       WITH_CLIENT,  Plaintext, InProcess("memory-both 10"),          "Client and server in memory, 10 callers"),
    row("memory-both-100",      WITH_CLIENT,  Plaintext, InProcess("memory-both 100"),         "Client and server in memory, 100 callers"),
    row("memory-both-1000",     WITH_CLIENT,  Plaintext, InProcess("memory-both 1000"),        "Client and server in memory, 1,000 callers"),
    row("memory-both-10000",    WITH_CLIENT,  Plaintext, InProcess("memory-both 10000"),       "Client and server in memory, 10,000 callers"),
    row("tcp-both-1",           WITH_CLIENT,  Plaintext, InProcess("tcp-both 1"),              "Client and server in one thread over TCP, 1 caller"),
    row("tcp-both-10",          WITH_CLIENT,  Plaintext, InProcess("tcp-both 10"),             "Client and server in one thread over TCP, 10 callers"),
    row("tcp-both-100",         WITH_CLIENT,  Plaintext, InProcess("tcp-both 100"),            "Client and server in one thread over TCP, 100 callers"),
];

impl Mode {
    pub fn depth(self) -> usize {
        if matches!(self, Pipelined(_)) { DEPTH } else { 1 }
    }

    /// The program that this mode runs besides its contenders.
    pub fn helper(self) -> Option<&'static Contender> {
        match self {
            Paced(_) => Some(&HYPER),
            Proxied(_) | Client(_) => Some(&UPSTREAM),
            _ => None,
        }
    }
}

const fn row(
    name: &'static str,
    field: &'static [Contender],
    exchange: Exchange,
    mode: Mode,
    title: &'static str,
) -> Workload {
    Workload { name, title, field, exchange, mode }
}
