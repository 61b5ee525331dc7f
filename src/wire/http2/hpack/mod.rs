//! Field compression (RFC 7541).

mod decoder;
mod encoder;
mod huffman;
mod table;
#[cfg(test)]
mod tests;

pub use self::decoder::Decoder;
pub use self::encoder::{Block, Encoder, string_len, write_literal};
