//! Passing listening sockets from one process to the next, by systemd's convention: they are the
//! descriptors from 3 on, and `LISTEN_FDS` says how many (sd_listen_fds(3)).
//!
//! The sockets stay open throughout, so their queues keep every client that connects meanwhile.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use socket2::{SockRef, Socket, Type};

use crate::server::core::error::about;
use crate::transport::sys;
use crate::wire::misuse;

const FIRST_FD: RawFd = 3;
/// Our addition: the descriptor on which a successor says [`READY`].
const READY_FD: &str = "ZEROHTTP_READY_FD";
const READY: [u8; 6] = *b"READY\n";

/// What this process was started with.
#[derive(Default)]
pub(crate) struct Inheritance {
    /// The sockets of each listener.
    pub(crate) listeners: Vec<Vec<Socket>>,
    pub(crate) predecessor: Option<Predecessor>,
}

/// A server that goes on serving until it hears that this one has started.
#[derive(Clone, Debug)]
pub(crate) struct Predecessor(Arc<Socket>);

impl Inheritance {
    /// Takes the descriptors. After the first call, there are none.
    pub(crate) fn claim() -> io::Result<Self> {
        static CLAIMED: AtomicBool = AtomicBool::new(false);
        let owner = variable::<u32>("LISTEN_PID")?;
        if owner.is_some_and(|pid| pid != std::process::id()) || CLAIMED.swap(true, SeqCst) {
            return Ok(Self::default());
        }
        // Without `LISTEN_PID` the variables may be left over from an ancestor, and the descriptors
        // be the program's own.
        let fits = |socket: SockRef<'_>| match owner {
            Some(_) => socket.local_addr().is_ok(),
            None => is_listening(&socket),
        };
        let end = FIRST_FD + RawFd::from(variable::<u16>("LISTEN_FDS")?.unwrap_or(0));
        let mut listeners: Vec<Vec<Socket>> = Vec::new();
        let mut last_addr = None;
        for fd in FIRST_FD..end {
            let named = |error| about(format_args!("descriptor {fd} of LISTEN_FDS"), error);
            let socket = match sys::claim_inherited(fd, fits) {
                Some(socket) => socket,
                None if fd == FIRST_FD && owner.is_none() => break,
                None => {
                    return Err(named(misuse("it was not passed to this process as a listener")));
                }
            };
            let addr = Some(socket.local_addr().map_err(named)?);
            match listeners.last_mut().filter(|_| addr == last_addr) {
                Some(siblings) => siblings.push(socket),
                None => listeners.push(vec![socket]),
            }
            last_addr = addr;
        }
        // A predecessor sets no `LISTEN_PID`, and puts its end of a pair right behind the listeners.
        let ready =
            variable(READY_FD)?.filter(|&fd| fd == end && owner.is_none() && !listeners.is_empty());
        let is_pair = |socket: SockRef<'_>| socket.peer_addr().is_ok_and(|peer| peer.is_unix());
        let predecessor = ready.and_then(|fd| sys::claim_inherited(fd, is_pair));
        Ok(Self { listeners, predecessor: predecessor.map(Arc::new).map(Predecessor) })
    }
}

impl Predecessor {
    pub(crate) fn relieve(&self) {
        // If it has gone, there is nobody to tell.
        _ = (&*self.0).write_all(&READY);
    }
}

/// Starts `command` with `sockets`, and waits until it serves them. If it does not, it is killed.
pub(crate) fn start_successor(
    mut command: Command,
    sockets: &[Socket],
    timeout: Duration,
) -> io::Result<Child> {
    let (mut ours, theirs) = UnixStream::pair()?;
    // The kernel takes zero for no timeout.
    ours.set_read_timeout(Some(timeout.max(Duration::from_millis(1))))?;
    let passed: Vec<_> = sockets.iter().map(Socket::as_fd).chain([theirs.as_fd()]).collect();
    sys::pass_descriptors(&mut command, &passed, FIRST_FD)?;
    command.env("LISTEN_FDS", sockets.len().to_string());
    command.env(READY_FD, (FIRST_FD as usize + sockets.len()).to_string());
    let spawned = command.env_remove("LISTEN_PID").env_remove("LISTEN_FDNAMES").spawn();
    let mut child = spawned.map_err(|error| about(command.get_program().display(), error))?;
    // With our copies of its end closed, its death ends the read.
    drop((command, theirs));

    let mut said = [0; READY.len()];
    let heard = ours.read_exact(&mut said).map_err(|error| error.kind());
    if heard.is_ok() && said == READY {
        return Ok(child);
    }
    child.kill()?;
    let status = child.wait()?;
    Err(match heard {
        Err(io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => io::Error::new(
            io::ErrorKind::TimedOut,
            format!("the new process did not serve the listeners within {timeout:?}"),
        ),
        _ => io::Error::other(format!("the new process did not serve the listeners ({status})")),
    })
}

fn is_listening(socket: &Socket) -> bool {
    #[cfg(target_os = "linux")]
    if !socket.is_listener().unwrap_or(false) {
        return false;
    }
    // Not every system can say, but there a stream without a peer is hardly anything else.
    socket.r#type().is_ok_and(|it| it == Type::STREAM) && socket.peer_addr().is_err()
}

fn variable<T: std::str::FromStr>(name: &str) -> io::Result<Option<T>> {
    let Ok(text) = std::env::var(name) else { return Ok(None) };
    text.parse().map(Some).map_err(|_| misuse(format!("{name} is {text:?}, not a usable number")))
}
