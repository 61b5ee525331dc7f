//! The connection loop.
//!
//! A [`Connection`] is a small task that owns a socket and a [`Link`]. When it wakes it borrows an
//! engine from its worker's [`Pool`]: a request context, buffers, and the future that runs
//! [`serve`] over them. The engine, the context and the body handles meet in an [`Exchange`].

mod close;
mod conclude;
mod connection;
mod detached;
mod exchange;
mod filters;
mod heads;
mod link;
mod pool;
mod reply;
mod serve;
mod waiters;

pub(super) use self::close::linger;
pub(super) use self::conclude::{hijack, open_stream};
pub(super) use self::connection::Connection;
pub(super) use self::detached::Job;
pub(super) use self::exchange::{Exchange, Handle};
pub(super) use self::link::Link;
pub(super) use self::pool::{EngineMaker, Pool, engine_maker};
pub(super) use self::serve::contain;
