//! However a connection is closed, what the kernel still holds for the peer arrives.

use std::io::ErrorKind;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};
use zerohttp::server::ServerHandle;
use zerohttp::{Client, Method, Request, RequestCtx, Response, Result, Server, streaming};

use crate::support::*;

/// It fits a sender's buffer on loopback, and not the buffer of a [`small_socket`].
const LEN: usize = 1 << 20;
const BRIEF: Duration = Duration::from_millis(20);
/// Time for a server to close, if it were going to.
const PAUSE: Duration = Duration::from_millis(400);

async fn download(ctx: &mut RequestCtx) -> Result {
    if ctx.request.path() == "/hijack" {
        let mut stream = ctx.hijack().await?;
        stream.write_all(&vec![b'x'; LEN]).await?;
        return Ok(stream.flush().await?);
    }
    ctx.response.set_body(vec![b'x'; LEN]);
    Ok(())
}

fn hasty_server() -> Server {
    Server::new(streaming(download)).workers(1).linger_timeout(BRIEF).shutdown_grace(BRIEF)
}

fn small_socket() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(32 * 1024).unwrap();
    socket
}

const TLS_OR_NOT: &[bool] = if cfg!(feature = "self-signed") { &[false, true] } else { &[false] };

async fn start_and_dial(server: Server, is_tls: bool) -> (ServerHandle, Box<dyn Io>) {
    #[cfg(feature = "self-signed")]
    if is_tls {
        let (tls, config) = localhost();
        let server = server.tls(tls).start("127.0.0.1:0").unwrap();
        let stream = small_socket().connect(server.local_addr()).await.unwrap();
        return (server, Box::new(secure(&config, stream).await));
    }
    assert!(!is_tls);
    let server = server.start("127.0.0.1:0").unwrap();
    let stream = small_socket().connect(server.local_addr()).await.unwrap();
    (server, Box::new(stream))
}

async fn until_answered(server: &ServerHandle) {
    eventually(|| server.stats().responses.iter().sum::<u64>() > 0).await;
    sleep(PAUSE).await;
}

#[tokio::test]
async fn input_behind_a_close_does_not_cut_the_response() {
    type Configure = fn(Server) -> Server;
    let as_is: Configure = |server| server;
    let hijack = "GET /hijack HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n";
    let cases: [(&str, Configure, String); 6] = [
        ("shutdown", as_is, GET.into()),
        ("idle", |server| server.idle_timeout(BRIEF), GET.into()),
        ("last request", |server| server.max_requests_per_connection(1), GET.into()),
        ("client closes", as_is, LAST_GET.into()),
        ("unread body", as_is, post("/", "Content-Length: 1000000")),
        ("hijack", as_is, hijack.into()),
    ];
    let run = async |(name, configure, request): &(&str, Configure, String), is_tls| {
        let (server, stream) = start_and_dial(configure(hasty_server()), is_tls).await;
        let mut client = RawClient::new(stream);
        client.send(request).await;
        until_answered(&server).await;
        if *name == "shutdown" {
            server.shutdown();
            sleep(PAUSE).await;
        }
        _ = client.stream.write_all(b"\r\n").await;
        let mut received = Vec::new();
        _ = client.stream.read_to_end(&mut received).await;
        // The client stays, and has nothing more to read.
        server.shutdown();
        let stopped = server.stopped().await;
        (!received.ends_with(&vec![b'x'; LEN]) || stopped.is_err())
            .then(|| format!("{name}, TLS {is_tls}: {} bytes, {stopped:?}", received.len()))
    };
    let runs = cases.iter().flat_map(|case| TLS_OR_NOT.iter().map(|&is_tls| run(case, is_tls)));
    let failures: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[tokio::test]
async fn a_local_server_lingers_on_a_tcp_stream_too() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stream = small_socket().connect(listener.local_addr().unwrap()).await.unwrap();
    let server = hasty_server().idle_timeout(BRIEF).into_local();
    let mut client = RawClient::new(stream);
    client.send(GET).await;
    let read = async {
        sleep(PAUSE).await;
        client.send("\r\n").await;
        client.answer().await.body.len()
    };
    let serve = server.serve_connection(listener.accept().await.unwrap().0);
    assert_eq!(tokio::join!(serve, read).1, LEN);
}

#[tokio::test]
async fn a_shutdown_waits_for_an_unread_response_and_reports_the_cut() {
    let run = async |request: String, shuts_its_side: bool| {
        let (server, mut stream) = start_and_dial(hasty_server(), false).await;
        stream.write_all(request.as_bytes()).await.unwrap();
        until_answered(&server).await;
        if shuts_its_side {
            stream.shutdown().await.unwrap();
        }
        server.shutdown();
        assert!(timeout(PAUSE, server.stopped()).await.is_err(), "{request}");
        server.shutdown_within(Duration::ZERO);
        assert_eq!(server.stopped().await.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(server.stats().connections_cut, 1, "{request}");
    };
    tokio::join!(
        run(GET.into(), false),
        run(GET.into(), true),
        run(LAST_GET.into(), false),
        run(get("/hijack"), false)
    );
}

#[tokio::test]
async fn an_idle_client_is_neither_waited_for_nor_counted_as_cut() {
    for deadline in [Duration::ZERO, Duration::MAX] {
        let server = hasty_server().linger_timeout(Duration::MAX).write_timeout(Duration::MAX);
        let (server, stream) = start_and_dial(server, false).await;
        let mut client = RawClient::new(stream);
        client.send(GET).await;
        assert_eq!(client.answer().await.body.len(), LEN);
        sleep(PAUSE).await;
        server.shutdown_within(deadline);
        timeout(PATIENCE, server.stopped()).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_client_that_never_reads_the_end_is_given_up() {
    let (server, mut stream) = start_and_dial(hasty_server().write_timeout(PAUSE), false).await;
    stream.write_all(LAST_GET.as_bytes()).await.unwrap();
    until_answered(&server).await;
    eventually(|| server.stats().connections_open == 0).await;
}

#[tokio::test]
async fn the_client_delivers_an_upload_that_was_answered_early() {
    let socket = small_socket();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let client = Client::builder().build_host(&listener.local_addr().unwrap().to_string()).unwrap();
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_method(Method::PUT).set_body(vec![b'x'; LEN]);

    let (sent, mut stream) = tokio::join!(client.send(&mut request, &mut response), async {
        let (mut stream, _) = listener.accept().await.unwrap();
        sleep(PAUSE).await;
        stream.write_all(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        stream
    });
    sent.unwrap();
    drop(client);
    sleep(PAUSE).await;
    // As a TLS server's session ticket would be.
    stream.write_all(b"\r\n").await.unwrap();
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await.unwrap();
    assert!(received.ends_with(&vec![b'x'; LEN]));
}

#[cfg(feature = "http2")]
mod http2 {
    use super::*;
    use crate::support::frames::*;

    /// A client that asks for `/`, with windows that never hold it up.
    async fn ask<S: Io>(stream: S) -> Frames<S> {
        let mut client = Frames::client(stream).await;
        client.send([setting(4, 1 << 30), credit(0, 1 << 30), open(1, "GET /")].concat()).await;
        client
    }

    /// Reads the body, with a `pause` before each frame and then credit if it `gives_credit`.
    async fn read_body<S: Io>(
        client: &mut Frames<S>,
        pause: Duration,
        gives_credit: bool,
    ) -> std::io::Result<usize> {
        let mut len = 0;
        loop {
            sleep(pause).await;
            let (kind, flags, _, payload) = client.raw().await.ok_or(ErrorKind::UnexpectedEof)?;
            len += if kind == DATA { payload.len() } else { 0 };
            let reply = match (kind, flags) {
                (DATA, END_STREAM) => return Ok(len),
                (DATA, _) if gives_credit => credit(0, payload.len() as u32),
                (PING, 0) => frame(PING, 1, 0, payload),
                _ => continue,
            };
            client.stream.write_all(&reply).await?;
        }
    }

    const WAYS: [&str; 4] = ["shutdown", "idle", "last request", "goaway"];

    fn closing_by(way: &str, server: Server) -> Server {
        match way {
            "idle" => server.idle_timeout(BRIEF),
            "last request" => server.max_requests_per_connection(1),
            _ => server,
        }
    }

    #[tokio::test]
    async fn a_window_update_behind_a_close_does_not_cut_the_response() {
        let run = async |way| {
            let server = closing_by(way, hasty_server()).http2(Default::default());
            let (server, stream) = start_and_dial(server, false).await;
            let mut client = ask(stream).await;
            until_answered(&server).await;
            match way {
                "shutdown" => server.shutdown(),
                "goaway" => client.send(go_away(0, 0)).await,
                _ => {}
            }
            sleep(PAUSE).await;
            let read = read_body(&mut client, Duration::ZERO, true).await;
            server.shutdown();
            (way, read.ok(), server.stopped().await.is_ok())
        };
        assert_eq!(join_all(WAYS.map(run)).await, WAYS.map(|way| (way, Some(LEN), true)));
    }

    /// It fits a Unix socket, where all that has been written is the peer's to read.
    const SHORT: usize = 120_000;

    async fn short(ctx: &mut RequestCtx) {
        ctx.response.set_body(vec![b'x'; SHORT]);
    }

    #[test]
    fn a_client_can_give_credit_until_it_has_read_what_it_holds() {
        over_http2(async |setup| {
            for way in WAYS {
                let server = setup.serve(closing_by(way, Server::new(short)));
                let mut client = ask(server.dial()).await;
                sleep(secs(1)).await;
                match way {
                    "shutdown" => server.shutdown(),
                    "goaway" => client.send(go_away(0, 0)).await,
                    _ => {}
                }
                let read = read_body(&mut client, secs(2), true).await;
                assert_eq!(read.ok(), Some(SHORT), "{way}");
                sleep(secs(6)).await;
                let stats = server.stats();
                assert_eq!((stats.connections_open, stats.connections_cut), (0, 0), "{way}");
            }
        });
    }

    #[test]
    fn the_input_of_a_client_does_not_end_while_it_owes_the_answer_to_a_ping() {
        over_http2(async |setup| {
            for way in ["idle", "last request"] {
                let server = setup.serve(closing_by(way, Server::new(short)));
                let (mut client, mut ping) = (ask(server.dial()).await, Vec::new());
                let reading = async {
                    while let Some((kind, _, _, payload)) = client.raw().await {
                        if kind == PING {
                            ping = payload;
                        }
                    }
                };
                assert!(tokio::time::timeout(secs(10), reading).await.is_err(), "{way}");
                client.send(frame(PING, 1, 0, ping)).await;
                assert_eq!(tokio::time::timeout(secs(1), client.raw()).await, Ok(None), "{way}");
            }
        });
    }

    #[test]
    fn a_shutdown_waits_only_for_a_client_that_has_yet_to_read() {
        over_http2(async |setup| {
            for has_read in [true, false] {
                let server = setup.serve(Server::new(short).shutdown_timeout(secs(10)));
                let mut client = ask(server.dial()).await;
                if has_read {
                    read_body(&mut client, Duration::ZERO, false).await.unwrap();
                }
                sleep(secs(1)).await;
                server.shutdown();
                // Neither answers the pings of the shutdown, which are waited for a second.
                sleep(secs(2)).await;
                assert_eq!(server.stats().connections_open, u64::from(!has_read));
                sleep(secs(10)).await;
                assert_eq!(server.stats().connections_cut, u64::from(!has_read));
            }
        });
    }
}
