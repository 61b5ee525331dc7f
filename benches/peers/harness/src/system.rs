//! The Linux calls that the standard library lacks: scheduling, clocks, limits, namespaces and sockets.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::process::Child;
use std::time::Duration;
use std::{fs, io, mem};

use libc::{c_int, c_short};

use crate::Result;

/// The cores that this thread may run on.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    // SAFETY: all zeros is an empty set, the call writes within the size it is given, and every
    // index is below the size of the set.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        check(libc::sched_getaffinity(0, size_of_val(&set), &mut set))?;
        Ok((0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect())
    }
}

/// Confines this thread, and all that it starts, to `core`. Safe to call after `fork`.
pub fn pin_to(core: usize) -> io::Result<()> {
    // SAFETY: all zeros is an empty set, `CPU_SET` checks its index, and the call only reads.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(core, &mut set);
        check(libc::sched_setaffinity(0, size_of_val(&set), &set))
    }
}

/// Keeps this thread, and all that it starts, from preempting another when it wakes. Safe to call
/// after `fork`.
pub fn schedule_as_batch() -> io::Result<()> {
    // SAFETY: all zeros is the priority that this policy requires, and the call only reads it.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &mem::zeroed()) })
}

/// Has this process sent `signal` when its parent ends in any way. Safe to call after `fork`.
pub fn end_with_parent(signal: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong) })
}

/// Signals a child that has not been waited for, so that its id is still its own.
pub fn signal(child: &Child, signal: c_int) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::kill(child.id() as libc::pid_t, signal) })
}

/// Waits until a child has stopped or ended, and says whether it stopped. It is not reaped.
pub fn wait_until_stopped(child: &Child) -> io::Result<bool> {
    let states = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
    // SAFETY: all zeros is a `siginfo_t`, and the call writes one.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        check(libc::waitid(libc::P_PID, child.id(), &mut info, states))?;
        Ok(info.si_code == libc::CLD_STOPPED)
    }
}

/// Whether any thread of a process is running, or waiting for a core.
pub fn is_runnable(pid: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut stats =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    // The state follows the thread's name, which is in parentheses.
    stats.any(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('R')))
}

/// A process and the children of its main thread.
pub fn family(pid: u32) -> io::Result<Vec<u32>> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    Ok(children.split(' ').filter_map(|child| child.parse().ok()).chain([pid]).collect())
}

/// Raises the limit on open descriptors as far as is allowed, and returns it.
pub fn raise_descriptor_limit() -> io::Result<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the calls write and read one `rlimit`, and `limit` is one.
    unsafe {
        check(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit))?;
        limit.rlim_cur = limit.rlim_max;
        check(libc::setrlimit(libc::RLIMIT_NOFILE, &limit))?;
    }
    Ok(limit.rlim_max as usize)
}

/// The user and system time of all threads of a process, those that have ended included.
///
/// It counts nanoseconds, but lags by up to a scheduler tick while another process is running.
pub fn cpu_time(pid: u32) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: the call writes one `clockid_t`, and `clock` is one.
    match unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) } {
        0 => {}
        code => return Err(io::Error::from_raw_os_error(code)),
    }
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, and `time` is one.
    check(unsafe { libc::clock_gettime(clock, &mut time) })?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// The resident bytes of a process, counted from its page tables: `/proc/PID/status` is rounded.
pub fn resident_bytes(pid: u32) -> Result<u64> {
    let size = proc_field(&format!("/proc/{pid}/smaps_rollup"), "Rss")?;
    Ok(size.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

/// The value of the first `name: value` line of a file.
pub fn proc_field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let field = text.lines().filter_map(|line| line.split_once(':')).find(|f| f.0.trim() == name);
    Ok(field.ok_or_else(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}

/// Moves this process, which must have one thread, to a new network with nothing but loopback. Says
/// whether the system allowed that.
pub fn enter_own_network() -> io::Result<bool> {
    // SAFETY: the calls take no pointer.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // Anyone but root has the right only in a user namespace, where they keep their own ids.
    let rights = if user == 0 { 0 } else { libc::CLONE_NEWUSER };
    // SAFETY: the call takes no pointer.
    if unsafe { libc::unshare(libc::CLONE_NEWNET | rights) } < 0 {
        return Ok(false);
    }
    if user != 0 {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: all zeros is an `ifreq`, and the call reads one.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as c_short;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request))?;
    }
    Ok(true)
}

pub fn set_option(
    socket: &impl AsRawFd,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let (value, len) = ((&raw const value).cast(), size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the call reads `len` bytes, which are those of `value`.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, len) })
}

/// Sleeps until `socket` has one of `events`. Says whether that happened within `timeout`.
pub fn poll(socket: &impl AsRawFd, events: c_short, timeout: Duration) -> io::Result<bool> {
    let mut entry = libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 };
    // SAFETY: the call reads and writes one `pollfd`, and `entry` is one.
    check(unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as c_int) })?;
    Ok(entry.revents != 0)
}

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
