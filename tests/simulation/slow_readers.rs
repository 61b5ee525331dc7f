//! What memory cannot imitate: the kernel's buffer, which hides a slow reader's progress.

use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use zerohttp::{Client, Method, Request, RequestCtx, Response, Server};

const TIMEOUT: Duration = Duration::from_secs(3);
const LEN: u64 = 8 << 20;

fn small_socket() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 * 1024).unwrap();
    socket
}

/// Outlasts the timeout at a pace that frees little of the sender's buffer, and then reads `LEN`.
async fn dawdle(mut stream: impl AsyncRead + Unpin) {
    let (start, mut read) = (Instant::now(), 0);
    while start.elapsed() < TIMEOUT.mul_f32(1.3) {
        read += stream.read(&mut [0; 16 * 1024]).await.unwrap() as u64;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    read += tokio::io::copy(&mut stream.take(LEN - read), &mut tokio::io::sink()).await.unwrap();
    assert_eq!(read, LEN);
}

#[tokio::test]
async fn the_server_waits_for_a_client_that_reads_slowly() {
    let zeros = async |ctx: &mut RequestCtx| _ = ctx.response.set_body(vec![0; LEN as usize]);
    let server = Server::new(zeros).write_timeout(TIMEOUT).workers(1).start("127.0.0.1:0").unwrap();
    let mut stream = small_socket().connect(server.local_addr()).await.unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    dawdle(stream).await;
}

#[tokio::test]
async fn the_client_waits_for_a_server_that_reads_slowly() {
    let socket = small_socket();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let client = Client::builder().stall_timeout(TIMEOUT).build_host(&address).unwrap();
    let (mut request, mut response) = (Request::new(), Response::new());
    request.set_method(Method::PUT).set_body_reader(tokio::io::repeat(0), None);

    let (sent, _stream) = tokio::join!(client.send(&mut request, &mut response), async {
        let (mut stream, _) = listener.accept().await.unwrap();
        dawdle(&mut stream).await;
        stream.write_all(b"HTTP/1.1 413 Enough\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        stream
    });
    assert_eq!(sent.map(|()| response.status().as_u16()).unwrap(), 413);
}
