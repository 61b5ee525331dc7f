//! Reusable storage for a future of any type.
//!
//! A handler's future borrows the request, so safe code could only box it anew each time.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::Result;

/// Memory that grows to fit the largest future that it has held. The vector stays empty; only its
/// capacity is used.
#[derive(Debug, Default)]
pub struct Slot(Vec<u8>);

impl Slot {
    /// Builds a future in this slot. It takes a function so that the future is not moved there.
    ///
    /// The caller must not leak the result and keep the slot, since pinned memory may be reused
    /// only after a drop. An `async fn` that owns the slot and awaits the result cannot.
    #[inline]
    pub(super) fn fill<'a, F>(&'a mut self, make: impl FnOnce() -> F) -> Running<'a>
    where
        F: Future<Output = Result> + 'a,
    {
        self.0.reserve_exact(size_of::<F>() + align_of::<F>());
        let room = self.0.spare_capacity_mut();
        let padding = room.as_ptr().addr().wrapping_neg() % align_of::<F>();
        let place = NonNull::from(&mut room[padding..][..size_of::<F>()]).cast::<F>();
        // SAFETY: `place` is aligned by `padding`, and the slicing has shown that it has room for
        // an `F`. Nothing else can reach that memory while the slot is borrowed.
        unsafe { place.write(make()) };
        Running { future: place, slot: PhantomData }
    }
}

/// Owns a future that lives in a [`Slot`].
#[derive(Debug)]
pub struct Running<'a> {
    future: NonNull<dyn Future<Output = Result> + 'a>,
    slot: PhantomData<&'a mut Slot>,
}

impl Future for Running<'_> {
    type Output = Result;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result> {
        // SAFETY: `fill` has initialised the future, and this is the only pointer to it. It stays
        // where it is until `drop`, because the borrow keeps the slot from growing or being freed.
        unsafe { Pin::new_unchecked(self.future.as_mut()) }.poll(cx)
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the future is initialised and owned by `self`, and is not used again.
        unsafe { self.future.drop_in_place() };
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::task::Waker;

    use super::*;

    #[repr(align(256))]
    struct Aligned([u8; 300]);

    #[test]
    fn futures_of_any_layout_are_aligned_and_dropped_once() {
        let (mut slot, alive) = (Slot::default(), Rc::new(()));
        let mut cx = Context::from_waker(Waker::noop());
        for polls in 0..3 {
            assert!(Pin::new(&mut slot.fill(|| async { Ok(()) })).poll(&mut cx).is_ready());

            let (held, value) = (Rc::clone(&alive), Aligned([7; 300]));
            let mut running = slot.fill(|| async move {
                let (_held, value) = (held, &value);
                tokio::task::yield_now().await;
                assert_eq!((std::ptr::from_ref(value).addr() % 256, value.0), (0, [7; 300]));
                Ok(())
            });
            for poll in 0..polls {
                assert_eq!(Pin::new(&mut running).poll(&mut cx).is_ready(), poll == 1);
            }
            drop(running);
            assert_eq!(Rc::strong_count(&alive), 1);
        }
    }
}
