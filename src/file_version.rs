//! Telling one version of a file from another, so that a body never has bytes of two.

use std::fs::File;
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
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let metadata = file.metadata()?;
        Ok(Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            change: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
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
    /// A hash of its samples.
    samples: u64,
    was_quiet: bool,
}

impl FileVersion {
    /// The version that `file` is now. It blocks, to read up to 8 KiB of samples.
    pub fn of(file: &File) -> io::Result<Self> {
        let stamp = FileStamp::of(file)?;
        let was_quiet =
            stamp.modified.is_some_and(|time| time.elapsed().is_ok_and(|age| age >= QUIET));
        Ok(Self { stamp, samples: hash_samples(file, stamp.len)?, was_quiet })
    }

    /// Its length and dates.
    pub fn stamp(&self) -> FileStamp {
        self.stamp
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
        if may_be_intact && hash_samples(file, then.len)? == self.samples {
            return Ok(());
        }
        Err(io::Error::other("the file was written to while it was being sent"))
    }
}

/// Hashes samples of the first `len` bytes.
fn hash_samples(file: &File, len: u64) -> io::Result<u64> {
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
