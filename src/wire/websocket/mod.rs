//! WebSockets as bytes (RFC 6455): frames, the messages that they make up, and the handshake's fields.

mod decoder;
mod frame;
pub(crate) mod handshake;
#[cfg(test)]
mod tests;

pub use self::decoder::{Decoder, Fault, Forecast, Part, Step};
pub use self::frame::{
    MAX_CONTROL_LEN, Opcode, Role, apply_mask, is_close_code, write_fragment_header, write_header,
};
