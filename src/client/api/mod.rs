//! [`Client`], the ways to make one, and the forms in which it is called.

mod balanced;
#[cfg(feature = "blocking")]
pub mod blocking;
mod body;
mod builder;
mod client;
mod host;
mod pipeline;
mod request;
#[cfg(feature = "websocket")]
mod websocket;

pub use self::balanced::BalancedClient;
pub use self::body::IntoBody;
pub use self::builder::ClientBuilder;
pub use self::client::Client;
pub use self::host::HostClient;
pub use self::pipeline::{PipelineBuilder, PipelineClient};
pub use self::request::{IntoUrl, RequestBuilder};
