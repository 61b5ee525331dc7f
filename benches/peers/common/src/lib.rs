//! What our contenders and their rivals must do alike, written once.

use std::time::Duration;

pub mod api;
pub mod app;
pub mod counter;

/// The reply to `GET /plaintext`.
pub const GREETING: &str = "Hello, World!";

/// The site that the production stack lets in. The load has its own copy.
pub const ORIGIN: &str = "https://shop.example.com";

/// The stack's limit on a handler's time, and on a visitor's requests in a second, which the load never meets.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const RATE: u32 = 10_000_000;

/// How much of a streamed document is made at a time.
pub const PIECE: usize = 1024;

/// The workers of a server in the race `blocked`. The Go rival has its own copy.
pub const BLOCKED_WORKERS: usize = 2;

/// Any failure of a contender. It ends the program, and the race reports it.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The contents of a file, for the rest of the program.
pub fn read(path: &str) -> std::io::Result<&'static [u8]> {
    Ok(std::fs::read(path)?.leak())
}

/// What a client sends, where nothing means a GET, and the body that has to come back.
#[derive(Clone, Copy)]
pub struct Call {
    pub upload: &'static [u8],
    pub reply: &'static [u8],
}

impl Call {
    pub const GREETING: Self = Self { upload: b"", reply: GREETING.as_bytes() };

    pub fn read(upload_file: &str, reply_file: &str) -> std::io::Result<Self> {
        Ok(Self { upload: read(upload_file)?, reply: read(reply_file)? })
    }
}

/// Runs `future` on this thread alone, where it may call `spawn` and `spawn_local`.
///
/// Both put their tasks in one queue. With a `LocalSet` there would be two, and a library that
/// spawns would pay for each wake-up between its tasks and ours.
pub fn block_on<T>(future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::LocalRuntime::new()?.block_on(future)
}
