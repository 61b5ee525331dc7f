//! A server in a process of its own, and what the kernel knows about it.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use super::{Result, pause, stand_in};

/// Killed when it is dropped.
pub struct Process {
    pub addr: SocketAddr,
    child: Child,
}

/// What a process holds.
#[derive(Clone, Copy)]
pub struct Footprint {
    pub resident_kib: u64,
    pub descriptors: u64,
}

impl Process {
    pub fn example(name: &str, args: &[&str]) -> Result<Self> {
        Self::example_after("true", name, args)
    }

    /// Starts an example from a shell that has first run `setup`.
    pub fn example_after(setup: &str, name: &str, args: &[&str]) -> Result<Self> {
        let program = std::env::current_exe()?.with_file_name("../examples").join(name);
        if !program.exists() {
            return Err(format!("no `{name}`; run `cargo build --release --examples`").into());
        }
        Self::start(shell(setup, &program).args(args).arg("127.0.0.1:0"))
    }

    /// Starts this program with `args`, from a shell that has first run `setup`.
    pub fn own<'a>(setup: &str, args: impl IntoIterator<Item = &'a OsStr>) -> Result<Self> {
        Self::start(shell(setup, &std::env::current_exe()?).args(args))
    }

    /// Starts the [`stand_in`], and hands it `listener` as systemd would.
    pub fn inheriting(listener: &TcpListener) -> Result<Self> {
        let mut command = shell("exec 3<&0", &std::env::current_exe()?);
        command.env("LISTEN_FDS", "1").env_remove("LISTEN_PID").arg(stand_in::FLAG);
        Self::start(command.stdin(OwnedFd::from(listener.try_clone()?)))
    }

    fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdout(Stdio::piped()).spawn()?;
        let (mut process, mut line) = (Self { addr: ([0; 4], 0).into(), child }, String::new());
        BufReader::new(process.child.stdout.as_mut().ok_or("no output")?).read_line(&mut line)?;
        let addr = line.split(['/', ' ', '\n', ',']).find_map(|word| word.parse().ok());
        process.addr = addr.ok_or_else(|| format!("no address in {line:?}"))?;
        Ok(process)
    }

    pub fn footprint(&self) -> Result<Footprint> {
        let id = self.child.id();
        let memory = fs::read_to_string(format!("/proc/{id}/smaps_rollup"))?;
        let resident = memory.split_whitespace().skip_while(|word| *word != "Rss:").nth(1);
        Ok(Footprint {
            resident_kib: resident.ok_or("the server has exited")?.parse()?,
            descriptors: fs::read_dir(format!("/proc/{id}/fd"))?.count() as u64,
        })
    }

    /// The most that has been resident since [`Self::reset_peak`].
    pub fn peak_kib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        Ok(peak.ok_or("the server has exited")?.parse()?)
    }

    /// See `clear_refs` in proc(5).
    pub fn reset_peak(&self) -> io::Result<()> {
        fs::write(format!("/proc/{}/clear_refs", self.child.id()), "5")
    }

    /// The time that its living threads have spent on a core.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut total = Duration::ZERO;
        for thread in fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let times = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += Duration::from_nanos(times.split(' ').next().unwrap_or_default().parse()?);
        }
        Ok(total)
    }

    pub fn signal(&self, signal: libc::c_int) -> Result {
        // SAFETY: the call takes no pointer. The child has not been waited for, so the id is its.
        unsafe { libc::kill(self.child.id().try_into()?, signal) };
        Ok(())
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn stop(mut self) -> Result<(ExitStatus, Duration)> {
        let start = Instant::now();
        self.signal(libc::SIGTERM)?;
        while start.elapsed() < Duration::from_secs(40) {
            match self.child.try_wait()? {
                Some(status) => return Ok((status, start.elapsed())),
                None => pause(5).await,
            }
        }
        Err("the server outlived its shutdown timeout".into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mib = self.resident_kib as f64 / 1024.0;
        write!(f, "{mib:.1} MiB resident, {} descriptors", self.descriptors)
    }
}

fn shell(setup: &str, program: &Path) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!(r#"{setup} && exec "$0" "$@""#)).arg(program);
    command
}

/// Takes as many descriptors as the hard limit allows, for this process and its children.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: one call writes an `rlimit` and the other reads one, and `limit` is one.
    let raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 && {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit) == 0
        }
    };
    if raised { Ok(()) } else { Err(io::Error::last_os_error()) }
}
