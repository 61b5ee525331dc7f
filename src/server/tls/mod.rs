//! The server's side of TLS.

mod builder;
mod dates;
pub(super) mod hand_off;
mod handshake;
mod names;
mod resumption;
pub(super) mod settings;

pub use self::builder::TlsBuilder;
pub use self::hand_off::HandOff;
pub use self::settings::Tls;
