//! Running: listeners, worker threads, admitting connections, and stopping.

mod accept;
mod admission;
mod ebb;
mod entrance;
mod handle;
#[cfg(unix)]
mod inherit;
mod listener;
mod local;
mod proxy;
mod roster;
mod thread;
mod worker;

pub(super) use self::accept::canonical;
pub(super) use self::admission::Slot;
pub(super) use self::entrance::Entrance;
pub use self::handle::ServerHandle;
pub use self::listener::Listener;
pub use self::local::LocalServer;
pub(super) use self::local::Timekeeper;
pub(super) use self::proxy::Proxies;
pub(super) use self::roster::{Alarm, Phase};
pub(super) use self::thread::Threads;
pub(super) use self::worker::{NO_ADDR, Worker};
