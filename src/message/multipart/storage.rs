//! Where an upload waits: in memory while it is small, and then in a temporary file.
//!
//! Whoever owns a temporary file removes it on drop. Work on the blocking pool takes the file along
//! and hands it back, so one has an owner even when the future that asked for the work is gone.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

use super::FormError;
use crate::blocking::{file_io, whole_file_io};
use crate::budget::{Reservation, SMALL};
use crate::large_buffers::{self, Recycled};

/// How much is gathered for one trip to the blocking pool, if the memory budget has room.
const BATCH: usize = 256 << 10;

/// Takes in the content of one file.
pub(super) struct Spool {
    buffer: Vec<u8>,
    /// The most that may stay in memory at the end.
    max_in_memory: usize,
    /// The buffer's share of the memory budget, while the whole file may still stay in memory.
    reservation: Reservation,
    /// Its share once it only batches writes to the disk.
    batch: Reservation,
    directory: Arc<Path>,
    file: Option<(File, Spilled)>,
}

impl Spool {
    pub(super) fn new(
        directory: Arc<Path>,
        max_in_memory: usize,
        reservation: Reservation,
    ) -> Self {
        let batch = reservation.new_optional();
        Self { buffer: Vec::new(), max_in_memory, reservation, batch, directory, file: None }
    }

    /// A spool whose file can be renamed to `path`.
    pub(super) fn beside(path: &Path, reservation: Reservation) -> Self {
        Self::new(directory_of(path).into(), SMALL, reservation)
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<(), FormError> {
        for piece in bytes.chunks(SMALL) {
            let len = self.buffer.len() + piece.len();
            if self.file.is_none() && len <= self.max_in_memory {
                let max = self.max_in_memory as u64;
                let grown = self.reservation.grow(&mut self.buffer, piece.len(), None, max);
                grown.await.map_err(FormError::Body)?;
            } else if len > SMALL {
                let may_batch = self.batch.try_cover(BATCH as u64);
                let room = if may_batch { BATCH } else { SMALL };
                if len > room {
                    self.spill().await.map_err(FormError::Storage)?;
                    self.buffer.shrink_to(room);
                    self.reservation.set(0);
                }
                self.buffer.reserve_exact(room - self.buffer.len());
            }
            self.buffer.extend_from_slice(piece);
        }
        Ok(())
    }

    /// Returns the content, with its share of the budget if it is in memory.
    pub(super) async fn finish(mut self) -> io::Result<(Stored, Reservation)> {
        if self.file.is_some() || self.buffer.len() > self.max_in_memory {
            self.spill().await?;
        }
        Ok(match self.file {
            // The file is closed here, or a form of many would use up the descriptors.
            Some((_, spilled)) => {
                large_buffers::give(self.buffer);
                (Stored::Disk(spilled), Reservation::default())
            }
            None => {
                // A large file's buffer is left as it is, so that the next fits in it too. A small one's
                // unused room could make its form count as large.
                if self.buffer.len() < SMALL.max(self.buffer.capacity() / 2) {
                    self.buffer.shrink_to_fit();
                }
                (Stored::Memory(Recycled(self.buffer)), self.reservation)
            }
        })
    }

    async fn spill(&mut self) -> io::Result<()> {
        let mut buffer = mem::take(&mut self.buffer);
        let open = self.file.take();
        let directory = self.directory.clone();
        (self.buffer, self.file) = file_io(move || {
            let (mut file, spilled) = match open {
                Some(open) => open,
                None => {
                    let (file, path) = create_in(&directory)?.into_parts();
                    (file, Spilled(Some(path)))
                }
            };
            file.write_all(&buffer)?;
            buffer.clear();
            Ok((buffer, Some((file, spilled))))
        })
        .await?;
        Ok(())
    }
}

/// The whole content of one file.
pub(super) enum Stored {
    Memory(Recycled),
    Disk(Spilled),
}

impl Stored {
    /// Makes this the file at `path`, in one step.
    pub(super) async fn save(self, path: &Path) -> io::Result<()> {
        let path = PathBuf::from(path);
        whole_file_io(move || match self {
            Self::Memory(bytes) => write_whole(&path, |file| file.write_all(&bytes.0)),
            Self::Disk(mut spilled) => match spilled.0.take().map(|temp| temp.persist(&path)) {
                // A rename fails across file systems.
                Some(Err(failed)) => write_whole(&path, |file| {
                    io::copy(&mut File::open(&failed.path)?, file).map(drop)
                }),
                _ => Ok(()),
            },
        })
        .await
    }
}

/// A temporary file. It is `None` only while it is being saved or dropped.
pub(super) struct Spilled(Option<TempPath>);

impl Spilled {
    pub(super) fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(""))
    }
}

impl Drop for Spilled {
    /// The name goes at once. Freeing a large file's blocks is slow, but happens only when its
    /// last handle closes, so that is left to the blocking pool.
    fn drop(&mut self) {
        let Some(path) = self.0.take() else { return };
        if let (Ok(runtime), Ok(file)) = (tokio::runtime::Handle::try_current(), File::open(&path))
        {
            drop(path);
            runtime.spawn(whole_file_io(move || {
                drop(file);
                Ok(())
            }));
        }
    }
}

fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut temp = create_in(directory_of(path))?;
    fill(temp.as_file_mut())?;
    temp.persist(path).map(drop).map_err(|failed| failed.error)
}

fn create_in(directory: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".upload-").rand_bytes(12).tempfile_in(directory)
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
