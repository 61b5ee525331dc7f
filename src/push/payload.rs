//! What can be sent as a message.

use bytes::Bytes;

/// The content of a message.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Payload<'a> {
    /// Text, which a browser gets as a string.
    Text(&'a str),
    /// Any bytes.
    Binary(&'a [u8]),
}

impl<'a> Payload<'a> {
    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

/// Something that can be sent as a message: a string as text, and bytes as binary.
pub trait AsPayload {
    /// Its content.
    fn as_payload(&self) -> Payload<'_>;
}

macro_rules! payloads {
    ($($kind:ident: $type:ty,)*) => {
        $(impl AsPayload for $type {
            #[inline]
            fn as_payload(&self) -> Payload<'_> {
                Payload::$kind(self)
            }
        })*
    };
}

payloads!(Text: str, Text: String, Binary: [u8], Binary: Vec<u8>, Binary: Bytes,);

impl<const N: usize> AsPayload for [u8; N] {
    #[inline]
    fn as_payload(&self) -> Payload<'_> {
        Payload::Binary(self)
    }
}

impl AsPayload for Payload<'_> {
    #[inline]
    fn as_payload(&self) -> Payload<'_> {
        *self
    }
}

impl<T: AsPayload + ?Sized> AsPayload for &T {
    #[inline]
    fn as_payload(&self) -> Payload<'_> {
        T::as_payload(self)
    }
}
