//! The size and the results of a batch of system calls.

use std::io;

/// The most calls in a batch.
pub(crate) const MAX_CALLS: usize = 32;

/// Stands for a call that has not been made. No error has this number.
const NOT_MADE: i32 = i32::MIN;

/// What each call has returned: a count, or an error's number negated.
pub(crate) struct Results([i32; MAX_CALLS]);

impl Default for Results {
    fn default() -> Self {
        Self([NOT_MADE; MAX_CALLS])
    }
}

impl Results {
    /// `None` if the call at `index` has not been made.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<io::Result<usize>> {
        match self.0[index] {
            NOT_MADE => None,
            count @ 0.. => Some(Ok(count as usize)),
            error => Some(Err(io::Error::from_raw_os_error(-error))),
        }
    }

    #[allow(dead_code, reason = "only Linux has a ring")]
    #[inline]
    pub(super) fn set(&mut self, index: usize, result: i32) {
        self.0[index] = result;
    }
}
