//! The head parsers: a start line and its fields, or a trailer section, from input that may be cut.
//!
//! Each line is read in one of two ways. [`plain`] recognises, with a few vector instructions, a
//! complete line in the shape that nearly all lines have; it never refuses anything. Any other line
//! goes through [`lines`] and the whole grammar, which can stop and resume at any byte. Every fault
//! is found there, at the byte or the line end that proves it, so the result is the same wherever
//! the reads end.
//!
//! Each parser takes one head after another. Its `input` starts at the head's first byte and may run
//! past its last. `Ok(None)` asks for another call with the same `fields` and a longer `input`. After any
//! other result the parser is fresh again, and the next call clears `fields`.

mod lines;
mod plain;
mod request;
mod response;
mod start_line;
#[cfg(test)]
mod tests;
mod trailers;

pub use self::lines::HeadLimits;
pub use self::request::{RequestHead, RequestParser};
pub use self::response::{ResponseHead, ResponseParser};
pub use self::trailers::TrailerParser;
