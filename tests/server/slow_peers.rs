//! A peer that reads slowly but steadily is served, and one that only trickles is not.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use zerohttp::handlers::ReverseProxy;
use zerohttp::server::ServerHandle;
use zerohttp::{Client, Method, Request, RequestCtx, Response, Server};

use crate::support::*;

const TIMEOUT: Duration = Duration::from_millis(500);
/// In bytes a second. Against [`TIMEOUT`] it is what 10 KB/s is against the default.
const RATE: f64 = 600_000.0;
/// More than both kernels hold.
const LONG: usize = 16 << 20;
/// What the receiver's kernel alone holds, if `net.core.rmem_max` allows.
const SHORT: usize = 1 << 20;

/// As large a buffer as a fast start leaves.
fn large_socket() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4 << 20).unwrap();
    socket
}

/// Reads at least `len` bytes: at [`RATE`] for five timeouts, and then at once.
async fn dawdle(mut stream: impl AsyncRead + Unpin, len: usize) -> std::io::Result<()> {
    let (start, mut read, mut buffer) = (Instant::now(), 0, vec![0; 16 * 1024]);
    while read < len {
        if start.elapsed() < 5 * TIMEOUT {
            tokio::time::sleep_until(start + Duration::from_secs_f64(read as f64 / RATE)).await;
        }
        let piece = (len - read).min(buffer.len());
        read += stream.read_exact(&mut buffer[..piece]).await?;
    }
    Ok(())
}

fn serve(server: Server) -> ServerHandle {
    let server = server.workers(1).write_timeout(TIMEOUT).max_body_size(u64::MAX);
    server.start("127.0.0.1:0").unwrap()
}

async fn long(ctx: &mut RequestCtx) {
    ctx.response.set_body(vec![b'x'; LONG]);
}

async fn ask(server: &ServerHandle, socket: TcpSocket, request: &[u8]) -> TcpStream {
    let mut stream = socket.connect(server.local_addr()).await.unwrap();
    stream.write_all(request).await.unwrap();
    stream
}

#[tokio::test]
async fn a_download_outlasts_a_window_that_stays_shut() {
    let site = Site::new(&[("long", &"x".repeat(LONG))]);
    let upstream = start(Server::new(long));
    let proxy = ReverseProxy::new(&format!("http://{}", upstream.local_addr())).unwrap();
    let run = async |server| {
        let server = serve(server);
        dawdle(ask(&server, large_socket(), get("/long").as_bytes()).await, LONG).await.is_ok()
    };
    let (memory, file, spliced) =
        (Server::new(long), Server::new(site.files()), Server::new(proxy));
    assert_eq!(tokio::join!(run(memory), run(file), run(spliced)), (true, true, true));
}

#[tokio::test]
async fn a_client_that_has_stopped_with_a_large_buffer_is_given_up() {
    let server = serve(Server::new(long).write_timeout(TIMEOUT).min_peer_pace(512 * 1024));
    let _stream = ask(&server, large_socket(), GET.as_bytes()).await;
    eventually(|| server.stats().requests == 1 && server.stats().connections_open == 0).await;
}

fn large_listener() -> (TcpListener, String) {
    let socket = large_socket();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Answers once it has read `len` bytes, and reads on until its client closes.
async fn take_upload(listener: TcpListener, len: usize) -> std::io::Result<u64> {
    let (mut stream, _) = listener.accept().await?;
    dawdle(&mut stream, len).await?;
    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}

async fn upload_to(client: zerohttp::client::HostClient, len: usize) -> Result<u16, String> {
    let (mut request, mut response) = (Request::new(), Response::new());
    let body = tokio::io::repeat(b'x').take(len as u64);
    request.set_method(Method::POST).set_body_reader(body, Some(len as u64));
    let sent = client.send(&mut request, &mut response).await;
    sent.map(|()| response.status().as_u16()).map_err(|error| error.to_string())
}

#[tokio::test]
async fn an_upload_is_answered_while_its_server_keeps_reading() {
    let direct = async |len| {
        let (listener, address) = large_listener();
        tokio::spawn(take_upload(listener, len));
        upload_to(Client::builder().timeout(TIMEOUT).build_host(&address).unwrap(), len).await
    };
    let proxied = async |len| {
        let (listener, address) = large_listener();
        tokio::spawn(take_upload(listener, len));
        let proxy = ReverseProxy::new(&format!("http://{address}")).unwrap();
        let proxy = serve(Server::new(proxy.timeout(TIMEOUT).stall_timeout(TIMEOUT)));
        upload_to(Client::builder().build_host(&proxy.local_addr().to_string()).unwrap(), len).await
    };
    let statuses = tokio::join!(direct(LONG), direct(SHORT), proxied(LONG), proxied(SHORT));
    assert_eq!(statuses, (Ok(204), Ok(204), Ok(204), Ok(204)));
}

#[tokio::test]
async fn a_server_that_never_answers_an_upload_is_given_up() {
    let (listener, address) = large_listener();
    tokio::spawn(async move {
        tokio::io::copy(&mut listener.accept().await?.0, &mut tokio::io::sink()).await
    });
    let client = Client::builder().timeout(TIMEOUT).min_peer_pace(512 * 1024);
    let upload = upload_to(client.build_host(&address).unwrap(), SHORT);
    let error = timeout(PATIENCE, upload).await.unwrap().unwrap_err();
    assert!(error.contains("timed out"), "{error}");
}

#[test]
fn a_trickling_reader_does_not_keep_the_budget() {
    const LEN: usize = 4 << 20;
    async fn echo(ctx: &mut RequestCtx) {
        ctx.response.set_body(ctx.request.body());
    }
    over_http1(async |setup| {
        for (bytes_a_second, is_served) in [(100, false), (20_000, true)] {
            let server = setup.serve(Server::new(echo));
            let mut stream = server.dial();
            let request = post("/", &format!("Content-Length: {LEN}")) + &"x".repeat(LEN);
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut piece = vec![0; bytes_a_second];
            for _ in 0..100 {
                stream.read_exact(&mut piece).await.unwrap();
                sleep(secs(1)).await;
            }
            let stats = server.stats();
            assert_eq!(
                (stats.connections_open == 1, stats.memory_used > 0),
                (is_served, is_served)
            );
        }
    });
}

#[tokio::test]
async fn a_trickle_through_a_tiny_window_is_no_progress() {
    let server = serve(Server::new(long).min_write_progress(1 << 20));
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = ask(&server, socket, GET.as_bytes()).await;
    let trickle = async {
        while stream.read(&mut [0; 4096]).await.is_ok_and(|len| len > 0) {
            sleep(TIMEOUT / 10).await;
        }
    };
    timeout(PATIENCE, trickle).await.unwrap();
    eventually(|| server.stats().connections_open == 0).await;
}

/// Both peers give all the credit that there is, so only the socket holds the body up.
#[cfg(feature = "http2")]
#[tokio::test]
async fn http2_waits_for_a_socket_that_is_read_slowly() {
    use crate::support::frames::*;

    let windows = [setting(4, 1 << 30), credit(0, 1 << 30)].concat();
    let download = async {
        let server = serve(Server::new(long).http2(Default::default()));
        let request = [PREFACE, &windows, &open(1, "GET /")].concat();
        let stream = ask(&server, large_socket(), &request).await;
        timeout(PATIENCE, dawdle(stream, LONG)).await.is_ok_and(|read| read.is_ok())
    };
    let (listener, address) = large_listener();
    let windows = windows.clone();
    tokio::spawn(async move {
        let mut server = Frames::server(listener.accept().await?.0, windows).await;
        dawdle(&mut server.stream, LONG).await?;
        server.send(headers(1, ":status=204", true)).await;
        tokio::io::copy(&mut server.stream, &mut tokio::io::sink()).await
    });
    let client = Client::builder().stall_timeout(TIMEOUT).http2_prior_knowledge(Default::default());
    let upload = upload_to(client.build_host(&address).unwrap(), LONG);
    assert_eq!(tokio::join!(download, upload), (true, Ok(204)));
}
