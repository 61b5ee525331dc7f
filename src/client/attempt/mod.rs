//! One attempt at a request, and the rules for whether to make another on the same backend.

mod backend;
mod intercept;
mod replay;
mod retry;
mod state;
mod upload;

pub(super) use self::backend::{Backend, Policy};
pub(super) use self::intercept::through_interceptors;
pub use self::intercept::{Attempt, Intercepted, Interceptor};
pub(super) use self::replay::Replay;
pub(super) use self::retry::Retries;
pub(super) use self::state::{AttemptState, store_cookies_and_decode};
