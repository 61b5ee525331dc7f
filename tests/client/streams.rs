//! Downloads, uploads, both at once, and upgrades.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use zerohttp::client::{ErrorKind, Phase};
use zerohttp::{Client, Method, Response};

use crate::support::*;

/// Sends a chunk every 20 s for 100 s, and then nothing.
async fn ticking(mut peer: Peer) -> Option<()> {
    peer.request().await?;
    peer.send(CHUNKED).await?;
    for _ in 0..5 {
        sleep(secs(20)).await;
        peer.send("4\r\ntick\r\n").await?;
    }
    peer.hang().await
}

#[tokio::test(start_paused = true)]
async fn a_download_lasts_while_it_makes_progress_or_until_a_deadline() {
    let client = in_memory(ticking).0.max_body_size(1).build();
    for (deadline, ticks, end) in [(None, 5, 130), (Some(50), 2, 50)] {
        let (start, mut response) = (Instant::now(), Response::new());
        let deadline = deadline.map(|it| (start + secs(it)).into_std());
        let client = deadline.map_or(client.clone(), |it| client.with_deadline(it));
        let request = &mut request(Method::GET, "http://a/");
        let mut download = client.send_streaming(request, &mut response).await.unwrap();
        assert_eq!((response.try_body(), download.has_arrived()), (None, false));
        for _ in 0..ticks {
            assert_eq!(download.chunk().await.unwrap().unwrap(), b"tick");
        }
        for _ in 0..2 {
            assert_eq!(failure(download.chunk().await), (ErrorKind::Timeout, Phase::Body));
        }
        assert_eq!(start.elapsed(), secs(end));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_cuts_off_a_stream_that_never_has_to_wait() {
    let whole = answering(|_| ok(&"x".repeat(1 << 20))).0.build();
    let client = whole.with_deadline((Instant::now() + secs(5)).into_std());
    let (get, response) = (&mut request(Method::GET, "http://a/"), &mut Response::new());
    let mut download = client.send_streaming(get, response).await.unwrap();
    sleep(secs(6)).await;
    assert_eq!(failure(download.chunk().await), (ErrorKind::Timeout, Phase::Body));

    let client = whole.with_deadline((Instant::now() + secs(5)).into_std());
    let mut exchange = client.open(&request(Method::PUT, "http://a/")).await.unwrap();
    exchange.upload().write_all("in time").await.unwrap();
    sleep(secs(6)).await;
    let late = exchange.upload().write_all("late").await;
    assert_eq!(failure(late), (ErrorKind::Timeout, Phase::Send));
}

#[tokio::test]
async fn a_file_that_cannot_be_read_fails_its_upload_at_once() {
    let (mock, path) = (Mock::answering(|_| ok("")).await, tempfile::NamedTempFile::new().unwrap());
    let write_only = std::fs::File::create(&path).unwrap();
    write_only.set_len(4).unwrap();
    let mut request = request(Method::PUT, mock.url("/"));
    let result = send(&Client::new(), request.set_body_file(write_only, 0..4)).await;
    assert_eq!(failure(result), (ErrorKind::RequestBody, Phase::Send));
}

#[tokio::test]
async fn only_a_download_that_was_read_to_its_end_is_pooled() {
    let (client, log) = answering(|seen| ok(&"x".repeat(seen.target()[1..].parse().unwrap())));
    let (client, response) = (client.max_body_size(200_000).build(), &mut Response::new());
    let mut start = async |len: u64| {
        let request = &mut request(Method::GET, format!("http://a/{len}"));
        let download = client.send_streaming(request, response).await.unwrap();
        assert_eq!((download.remaining(), download.has_arrived()), (Some(len), len < 100));
        download
    };
    assert_eq!(
        start(300_000).await.read_body(&mut Response::new()).await.unwrap_err().gateway_status(),
        502
    );
    start(100_000).await.chunk().await.unwrap();
    assert_eq!(client.stats().connections_open, 0);

    for len in [0, 5, 300_000] {
        let mut download = start(len).await;
        assert_eq!(tokio::io::copy(&mut download, &mut tokio::io::sink()).await.unwrap(), len);
        assert_eq!((client.stats().connections_idle, log.connections()), (1, 3));
    }
}

#[tokio::test]
async fn both_halves_run_at_once() {
    let (mock, client) = (Mock::new(Peer::echo_chunks).await, Client::new());
    let (mut upload, reply) =
        client.open(&request(Method::POST, mock.url("/"))).await.unwrap().split();
    upload.write_all("ping").await.unwrap();
    let mut download = reply.response(&mut Response::new()).await.unwrap();
    assert_eq!(download.chunk().await.unwrap().unwrap(), b"ping");

    // More than the sockets hold, so that neither half could finish alone.
    let writer = tokio::spawn(async move {
        upload.write_all(vec![b'x'; 24 << 20]).await?;
        upload.trailers_mut().set("Sum", "7");
        upload.finish().await
    });
    assert_eq!(tokio::io::copy(&mut download, &mut tokio::io::sink()).await.unwrap(), 24 << 20);
    writer.await.unwrap().unwrap();
    assert_eq!((download.trailers().get("sum"), client.stats().connections_idle), (Some("7"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_buffered_call_reads_while_it_writes() {
    let (client, body) = (in_memory(Peer::echo_chunks).0.build(), "x".repeat(1 << 20));
    let mut request = request(Method::POST, "http://a/");
    request.set_body_reader(std::io::Cursor::new(body.clone()), None);
    assert!(text(send(&client, &mut request).await) == body);
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_outlasts_the_timeout_while_it_makes_progress() {
    let (mut source, reader) = tokio::io::duplex(16);
    tokio::spawn(async move {
        for _ in 0..5 {
            sleep(secs(20)).await;
            source.write_all(b"x").await.unwrap();
        }
    });
    let client = answering(|seen| ok(&seen.body)).0.build();
    let sent = send(&client, request(Method::PUT, "http://a/").set_body_reader(reader, None)).await;
    assert_eq!(text(sent), "xxxxx");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stops_the_writer_and_can_be_read() {
    let (client, _) = in_memory(|mut peer| async move {
        peer.head().await?;
        peer.send(reply(413, "", "too much")).await?;
        peer.hang().await
    });
    let (client, response) = (client.build(), &mut Response::new());
    let mut exchange = client.open(&request(Method::PUT, "http://a/")).await.unwrap();
    let written = exchange.upload().write_all(vec![0; 4 << 20]).await;
    assert_eq!(failure(written), (ErrorKind::Closed, Phase::Send));
    exchange.response(response).await.unwrap().read_body(response).await.unwrap();
    assert_eq!((response.status().as_u16(), response.body()), (413, &b"too much"[..]));
    assert_eq!(client.stats().connections_open, 0);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_dropped_or_of_the_wrong_length_never_looks_whole() {
    let (client, log) = answering(|_| ok(""));
    let (client, mut request) = (client.build(), request(Method::PUT, "http://a/"));
    client.open(&request).await.unwrap().upload().write_all("part").await.unwrap();

    request.set_content_length(5);
    let mut short = client.open(&request).await.unwrap();
    short.upload().write_all("part").await.unwrap();
    assert_eq!(failure(short.response(&mut Response::new()).await).0, ErrorKind::InvalidRequest);
    let long = client.open(&request).await.unwrap().upload().write_all("too long").await;
    assert_eq!(failure(long).0, ErrorKind::InvalidRequest);
    sleep(secs(1)).await;
    assert_eq!((log.requests().len(), client.stats().connections_open), (0, 0));
}

#[tokio::test]
async fn an_upgrade_yields_the_connection_with_its_early_bytes() {
    let (client, _) = in_memory(|mut peer| async move {
        peer.request().await?;
        peer.send("HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\nhello ").await?;
        let name = peer.take(3).await?;
        peer.send(name).await
    });
    let (client, mut request) = (client.build(), request(Method::GET, "http://a/"));
    request.set_header("Connection", "upgrade").set_header("Upgrade", "chat");
    let download = client.send_streaming(&mut request, &mut Response::new()).await.unwrap();
    let (mut stream, mut heard) = (download.upgrade().unwrap(), String::new());
    stream.write_all(b"you").await.unwrap();
    stream.read_to_string(&mut heard).await.unwrap();
    assert_eq!((heard.as_str(), client.stats().connections_open), ("hello you", 0));

    let client = closing_after(ok("no")).build();
    let download = client.send_streaming(&mut request, &mut Response::new()).await.unwrap();
    assert_eq!(download.upgrade().unwrap_err().kind(), ErrorKind::Protocol);
}

#[tokio::test(start_paused = true)]
async fn a_download_can_be_given_its_own_stall_timeout() {
    let (client, _) = in_memory(async |mut peer| {
        peer.request().await?;
        peer.send("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n").await?;
        peer.hang().await
    });
    let (_, mut download) = client.build().get("http://a/").stream().await.unwrap();
    assert_eq!(download.upstream(), None);
    download.set_stall_timeout(secs(100));
    let start = tokio::time::Instant::now();
    assert!(download.chunk().await.unwrap_err().is_timeout());
    assert_eq!(start.elapsed(), secs(100));
}
