//! Busy connections go to workers that have less to do.

use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::time::timeout;
use zerohttp::server::ServerHandle;
use zerohttp::{RequestCtx, Server};

use crate::support::*;

/// Keeps its worker busy, and answers with that one's name and the request's number on its connection.
async fn work(ctx: &mut RequestCtx) {
    let waits = ctx.request.path() == "/wait";
    std::thread::sleep(Duration::from_micros(500));
    let number = ctx.request_number();
    if waits {
        // Unevenly, or the streams of a connection would fall into step, and all end together.
        tokio::time::sleep(Duration::from_millis(4 + number * 7 % 13)).await;
    }
    write!(ctx.response, "{} {number}", std::thread::current().name().unwrap());
}

/// No takeover is to move anything here, as it might on a loaded machine.
fn start_spreading(server: Server) -> ServerHandle {
    start(server.takeover_after(Duration::MAX))
}

/// A connection of the first worker, which checks that its requests are numbered without a gap.
struct Caller {
    client: RawClient<TcpStream>,
    requests: u64,
}

impl Caller {
    async fn new(server: &ServerHandle) -> Self {
        loop {
            let client = send_to(server.local_addr(), "").await;
            let mut caller = Self { client, requests: 0 };
            if caller.ask().await == "zerohttp-0" {
                return caller;
            }
        }
    }

    /// Returns the name of its worker.
    async fn ask(&mut self) -> String {
        self.client.send(GET).await;
        self.requests += 1;
        let body = self.client.answer().await.body;
        body.strip_suffix(&format!(" {}", self.requests)).unwrap().into()
    }
}

#[tokio::test]
async fn two_busy_connections_get_a_worker_each() {
    let server = start_spreading(Server::new(work));
    let mut first = Caller::new(&server).await;
    let mut second = Caller::new(&server).await;
    let apart = async {
        while let (first, second) = tokio::join!(first.ask(), second.ask())
            && first == second
        {}
    };
    timeout(PATIENCE, apart).await.expect("they stay together");
    eventually(|| server.worker_stats().all(|stats| stats.connections_open == 1)).await;
    assert!(server.stats().connections_moved > 0);
}

#[tokio::test]
async fn a_lone_connection_stays_and_so_do_pinned_ones() {
    for (count, is_pinned) in [(1, false), (2, true)] {
        let server = start_spreading(Server::new(work).pin_connections(is_pinned));
        let mut callers = Vec::new();
        for _ in 0..count {
            callers.push(Caller::new(&server).await);
        }
        let start = Instant::now();
        while start.elapsed() < secs(1) {
            for caller in &mut callers {
                assert_eq!(caller.ask().await, "zerohttp-0");
            }
        }
    }
}

#[cfg(feature = "http2")]
mod http2 {
    use std::cell::RefCell;
    use std::collections::HashSet;

    use futures_util::future::join_all;
    use zerohttp::Client;
    use zerohttp::server::Tls;

    use super::*;

    /// Returns the name of the worker that answers.
    async fn ask(client: &Client, url: &str) -> String {
        let response = client.get(url).await.unwrap();
        assert_eq!(response.version(), http::Version::HTTP_2);
        String::from_utf8_lossy(response.body()).split_once(' ').unwrap().0.into()
    }

    #[tokio::test]
    async fn new_connections_are_dealt_out_evenly() {
        let certificate = certificate("127.0.0.1");
        for scheme in ["http", "https"] {
            let mut server =
                Server::new(work).http2(Default::default()).takeover_after(Duration::MAX);
            if scheme == "https" {
                server =
                    server.tls(Tls::from_pem(certificate.pem(), certificate.key_pem()).unwrap());
            }
            let server = start_workers(8, server);
            let url = format!("{scheme}://{}/", server.local_addr());
            let are_even = async || {
                eventually(|| server.stats().connections_open == 0).await;
                let mut clients = Vec::new();
                let mut workers = HashSet::new();
                for _ in 0..8 {
                    let client = Client::builder().http2_prior_knowledge(Default::default());
                    clients.push(client.add_roots_pem(certificate.pem()).unwrap().build());
                    workers.insert(ask(clients.last().unwrap(), &url).await);
                }
                workers.len() == 8
            };
            // The kernel alone would manage that once in 400 tries. On a loaded machine one may look busy
            // enough to be moved again.
            assert!(are_even().await || are_even().await || are_even().await || are_even().await);
        }
    }

    #[tokio::test]
    async fn one_whose_streams_overlap_moves_too() {
        let server = start_spreading(Server::new(work).http2(Default::default()));
        let url = format!("http://{}/wait", server.local_addr());
        let apart = async {
            // Only so many tries are made with one connection, and a loaded machine can spoil them.
            loop {
                let mut clients = Vec::new();
                let mut busy = Vec::new();
                while busy.len() < 2 {
                    let client = Client::builder().http2_prior_knowledge(Default::default());
                    let client = client.build();
                    let is_first = ask(&client, &url).await == "zerohttp-0";
                    if is_first { &mut busy } else { &mut clients }.push(client);
                }
                let workers = RefCell::new([(); 2].map(|()| String::from("zerohttp-0")));
                let is_together = || workers.borrow()[0] == workers.borrow()[1];
                let start = Instant::now();
                let stream = async |index: usize| {
                    while is_together() && start.elapsed() < secs(3) {
                        let worker = ask(&busy[index % 2], &url).await;
                        workers.borrow_mut()[index % 2] = worker;
                    }
                };
                join_all((0..16).map(stream)).await;
                if !is_together() {
                    break;
                }
            }
        };
        timeout(PATIENCE, apart).await.expect("they stay together");
    }
}
