//! A running server: starting it, and reading its CPU clock and its memory.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use libc::{SIGKILL, SIGTERM};

use crate::contenders::Contender;
use crate::placeholders::Placeholders;
use crate::process::{Placement, Process};
use crate::programs::Program;
use crate::testbed::Testbed;
use crate::{Result, system};

/// How long a server may take to print its address.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// The longest wait for a server that has no request to go to sleep.
const SLEEP_TIMEOUT: Duration = Duration::from_millis(50);

/// It ends when this is dropped.
pub struct Server {
    pub addr: SocketAddr,
    process: Process,
}

impl Server {
    pub fn start(
        contender: &Contender,
        placeholders: &Placeholders,
        placement: Placement,
        testbed: &Testbed,
    ) -> Result<Self> {
        let mut command = Command::new(contender.program.path()?);
        if contender.program.is_packaged() {
            let listener = configure(&mut command, contender, placeholders, testbed)?;
            let addr = listener.local_addr()?;
            // Only a master that is asked to stop takes its worker with it.
            let end_signal = if contender.program == Program::Nginx { SIGTERM } else { SIGKILL };
            return Ok(Self { addr, process: Process::spawn(command, placement, end_signal)? });
        }
        command.args(placeholders.args(contender.args)).arg("127.0.0.1:0");
        let mut process = Process::spawn(command, placement, SIGKILL)?;
        let line = process.read_line(START_TIMEOUT)?;
        let addr = address_in(&line).ok_or_else(|| format!("printed no address: {line:?}"))?;
        Ok(Self { addr, process })
    }

    /// Waits for the server to sleep first. That counts what it does after its last response, and
    /// the clock of a running process lags.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        self.wait_until_asleep()?;
        system::family(self.process.id())?.into_iter().map(system::cpu_time).sum()
    }

    pub fn wait_until_asleep(&self) -> io::Result<()> {
        let (family, start) = (system::family(self.process.id())?, Instant::now());
        while family.iter().any(|&pid| system::is_runnable(pid)) && start.elapsed() < SLEEP_TIMEOUT
        {
            thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        system::family(self.process.id())?.into_iter().map(system::resident_bytes).sum()
    }
}

/// These servers cannot choose a free port, so they inherit a listener, as they do in an upgrade.
fn configure(
    command: &mut Command,
    contender: &Contender,
    placeholders: &Placeholders,
    testbed: &Testbed,
) -> Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
    socket2::SockRef::from(&listener).set_cloexec(false)?;
    let (addr, fd) = (listener.local_addr()?, listener.as_raw_fd());
    socket2::SockRef::from(&listener).listen(4096)?;
    let template = match contender.program {
        Program::Nginx => {
            command.args(["-e", "/dev/null", "-p"]).arg(testbed.path(""));
            command.env("NGINX", format!("{fd};")).arg("-c");
            include_str!("nginx.conf")
        }
        Program::Haproxy => {
            command.args(["-db", "-f"]);
            include_str!("haproxy.conf")
        }
        _ => {
            // It greets on standard error, with no way to leave that out.
            command.env("SERVER_STARTER_PORT", format!("{addr}={fd}")).stderr(Stdio::null());
            command.arg("-c");
            include_str!("h2o.conf")
        }
    };
    // h2o refuses to stay root unless it is told to, and `nobody` could not read the files.
    let is_root = fs::metadata(testbed.path(""))?.uid() == 0;
    let config = placeholders
        .fill(&template.replace("{directives}", contender.args))
        .replace("{addr}", &addr.to_string())
        .replace("{fd}", &fd.to_string())
        .replace("{port}", &addr.port().to_string())
        .replace("{user}", if is_root { "user: root" } else { "" })
        // Where nothing is proxied, nginx's unused block still has to parse.
        .replace("{upstream}", &addr.to_string());
    // A file for each server, which may still be reading it when the next one starts.
    let file = testbed.path(&format!("{}.conf", addr.port()));
    fs::write(&file, config)?;
    command.arg(file);
    Ok(listener)
}

fn address_in(line: &str) -> Option<SocketAddr> {
    let mut words = line.split(|c: char| !c.is_ascii_digit() && c != '.' && c != ':');
    words.rfind(|word| word.starts_with("127.0.0.1:"))?.trim_end_matches(['.', ':']).parse().ok()
}
