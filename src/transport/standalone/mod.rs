//! Messages to and from any stream or buffer, with no server or client around them.
//!
//! The caller's stream is only borrowed, so it cannot sit in a [`BufferedIo`](super::BufferedIo). Both
//! directions work on a connection that has no stream, and carry its bytes across.

mod writer;
