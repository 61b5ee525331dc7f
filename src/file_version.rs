//! Telling one version of a file from another, so that a body never has bytes of two.

use std::fs::{File, Metadata};
use std::io;
use std::time::{Duration, SystemTime};

use xxhash_rust::xxh64::xxh64;

/// A file that was written to less than this long ago may be in the middle of a copy. It is longer
/// than a tick of the clock that dates files, so a later write gets another date.
const QUIET: Duration = Duration::from_millis(20);
/// Where its stamp leaves a doubt, a file is compared by samples of this many bytes: one at each end, and
/// between them one for each `SAMPLE_SPACING` bytes, spread evenly.
const SAMPLE_LEN: usize = 512;
const SAMPLE_SPACING: u64 = 128 * 1024;
const MAX_SAMPLES: u64 = 16;
/// A file that grows by more bytes than this in a second is taken for a copy under way, and not for a log.
const MAX_LOG_RATE: f64 = 4e6;

/// Tells one version of a file from another without reading it. Its hash can serve as an `ETag`.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct FileStamp {
    len: u64,
    modified: Option<SystemTime>,
    /// The inode and its change time, which give away an edit whose date was set back.
    #[cfg(unix)]
    change: (u64, i64, i64),
}

impl FileStamp {
    /// The stamp that `file` has now.
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self::from(&file.metadata()?))
    }

    /// The file's length in bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// When the file was last written to, if the platform says.
    pub fn modified(&self) -> Option<SystemTime> {
        self.modified
    }

    /// When its inode last changed, on Unix. Unlike the [date](Self::modified), that cannot be set back.
    pub fn changed(&self) -> Option<SystemTime> {
        #[cfg(unix)]
        if let (_, seconds @ 0.., nanos) = self.change {
            return SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds as u64, nanos as u32));
        }
        None
    }
}

impl From<&Metadata> for FileStamp {
    fn from(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            change: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// An open file as it was when its length and its validators were announced.
///
/// A file server that keeps files open makes one for each, and sends it by
/// [`set_body_file_version`](crate::Response::set_body_file_version). The response is then aborted if the bytes
/// are no longer those that its head describes.
///
/// ```
/// use std::{fs::File, sync::Arc};
/// use zerohttp::{FileVersion, Response};
///
/// let file = Arc::new(File::open("Cargo.toml")?);
/// let version = Arc::new(FileVersion::of(&file)?);
/// let len = version.stamp().size();
///
/// let mut response = Response::new();
/// response.set_body_file_version(file, version, 0..len);
/// assert_eq!(response.body_len(), Some(len));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FileVersion {
    stamp: FileStamp,
    /// A hash of samples of its bytes.
    samples: u64,
    was_quiet: bool,
}

impl FileVersion {
    /// The version that `file` is now. It blocks, to read up to 8 KiB of samples.
    pub fn of(file: &File) -> io::Result<Self> {
        Self::sampled_by(read_at, file)
    }

    /// Like [`of`](Self::of), but it never waits for a disk, so a handler can call it.
    ///
    /// ```
    /// use std::{fs::File, io, sync::Arc};
    /// use zerohttp::FileVersion;
    ///
    /// async fn version(file: Arc<File>) -> io::Result<FileVersion> {
    ///     match FileVersion::try_of(&file) {
    ///         Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
    ///             tokio::task::spawn_blocking(move || FileVersion::of(&file)).await?
    ///         }
    ///         version => version,
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// `WouldBlock` unless the kernel has the samples in memory and can say so. Only Linux can, and
    /// not on every file system.
    pub fn try_of(file: &File) -> io::Result<Self> {
        let read_whole = |file: &File, buf: &mut [u8], offset| match try_read_at(file, buf, offset)
        {
            Some(read) if read == buf.len() => Ok(read),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        };
        Self::sampled_by(read_whole, file)
    }

    fn sampled_by(read_at: ReadAt, file: &File) -> io::Result<Self> {
        let stamp = FileStamp::of(file)?;
        let was_quiet =
            stamp.modified.is_some_and(|time| time.elapsed().is_ok_and(|age| age >= QUIET));
        Ok(Self { stamp, samples: hash_samples(read_at, file, stamp.len)?, was_quiet })
    }

    /// Its length and dates.
    pub fn stamp(&self) -> FileStamp {
        self.stamp
    }

    /// Reads bytes of this version from `offset`, unless that would have to wait.
    pub(crate) fn try_read_at(&self, file: &File, buf: &mut [u8], offset: u64) -> Option<usize> {
        // With another stamp the file may still be intact, but finding that out blocks.
        try_read_at(file, buf, offset).filter(|_| FileStamp::of(file).ok() == Some(self.stamp))
    }

    /// Fails unless what has been read from `file` so far is of this version. A write changes the
    /// stamp before it changes the bytes, so this comes after the read. Blocks if the stamp differs.
    pub(crate) fn check(&self, file: &File) -> io::Result<()> {
        let then = self.stamp;
        let now = FileStamp::of(file)?;
        if now == then {
            return Ok(());
        }
        let may_be_intact = match now.len.checked_sub(then.len) {
            None => false,
            // A rename, a new link or new permissions move only the change time.
            Some(0) => now.modified == then.modified,
            // What was busy and has grown by much and fast was a copy under way, and its front must not
            // pass for the file.
            Some(growth) => {
                let dates = now.modified.zip(then.modified);
                let time = dates.and_then(|(now, then)| now.duration_since(then).ok());
                let of_a_log = (time.unwrap_or_default() + QUIET).as_secs_f64() * MAX_LOG_RATE;
                self.was_quiet || growth <= then.len / 16 + of_a_log as u64
            }
        };
        if may_be_intact && hash_samples(read_at, file, then.len)? == self.samples {
            return Ok(());
        }
        Err(io::Error::other("the file was written to while it was being sent"))
    }
}

type ReadAt = fn(&File, &mut [u8], u64) -> io::Result<usize>;

/// Hashes samples of the first `len` bytes.
fn hash_samples(read_at: ReadAt, file: &File, len: u64) -> io::Result<u64> {
    let sample = &mut [0; SAMPLE_LEN][..len.min(SAMPLE_LEN as u64) as usize];
    let mut hash = 0;
    let last = len - sample.len() as u64;
    let gaps = (1 + len / SAMPLE_SPACING).min(MAX_SAMPLES - 1);
    for offset in (0..gaps).map(|number| last / gaps * number).chain([last]) {
        let read = read_at(file, sample, offset)?;
        hash = xxh64(&sample[..read], hash);
    }
    Ok(hash)
}

/// Reads from `offset`, wherever the file's cursor stands. Blocks.
pub(crate) fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buf, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, buf, offset);
}

/// Like [`read_at`], for as many of the bytes as the kernel has in memory. After `None`, only a read
/// that blocks can tell a cold disk from a fault, or from a file system that lacks `RWF_NOWAIT`.
fn try_read_at(file: &File, buf: &mut [u8], offset: u64) -> Option<usize> {
    #[cfg(all(target_os = "linux", not(miri)))]
    {
        use rustix::io::{ReadWriteFlags, preadv2};
        let is_empty = buf.is_empty();
        let read = preadv2(file, &mut [io::IoSliceMut::new(buf)], offset, ReadWriteFlags::NOWAIT);
        // Linux 5.9 and 5.10 may return zero before the end of the file (preadv2(2), BUGS).
        read.ok().filter(|&read| read > 0 || is_empty)
    }
    #[cfg(not(all(target_os = "linux", not(miri))))]
    {
        _ = (file, buf, offset);
        None
    }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_version_that_is_taken_without_waiting_is_the_same() {
        for len in [0, 1, 511, 513, 300_000] {
            let bytes = Vec::from_iter((0..len).map(|at| (at % 251) as u8));
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            let version = FileVersion::of(&file).unwrap();
            match FileVersion::try_of(&file) {
                Ok(same) => {
                    assert_eq!((same.stamp, same.samples), (version.stamp, version.samples))
                }
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::WouldBlock),
            }
            file.write_all(b"more").unwrap();
            assert_eq!(version.try_read_at(&file, &mut [0], 0), None);
        }
    }
}
