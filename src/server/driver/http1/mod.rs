//! Driving an HTTP/1 connection (RFC 9112).
//!
//! [`serve`] is the loop: a head from the [`head_reader`], the handler, and again.

pub(super) mod detached;
pub(super) mod head_reader;
pub(super) mod serve;
