//! What a form may cost.

use std::path::Path;
use std::sync::Arc;

/// What a form may cost, and where its files go. Cheap to clone.
///
/// ```
/// let limits = zerohttp::multipart::Limits::new().max_parts(10).max_file_size(50 << 20);
/// ```
///
/// On a server the limit for the whole body applies as well.
#[derive(Clone, Debug)]
pub struct Limits {
    pub(super) parts: usize,
    pub(super) head_size: usize,
    pub(super) fields_size: u64,
    pub(super) file_size: u64,
    pub(super) memory_size: usize,
    pub(super) temp_dir: Option<Arc<Path>>,
}

impl Limits {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            parts: 1000,
            head_size: 8 << 10,
            fields_size: 4 << 20,
            file_size: u64::MAX,
            memory_size: 256 << 10,
            temp_dir: None,
        }
    }

    /// How many fields and files there may be. Default 1,000; more is a 413.
    #[must_use]
    pub fn max_parts(self, parts: usize) -> Self {
        Self { parts, ..self }
    }

    /// How many bytes the header lines of one part may take. Default 8 KiB; more is a 413.
    #[must_use]
    pub fn max_head_size(self, bytes: usize) -> Self {
        Self { head_size: bytes, ..self }
    }

    /// How many bytes the parts without a file name may hold, all together. Default 4 MiB; more is
    /// a 413.
    #[must_use]
    pub fn max_fields_size(self, bytes: u64) -> Self {
        Self { fields_size: bytes, ..self }
    }

    /// How many bytes one file may hold. By default only the body's limit says; more is a 413.
    #[must_use]
    pub fn max_file_size(self, bytes: u64) -> Self {
        Self { file_size: bytes, ..self }
    }

    /// How many bytes of files a [`Form`](super::Form) keeps in memory, all together. Default
    /// 256 KiB; a file that does not fit goes to a temporary file.
    #[must_use]
    pub fn max_memory_size(self, bytes: usize) -> Self {
        Self { memory_size: bytes, ..self }
    }

    /// Where temporary files go. Default [`std::env::temp_dir`]. One on the file system where
    /// uploads are saved spares a copy.
    #[must_use]
    pub fn temp_dir(self, directory: impl AsRef<Path>) -> Self {
        Self { temp_dir: Some(directory.as_ref().into()), ..self }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
