//! Connections that cross between threads. `.ci/miri` runs these under many schedules, and with loads that
//! read stale values wherever their ordering allows that.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::context::WorkerHandler;
use super::handshake::Handshake;
use super::poller_state::PollerState;
use super::remote::{Carried, Remote, Remotes, Transfer};
use super::supervisor::Supervisor;
use super::takeover::relieve;
use super::thread::WorkerThread;
use super::wake_queue::WakeQueue;
use crate::RequestCtx;
use crate::server::core::config::Config;
use crate::server::core::peer::Peer;
use crate::server::core::permit::Permit;
use crate::server::core::shared::{ServerShared, WorkGuard};
use crate::server::core::worker::Worker;
use crate::sync::lock;
#[cfg(miri)]
use crate::transport::sys::announce_events;
use crate::transport::{PolledSocket, SocketKind, Stream};

/// How long a test waits for what has to happen. No timeout of the server is as short.
const PATIENCE: Duration = Duration::from_secs(60);
/// A short while. By Miri's clock a request takes a good part of a second.
const MOMENT: Duration = Duration::from_millis(if cfg!(miri) { 50 } else { 1 });
/// How often the races of two threads are run.
const ROUNDS: usize = 48;

#[test]
fn a_stalled_workers_batch_queue_and_inbox_go_on_without_it() {
    // The second request blocks. So the first has been answered by then, and the third has been read.
    let visits = Arc::new(Mutex::new(Vec::new()));
    let gate = Arc::new(Mutex::new(()));
    let closed_gate = lock(&gate);
    let rig = Rig::start(Config { takeover_after: MOMENT * 40, ..config() }, {
        let visits = Arc::clone(&visits);
        let gate = Arc::clone(&gate);
        move |path| {
            let mut visits = lock(&visits);
            visits.push((path.to_owned(), thread::current().id()));
            if visits.len() == 2 {
                drop(visits);
                drop(lock(&gate));
            }
        }
    });
    let paths = ["/a", "/b", "/c"];
    let mut batch = Vec::new();
    let (mut quiet, socket) = Client::new();
    rig.deliver(0, socket);
    for _ in paths {
        let (client, socket) = Client::clogged();
        rig.deliver(0, socket);
        batch.push(client);
    }
    wait_until("they are let in", || rig.server.stats().connections_open == 4);
    // While this is held the worker takes no turn, so it finds them all at once.
    let state = rig.remotes.workers[0].state().unwrap();
    let held = lock(&state);
    for (client, path) in batch.iter_mut().zip(paths) {
        client.send(path);
    }
    drop(held);
    wait_until("the third request is taken over", || lock(&visits).len() == 3);
    let third = paths.iter().position(|&path| path == lock(&visits)[2].0).unwrap();
    batch[third].expect(paths[third]);

    quiet.send("/quiet");
    quiet.expect("/quiet");
    let (mut late, socket) = Client::new();
    late.send("/late");
    rig.deliver(0, socket);
    late.expect("/late");
    // Those three count as the other worker's now.
    let open = |index: usize| rig.server.workers()[index].counters().open.load(Relaxed);
    let other = usize::from(lock(&visits)[1].1 == rig.threads[1].thread().id());
    assert!(open(other) >= 3);

    drop(closed_gate);
    for index in (0..3).filter(|&index| index != third) {
        batch[index].expect(paths[index]);
        batch[index].send("/again");
        batch[index].expect("/again");
    }
    rig.finish(batch.into_iter().chain([quiet, late]));
}

#[test]
fn takeovers_race_with_a_worker_that_goes_on_and_with_a_shutdown() {
    // Each request stalls its worker just long enough to be noticed.
    let rig = Rig::start(Config { takeover_after: Duration::ZERO, ..config() }, |_| {
        thread::sleep(MOMENT * 3)
    });
    let mut clients = [(); 3].map(|()| {
        let (client, socket) = Client::new();
        rig.deliver(0, socket);
        client
    });
    for round in 0..3 {
        let path = |index| format!("/{round}/{index}");
        for (index, client) in clients.iter_mut().enumerate() {
            client.send(&path(index));
        }
        if round == 2 {
            rig.shut_down();
        }
        for (index, client) in clients.iter_mut().enumerate() {
            client.expect(&path(index));
        }
    }
    rig.finish(clients);
}

#[test]
fn a_connection_that_is_on_its_way_keeps_both_workers_from_stopping() {
    let mut config = Config { takeover_after: PATIENCE, ..config() };
    // This draws the arrival out.
    config.on_connection = Some(Box::new(|_, _| thread::sleep(MOMENT * 10)));
    let rig = Rig::start(config, |_| {});
    let (client, socket) = Client::new();
    let state = rig.remotes.workers[0].state().unwrap();
    let held = lock(&state);
    rig.deliver(0, socket);
    rig.shut_down();
    thread::sleep(MOMENT * 10);
    drop(held);
    wait_until("it has arrived", || rig.server.stats().connections_moved == 1);
    thread::sleep(MOMENT * 10);
    assert!(rig.remotes.workers.iter().all(Remote::wake));
    rig.finish([client]);
}

#[test]
fn a_poller_does_not_sleep_through_an_arrival() {
    let worker = Worker::new(ServerShared::new(config(), 2), 0);
    let remotes = Remotes::new(1);
    let mut queue = WakeQueue::with_capacity(1);
    remotes.workers[0].open(&poller_state(), &queue.poller_waker());
    let woken = Arc::new(Flag::default());
    let task = Waker::from(Arc::clone(&woken));
    assert!(queue.sleep(&task));
    let mut run_if_woken = || {
        let mut taken = 0;
        let mut is_awake = woken.take();
        while is_awake {
            queue.take().for_each(drop);
            while remotes.has_arrivals(0) && remotes.take_arrival(0).is_some() {
                taken += 1;
            }
            is_awake = !queue.sleep(&task);
        }
        taken
    };
    let deliver = |transfer| assert!(remotes.workers[0].deliver(|| transfer));
    for round in 0..ROUNDS {
        deliver(vacant(&worker));
        let second = vacant(&worker);
        let (_, taken) = race(round, || deliver(second), &mut run_if_woken);
        assert_eq!(taken + run_if_woken(), 2);
    }
}

#[test]
fn a_poller_is_woken_for_the_events_that_a_takeover_has_left_it() {
    let server = ServerShared::new(Config { pin_connections: true, ..config() }, 2);
    let remotes = Remotes::new(2);
    let state = poller_state();
    let woken = Arc::new(Flag::default());
    remotes.workers[0].open(&state, &Waker::from(Arc::clone(&woken)));
    let (mut client, socket) = Client::new();
    {
        let table = &mut lock(&state).table;
        let registration = table.registration(table.next_key());
        let mut socket = PolledSocket::new(socket, SocketKind::Unix, registration);
        socket.assume_empty();
        let peer = Peer::vacant(&Worker::new(Arc::clone(&server), 0));
        let key = table.insert(Stream::Polled(socket), peer, None);
        assert!(table.park(key));
    }
    client.send("/");
    relieve(&server, &remotes, 0);
    assert!(lock(&state).table.has_waiting());
    assert!(woken.take());
}

#[test]
fn an_inbox_takes_nothing_once_it_is_closed() {
    let worker = Worker::new(ServerShared::new(config(), 2), 0);
    let state = poller_state();
    let remote = Remote::default();
    for round in 0..ROUNDS / 4 {
        remote.open(&state, Waker::noop());
        let mut transfer = Some(vacant(&worker));
        let deliver = || remote.deliver(|| transfer.take().unwrap());
        let close = || {
            remote.close();
            remote.inbox.pop().is_some()
        };
        let (is_delivered, has_arrived) = race(round, deliver, close);
        assert_eq!(is_delivered, has_arrived);
        assert_eq!(transfer.is_none(), has_arrived);
    }
}

#[test]
fn the_watchdog_does_not_sleep_through_a_worker_that_wakes() {
    let server = ServerShared::new(config(), 2);
    let heartbeats = || server.workers().iter().map(|worker| worker.heartbeat());
    let cx = &mut Context::from_waker(Waker::noop());
    for round in 0..ROUNDS {
        let mut alarm = pin!(server.alarm().until_awake(heartbeats()));
        let (_, has_rung) =
            race(round, || server.set_awake(1, true), || alarm.as_mut().poll(cx).is_ready());
        assert!(has_rung || alarm.poll(cx).is_ready());
        server.set_awake(1, false);
    }
    // No ringing has been left over.
    assert!(pin!(server.alarm().until_awake(heartbeats())).poll(cx).is_pending());
}

#[test]
fn a_server_is_not_drained_while_a_connection_moves() {
    let server = ServerShared::new(config(), 2);
    let mut permit = Permit::new(&Worker::new(Arc::clone(&server), 1));
    server.shut_down_within(PATIENCE);
    let cx = &mut Context::from_waker(Waker::noop());
    for round in 0..ROUNDS {
        // It goes against the order in which the workers are asked.
        permit.move_to(&server.workers()[1]);
        let mut drained = pin!(server.drained());
        let go = || permit.move_to(&server.workers()[0]);
        assert!(race(round, go, || drained.as_mut().poll(cx)).1.is_pending());
        assert!(drained.poll(cx).is_pending());
    }
    let mut drained = pin!(server.drained());
    assert!(drained.as_mut().poll(cx).is_pending());
    drop(permit);
    assert!(drained.poll(cx).is_ready());
}

/// A server's threads, with two workers. It has no listener, since Miri has no repeatable ones.
struct Rig {
    server: Arc<ServerShared>,
    remotes: Arc<Remotes>,
    /// The supervisor's, and then the workers'.
    threads: Vec<JoinHandle<std::io::Result<()>>>,
}

impl Rig {
    /// The handler passes each path to `visit`, and then answers with it.
    fn start(config: Config, visit: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let server = ServerShared::new(config, 2);
        let remotes = Remotes::new(2);
        let handler = Arc::new(async move |ctx: &mut RequestCtx| {
            let path = ctx.request.path();
            visit(path);
            write!(ctx.response, "{path}");
        });

        let (running, is_running) = tokio::sync::watch::channel(());
        let supervisor = Supervisor {
            server: Arc::clone(&server),
            remotes: Arc::clone(&remotes),
            stop_on_signals: false,
            running,
        };
        let mut threads = vec![thread::spawn(|| supervisor.run(|| {}))];
        for index in 0..2 {
            let handler = Arc::clone(&handler);
            let worker = WorkerThread {
                index,
                server: Arc::clone(&server),
                handler: Arc::new(move || WorkerHandler::new(Arc::clone(&handler))),
                sockets: Vec::new(),
                cores: Vec::new(),
                remotes: Arc::clone(&remotes),
            };
            let is_running = is_running.clone();
            threads.push(thread::spawn(move || {
                let _is_running = is_running;
                worker.run(|| {})
            }));
        }
        wait_until("the workers take deliveries", || remotes.workers.iter().all(Remote::wake));
        Self { server, remotes, threads }
    }

    /// Gives `socket` to the worker with `index`, as if the other's listener had brought it.
    fn deliver(&self, index: usize, socket: Socket) {
        let work = WorkGuard::new(Arc::clone(&self.server.workers()[1 - index]));
        let transfer = Transfer::New { socket, addr: None, handshake: Handshake::default(), work };
        assert!(self.remotes.workers[index].deliver(|| transfer));
    }

    fn shut_down(&self) {
        self.server.shut_down_within(PATIENCE * 10);
    }

    /// Closes all `clients` there have been, and checks that the server ends with their counts.
    fn finish(self, clients: impl IntoIterator<Item = Client>) {
        let mut expected = [0; 4];
        for client in clients {
            let counts = [1, client.requests, client.bytes_sent, client.bytes_received];
            expected.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count as u64);
        }
        announce_events();
        self.shut_down();
        wait_until("the server stops", || self.threads.iter().all(JoinHandle::is_finished));
        for thread in self.threads {
            thread.join().unwrap().unwrap();
        }
        let stats = self.server.stats();
        let counts =
            [stats.connections_accepted, stats.requests, stats.bytes_read, stats.bytes_written];
        assert_eq!(counts, expected);
        assert!(self.server.workers().iter().all(|it| it.counters().open.load(Relaxed) == 0));
    }
}

struct Client {
    socket: UnixStream,
    /// How many bytes are in the way of the first response.
    filler: usize,
    requests: usize,
    bytes_sent: usize,
    bytes_received: usize,
}

impl Client {
    /// Also returns the server's end.
    fn new() -> (Self, Socket) {
        let (socket, other) = UnixStream::pair().unwrap();
        let socket = Socket::from(socket);
        let other = Socket::from(other);
        socket.set_nonblocking(true).unwrap();
        other.set_nonblocking(true).unwrap();
        let socket = socket.into();
        (Self { socket, filler: 0, requests: 0, bytes_sent: 0, bytes_received: 0 }, other)
    }

    /// One to which the server can write nothing until it reads.
    fn clogged() -> (Self, Socket) {
        let (mut client, other) = Self::new();
        while let Ok(len) = rustix::io::write(&other, &[0; 32 * 1024]) {
            client.filler += len;
        }
        (client, other)
    }

    fn send(&mut self, path: &str) {
        let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
        assert_eq!(rustix::io::write(&self.socket, request.as_bytes()), Ok(request.len()));
        self.requests += 1;
        self.bytes_sent += request.len();
        announce_events();
    }

    /// Checks that one response arrives, which is that for `path`.
    fn expect(&mut self, path: &str) {
        let mut room = vec![0; 64 * 1024];
        let mut response = String::new();
        wait_until("a response arrives", || {
            let len = match rustix::io::read(&self.socket, &mut room[..]) {
                Ok(0) => panic!("the server has closed the connection for {path}"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                read => read.unwrap(),
            };
            let filler = self.filler.min(len);
            self.filler -= filler;
            if filler > 0 {
                announce_events();
            }
            response += str::from_utf8(&room[filler..len]).unwrap();
            response.ends_with(path)
        });
        assert!(response.starts_with("HTTP/1.1 200"), "{response}");
        assert_eq!(response.rfind("HTTP/"), Some(0), "{response}");
        self.bytes_received += response.len();
    }
}

/// As a waker, it orders no more than a runtime's has to.
#[derive(Default)]
struct Flag(AtomicBool);

impl Flag {
    fn take(&self) -> bool {
        self.0.swap(false, Acquire)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.swap(true, Release);
    }
}

fn config() -> Config {
    let mut config = Config {
        stall_warning: PATIENCE * 10,
        head_timeout: PATIENCE * 10,
        idle_timeout: PATIENCE * 10,
        shutdown_grace: PATIENCE * 10,
        max_blocking_jobs: Some(1),
        io_uring: !cfg!(miri),
        trim_heap: false,
        ..Config::default()
    };
    config.request_limits.write_timeout = PATIENCE * 10;
    config
}

fn poller_state() -> Arc<Mutex<PollerState>> {
    let (state, _) = PollerState::new(Vec::new(), tokio::time::Instant::now()).unwrap();
    Arc::new(Mutex::new(state))
}

fn vacant(worker: &Worker) -> Transfer {
    let peer = Peer::vacant(worker);
    Transfer::Open { stream: Stream::Closed, peer, carried: Carried::Nothing, is_overdue: false }
}

#[track_caller]
fn wait_until(what: &str, mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_happened() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(MOMENT);
    }
}

/// Runs `there` on another thread while `here` runs on this one. Each `round` gives them another start.
fn race<A: Send, B>(
    round: usize,
    there: impl FnOnce() -> A + Send,
    here: impl FnOnce() -> B,
) -> (A, B) {
    let give_way = |times| (0..times).for_each(|_| thread::yield_now());
    // Relaxed, so that it orders nothing for the two.
    let has_started = AtomicBool::new(false);
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            has_started.store(true, Relaxed);
            give_way(round % 3);
            there()
        });
        while !has_started.load(Relaxed) {
            thread::yield_now();
        }
        give_way(round / 3 % 4);
        let outcome = here();
        (other.join().unwrap(), outcome)
    })
}

/// The kernel does that by itself.
#[cfg(not(miri))]
fn announce_events() {}
