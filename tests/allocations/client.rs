//! A warm client allocates nothing over plain TCP, alone or inside a server.

use zerohttp::client::{BalancedClient, HostClient, IntoBody, PipelineClient};
use zerohttp::handlers::{
    Hosts, RateLimit, Reloadable, ReverseProxy, TrustedProxies, proxy::Verdict,
};
use zerohttp::server::ServerHandle;
use zerohttp::{Client, Method, Request, RequestCtx, Response, Result, Server};

use crate::counting::Allocations;
use crate::support::start_workers;

/// Answers with the request's body after a greeting, in chunks if it is asked for `/chunked`.
fn upstream() -> ServerHandle {
    start_workers(
        1,
        Server::new(async |ctx: &mut RequestCtx| -> Result {
            ctx.response.set_body("hello").append_body(ctx.request.body());
            if ctx.request.path() == "/chunked" {
                ctx.stream().await?;
            } else if ctx.request.path() == "/large" {
                ctx.response.append_body([b' '; 100_000]);
            }
            Ok(())
        }),
    )
}

fn request(server: &ServerHandle, target: &str, body_len: usize) -> Request {
    let mut request = Request::new();
    request.set_uri(format!("http://{}{target}", server.local_addr())).unwrap();
    if body_len > 0 {
        request.set_method(Method::POST).set_body(vec![b'x'; body_len]);
    }
    request.set_header("Accept", "*/*");
    request
}

/// What is counted during 1000 warm calls.
async fn count(
    allocations: Allocations,
    mut request: Request,
    mut call: impl AsyncFnMut(&mut Request, &mut Response),
) -> u64 {
    let (mut response, mut warm) = (Response::new(), 0);
    for round in 0..1050 {
        if round == 50 {
            warm = allocations.count();
        }
        call(&mut request, &mut response).await;
        assert_eq!(response.body().trim_ascii_end().strip_prefix(b"hello"), Some(request.body()));
    }
    allocations.count() - warm
}

async fn here(request: Request, call: impl AsyncFnMut(&mut Request, &mut Response)) -> u64 {
    let allocations = Allocations::new();
    allocations.watch_this_thread();
    count(allocations, request, call).await
}

/// What the worker of `gateway` allocates.
async fn inside(gateway: Server, target: &str, body_len: usize) -> u64 {
    let (allocations, client) = (Allocations::new(), Client::new());
    let gateway =
        start_workers(1, gateway.on_connection(move |_, _| allocations.watch_this_thread()));
    let request = request(&gateway, target, body_len);
    count(allocations, request, async |req, res| client.send(req, res).await.unwrap()).await
}

#[tokio::test]
async fn send() {
    let (server, client) = (upstream(), Client::new());
    for (target, body_len) in [("/?a=1", 0), ("/", 100), ("/chunked", 100), ("/", 20_000)] {
        let call = async |req: &mut _, res: &mut _| client.send(req, res).await.unwrap();
        assert_eq!(here(request(&server, target, body_len), call).await, 0, "{target} {body_len}");
    }
    let fresh = async |req: &mut Request, res: &mut _| {
        *res = client.get(req.uri().to_string()).await.unwrap()
    };
    assert!(here(request(&server, "/", 0), fresh).await >= 1000, "the count sees nothing");
}

#[tokio::test]
async fn a_builders_large_response_takes_the_buffer_of_one_that_was_dropped() {
    let (server, client) = (upstream(), Client::new());
    let fresh = async |req: &mut Request, res: &mut Response| {
        *res = client.get(req.uri().to_string()).await.unwrap()
    };
    let small = here(request(&server, "/small", 0), fresh).await;
    let large = here(request(&server, "/large", 0), fresh).await;
    assert_eq!(large, small - 1000);
}

#[test]
fn a_builder_copies_only_a_borrowed_body() {
    fn address(body: impl IntoBody) -> *const u8 {
        let request = Client::new().post("http://a.test/").body(body).build().unwrap();
        assert_eq!(request.body(), b"tea");
        request.body().as_ptr()
    }
    let text = String::from("tea");
    let start = text.as_ptr();
    assert_ne!(address(&text), start);
    assert_eq!(address(text), start);
    let mut bytes = b"tea".to_vec();
    let start = bytes.as_ptr();
    assert_ne!(address(&mut bytes[..]), start);
    assert_eq!(address(bytes), start);
    let shared = bytes::Bytes::from_static(b"tea");
    assert_eq!(address(shared.clone()), shared.as_ptr());
}

#[tokio::test]
async fn a_download() {
    let (server, client) = (upstream(), Client::new());
    let call = async |request: &mut Request, response: &mut Response| {
        let mut download = client.send_streaming(request, response).await.unwrap();
        while let Some(chunk) = download.chunk().await.unwrap() {
            response.append_body(chunk);
        }
    };
    assert_eq!(here(request(&server, "/chunked", 0), call).await, 0);
}

#[tokio::test]
async fn a_balanced_and_a_pipelined_call() {
    let server = upstream();
    let host = HostClient::new(&server.local_addr().to_string()).unwrap();
    let (balanced, pipelined) = (BalancedClient::new([host.clone()]), PipelineClient::new(host));
    let call = async |req: &mut _, res: &mut _| balanced.send(req, res).await.unwrap();
    assert_eq!(here(request(&server, "/", 0), call).await, 0);
    balanced.add(HostClient::new(&server.local_addr().to_string()).unwrap());
    for balanced in
        [balanced.clone().round_robin(), balanced.clone().consistent_hash(Request::target)]
    {
        let call = async |request: &mut Request, response: &mut Response| {
            let mut download = balanced.send_streaming(request, response).await.unwrap();
            download.read_body(response).await.unwrap();
            balanced.send(request, response).await.unwrap();
        };
        assert_eq!(here(request(&server, "/", 0), call).await, 0);
    }
    let call = async |req: &mut Request, res: &mut _| pipelined.send(req, res).await.unwrap();
    assert_eq!(here(request(&server, "/", 0), call).await, 0);
}

#[tokio::test]
async fn send_inside_a_handler() {
    let (server, client) = (upstream(), Client::new());
    let origin = request(&server, "/", 0).uri().clone();
    let gateway = Server::new(async move |ctx: &mut RequestCtx| -> Result {
        ctx.request.uri_mut().set_origin(&origin);
        Ok(client.send(&mut ctx.request, &mut ctx.response).await?)
    });
    assert_eq!(inside(gateway, "/", 100).await, 0);
}

#[tokio::test]
async fn a_reverse_proxy_alone_and_in_a_gateway() {
    let server = upstream();
    let proxy = || ReverseProxy::new(&format!("http://{}", server.local_addr())).unwrap();
    for (target, body_len) in
        [("/", 0), ("/", 100), ("/chunked", 0), ("/large", 0), ("/a/../b%20c", 0)]
    {
        assert_eq!(inside(Server::new(proxy()), target, body_len).await, 0, "{target} {body_len}");

        let hooked = proxy().keep_host(true).on_request(async |ctx, request| {
            request.set_header("X-Start", ctx.peek_body(8).await?);
            Ok(Verdict::Pass)
        });
        let sites = Reloadable::new(Hosts::new().host("127.0.0.1", hooked));
        let limited = RateLimit::new(sites, u32::MAX, std::time::Duration::from_secs(1));
        let gateway = Server::new(TrustedProxies::new(limited, ["127.0.0.1"]).unwrap());
        let gateway = gateway.on_complete(|done| assert!(done.upstream().is_some()));
        assert_eq!(inside(gateway, target, body_len).await, 0, "{target} {body_len}");
    }
}
