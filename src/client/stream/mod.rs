//! Exchanges whose bodies are streamed.

mod download;
mod duplex;
mod exchange;
mod opening;
mod upload;

pub use self::download::Download;
pub use self::exchange::{Exchange, Reply};
pub use self::upload::Upload;
