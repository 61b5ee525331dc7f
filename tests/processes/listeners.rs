//! Socket activation, restarts and the descriptor limit.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use zerohttp::server::Listener;
use zerohttp::{RequestCtx, Server};

use crate::child::*;
use crate::support::*;

fn answering(name: &'static str) -> Server {
    let server = Server::new(async move |ctx: &mut RequestCtx| _ = ctx.response.set_body(name));
    server.shutdown_grace(PATIENCE).shutdown_timeout(PATIENCE)
}

fn ask(mut stream: impl Read + Write) -> String {
    let mut answer = String::new();
    stream.write_all(LAST_GET.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

fn connect(addr: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(addr).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Asks a few times on one connection, as long as it is kept alive, and counts the answers.
fn ask_repeatedly(addr: SocketAddr, old: &AtomicUsize, new: &AtomicUsize) {
    let mut stream = BufReader::new(connect(addr));
    for _ in 0..3 {
        let (mut head, mut body) = (String::new(), [0; 3]);
        stream.get_mut().write_all(GET.as_bytes()).unwrap();
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0, "a request was lost");
        }
        stream.read_exact(&mut body).unwrap();
        (if &body == b"old" { old } else { new }).fetch_add(1, SeqCst);
        if head.contains("Connection: close") {
            break;
        }
    }
}

#[test]
fn a_restart_under_load_loses_no_request() {
    if is_child() {
        let listeners = Listener::inherited().unwrap();
        assert_eq!(
            listeners.iter().map(|it| it.local_addr().is_some()).collect::<Vec<_>>(),
            [true, false]
        );
        return answering("new").workers(2).serve_on(listeners).unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("http.sock");
    let listeners = [Listener::tcp("127.0.0.1:0").unwrap(), Listener::unix(&path)];
    let server = answering("old").workers(3).start_on(listeners).unwrap();
    let (old, new, done) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let start = Instant::now();
    let goes_on = || !done.load(SeqCst) && start.elapsed() < PATIENCE;
    let wait_for = |count: &AtomicUsize| {
        while count.load(SeqCst) < 300 && goes_on() {
            std::thread::sleep(Duration::from_millis(1));
        }
    };

    let _successor = std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while goes_on() {
                    ask_repeatedly(server.local_addr(), &old, &new);
                }
            });
        }
        wait_for(&old);
        let successor = Reaped(server.hand_over(this_test(r#"exec "$@""#), PATIENCE).unwrap());
        server.wait().unwrap();
        new.store(0, SeqCst);
        wait_for(&new);
        done.store(true, SeqCst);
        successor
    });
    assert!(old.into_inner() >= 300 && new.into_inner() >= 300);
    assert_eq!(ask(UnixStream::connect(&path).unwrap()), "new");
}

#[test]
fn a_successor_that_fails_leaves_the_server_serving() {
    let server = start(answering("old"));
    let mut stuck = Command::new("sleep");
    stuck.arg("600");
    let cases = [
        (Command::new("/no/such/program"), PATIENCE, "/no/such/program"),
        (Command::new("false"), PATIENCE, "did not serve the listeners ("),
        (stuck, Duration::from_millis(20), "within 20ms"),
    ];
    for (command, timeout, fault) in cases {
        let error = server.hand_over(command, timeout).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
        assert_eq!(ask(connect(server.local_addr())), "old");
    }
    server.shutdown();
    let error = server.hand_over(Command::new("true"), PATIENCE).unwrap_err();
    assert!(error.to_string().contains("shut down"));
}

#[test]
fn an_activated_socket_keeps_its_clients_between_processes() {
    if is_child() {
        let listeners = Listener::inherited().unwrap();
        assert!(Listener::inherited().unwrap().is_empty());
        let leaked = Command::new("sh").args(["-c", "test -e /proc/self/fd/3"]).status().unwrap();
        assert!(!leaked.success());
        return answering("new").workers(2).stop_on_signals().serve_on(listeners).unwrap();
    }
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    for signal in ["TERM", "INT"] {
        let early = connect(socket.local_addr().unwrap());
        let mut command = this_test(r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#);
        let mut child =
            Reaped(command.stdin(OwnedFd::from(socket.try_clone().unwrap())).spawn().unwrap());
        assert_eq!(ask(early), "new");
        child.signal(signal);
        assert!(child.0.wait().unwrap().success());
    }
}

#[test]
fn variables_that_do_not_fit_the_descriptors_are_ignored_or_named() {
    if is_child() {
        return match Listener::inherited() {
            Ok(listeners) => eprint!("{} listeners", listeners.len()),
            Err(error) => eprint!("{error}"),
        };
    }
    for (setting, expected) in [
        ("", "0 listeners"),
        ("LISTEN_FDS=1", "0 listeners"),
        ("LISTEN_PID=1 LISTEN_FDS=1 3</dev/null", "0 listeners"),
        ("LISTEN_PID=$$ LISTEN_FDS=1", "descriptor 3 of LISTEN_FDS: it was not passed"),
        ("LISTEN_PID=$$ LISTEN_FDS=1 3</dev/null", "descriptor 3 of LISTEN_FDS: it was not passed"),
        ("LISTEN_FDS=many", "LISTEN_FDS is \"many\""),
    ] {
        let output = this_test(&format!(r#"exec 3<&-; {setting} exec "$@""#)).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.starts_with(expected), "{setting}: {said}");
    }
}

#[test]
fn stale_variables_leave_the_programs_own_descriptors_alone() {
    if is_child() {
        let listeners = Listener::inherited().unwrap();
        eprint!("{} listeners", listeners.len());
        drop(listeners);
        let own = format!("/proc/self/fd/{}", std::env::var("OWN").unwrap());
        return assert!(Command::new("test").args(["-e", &own]).status().unwrap().success());
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let cases: [(_, OwnedFd, _); 4] = [
        ("OWN=3", std::fs::File::open("/dev/null").unwrap().into(), "0 listeners"),
        ("OWN=3", connect(listener.local_addr().unwrap()).into(), "0 listeners"),
        ("OWN=3", std::net::UdpSocket::bind("127.0.0.1:0").unwrap().into(), "0 listeners"),
        ("OWN=4 ZEROHTTP_READY_FD=4 4</dev/null", listener.into(), "1 listeners"),
    ];
    for (setting, descriptor, expected) in cases {
        let script = format!(r#"{setting} LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#);
        let output = this_test(&script).stdin(descriptor).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && said == expected, "{setting}: {said}");
    }
}

#[test]
fn at_the_descriptor_limit_accepting_pauses_and_recovers() {
    if is_child() {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let server = answering("new").workers(1).head_timeout(PATIENCE);
        return server.serve_on(Listener::inherited().unwrap()).unwrap();
    }
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let clients: Vec<_> = (0..64).map(|_| connect(socket.local_addr().unwrap())).collect();
    let mut command = this_test(r#"ulimit -n 32; LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#);
    let mut child =
        Reaped(command.stdin(OwnedFd::from(socket)).stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(child.0.stderr.take().unwrap()).lines();
    assert!(log.any(|line| line.unwrap().contains("cannot accept connections")));
    for client in clients {
        assert_eq!(ask(client), "new");
    }
}
