//! Reusable storage for a future of any type.
//!
//! A handler's future borrows the request, so safe code could only box it anew each time.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use crate::server::core::error::Result;

/// Memory that grows to fit the largest future that it has held. The vector stays empty; only its
/// capacity is used.
#[derive(Debug, Default)]
pub struct FutureStorage(Vec<u8>);

/// A future together with the storage that it is pinned in. Since it owns that, leaking it leaks
/// the memory too, and a pinned future is never freed or overwritten before it is dropped.
#[derive(Debug)]
pub struct ErasedFuture<'a> {
    future: NonNull<dyn Future<Output = Result> + 'a>,
    storage: FutureStorage,
}

impl<'a> ErasedFuture<'a> {
    /// Builds a future in `storage`. It takes a function so that the future is not moved there.
    #[inline]
    pub(crate) fn new<F>(mut storage: FutureStorage, make: impl FnOnce() -> F) -> Self
    where
        F: Future<Output = Result> + 'a,
    {
        storage.0.reserve_exact(size_of::<F>() + align_of::<F>());
        let room = storage.0.spare_capacity_mut();
        let padding = room.as_ptr().addr().wrapping_neg() % align_of::<F>();
        let place = NonNull::from(&mut room[padding..][..size_of::<F>()]).cast::<F>();
        // SAFETY: `place` is aligned by `padding`, and the slicing has shown that it has room for
        // an `F`. Nothing else can reach that memory, since the storage is owned here.
        unsafe { place.write(make()) };
        Self { future: place, storage }
    }

    /// Drops the future, and gives its storage back.
    #[inline]
    pub(crate) fn into_storage(self) -> FutureStorage {
        let mut this = ManuallyDrop::new(self);
        // Taken first, so that it is freed if the future's destructor panics.
        let storage = std::mem::take(&mut this.storage);
        // SAFETY: the future is initialised, and `this` is neither used nor dropped afterwards.
        unsafe { this.future.drop_in_place() };
        storage
    }
}

impl Future for ErasedFuture<'_> {
    type Output = Result;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result> {
        // SAFETY: `new` has initialised the future, and this is the only pointer to it. It stays
        // where it is until it is dropped, because the storage is neither grown nor freed before.
        unsafe { Pin::new_unchecked(self.future.as_mut()) }.poll(cx)
    }
}

impl Drop for ErasedFuture<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the future is initialised and owned by `self`, and is not used again.
        unsafe { self.future.drop_in_place() };
    }
}

/// `.ci/miri` runs these under Miri.
#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::{pending, poll_fn};
    use std::mem::replace;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::rc::Rc;
    use std::task::Waker;

    use super::*;

    #[repr(align(256))]
    struct Aligned([u8; 300]);

    fn poll(future: &mut ErasedFuture<'_>) -> bool {
        Pin::new(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn futures_of_any_layout_are_aligned_and_dropped_once() {
        let (mut storage, alive) = (FutureStorage::default(), Rc::new(()));
        for (polls, reuse) in (0..3).flat_map(|polls| [(polls, true), (polls, false)]) {
            let mut empty = ErasedFuture::new(storage, || async { Ok(()) });
            assert!(poll(&mut empty));

            let (held, value) = (Rc::clone(&alive), Aligned([7; 300]));
            let mut future = ErasedFuture::new(empty.into_storage(), || async move {
                let (_held, value) = (held, &value);
                let mut is_resumed = false;
                poll_fn(|_| {
                    if replace(&mut is_resumed, true) { Poll::Ready(()) } else { Poll::Pending }
                })
                .await;
                assert_eq!((std::ptr::from_ref(value).addr() % 256, value.0), (0, [7; 300]));
                Ok(())
            });
            for number in 0..polls {
                assert_eq!(poll(&mut future), number == 1);
            }
            storage = Some(future)
                .filter(|_| reuse)
                .map_or_else(Default::default, |it| it.into_storage());
            assert_eq!(Rc::strong_count(&alive), 1);
        }
    }

    #[test]
    fn a_forgotten_future_stays_where_it_was_pinned() {
        let pinned_at = Cell::new(std::ptr::null());
        let mut future = ErasedFuture::new(FutureStorage::default(), || async {
            let value = 7u64;
            pinned_at.set(&raw const value);
            pending::<()>().await;
            std::hint::black_box(&value);
            Ok(())
        });
        assert!(!poll(&mut future));
        let forgotten = ManuallyDrop::new(future);

        assert!(poll(&mut ErasedFuture::new(FutureStorage::default(), || async { Ok(()) })));
        // SAFETY: the promise under test is that pinned memory stays valid until its drop.
        assert_eq!(unsafe { *pinned_at.get() }, 7);
        drop(ManuallyDrop::into_inner(forgotten));
    }

    #[test]
    fn a_destructor_that_panics_runs_once() {
        struct Bomb<'a>(&'a Cell<u32>);
        impl Drop for Bomb<'_> {
            fn drop(&mut self) {
                self.0.set(self.0.get() + 1);
                panic!("in a destructor");
            }
        }
        let drops = Cell::new(0);
        let bomb = Bomb(&drops);
        let future = ErasedFuture::new(FutureStorage::default(), || async move {
            let _bomb = bomb;
            Ok(())
        });
        assert!(catch_unwind(AssertUnwindSafe(|| future.into_storage())).is_err());
        assert_eq!(drops.get(), 1);
    }
}
