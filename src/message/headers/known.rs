//! The few fields that the encoders act on, as a set of bits.

use std::ops::BitOr;

use crate::wire::short::eq_literal;

/// A set of field names. One name is a set of one; any other name is the empty set.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Known(u8);

impl Known {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const CONNECTION: Self = Self(1);
    pub(crate) const CONTENT_LENGTH: Self = Self(1 << 1);
    pub(crate) const CONTENT_TYPE: Self = Self(1 << 2);
    pub(crate) const DATE: Self = Self(1 << 3);
    pub(crate) const HOST: Self = Self(1 << 4);
    pub(crate) const SERVER: Self = Self(1 << 5);
    pub(crate) const TRANSFER_ENCODING: Self = Self(1 << 6);
    pub(crate) const USER_AGENT: Self = Self(1 << 7);
    /// The fields that only the encoder may write, since it alone knows how the body is sent.
    pub(crate) const FRAMING: Self = Self(Self::CONTENT_LENGTH.0 | Self::TRANSFER_ENCODING.0);

    /// Inlined, so that for a literal name it is a constant.
    #[inline(always)]
    pub(crate) fn of(name: &[u8]) -> Self {
        match name.len() {
            4 if eq_literal(name, b"Date") => Self::DATE,
            4 if eq_literal(name, b"Host") => Self::HOST,
            6 if eq_literal(name, b"Server") => Self::SERVER,
            10 if eq_literal(name, b"Connection") => Self::CONNECTION,
            10 if eq_literal(name, b"User-Agent") => Self::USER_AGENT,
            12 if eq_literal(name, b"Content-Type") => Self::CONTENT_TYPE,
            14 if eq_literal(name, b"Content-Length") => Self::CONTENT_LENGTH,
            17 if eq_literal(name, b"Transfer-Encoding") => Self::TRANSFER_ENCODING,
            _ => Self::NONE,
        }
    }

    /// [`of`](Self::of) for a name that is no literal, which gains nothing from a copy of that code.
    #[inline(never)]
    pub(crate) fn look_up(name: &[u8]) -> Self {
        Self::of(name)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Whether the two sets share a name.
    #[inline]
    pub(crate) fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Known {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
