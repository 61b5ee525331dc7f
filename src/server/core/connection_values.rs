//! What a ready-made handler keeps for as long as a connection lasts.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// A value for each of a worker's connections that has one, by its id. Few do, so the others do not
/// pay for a field.
#[derive(Default)]
pub(crate) struct ConnectionValues(RefCell<BTreeMap<u64, Box<dyn Any>>>);

impl ConnectionValues {
    #[inline]
    pub(crate) fn get<T: Clone + 'static>(&self, id: u64) -> Option<T> {
        self.0.borrow().get(&id)?.downcast_ref().cloned()
    }

    pub(crate) fn insert(&self, id: u64, value: impl Any) {
        self.0.borrow_mut().insert(id, Box::new(value));
    }

    #[inline]
    pub(crate) fn remove(&self, id: u64) {
        self.0.borrow_mut().remove(&id);
    }
}
