//! The heap, and the cores that a thread may use.

use std::io;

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
    if let Some(cap) = address_space_cap()
        && std::env::var_os("MALLOC_ARENA_MAX").is_none()
        && let arenas = (cap / 4 / (64 << 20)).max(1) as usize
        && arenas < 8 * allowed_cores().len()
    {
        // SAFETY: the call takes no pointer, and sets a number under glibc's own lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn address_space_cap() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only fills in `limit`.
    let is_known = unsafe { libc::getrlimit64(libc::RLIMIT_AS, &mut limit) } == 0;
    (is_known && limit.rlim_cur != libc::RLIM64_INFINITY).then_some(limit.rlim_cur)
}

/// The cores that this thread may run on, in order. Empty where threads cannot be pinned.
pub(crate) fn allowed_cores() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros is the empty set, the call is told its size, and each core is within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0 {
            return (0..8 * size_of_val(&set))
                .filter(|&core| libc::CPU_ISSET(core, &set))
                .collect();
        }
    }
    Vec::new()
}

/// Confines this thread to `cores`, which come from [`allowed_cores`].
pub(crate) fn set_allowed_cores(cores: &[usize]) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeros is the empty set, `CPU_SET` checks its index, and the call is told the size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        for &core in cores {
            libc::CPU_SET(core, &mut set);
        }
        match libc::sched_setaffinity(0, size_of_val(&set), &set) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
    #[cfg(not(target_os = "linux"))]
    {
        _ = cores;
        Err(io::ErrorKind::Unsupported.into())
    }
}
