//! The largest value of a limit or a timeout switches it off, and overflows nothing.

use std::future::ready;
use std::time::Duration;

use zerohttp::client::{BalancedClient, CookieJar, PipelineClient};
use zerohttp::handlers::{AccessLog, BodyLimit, Files, LogFormat, Router, Timeout};
use zerohttp::multipart::{Limits, Writer};
use zerohttp::{Client, Method, Request, RequestCtx, Response, Result, Server, coding::Level};

use crate::support::*;

const NEVER: Duration = Duration::MAX;

async fn upload(ctx: &mut RequestCtx) -> Result {
    let limits = Limits::new()
        .max_parts(usize::MAX)
        .max_head_size(usize::MAX)
        .max_fields_size(u64::MAX)
        .max_file_size(u64::MAX)
        .max_memory_size(usize::MAX);
    let form = ctx.form_with(limits).await?;
    write!(ctx.response.set_header("Set-Cookie", "a=1"), "{}", form.files()[0].len());
    Ok(())
}

fn server(files: Files) -> Server {
    let files = files
        .compress(Level::Fastest)
        .max_staleness(NEVER)
        .max_cache_size(usize::MAX)
        .max_open_files(usize::MAX)
        .max_memory_file_size(u64::MAX)
        .max_compress_size(u64::MAX)
        .max_listing_entries(usize::MAX);
    let router = Router::new().post("/upload", BodyLimit::new(upload, u64::MAX)).fallback(files);
    Server::new(Timeout::new(router, NEVER))
        .max_head_size(usize::MAX)
        .max_header_fields(usize::MAX)
        .max_body_size(u64::MAX)
        .max_drain_size(u64::MAX)
        .max_requests_per_connection(u64::MAX)
        .max_connections(usize::MAX)
        .max_connections_per_ip(usize::MAX)
        .max_pooled_contexts(usize::MAX)
        .max_pooled_buffer_size(usize::MAX)
        .handshake_timeout(NEVER)
        .head_timeout(NEVER)
        .read_timeout(NEVER)
        .write_timeout(NEVER)
        .idle_timeout(NEVER)
        .linger_timeout(NEVER)
        .shutdown_timeout(NEVER)
        .shutdown_grace(NEVER)
}

#[tokio::test]
async fn both_sides_work_with_everything_switched_off() {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("a.txt"), "text ".repeat(100)).unwrap();
    let log = AccessLog::new(std::io::sink(), LogFormat::Json).unwrap();
    let log = log.max_backlog_size(usize::MAX).flush_timeout(NEVER);
    let files = Files::new(root.path()).unwrap().listings(true);
    let server = start(server(files).on_complete(log.hook()));

    let addr = server.local_addr();
    let host = Client::builder()
        .resolver(move |_| ready(Ok(vec![addr])))
        .cookie_jar(CookieJar::with_limits(usize::MAX, usize::MAX))
        .decompress(true)
        .max_head_size(usize::MAX)
        .max_header_fields(usize::MAX)
        .max_body_size(u64::MAX)
        .max_redirects(usize::MAX)
        .max_attempts(usize::MAX)
        .max_connections_per_origin(usize::MAX)
        .max_concurrent_dials(usize::MAX)
        .max_dns_entries(usize::MAX)
        .timeout(NEVER)
        .stall_timeout(NEVER)
        .connect_timeout(NEVER)
        .queue_timeout(NEVER)
        .idle_timeout(NEVER)
        .max_connection_age(NEVER)
        .dns_ttl(NEVER)
        .build_host("a.test")
        .unwrap();

    let (mut request, mut response) = (Request::new(), Response::new());
    let form = Writer::new().file_from_reader("f", "f", "a/b", &b"abc"[..], None);
    request.set_uri("/upload").unwrap();
    host.send(request.set_method(Method::POST).set_multipart(form), &mut response).await.unwrap();
    assert_eq!(response.body(), b"3");
    for _ in 0..2 {
        host.close_idle();
        assert_eq!(host.get("/a.txt").await.unwrap().body().len(), 500);
    }

    let pipeline = PipelineClient::builder(host.clone()).max_pending(usize::MAX).build();
    let balanced =
        BalancedClient::new([host.clone()]).health_check(|_, _| false).penalty_time(NEVER);
    for _ in 0..2 {
        pipeline.send(&Request::new(), &mut response).await.unwrap();
        balanced.send(&mut Request::new(), &mut response).await.unwrap();
        assert!(str::from_utf8(response.body()).unwrap().contains("a.txt"));
    }

    server.shutdown();
    eventually(|| {
        host.close_idle();
        server.stats().connections_open == 0
    })
    .await;
    server.stopped().await.unwrap();
    log.flush().unwrap();
    assert_eq!(log.dropped(), 0);
}
