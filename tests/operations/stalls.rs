//! What becomes of a worker's clients while something blocks it.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::Level;
use zerohttp::handlers::Router;
use zerohttp::server::{ConnectionState, ServerHandle};
use zerohttp::{Handler, RequestCtx, Server};

use crate::support::*;

/// Long enough for a takeover that should not happen.
const A_WHILE: Duration = Duration::from_millis(200);

/// Blocks threads, each under a name, until that is released.
#[derive(Default)]
struct Gates {
    blocked: Mutex<HashSet<String>>,
    released: Condvar,
}

impl Gates {
    fn block(&self, name: &str) {
        let mut blocked = self.blocked.lock().unwrap();
        blocked.insert(name.into());
        drop(self.released.wait_timeout_while(blocked, PATIENCE * 2, |it| it.contains(name)));
    }

    async fn until_blocked(&self, name: &str) {
        eventually(|| self.blocked.lock().unwrap().contains(name)).await;
    }

    fn release(&self, name: &str) {
        assert!(self.blocked.lock().unwrap().remove(name));
        self.released.notify_all();
    }

    /// `/block…` blocks the handler, and `/task` a task that it leaves behind. The answer is the request's
    /// number on its connection, and its body.
    fn server(self: &Arc<Self>) -> Server {
        self.server_with(&Arc::default())
    }

    /// The task of `/task-later` blocks once it is told to by `blocks`.
    fn server_with(self: &Arc<Self>, blocks: &Arc<Notify>) -> Server {
        let gates = Arc::clone(self);
        let blocks = Arc::clone(blocks);
        let handler = async move |ctx: &mut RequestCtx| {
            match ctx.request.path() {
                path if path.starts_with("/block") => gates.block(path),
                "/task" => {
                    let gates = Arc::clone(&gates);
                    tokio::spawn(async move {
                        // The whole server is asleep by then.
                        sleep(A_WHILE).await;
                        gates.block("/task");
                    });
                }
                "/task-later" => {
                    let gates = Arc::clone(&gates);
                    let blocks = Arc::clone(&blocks);
                    tokio::spawn(async move {
                        blocks.notified().await;
                        gates.block("/task-later");
                    });
                }
                "/value" => ctx.set_connection_value(std::rc::Rc::new(7)),
                _ => {}
            }
            let number = ctx.request_number();
            write!(ctx.response, "{number} {}", String::from_utf8_lossy(ctx.request.body()));
        };
        Server::new(handler.around(name_the_worker))
    }

    /// Blocks the worker with `index`, or the one that its connection has just gone to on a loaded machine.
    async fn stall(&self, addr: SocketAddr, index: usize, name: &str) -> RawClient<TcpStream> {
        let mut blocker = connect_to_worker(addr, index).await;
        blocker.send(get(name)).await;
        self.until_blocked(name).await;
        blocker
    }
}

async fn ask<S: Io>(client: &mut RawClient<S>, request: impl AsRef<[u8]>) -> String {
    client.send(request).await;
    answer(client).await
}

async fn answer<S: Io>(client: &mut RawClient<S>) -> String {
    timeout(PATIENCE, client.answer()).await.expect("the client waits for its worker").body
}

fn upload(body: &str) -> String {
    post("/", &format!("Content-Length: {}", body.len())) + body
}

async fn clients_of(addr: SocketAddr, index: usize, count: usize) -> Vec<RawClient<TcpStream>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(connect_to_worker(addr, index).await);
    }
    clients
}

async fn assert_all_closed(server: &ServerHandle) {
    eventually(|| server.worker_stats().all(|stats| stats.connections_open == 0)).await;
}

#[tokio::test]
async fn open_and_new_connections_are_served_while_their_worker_is_blocked() {
    for (uses_ring, path) in [(true, "/block"), (false, "/block"), (true, "/task")] {
        let gates = Arc::<Gates>::default();
        let server = start(gates.server().io_uring(uses_ring));
        let addr = server.local_addr();
        let mut clients = clients_of(addr, 0, 8).await;
        let mut blocker = gates.stall(addr, 0, path).await;

        for client in &mut clients {
            assert_eq!(ask(client, upload("open")).await, "2 open");
        }
        for _ in 0..32 {
            assert_eq!(answer(&mut send_to(addr, upload("new")).await).await, "1 new");
        }
        assert!(server.stats().connections_moved > 0);
        gates.release(path);
        assert_eq!(answer(&mut blocker).await, "2 ");
        drop((clients, blocker));
        assert_all_closed(&server).await;
    }
}

#[tokio::test]
async fn what_a_batch_has_read_or_answered_goes_on_without_its_worker() {
    for uses_ring in [true, false] {
        let gates = Arc::<Gates>::default();
        let states = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&states);
        let server = gates.server().io_uring(uses_ring).takeover_after(A_WHILE * 2);
        let server = start(server.on_connection(move |connection, state| {
            seen.lock().unwrap().push((connection.id(), state));
        }));
        let addr = server.local_addr();
        let mut clients = clients_of(addr, 0, 9).await;
        // For less than a takeover takes, so that all that is sent now is read in one batch.
        let own = gates.stall(addr, 0, "/block-own").await;
        // Each is longer than the last, and the longest more than a batch reads.
        let body = |index: usize| index.to_string().repeat(index * 3000);
        for (index, client) in clients.iter_mut().enumerate() {
            let request = if index == 4 { get("/block") } else { upload(&body(index)) };
            // One before the blocker might be between two pipelined requests when that blocks.
            client.send(request + if index >= 4 { GET } else { "" }).await;
        }
        gates.release("/block-own");
        gates.until_blocked("/block").await;

        for (index, client) in clients.iter_mut().enumerate().filter(|(index, _)| *index != 4) {
            assert_eq!(answer(client).await, format!("2 {}", body(index)));
            assert_eq!(ask(client, if index < 4 { GET } else { "" }).await, "3 ");
            assert_eq!(ask(client, GET).await, "4 ");
        }
        gates.release("/block");
        assert_eq!([answer(&mut clients[4]).await, answer(&mut clients[4]).await], ["2 ", "3 "]);
        drop((clients, own));
        assert_all_closed(&server).await;
        let accepted = server.stats().connections_accepted as usize;
        let count = |wanted| states.lock().unwrap().iter().filter(|(_, it)| *it == wanted).count();
        eventually(|| count(ConnectionState::Closed) == accepted).await;
        assert_eq!(count(ConnectionState::New), accepted);
    }
}

#[tokio::test]
async fn no_client_starves_while_every_handler_blocks() {
    let slow = async |ctx: &mut RequestCtx| {
        // The timers of a worker that keeps stalling have to go on too.
        if ctx.connection().id().is_multiple_of(3) {
            sleep(Duration::from_millis(1)).await;
        }
        std::thread::sleep(Duration::from_millis(30));
    };
    let server = start(Server::new(slow));
    let served = std::cell::Cell::new(0);
    let client = async || {
        let mut client = send_to(server.local_addr(), "").await;
        let mut longest = 0;
        while served.get() < 100 {
            let before = served.get();
            ask(&mut client, GET).await;
            longest = longest.max(served.replace(served.get() + 1) - before);
        }
        longest
    };
    // How many others were served while one waited. In strict order that would be seven.
    let overtaken = futures_util::future::join_all((0..8).map(|_| client())).await;
    assert!(overtaken.iter().all(|&count| count < 40), "{overtaken:?}");
}

#[tokio::test]
async fn tls_sessions_and_handshakes_go_to_the_other_worker() {
    let gates = Arc::<Gates>::default();
    let (tls, trusting) = localhost();
    let server = start(gates.server().tls(tls));
    let connect = async || {
        let stream = TcpStream::connect(server.local_addr()).await.unwrap();
        RawClient::new(secure(&trusting, stream).await)
    };
    let mut clients = Vec::new();
    for _ in 0..24 {
        clients.push(connect().await);
        assert_eq!(ask(clients.last_mut().unwrap(), GET).await, "1 ");
    }
    let mut blocker = connect().await;
    blocker.send(get("/block")).await;
    gates.until_blocked("/block").await;
    for client in &mut clients {
        assert_eq!(ask(client, upload("open")).await, "2 open");
        let mut new = timeout(PATIENCE, connect()).await.unwrap();
        assert_eq!(ask(&mut new, upload("new")).await, "1 new");
    }
    gates.release("/block");
    assert_eq!(answer(&mut blocker).await, "1 ");
}

#[cfg(feature = "http2")]
#[tokio::test]
async fn an_http2_connection_takes_its_tables_along() {
    let gates = Arc::<Gates>::default();
    let server = start(gates.server().http2(Default::default()));
    let base = format!("http://{}", server.local_addr());
    let connect = || zerohttp::Client::builder().http2_prior_knowledge(Default::default()).build();
    let call = async |client: &zerohttp::Client, path: &str| {
        let call = client.get(format!("{base}{path}")).header("x-indexed", "kept in the table");
        String::from_utf8(call.await.unwrap().body().to_vec()).unwrap()
    };
    let clients = [(); 6].map(|()| connect());
    for client in &clients {
        assert_eq!(call(client, "/").await, "1 ");
    }
    let mut blocker = gates.stall(server.local_addr(), 0, "/block").await;
    for client in &clients {
        assert_eq!(call(client, "/").await, "2 ");
    }
    gates.release("/block");
    assert_eq!(answer(&mut blocker).await, "2 ");
}

#[tokio::test]
async fn a_pinned_connection_waits_for_its_worker_and_new_ones_do_not() {
    for is_by_value in [false, true] {
        let gates = Arc::<Gates>::default();
        let server =
            start(gates.server().pin_connections(!is_by_value).takeover_after(A_WHILE / 4));
        let addr = server.local_addr();
        let pin = async || {
            loop {
                let mut client = send_to(addr, get(if is_by_value { "/value" } else { "/" })).await;
                answer(&mut client).await;
                if ask(&mut client, get("/worker")).await == "zerohttp-0" {
                    return client;
                }
            }
        };
        let mut pinned = pin().await;
        let mut blocker = pin().await;
        blocker.send(get("/block")).await;
        gates.until_blocked("/block").await;

        pinned.send(get("/worker")).await;
        for _ in 0..32 {
            assert_eq!(answer(&mut send_to(addr, get("/worker")).await).await, "zerohttp-1");
        }
        assert!(timeout(A_WHILE, pinned.answer()).await.is_err());
        gates.release("/block");
        assert_eq!(answer(&mut pinned).await, "zerohttp-0");
    }
}

#[tokio::test]
async fn the_caps_and_the_idle_timeout_hold_across_a_takeover() {
    let gates = Arc::<Gates>::default();
    let server = start(gates.server().max_connections(3).idle_timeout(secs(2)));
    let addr = server.local_addr();
    let mut blocker = send_to(addr, get("/block")).await;
    gates.until_blocked("/block").await;
    for _ in 0..2 {
        let mut admitted = [send_to(addr, GET).await, send_to(addr, GET).await];
        for client in &mut admitted {
            assert_eq!(answer(client).await, "1 ");
        }
        // On a loaded machine their time may be up already.
        let extra = send_to(addr, GET).await.answer().await.status;
        assert!(extra == 503 || server.stats().connections_open < 3, "{extra}");
        for client in &mut admitted {
            assert_eq!(timeout(PATIENCE, client.rest()).await.unwrap(), "");
        }
        eventually(|| server.stats().connections_open == 1).await;
    }
    gates.release("/block");
    assert_eq!(answer(&mut blocker).await, "1 ");
}

#[tokio::test]
async fn requests_that_only_wait_on_a_blocked_worker_keep_no_others_out() {
    const BODY: usize = 1 << 20;
    let by_count: fn(Server) -> Server =
        |it| it.max_concurrent_requests(3).queue_timeout(PATIENCE * 2);
    let by_memory: fn(Server) -> Server =
        |it| it.memory_budget(3 * BODY as u64).read_timeout(PATIENCE * 2);
    for limit in [by_count, by_memory] {
        let gates = Arc::<Gates>::default();
        let blocks = Arc::new(Notify::new());
        let server = start(limit(gates.server_with(&blocks)).pin_connections(true));
        let addr = server.local_addr();
        let mut holders = clients_of(addr, 1, 3).await;
        let mut waiters = clients_of(addr, 0, 16).await;
        let mut late = connect_to_worker(addr, 1).await;
        ask(&mut waiters[0], get("/task-later")).await;

        // Each holds its place or its memory for as long as its body's last byte is missing.
        let request = upload(&"x".repeat(BODY));
        for holder in &mut holders {
            holder.send(&request[..request.len() - 1]).await;
        }
        eventually(|| server.stats().bytes_read > 3 * BODY as u64).await;
        let requests = server.stats().requests;
        for waiter in &mut waiters {
            waiter.send(&request[..1000]).await;
        }
        eventually(|| server.stats().requests >= requests + 16).await;
        blocks.notify_one();
        gates.until_blocked("/task-later").await;
        drop(holders);
        let served = timeout(PATIENCE / 2, ask(&mut late, &request)).await;
        assert_eq!(served.expect("it waits behind a blocked worker").len(), BODY + 2);
        gates.release("/task-later");
    }
}

#[tokio::test]
async fn a_shutdown_closes_a_blocked_workers_listener_and_idle_connections() {
    let gates = Arc::<Gates>::default();
    let server = start(gates.server().shutdown_timeout(PATIENCE * 2));
    let addr = server.local_addr();
    let mut idle = clients_of(addr, 0, 4).await;
    let mut blocker = gates.stall(addr, 0, "/block").await;
    server.shutdown();
    for client in &mut idle {
        assert_eq!(timeout(PATIENCE, client.rest()).await.unwrap(), "");
    }
    eventually(|| std::net::TcpStream::connect(addr).is_err()).await;
    gates.release("/block");
    assert_eq!(answer(&mut blocker).await, "2 ");
    drop(blocker);
    server.stopped().await.unwrap();
}

#[tokio::test]
async fn a_stuck_worker_is_named_once_with_its_route() {
    let log = LogCapture::new(Level::WARN);
    log.watch_supervisors();
    let gates = Arc::<Gates>::default();
    let blocking = |waits_first: bool| {
        let gates = Arc::clone(&gates);
        async move |_: &mut RequestCtx| {
            if waits_first {
                sleep(A_WHILE).await;
            }
            gates.block("stuck");
        }
    };
    let router = || Router::new().get("/stuck-orders/{id}", blocking(true)).get("/", hello);
    let cases = [
        (Server::new(blocking(false)), "/stuck-plain?token=secret", "/stuck-plain"),
        (Server::new(router()), "/stuck-orders/7", "/stuck-orders/{id}"),
    ];
    for (server, target, route) in cases {
        let server = start_workers(1, server.stall_warning(A_WHILE));
        let mut blocker = send_to(server.local_addr(), get(target)).await;
        if route.contains('{') {
            // Another request runs while the first waits, and must not get the blame.
            drop(send_to(server.local_addr(), GET).await);
        }
        gates.until_blocked("stuck").await;
        let named = format!("worker=0 route={route:?}");
        eventually(|| log.text().contains(&named)).await;
        let stalls = server.stats().worker_stalls;
        sleep(A_WHILE * 3).await;
        assert!(stalls > 0 && server.stats().worker_stalls == stalls);
        gates.release("stuck");
        assert_eq!(blocker.answer().await.status, 200);
    }
    assert!(!log.text().contains("secret"));
}

#[tokio::test]
async fn a_worker_that_is_busy_with_tasks_that_yield_is_not_stalled() {
    let spin = async |_: &mut RequestCtx| {
        tokio::spawn(async {
            loop {
                tokio::task::yield_now().await;
            }
        });
    };
    let server = start_workers(1, Server::new(spin).stall_warning(secs(2)));
    send_to(server.local_addr(), GET).await.answer().await;
    sleep(secs(8)).await;
    assert_eq!(server.stats().worker_stalls, 0);
}
