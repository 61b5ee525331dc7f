//! Starting a contender on its core, reading its clock and memory, and ending it.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use libc::{SIGKILL, SIGTERM, c_int};

use crate::contenders::Contender;
use crate::programs::Program;
use crate::stage::Stage;
use crate::{Result, system};

/// How long a program may be late with a line of output.
const PATIENCE: Duration = Duration::from_secs(30);

/// The placeholders of the contenders' table, with their values.
#[derive(Clone)]
pub struct Words(pub Vec<(&'static str, String)>);

impl Words {
    fn fill(&self, template: &str) -> String {
        self.0.iter().fold(template.to_owned(), |text, (word, value)| text.replace(word, value))
    }

    fn args(&self, template: &str) -> impl Iterator<Item = String> {
        template.split_whitespace().map(|arg| self.fill(arg))
    }
}

/// A running server, which ends when this is dropped.
pub struct Server {
    pub addr: SocketAddr,
    process: Process,
}

impl Server {
    pub fn start(contender: &Contender, words: &Words, core: usize, stage: &Stage) -> Result<Self> {
        let mut command = Command::new(contender.program.path()?);
        if contender.program == Program::Nginx {
            let addr = configure_nginx(&mut command, contender.args, words, stage)?;
            // Only a master that is asked to stop takes its worker with it.
            return Ok(Self { addr, process: Process::spawn(command, core, SIGTERM)? });
        }
        command.args(words.args(contender.args)).arg("127.0.0.1:0");
        let mut process = Process::spawn(command, core, SIGKILL)?;
        let line = process.line(PATIENCE)?;
        let addr = address_in(&line).ok_or_else(|| format!("printed no address: {line:?}"))?;
        Ok(Self { addr, process })
    }

    /// Call it with no request in flight: the clock is exact only while the server sleeps.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        thread::sleep(Duration::from_millis(2));
        system::family(self.process.child.id())?.into_iter().map(system::cpu_time).sum()
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        system::family(self.process.child.id())?.into_iter().map(system::resident_bytes).sum()
    }
}

/// Runs a program that times itself, and returns the line that it prints.
pub fn self_timed(
    contender: &Contender,
    args: &str,
    words: &Words,
    core: usize,
    [warm_up, measured]: [Duration; 2],
) -> Result<String> {
    let mut command = Command::new(contender.program.path()?);
    command.args(words.args(contender.args)).args(words.args(args));
    command.args([warm_up, measured].map(|span| span.as_secs_f64().to_string()));
    Process::spawn(command, core, SIGKILL)?.line(warm_up + measured + PATIENCE)
}

/// nginx cannot choose a free port, so it inherits a listener, as it does in an upgrade.
fn configure_nginx(
    command: &mut Command,
    directives: &str,
    words: &Words,
    stage: &Stage,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    let addr = listener.local_addr()?;
    let config = words
        .fill(&include_str!("nginx.conf").replace("{directives}", directives))
        .replace("{addr}", &addr.to_string())
        // Where nothing is proxied, the unused block still has to parse.
        .replace("{upstream}", &addr.to_string());
    fs::write(stage.path("nginx.conf"), config)?;
    command.args(["-e", "/dev/null", "-c", "nginx.conf", "-p"]).arg(stage.path(""));
    command.env("NGINX", "0;").stdin(OwnedFd::from(listener));
    Ok(addr)
}

fn address_in(line: &str) -> Option<SocketAddr> {
    let mut words = line.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ':');
    words.rfind(|word| word.starts_with("127.0.0.1:"))?.trim_end_matches(['.', ':']).parse().ok()
}

struct Process {
    child: Child,
    /// A socket rather than a pipe, because a socket's reads can time out.
    stdout: UnixStream,
    /// The signal that ends it.
    stop: c_int,
}

impl Process {
    fn spawn(mut command: Command, core: usize, stop: c_int) -> Result<Self> {
        let (stdout, their_end) = UnixStream::pair()?;
        command.stdout(Stdio::from(OwnedFd::from(their_end)));
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || system::pin_to(core).and(system::end_with_parent(stop)))
        };
        let child = command.spawn().map_err(|error| format!("cannot run {command:?}: {error}"))?;
        Ok(Self { child, stdout, stop })
    }

    fn line(&mut self, timeout: Duration) -> Result<String> {
        self.stdout.set_read_timeout(Some(timeout))?;
        let mut line = String::new();
        match BufReader::new((&self.stdout).take(4096)).read_line(&mut line) {
            Ok(0) => Err("ended without printing a line".into()),
            Ok(_) => Ok(line),
            Err(error) => Err(format!("printed no line in {timeout:.0?}: {error}").into()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = system::signal(&self.child, self.stop);
        _ = self.child.wait();
    }
}
