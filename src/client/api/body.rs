//! [`IntoBody`]: what a call can send as its body.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use crate::Request;

/// Bytes for [`RequestBuilder::body`](super::RequestBuilder::body). `Bytes`, a `Vec`, a `String` and the like
/// are sent from where they lie. A reference to anything with `AsRef<[u8]>` is copied.
pub trait IntoBody: Sealed {}

impl<T: Sealed> IntoBody for T {}

pub trait Sealed {
    fn set_on(self, request: &mut Request);
}

impl<T: AsRef<[u8]> + ?Sized> Sealed for &T {
    fn set_on(self, request: &mut Request) {
        request.set_body(self);
    }
}

impl<T: AsRef<[u8]> + ?Sized> Sealed for &mut T {
    fn set_on(self, request: &mut Request) {
        request.set_body(self);
    }
}

impl<const N: usize> Sealed for [u8; N] {
    fn set_on(self, request: &mut Request) {
        request.set_body(self);
    }
}

impl Sealed for Bytes {
    fn set_on(self, request: &mut Request) {
        request.set_body_shared(self);
    }
}

impl Sealed for Vec<u8> {
    fn set_on(self, request: &mut Request) {
        *request.set_body([]).body_mut() = self;
    }
}

/// Implements it for each type by way of another that has it.
macro_rules! converted {
    ($($body:ty => $convert:expr),*) => {$(
        impl Sealed for $body {
            fn set_on(self, request: &mut Request) {
                $convert(self).set_on(request);
            }
        }
    )*};
}

converted! {
    String => Vec::from,
    Box<[u8]> => Vec::from,
    Cow<'_, [u8]> => Vec::from,
    BytesMut => Bytes::from,
    Arc<[u8]> => Bytes::from_owner
}
