//! The fixed-upstream, pipelining and balancing clients.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use zerohttp::client::{
    BalancedClient, ClientBuilder, Error, ErrorKind, HostClient, Phase, PipelineBuilder,
    PipelineClient,
};
use zerohttp::{Client, Method, Request, Response};

use crate::support::*;

/// What the three clients have in common.
trait Sender {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error>;
}

impl Sender for HostClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Client::send(self, request, response).await
    }
}

impl Sender for PipelineClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Self::send(self, request, response).await
    }
}

impl Sender for BalancedClient {
    async fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        Client::send(self, request, response).await
    }
}

async fn call(client: &impl Sender, method: Method, target: &str) -> Result<Response, Error> {
    let mut response = Response::new();
    client.send(&mut request(method, target), &mut response).await.map(|()| response)
}

/// Asks for `/0`, `/1` and so on, all at once.
async fn burst(client: &impl Sender, calls: usize) -> Vec<Result<Response, Error>> {
    join_all((0..calls).map(async |n| call(client, Method::GET, &format!("/{n}")).await)).await
}

fn assert_own_answers(results: Vec<Result<Response, Error>>) {
    results.into_iter().enumerate().for_each(|(n, it)| assert_eq!(text(it), format!("/{n}")));
}

fn pipeline(client: ClientBuilder) -> PipelineBuilder {
    PipelineClient::builder(client.build_host("a").unwrap())
}

#[tokio::test]
async fn a_host_client_takes_its_addresses_in_turn_and_skips_a_dead_one() {
    let answer =
        |seen: &SeenMessage| reply(200, "Connection: close\r\n", seen.field("host").unwrap());
    let (first, second) = (Mock::answering(answer).await, Mock::answering(answer).await);
    let (_socket, dead) = closed_port();
    let client = HostClient::new(&format!("{}, {dead},{}", first.addr, second.addr)).unwrap();
    for expected in [first.addr, second.addr, second.addr, first.addr] {
        assert_eq!(text(client.get("/").await), expected.to_string());
    }
    assert_eq!(text(client.get("http://named.test/").await), "named.test");
    assert_eq!(failure(client.get("https://a.test/").await).0, ErrorKind::InvalidUrl);
    for bad in ["", "a,", "a/path", "me@a", "a, https://b", "ftp://a"] {
        assert_eq!(failure(HostClient::new(bad)).0, ErrorKind::InvalidUrl, "{bad}");
    }
}

#[tokio::test]
async fn a_host_client_returns_a_redirect_to_another_origin() {
    let client = answering(|_| reply(302, "Location: http://b/\r\n", "")).0.build_host("a");
    assert_eq!(client.unwrap().get("/").await.unwrap().status(), 302);
}

#[tokio::test]
async fn a_host_clients_limit_can_be_changed() {
    let client = answering(|seen| ok(seen.target())).0.build_host("a").unwrap();
    for max in [4, 1, 6] {
        client.set_max_connections(max);
        assert_own_answers(burst(&client, 10).await);
        assert_eq!(client.stats().connections_open, max as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_sends_without_waiting_for_answers() {
    let (client, log) = in_memory(|mut peer| async move {
        let mut answers = String::new();
        for _ in 0..20 {
            answers += &ok(peer.request().await?.target());
        }
        peer.send(answers).await?;
        peer.hang().await
    });
    assert_own_answers(burst(&pipeline(client).connections(2).build(), 40).await);
    assert_eq!(log.connections(), 2);
}

#[tokio::test]
async fn each_connection_of_a_pipeline_names_its_own_address() {
    let mocks = [Mock::answering(|_| ok("")).await, Mock::answering(|_| ok("")).await];
    let host = HostClient::new(&format!("{},{}", mocks[0].addr, mocks[1].addr)).unwrap();
    let results = burst(&PipelineClient::builder(host).connections(2).build(), 4).await;
    assert!(results.iter().all(Result::is_ok));
    for Mock { addr, log } in mocks {
        assert_eq!(log.last().field("host"), Some(&*addr.to_string()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_knows_that_head_has_no_body() {
    let (client, _) = answering(|seen| match seen.line().starts_with("HEAD") {
        true => "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n".into(),
        false => ok("body"),
    });
    let client = pipeline(client).build();
    let calls = [Method::GET, Method::HEAD, Method::GET].map(|method| call(&client, method, "/"));
    assert!(join_all(calls).await.into_iter().map(text).eq(["body", "", "body"]));
}

#[tokio::test(start_paused = true)]
async fn a_full_pipeline_makes_callers_wait() {
    let client = pipeline(in_memory(Peer::hang).0).max_pending(2).build().with_timeout(secs(1));
    let phases: Vec<_> = burst(&client, 3).await.into_iter().map(|it| failure(it).1).collect();
    assert_eq!(phases, [Phase::Head, Phase::Head, Phase::Queue]);

    let client = pipeline(answering(|seen| ok(seen.target())).0).max_pending(2).build();
    assert_own_answers(burst(&client, 50).await);
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_resends_only_what_the_server_promised_to_ignore() {
    for (fields, is_announced) in [("Connection: close\r\n", true), ("", false)] {
        let (client, _) = in_memory(move |mut peer| async move {
            let answer = reply(200, fields, peer.request().await?.target());
            peer.send(answer).await
        });
        let mut results = burst(&pipeline(client).build(), 3).await;
        if !is_announced {
            assert!(results.drain(1..).all(|it| it.unwrap_err().may_have_been_received()));
        }
        assert_own_answers(results);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_limits_bodies_delays_batches_and_backs_off() {
    let client = answering(|_| ok("long")).0.max_body_size(3);
    let (client, start) = (pipeline(client).batch_delay(secs(2)).build(), Instant::now());
    assert_eq!(failure(call(&client, Method::GET, "/").await).0, ErrorKind::BodyTooLarge);
    assert_eq!(start.elapsed(), secs(2));

    let down = |_| async { Err::<tokio::io::Empty, _>(std::io::Error::other("down")) };
    let (client, start) = (pipeline(Client::builder().dialer(down)).build(), Instant::now());
    for _ in 0..4 {
        assert_eq!(failure(call(&client, Method::GET, "/").await).0, ErrorKind::Connect);
    }
    assert_eq!(start.elapsed(), Duration::from_millis(50 + 100 + 200));
}

/// Answers each request with its target, `delay` seconds after the last answer.
fn unhurried(delay: u64) -> (ClientBuilder, MockLog) {
    in_memory(move |mut peer| async move {
        loop {
            let seen = peer.request().await?;
            sleep(secs(delay)).await;
            peer.send(ok(seen.target())).await?;
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_pipelined_call_can_be_given_longer_than_its_client() {
    let client = pipeline(unhurried(50).0).build();
    assert_eq!(text(call(&client.with_timeout(secs(60)), Method::GET, "/slow").await), "/slow");
    assert_eq!(failure(call(&client, Method::GET, "/").await), (ErrorKind::Timeout, Phase::Head));
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_that_is_never_empty_still_retires_its_connection() {
    let (client, log) = unhurried(1);
    let client = pipeline(client.max_connection_age(secs(10))).build();
    let caller = async || {
        for _ in 0..5 {
            assert_eq!(text(call(&client, Method::GET, "/").await), "/");
        }
    };
    tokio::join!(caller(), caller(), caller());
    assert_eq!(log.connections(), 2);
}

fn backend(name: &'static str, status: u16, delay: u64) -> HostClient {
    let (client, _) = in_memory(move |mut peer| async move {
        loop {
            peer.request().await?;
            sleep(secs(delay)).await;
            peer.send(reply(status, "", name)).await?;
        }
    });
    client.build_host(name).unwrap()
}

async fn names(client: &BalancedClient, calls: usize) -> String {
    let mut names = String::new();
    for _ in 0..calls {
        names += &text(call(client, Method::GET, "/").await);
    }
    names
}

#[tokio::test(start_paused = true)]
async fn a_balancer_prefers_the_least_busy_and_then_the_least_used() {
    let client = BalancedClient::new([backend("s", 200, 9), backend("a", 200, 0)]);
    client.add(backend("b", 200, 0));
    let (slow, quick) = tokio::join!(biased; names(&client, 1), names(&client, 4));
    assert_eq!((slow.as_str(), quick.as_str()), ("s", "abab"));

    assert_eq!(client.retain(|_| false), 0);
    assert_eq!(failure(call(&client, Method::GET, "/").await).0, ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_avoids_an_unhealthy_backend_for_a_while() {
    let client = BalancedClient::new([backend("x", 500, 0), backend("a", 200, 0)])
        .health_check(|_, result| result.is_ok_and(|it| it.status().is_success()));
    assert_eq!(names(&client, 4).await, "xaaa");
    sleep(secs(3)).await;
    assert_eq!(names(&client, 2).await, "xa");

    let client = client.penalty_time(secs(60));
    sleep(secs(3)).await;
    assert_eq!(names(&client, 1).await, "x");
    sleep(secs(59)).await;
    assert_eq!(names(&client, 1).await, "a");
}
