//! The heap, and the cores that a thread may use.

use std::io;

#[cfg(target_os = "linux")]
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Has glibc's allocator return the whole pages among its free blocks to the system.
pub(crate) fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call takes no pointer, locks each heap itself, and touches only free blocks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Under a cap on address space (`ulimit -v`), keeps glibc's arenas to a quarter of it.
///
/// glibc gives each new thread an arena, up to eight for each core, and each takes 64 MiB of address
/// space for good. So one burst on the blocking pool would leave no room for what the budget allows.
pub(crate) fn fit_arenas_to_address_space() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let Some(cap) = rustix::process::getrlimit(rustix::process::Resource::As).current
        && std::env::var_os("MALLOC_ARENA_MAX").is_none()
        && let arenas = (cap / 4 / (64 << 20)).max(1) as usize
        && arenas < 8 * allowed_cores().len()
    {
        // SAFETY: the call takes no pointer, and sets a number under glibc's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
    }
}

/// The cores that this thread may run on, in order. Empty where threads cannot be pinned.
pub(crate) fn allowed_cores() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    if let Ok(set) = sched_getaffinity(None) {
        return (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect();
    }
    Vec::new()
}

/// Confines this thread to `cores`, which come from [`allowed_cores`].
pub(crate) fn set_allowed_cores(cores: &[usize]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        let mut set = CpuSet::new();
        for &core in cores {
            set.set(core);
        }
        Ok(sched_setaffinity(None, &set)?)
    }
    #[cfg(not(target_os = "linux"))]
    {
        _ = cores;
        Err(io::ErrorKind::Unsupported.into())
    }
}
