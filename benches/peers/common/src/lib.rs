//! What our contenders and their rivals must do alike, written once.

pub mod api;
pub mod counter;

/// The reply to `GET /plaintext`.
pub const GREETING: &str = "Hello, World!";

/// The workers of a server in the race `blocked`. The Go rival has its own copy.
pub const BLOCKED_WORKERS: usize = 2;

/// Any failure of a contender. It ends the program, and the race reports it.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// Runs `future` on this thread alone, where it may call `spawn` and `spawn_local`.
///
/// Both put their tasks in one queue. With a `LocalSet` there would be two, and a library that
/// spawns would pay for each wake-up between its tasks and ours.
pub fn block_on<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::LocalRuntime::new()?.block_on(future)
}
