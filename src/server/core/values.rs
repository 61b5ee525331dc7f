//! [`Values`]: one value per type, for the length of a request.

use std::any::{Any, TypeId};
use std::fmt;

/// Values that middleware passes to the handlers inside it, looked up by their type.
///
/// ```
/// # use zerohttp::{Handler, RequestCtx};
/// struct User(u64);
///
/// async fn profile(ctx: &mut RequestCtx) {
///     if let Some(User(id)) = ctx.values.get() {
///         write!(ctx.response, "user {id}");
///     }
/// }
///
/// let handler = profile.around(async |ctx, next| {
///     ctx.values.insert(User(7));
///     next.run(ctx).await
/// });
/// ```
///
/// The room for a type is allocated the first time a context holds one, and then reused.
#[derive(Default)]
pub struct Values {
    /// Each is an `Option<T>`.
    slots: Vec<(TypeId, Box<dyn ValueBox>)>,
}

trait ValueBox: Any {
    fn empty(&mut self);
}

impl<T: 'static> ValueBox for Option<T> {
    fn empty(&mut self) {
        drop(self.take());
    }
}

impl Values {
    /// Stores `value`, and returns the one of its type that it replaces.
    pub fn insert<T: 'static>(&mut self, value: T) -> Option<T> {
        if let Some(slot) = self.slot_mut() {
            return slot.replace(value);
        }
        self.slots.push((TypeId::of::<T>(), Box::new(Some(value))));
        None
    }

    /// The value of type `T`.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        let (_, slot) = self.slots.iter().find(|(id, _)| *id == TypeId::of::<T>())?;
        (&**slot as &dyn Any).downcast_ref::<Option<T>>()?.as_ref()
    }

    /// The value of type `T`, for editing.
    pub fn get_mut<T: 'static>(&mut self) -> Option<&mut T> {
        self.slot_mut()?.as_mut()
    }

    /// Takes out the value of type `T`.
    pub fn remove<T: 'static>(&mut self) -> Option<T> {
        self.slot_mut()?.take()
    }

    /// Drops every value.
    #[inline]
    pub fn clear(&mut self) {
        self.slots.iter_mut().for_each(|(_, slot)| slot.empty());
    }

    #[inline]
    pub(crate) fn has_ever_held_any(&self) -> bool {
        !self.slots.is_empty()
    }

    fn slot_mut<T: 'static>(&mut self) -> Option<&mut Option<T>> {
        let (_, slot) = self.slots.iter_mut().find(|(id, _)| *id == TypeId::of::<T>())?;
        (&mut **slot as &mut dyn Any).downcast_mut()
    }
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Values").finish_non_exhaustive()
    }
}
