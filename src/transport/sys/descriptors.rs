//! Passing descriptors to another process, and taking them there.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

/// Takes `fd`, which the environment says was passed to this process, and keeps it from passing on
/// to children. `None` if it is closed, was opened here, or has been taken before.
pub(crate) fn claim_inherited(fd: RawFd) -> Option<OwnedFd> {
    // SAFETY: `fcntl` checks `fd` itself, and touches no memory for these commands. The standard
    // library and tokio open everything close-on-exec, so a descriptor without that flag is none of
    // theirs, and setting the flag makes this the only claim to succeed.
    unsafe {
        let is_inherited = libc::fcntl(fd, libc::F_GETFD) == 0;
        (is_inherited && libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) == 0)
            .then(|| OwnedFd::from_raw_fd(fd))
    }
}

/// Makes `descriptors` those from `first` on in the process that `command` starts. It holds copies
/// of them until it is dropped.
pub(crate) fn pass_descriptors(
    command: &mut std::process::Command,
    descriptors: &[BorrowedFd<'_>],
    first: RawFd,
) -> io::Result<()> {
    let end = first + descriptors.len() as RawFd;
    // Beyond the targets, so that moving one into place never overwrites another.
    let copies = descriptors.iter().map(|&fd| duplicate(fd, end));
    let copies = copies.collect::<io::Result<Vec<_>>>()?;
    // `spawn` opens a pipe to hear of a failed `exec`. It must not land on a target either.
    let mut placeholders = Vec::new();
    while let Some(&fd) = descriptors.first() {
        match duplicate(fd, first)? {
            placeholder if placeholder.as_raw_fd() < end => placeholders.push(placeholder),
            _ => break,
        }
    }
    let put_in_place = move || {
        let _held = &placeholders;
        for (target, copy) in (first..).zip(&copies) {
            // SAFETY: this runs in the child, where whatever is at `target` is never used again.
            if unsafe { libc::dup2(copy.as_raw_fd(), target) } == -1 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: the closure allocates nothing and calls only `dup2`, which is async-signal-safe.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, put_in_place) };
    Ok(())
}

/// A close-on-exec copy of `fd`, with the lowest free number from `lowest` on.
fn duplicate(fd: BorrowedFd<'_>, lowest: RawFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(fd, lowest)?)
}
