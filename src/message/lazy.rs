//! A value that is computed on first use, into storage that outlives it.

use std::sync::{Mutex, OnceLock, PoisonError};

use crate::sync::lock;

/// A cache that is filled through `&self` and emptied without being freed.
///
/// The value is boxed so that a message pays four words for each cache it never uses.
#[derive(Debug, Default)]
pub(crate) struct Lazy<T> {
    value: OnceLock<Box<T>>,
    /// The last value, kept for its capacity. Only the thread that fills `value` takes the lock.
    spare: Mutex<Option<Box<T>>>,
}

impl<T: Default> Lazy<T> {
    /// Returns the value, first handing `fill` the previous one to clear and refill.
    #[inline]
    pub(crate) fn get_or_fill(&self, fill: impl FnOnce(&mut T)) -> &T {
        self.value.get_or_init(|| {
            let spare = lock(&self.spare).take();
            let mut value = spare.unwrap_or_default();
            fill(&mut value);
            value
        })
    }

    /// Forgets the value and keeps its storage.
    #[inline]
    pub(crate) fn reset(&mut self) {
        if self.value.get().is_some() {
            self.recycle();
        }
    }

    /// Forgets the value and lends its storage as scratch space.
    pub(crate) fn storage(&mut self) -> &mut T {
        self.reset();
        self.spare().get_or_insert_default()
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get().map(Box::as_ref)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut().map(Box::as_mut)
    }

    /// The value or its storage, if there is either.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<&T> {
        let spare = self.spare.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.value.get().or(spare.as_ref()).map(Box::as_ref)
    }

    #[inline(never)]
    fn recycle(&mut self) {
        *self.spare() = self.value.take();
    }

    fn spare(&mut self) -> &mut Option<Box<T>> {
        self.spare.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A copy starts empty, and is filled from the copied source when it is first read.
impl<T: Default> Clone for Lazy<T> {
    fn clone(&self) -> Self {
        Self::default()
    }

    fn clone_from(&mut self, _: &Self) {
        self.reset();
    }
}

/// Empties a cache that is seldom filled, at the cost of one test when it is not.
#[inline(always)]
pub(super) fn forget_cached<T>(cache: &mut OnceLock<T>) {
    #[cold]
    fn empty<T>(cache: &mut OnceLock<T>) {
        cache.take();
    }
    if cache.get().is_some() {
        empty(cache);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_once_and_refills_the_same_storage() {
        let mut lazy = Lazy::<String>::default();
        assert_eq!(lazy.get_or_fill(|text| text.push('a')), "a");
        assert_eq!(lazy.get_or_fill(|text| text.push('b')), "a");
        lazy.reset();
        lazy.reset();
        assert_eq!(lazy.get_or_fill(|text| text.push('c')), "ac");
    }
}
