//! [`ResponseFilter`]: middleware's hold on a response that may be streamed.

use std::io;

use crate::Response;

/// A body in memory of up to this many bytes passes through the [filters](ResponseFilter) in one chunk, with no wait
/// after they have seen the head. A larger one passes in turns, and other requests are served between them.
/// A filter may [choose another length](ResponseFilter::max_at_once).
pub const MAX_FILTERED_AT_ONCE: usize = 512 * 1024;

/// Sees a response's head just before it is sent, and may rewrite its body on the way out.
/// See [`RequestCtx::add_filter`](super::RequestCtx::add_filter).
///
/// ```
/// use zerohttp::{Response, server::ResponseFilter};
///
/// struct Shout;
///
/// impl ResponseFilter for Shout {
///     fn head(&mut self, response: &mut Response, _len: Option<u64>) -> bool {
///         response.content_type() == Some("text/plain")
///     }
///
///     fn chunk(&mut self, input: &[u8], output: &mut Vec<u8>) -> std::io::Result<()> {
///         output.extend(input.iter().map(u8::to_ascii_uppercase));
///         Ok(())
///     }
/// }
/// ```
///
/// An error from any method aborts a response that has begun, and otherwise gives 500.
pub trait ResponseFilter: 'static {
    /// Edits the head, and says whether the body should pass through this filter too. `len` is
    /// the body's length if that is known. The server sees to `Content-Length`.
    fn head(&mut self, response: &mut Response, len: Option<u64>) -> bool;

    /// The longest body in memory that it is given in one chunk, if the other filters agree. A longer
    /// one comes in turns. The worker serves nobody else during a chunk, so only a fast filter should
    /// ask for more than [`MAX_FILTERED_AT_ONCE`], which is the default.
    ///
    /// ```
    /// # use zerohttp::{Response, server::ResponseFilter};
    /// # struct Checksum;
    /// impl ResponseFilter for Checksum {
    /// #   fn head(&mut self, _: &mut Response, _: Option<u64>) -> bool { true }
    ///     fn max_at_once(&self) -> usize {
    ///         4 << 20
    ///     }
    /// }
    /// ```
    fn max_at_once(&self) -> usize {
        MAX_FILTERED_AT_ONCE
    }

    /// Appends what becomes of `input` to `output`. It may hold some back.
    fn chunk(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        output.extend_from_slice(input);
        Ok(())
    }

    /// Appends what it has held back, because the handler flushed or is waiting.
    fn flush(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        _ = output;
        Ok(())
    }

    /// Appends the end of the body.
    fn finish(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        self.flush(output)
    }
}
