//! Opening files, and only those under a root. Everything here blocks, unless it is told not to.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

#[cfg(all(target_os = "linux", not(miri)))]
pub(super) use self::sys::READ;
use super::path::{is_hidden, names};
use crate::FileStamp;

/// Whether work may wait for a disk, or take long. A lookup is first tried on the worker, where it
/// may not. If that fails with `WouldBlock`, the same lookup runs on the blocking pool.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Blocking {
    Allowed,
    Refused,
}

impl Blocking {
    /// Comes before a step that blocks.
    pub(super) fn check(self) -> io::Result<()> {
        match self {
            Self::Allowed => Ok(()),
            Self::Refused => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

/// What a path leads to. Pipes, sockets and devices count as missing.
pub(super) enum Node<F> {
    File(F),
    Directory,
    /// The version of a file that the caller holds already, which was therefore not opened.
    #[cfg_attr(any(not(target_os = "linux"), miri), allow(dead_code))]
    Unchanged,
}

/// A regular file that has just been opened.
pub(super) struct DiskFile {
    pub(super) file: File,
    pub(super) stamp: FileStamp,
    /// Whether its file system is known to need no network.
    pub(super) is_local: bool,
}

/// Where a symbolic link may lead, besides to what could be asked for by its own name.
#[derive(Clone, Copy)]
pub(super) struct Links {
    pub(super) out_of_root: bool,
    pub(super) to_dotfiles: bool,
}

/// A directory that paths are kept within.
pub(super) struct Root {
    /// Has no link in it.
    real: PathBuf,
    links: Links,
}

impl Root {
    /// Finds where `root` leads now. A deployment may point it somewhere else at any time.
    pub(super) fn locate(root: &Path, links: Links) -> io::Result<Self> {
        Ok(Self { real: fs::canonicalize(root).map_err(missing_if_looped)?, links })
    }

    pub(super) fn open(
        &self,
        path: &[u8],
        is_local: impl FnOnce(&File, &Metadata) -> bool,
    ) -> io::Result<Node<DiskFile>> {
        let (real, metadata) = self.resolve(path)?;
        open_if_plain(&metadata, is_local, || match real.strip_prefix(&self.real) {
            Ok(within) => sys::open_beneath(&self.real, within),
            Err(_) => sys::open(&real),
        })
    }

    /// Where `path` leads once its links are followed, and what is there.
    pub(super) fn resolve(&self, path: &[u8]) -> io::Result<(PathBuf, Metadata)> {
        let mut joined = self.real.clone();
        for name in names(path) {
            joined.push(os_name(name).ok_or(ErrorKind::NotFound)?);
        }
        // One call settles the usual miss.
        let metadata = fs::metadata(&joined).map_err(missing_if_looped)?;
        let real = fs::canonicalize(joined)?;
        let refusal = match real.strip_prefix(&self.real) {
            Err(_) if !self.links.out_of_root => "a link leads out of the root",
            Ok(within) if !self.links.to_dotfiles && reveals_dotfile(path, within) => {
                "a link leads to a name that starts with a dot"
            }
            _ => return Ok((real, metadata)),
        };
        Err(io::Error::new(ErrorKind::NotFound, refusal))
    }
}

/// Whether `real` has a hidden name that only a link in `asked` has brought in.
fn reveals_dotfile(asked: &[u8], real: &Path) -> bool {
    real.iter().map(OsStr::as_encoded_bytes).any(|name| {
        // Kubernetes mounts each file of a volume as a link into `..data`, which leads to `..DATE`.
        is_hidden(name) && !name.starts_with(b"..") && !names(asked).any(|it| it == name)
    })
}

/// Opens the file at `path`, wherever that is.
pub(super) fn open_anywhere(path: &Path) -> io::Result<Node<DiskFile>> {
    open_if_plain(&fs::metadata(path).map_err(missing_if_looped)?, |_, _| false, || sys::open(path))
}

/// Looks before opening, since opening a device can act on it, and again after, since the name may
/// have been given to something else.
fn open_if_plain(
    metadata: &Metadata,
    is_local: impl FnOnce(&File, &Metadata) -> bool,
    open: impl FnOnce() -> io::Result<File>,
) -> io::Result<Node<DiskFile>> {
    if metadata.is_dir() {
        return Ok(Node::Directory);
    }
    if metadata.is_file() {
        let file = open().map_err(missing_if_looped)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            let is_local = is_local(&file, &metadata);
            return Ok(Node::File(DiskFile { file, stamp: FileStamp::from(&metadata), is_local }));
        }
    }
    Err(io::Error::new(ErrorKind::NotFound, "not a regular file"))
}

/// The first `len` bytes of `file`, or as many as it has. It moves the file's cursor.
pub(super) fn read_front(mut file: &File, len: u64, blocking: Blocking) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(usize::try_from(len).unwrap_or(usize::MAX))?;
    #[cfg(target_os = "linux")]
    if blocking == Blocking::Refused {
        use rustix::io::{ReadWriteFlags, preadv2};
        bytes.resize(len as usize, 0);
        let slices = &mut [io::IoSliceMut::new(&mut bytes)];
        // A short read may mean that only the front is in memory.
        if preadv2(file, slices, 0, ReadWriteFlags::NOWAIT) == Ok(len as usize) {
            return Ok(bytes);
        }
    }
    blocking.check()?;
    file.rewind()?;
    file.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn missing_if_looped(error: io::Error) -> io::Error {
    #[cfg(unix)]
    if error.raw_os_error() == Some(libc::ELOOP) {
        return io::Error::new(ErrorKind::NotFound, error);
    }
    error
}

fn os_name(name: &[u8]) -> Option<&OsStr> {
    #[cfg(unix)]
    return Some(std::os::unix::ffi::OsStrExt::from_bytes(name));
    #[cfg(not(unix))]
    return str::from_utf8(name).ok().map(OsStr::new);
}

#[cfg(unix)]
mod sys {
    use std::{fs::File, io, path::Path};

    use rustix::fs::{self, Mode, OFlags};

    /// Without `NONBLOCK`, opening a pipe would wait for a writer. Regular files ignore it.
    pub(in super::super) const READ: OFlags =
        OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
    /// `PATH` passes through a directory that may be searched but not read.
    #[cfg(target_os = "linux")]
    const PASS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC).union(OFlags::PATH);
    #[cfg(not(target_os = "linux"))]
    const PASS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

    pub(super) fn open(path: &Path) -> io::Result<File> {
        Ok(fs::open(path, READ, Mode::empty())?.into())
    }

    /// Walks down from `root` one name at a time. `path` had no link in it when it was checked,
    /// and one that has been put there since is refused.
    pub(super) fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
        let mut reached = fs::open(root, PASS, Mode::empty())?;
        let mut names = path.iter().peekable();
        while let Some(name) = names.next() {
            let flags = if names.peek().is_some() { PASS } else { READ };
            reached = fs::openat(&reached, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
        }
        Ok(reached.into())
    }
}

#[cfg(not(unix))]
mod sys {
    use std::{fs::File, io, path::Path};

    pub(super) fn open(path: &Path) -> io::Result<File> {
        File::open(path)
    }

    pub(super) fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
        File::open(root.join(path))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_appears_after_the_check_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("real")).unwrap();
        fs::write(root.path().join("real/file"), "text").unwrap();
        std::os::unix::fs::symlink("real", root.path().join("link")).unwrap();
        std::os::unix::fs::symlink("file", root.path().join("real/link")).unwrap();

        let opens = |path| sys::open_beneath(root.path(), Path::new(path)).is_ok();
        assert_eq!(["real/file", "link/file", "real/link"].map(opens), [true, false, false]);
    }
}
