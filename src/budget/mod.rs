//! The memory budget: one bound, for a whole server, on what its peers can make it hold.
//!
//! Whatever draws on it holds a [`Reservation`]. What a request cannot do without, such as room for
//! its body, is reserved on the request's [`Account`], and may have to wait. What only makes things
//! faster or smaller, such as an encoder, is reserved on the [`Budget`] itself, and never waits.
//! The [`ledger`] decides who gets what. HTTP/2's connections have shares of their own.

mod account;
#[cfg(feature = "http2")]
mod http2;
mod ledger;
mod reservation;
mod shared;

pub(crate) use self::account::{Account, BudgetFull};
#[cfg(feature = "http2")]
pub(crate) use self::http2::ConnectionMemory;
pub(crate) use self::ledger::Age;
pub use self::reservation::Reservation;
pub(crate) use self::reservation::{SMALL, large_capacity};
pub(crate) use self::shared::{Budget, DEFAULT_LIMIT};
