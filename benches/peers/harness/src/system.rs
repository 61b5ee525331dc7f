//! The Linux calls that the standard library lacks: cores, clocks, limits and socket options.

use std::os::fd::AsRawFd;
use std::process::Child;
use std::time::Duration;
use std::{fs, io, mem};

use libc::c_int;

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

fn check(status: c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
