//! Messages to and from any stream or buffer, with no server or client around them.
//!
//! The caller's stream is only borrowed, so it cannot sit in a [`Channel`](super::Channel). Both
//! directions work on a channel that has no stream, and carry its bytes across.

mod reader;
mod writer;

pub use self::reader::MessageReader;
