//! Opening a file on a worker, from what the kernel has in memory.
//!
//! Only the usual case is settled here: a path with no link below the root, which Linux can walk
//! within its cache of names, to something that is missing or on a local file system. For anything
//! else the answer is `WouldBlock`, and [`disk`](super::disk) decides on the blocking pool. So the
//! rules for links are not repeated here.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

use super::disk::{DiskFile, Node, READ};
use super::path::names;
use crate::FileStamp;
use crate::handlers::util::lock;

/// Gets a handle for looking at something, without opening it.
const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// How many file systems are remembered. Past that, they are all forgotten.
const MAX_FILE_SYSTEMS: usize = 256;

/// A directory that paths are kept within, for the length of one lookup.
pub(super) struct WarmRoot<'a> {
    path: &'a Path,
    /// Where `path` leads now, once it has turned out to have a link in it.
    directory: OnceCell<OwnedFd>,
    file_systems: &'a FileSystems,
}

impl<'a> WarmRoot<'a> {
    pub(super) fn new(path: &'a Path, file_systems: &'a FileSystems) -> Self {
        Self { path, directory: OnceCell::new(), file_systems }
    }

    /// Opens the file at `path`, unless it still has the stamp of a version that the caller `holds`.
    pub(super) fn open(&self, path: &[u8], holds: Option<FileStamp>) -> io::Result<Node<DiskFile>> {
        let mut joined = Vec::with_capacity(self.path.as_os_str().len() + path.len() + 1);
        joined.extend_from_slice(self.path.as_os_str().as_encoded_bytes());
        for name in names(path) {
            // No request has one, but the name of an index file may.
            if name == b".." {
                return Err(ErrorKind::WouldBlock.into());
            }
            joined.push(b'/');
            joined.extend_from_slice(name);
        }

        // Opening a device can act on it, and opening a file across a network waits for its server.
        let handle = self.walk(&joined, LOOK)?;
        let wanted = StatxFlags::TYPE | StatxFlags::INO;
        let seen = fs::statx(&handle, c"", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, wanted)
            .or(Err(ErrorKind::WouldBlock))?;
        let device = fs::makedev(seen.stx_dev_major, seen.stx_dev_minor);
        match FileType::from_raw_mode(seen.stx_mode.into()) {
            FileType::RegularFile => {}
            FileType::Directory => return Ok(Node::Directory),
            _ => return Err(ErrorKind::WouldBlock.into()),
        }
        let kind = self.file_systems.kind(device).unwrap_or(Kind::Other);
        if kind != Kind::Other && holds.is_some() && holds == FileStamp::of(&handle).ok() {
            return Ok(Node::Unchanged);
        } else if kind != Kind::Local {
            return Err(ErrorKind::WouldBlock.into());
        }

        let file = self.walk(&joined, READ)?;
        let metadata = file.metadata()?;
        // The name may have been given to something else meanwhile.
        if !metadata.is_file() || metadata.dev() != device {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Node::File(DiskFile { file, stamp: FileStamp::from(&metadata), is_local: true }))
    }

    /// Opens `joined`, which is the root's path with names after it. With no link and no `..` among
    /// those, it cannot lead out of the root.
    fn walk(&self, joined: &[u8], flags: OFlags) -> io::Result<File> {
        let resolve = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS;
        let beneath = |directory: &OwnedFd| {
            let within = joined.get(self.path.as_os_str().len() + 1..).unwrap_or(b".");
            fs::openat2(directory, within, flags, Mode::empty(), resolve | ResolveFlags::BENEATH)
        };
        let opened = match self.directory.get() {
            Some(directory) => beneath(directory),
            None => match fs::openat2(CWD, joined, flags, Mode::empty(), resolve) {
                // The link may be in the root's own path, where it is allowed.
                Err(Errno::LOOP) => {
                    fs::openat2(CWD, self.path, LOOK, Mode::empty(), ResolveFlags::CACHED)
                        .and_then(|directory| beneath(self.directory.get_or_init(|| directory)))
                }
                opened => opened,
            },
        };
        match opened {
            Ok(file) => Ok(file.into()),
            Err(Errno::NOENT) => Err(ErrorKind::NotFound.into()),
            // Also a kernel before 5.12, and a seccomp filter, whose `EPERM` must not become a 403.
            Err(_) => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

/// What a worker may do on a file system without waiting.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Kind {
    /// Look at a file, open it and close it.
    Local,
    /// Only look, since a lower layer may be fetched as it is opened.
    Overlay,
    /// Nothing. Across a network, the dates in memory may also be out of date.
    Other,
}

/// The file systems that files have been opened on, by their device numbers. Asking for the kind of
/// one can itself wait for a network, so the blocking pool does that.
#[derive(Default)]
pub(super) struct FileSystems(Mutex<Vec<(u64, Kind)>>);

impl FileSystems {
    fn kind(&self, device: u64) -> Option<Kind> {
        lock(&self.0).iter().find(|(known, _)| *known == device).map(|(_, kind)| *kind)
    }

    /// Notes the file system that `file` is on, and says whether that is local. Blocks.
    pub(super) fn learn(&self, file: &File, metadata: &std::fs::Metadata) -> bool {
        let kind = self.kind(metadata.dev()).unwrap_or_else(|| {
            // The numbers are those of statfs(2).
            let kind = match fs::fstatfs(file).map(|found| found.f_type as u32) {
                Ok(0xef53) // ext2, ext3 and ext4
                | Ok(0x5846_5342) // XFS
                | Ok(0x9123_683e) // Btrfs
                | Ok(0xf2f5_2010) // F2FS
                | Ok(0x0102_1994) => Kind::Local, // tmpfs
                Ok(0x794c_7630) => Kind::Overlay,
                _ => Kind::Other,
            };
            let mut known = lock(&self.0);
            if known.len() == MAX_FILE_SYSTEMS {
                known.clear();
            }
            known.push((metadata.dev(), kind));
            kind
        });
        kind == Kind::Local
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// A directory with `root/d/a` in it, and file systems that take it to be of `kind`.
    fn site(kind: Option<Kind>) -> (tempfile::TempDir, FileSystems) {
        let site = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(site.path().join("root/d")).unwrap();
        std::fs::write(site.path().join("root/d/a"), "text").unwrap();
        let device = site.path().join("root/d/a").metadata().unwrap().dev();
        (site, FileSystems(Vec::from_iter(kind.map(|kind| (device, kind))).into()))
    }

    /// A mount or a rename anywhere can spoil a walk, and so can a link's access time falling due.
    fn outcome(root: &Path, known: &FileSystems, path: &str, holds: Option<FileStamp>) -> String {
        let attempt = |_| {
            _ = std::fs::metadata(format!("{}{path}", root.display()));
            match WarmRoot::new(root, known).open(path.as_bytes(), holds) {
                Ok(Node::File(found)) => Some(io::read_to_string(found.file).unwrap()),
                Ok(Node::Directory) => Some("directory".into()),
                Ok(Node::Unchanged) => Some("unchanged".into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => None,
                Err(error) => Some(error.to_string()),
            }
        };
        (0..100).find_map(attempt).unwrap_or("pool".into())
    }

    fn has_cached_walks() -> bool {
        fs::openat2(CWD, "/", LOOK, Mode::empty(), ResolveFlags::CACHED).is_ok()
    }

    #[test]
    fn only_a_path_without_links_below_the_root_is_settled() {
        let (site, known) = site(Some(Kind::Local));
        std::fs::write(site.path().join("secret"), "classified").unwrap();
        symlink("root", site.path().join("current")).unwrap();
        for (name, to) in [("in", "d/a"), ("e", "d"), ("out", "../secret"), ("up", "..")] {
            symlink(to, site.path().join("root").join(name)).unwrap();
        }
        fs::mkfifoat(CWD, site.path().join("root/pipe"), Mode::RUSR).unwrap();
        let cases = [
            ("/d/a", "text"),
            ("//d//a", "text"),
            ("/d", "directory"),
            ("", "directory"),
            ("/in", "pool"),
            ("/e/a", "pool"),
            ("/out", "pool"),
            ("/up/secret", "pool"),
            ("/up/missing", "pool"),
            ("/../secret", "pool"),
            ("/pipe", "pool"),
        ];
        for root in ["root", "root/", "current"] {
            for (path, expected) in cases {
                let expected = if has_cached_walks() { expected } else { "pool" };
                let found = outcome(&site.path().join(root), &known, path, None);
                assert_eq!(found, expected, "{root} {path}");
            }
        }
    }

    #[test]
    fn a_file_is_opened_only_on_a_file_system_that_is_known_to_be_local() {
        let cases = [
            (Some(Kind::Local), ["unchanged", "longer"]),
            (Some(Kind::Overlay), ["unchanged", "pool"]),
            (Some(Kind::Other), ["pool", "pool"]),
            (None, ["pool", "pool"]),
        ];
        for (kind, expected) in cases {
            let (site, known) = site(kind);
            let root = site.path().join("root");
            let holds = Some(FileStamp::from(&root.join("d/a").metadata().unwrap()));
            let before = outcome(&root, &known, "/d/a", holds);
            std::fs::write(root.join("d/a"), "longer").unwrap();
            let after = outcome(&root, &known, "/d/a", holds);
            let expected = if has_cached_walks() { expected } else { ["pool"; 2] };
            assert_eq!([before, after], expected, "{kind:?}");
        }
    }

    #[test]
    fn a_file_system_that_is_not_on_the_list_is_not_local() {
        let file = File::open("/proc/self/status").unwrap();
        let metadata = file.metadata().unwrap();
        let known = FileSystems::default();
        assert!(!known.learn(&file, &metadata));
        assert_eq!(known.kind(metadata.dev()), Some(Kind::Other));
    }
}
