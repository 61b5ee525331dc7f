//! Who races: one row for each contender in each kind of race.
//!
//! A server gets `ADDR` after its arguments, and a program that makes its own requests gets its
//! workload's arguments and `COUNTER`. In the arguments these words are replaced:
//!
//! | Word | Value |
//! |---|---|
//! | `{depth}` | how many requests are pipelined |
//! | `{request-len}`, `{reply}` | the length of a request, and a file that holds a whole reply |
//! | `{root}`, `{document}` | the directory of static files, and the file in it that holds the body |
//! | `{upload}` | a file that holds the body of a request |
//! | `{scheme}`, `{nginx-protocol}` | the protocol, as a URL and as nginx's `listen` name it |
//! | `{cert}`, `{key}` | PEM files for `localhost` |
//! | `{upstream}` | the address of the server that a proxy or a client calls |

use crate::programs::Program::{self, Given, Go, H2o, Haproxy, Nginx, Ours, Rivals};

#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    pub program: Program,
    /// For nginx, the directives of its one `server` block. For h2o, more keys of its `listen`.
    /// For HAProxy, what follows the address in the last line of its `listen`, which is `bind`.
    pub args: &'static str,
}

impl Contender {
    /// The contender of `--command NAME=COMMAND`, in the race of `field`.
    ///
    /// In `command`, `{program}` and `{args}` are those of zerohttp in that race, so that one
    /// command can name another build of it in every race.
    pub fn from_command(name: &'static str, command: &str, field: &[Self]) -> Self {
        let mut command = command.to_owned();
        if let Some(Self { program: Ours(program), args, .. }) =
            field.iter().find(|contender| contender.name == OURS)
        {
            command = command.replace("{program}", program).replace("{args}", args);
        }
        let command = command.leak().trim();
        let (program, args) = command.split_once(' ').unwrap_or((command, ""));
        row(name, Given(program), args)
    }
}

/// The name that ratios are taken to.
pub const OURS: &str = "zerohttp";

pub const FLOOR: Contender = row("floor", Rivals, "floor {reply} {request-len}");
pub const HYPER: Contender = row("hyper", Rivals, "hyper {depth}");

/// What HTTP/1.1 clients and proxies call: the lightest server there is, so that it holds nobody up.
pub const UPSTREAM: Contender = row("upstream", Rivals, "floor {reply}");

const ZEROHTTP: Contender = row(OURS, Ours("echo"), "");
const ACTIX: Contender = row("actix-web", Rivals, "actix-web");
const MAY: Contender = row("may_minihttp", Rivals, "may_minihttp");
const XITCA: Contender = row("xitca-web", Rivals, "xitca-web");
const FASTHTTP: Contender = row("fasthttp", Go, "echo");
const NGINX: Contender =
    row("nginx", Nginx, "location = /plaintext { return 200 'Hello, World!'; }");

pub const PLAINTEXT: &[Contender] = &[ZEROHTTP, FLOOR, HYPER, ACTIX, MAY, XITCA, FASTHTTP, NGINX];

/// nginx cannot send a request's body back without a third-party module.
pub const ECHO: &[Contender] = &[ZEROHTTP, FLOOR, HYPER, ACTIX, MAY, XITCA, FASTHTTP];

/// The floor keeps next to nothing outside the kernel, so it has no figure to compare.
pub const IDLE: &[Contender] = &[
    ZEROHTTP,
    row("zerohttp-16KiB-future", Ours("ours"), "large-future"),
    HYPER,
    ACTIX,
    MAY,
    XITCA,
    row("fasthttp", Go, "lean-echo"),
    NGINX,
];

/// Each has two workers. A handler that knows that it will block can say so to tokio.
pub const BLOCKERS: &[Contender] = &[
    row(OURS, Ours("ours"), "blocked"),
    row("fasthttp", Go, "blocked"),
    row("axum", Rivals, "axum-blocked false"),
    row("axum-block_in_place", Rivals, "axum-blocked true"),
];

pub const TLS: &[Contender] =
    &[row(OURS, Ours("ours"), "tls {cert} {key}"), row("hyper", Rivals, "hyper-tls {cert} {key}")];

const H2O_TLS: Contender =
    row("h2o", H2o, "ssl: { certificate-file: {cert}, key-file: {key}, ocsp-update-interval: 0 }");

/// h2o has no fixed reply short of a script, so it serves a file, which it keeps open.
pub const HTTP2: &[Contender] =
    &[ZEROHTTP, row("h2o", H2o, ""), row("hyper", Rivals, "hyper-http2")];

pub const HTTP2_TLS: &[Contender] = &[
    row(OURS, Ours("ours"), "http2-tls {cert} {key}"),
    H2O_TLS,
    row("hyper", Rivals, "hyper-http2-tls {cert} {key}"),
];

pub const OUR_FILES: Contender = row(OURS, Ours("files"), "{root}");
const FASTHTTP_FILES: Contender = row("fasthttp", Go, "files {root}");

/// nginx is faster reading a small file, and sending it with the head, than with `sendfile`.
pub const SMALL_FILE: &[Contender] = &[
    OUR_FILES,
    row("nginx", Nginx, "root {root}; open_file_cache max=100;"),
    row("h2o", H2o, ""),
    FASTHTTP_FILES,
];

/// `tcp_nopush` is off because it costs nginx more than it saves on loopback.
pub const LARGE_FILE: &[Contender] = &[
    OUR_FILES,
    row("nginx", Nginx, "root {root}; open_file_cache max=100; sendfile on;"),
    FASTHTTP_FILES,
];

/// Each notices within a second that a file has changed. Whether nginx gains by keeping files open
/// depends on how soon they are asked for again.
pub const SITES: &[Contender] = &[
    row(OURS, Ours("ours"), "files {root}"),
    row("nginx", Nginx, "root {root}; sendfile on; tcp_nopush on;"),
    row(
        "nginx-cache",
        Nginx,
        "root {root}; sendfile on; tcp_nopush on; \
         open_file_cache max=10000; open_file_cache_valid 1s; open_file_cache_errors on;",
    ),
    row("h2o", H2o, ""),
];

pub const TLS_FILE: &[Contender] = &[
    row(OURS, Ours("ours"), "files-tls {root} {cert} {key}"),
    row(
        "nginx",
        Nginx,
        "root {root}; open_file_cache max=100; output_buffers 2 128k; http2_chunk_size 16k;",
    ),
    H2O_TLS,
];

pub const ROUTERS: &[Contender] = &[
    row(OURS, Ours("ours"), "api"),
    FLOOR,
    row("axum", Rivals, "axum {depth}"),
    row("actix-web", Rivals, "actix-web-api"),
];

pub const AXUM_HOSTS: &[Contender] =
    &[row(OURS, Ours("ours"), "axum"), row("hyper", Rivals, "axum {depth}")];

/// The routes of `common::app`, each side's in its own way.
pub const APPS: &[Contender] = &[row(OURS, Ours("ours"), "app"), AXUM_APP];
pub const HTTP2_APPS: &[Contender] = &[APPS[0], row("axum", Rivals, "axum-app-http2")];
pub const AXUM_APP: Contender = row("axum", Rivals, "axum-app {depth}");

/// Both run axum's version of those routes.
pub const AXUM_APP_HOSTS: &[Contender] =
    &[row(OURS, Ours("ours"), "axum-app"), Contender { name: "hyper", ..AXUM_APP }];

pub const STACKS: &[Contender] = &[
    row(OURS, Ours("ours"), "stack {cert} {key}"),
    row("axum", Rivals, "axum-stack {cert} {key}"),
];

pub const DEFAULT_COMPRESSORS: &[Contender] = &[
    row(OURS, Ours("ours"), "compress {document}"),
    row("tower-http", Rivals, "tower-http {document}"),
];

pub const COMPRESSORS: &[Contender] = &[
    row(OURS, Ours("ours"), "gzip {document} 6"),
    row("tower-http", Rivals, "tower-http {document} 6"),
];

/// Each tells the upstream who asked, in the same four fields, and keeps no log.
pub const PROXIES: &[Contender] = &[
    row(OURS, Ours("ours"), "proxy http://{upstream}"),
    row("nginx", Nginx, include_str!("nginx-proxy.conf")),
    row("haproxy", Haproxy, ""),
];

/// HAProxy can move a long body from socket to socket inside the kernel.
pub const LARGE_PROXIES: &[Contender] = &[
    PROXIES[0],
    PROXIES[1],
    PROXIES[2],
    row("haproxy-splice", Haproxy, "\n option splice-response"),
];

/// h2o takes in a whole upload before it passes any on, and adds three fields where the others add four.
pub const TLS_PROXIES: &[Contender] = &[
    row(OURS, Ours("ours"), "proxy-tls http://{upstream} {cert} {key}"),
    PROXIES[1],
    row(
        "haproxy",
        Haproxy,
        "ssl crt {cert} alpn h2,http/1.1 \n\
         global \n tune.bufsize 65536 \n tune.h2.initial-window-size 1048576",
    ),
    H2O_TLS,
];

pub const WEBSOCKETS: &[Contender] = &[
    row(OURS, Ours("websocket"), ""),
    row("tokio-tungstenite", Rivals, "tungstenite"),
    row("fastwebsockets", Rivals, "fastwebsockets"),
];

pub const LARGE_WEBSOCKETS: &[Contender] =
    &[WEBSOCKETS[0], row("tokio-tungstenite", Rivals, "tungstenite-large"), WEBSOCKETS[2]];

/// axum's own example writes each message by itself. A careful user writes all that are ready at once.
pub const CHATS: &[Contender] = &[
    row(OURS, Ours("ours"), "chat"),
    row("axum", Rivals, "axum-chat false"),
    row("axum-gathering", Rivals, "axum-chat true"),
];

pub const CLIENTS: &[Contender] = &[
    row(OURS, Ours("ours"), "client"),
    row("zerohttp-builder", Ours("ours"), "client-builder"),
    row("reqwest", Rivals, "reqwest"),
    row("hyper-util", Rivals, "hyper-util"),
    row("fasthttp", Go, "client"),
];

/// Each builds its calls anew, and gets a response's body whole.
pub const BULK_CLIENTS: &[Contender] = &[
    row(OURS, Ours("ours"), "client-builder {upload} {document}"),
    row("reqwest", Rivals, "reqwest {upload} {document}"),
];

pub const HTTP2_CLIENTS: &[Contender] =
    &[row(OURS, Ours("ours"), "client-http2"), row("reqwest", Rivals, "reqwest-http2")];

pub const HTTP2_TLS_CLIENTS: &[Contender] = &[
    row(OURS, Ours("ours"), "client-http2-tls {cert}"),
    row("reqwest", Rivals, "reqwest-http2-tls {cert}"),
];

// The workloads of fasthttp's own benchmarks, which their arguments choose between.
pub const SERVER_ALONE: &[Contender] = &[row(OURS, Ours("ours"), ""), row("fasthttp", Go, "")];
pub const WITH_CLIENT: &[Contender] = &[row(OURS, Ours("ours"), ""), row("fasthttp", Go, "")];

const fn row(name: &'static str, program: Program, args: &'static str) -> Contender {
    Contender { name, program, args }
}
