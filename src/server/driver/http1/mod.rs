//! Driving an HTTP/1 connection (RFC 9112).

pub(super) mod close_or_keep;
pub(super) mod detached;
pub(super) mod head_reader;
pub(super) mod serve;
