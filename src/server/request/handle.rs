//! A reference to a request's state that expires with the request.
//!
//! The state is reused. A body reader or writer that is kept too long gets an error, and never
//! another client's bytes.

use std::cell::RefMut;
use std::io;
use std::rc::Rc;

use super::state::{RequestState, SharedState};
use crate::wire::misuse;

#[derive(Clone)]
pub(super) struct Handle {
    state: SharedState,
    generation: u64,
}

impl Handle {
    pub(super) fn new(state: &SharedState) -> Self {
        Self { generation: state.borrow().generation(), state: Rc::clone(state) }
    }

    pub(super) fn get(&self) -> io::Result<RefMut<'_, RequestState>> {
        self.try_get().ok_or_else(|| misuse("this handle's request is over"))
    }

    pub(super) fn try_get(&self) -> Option<RefMut<'_, RequestState>> {
        self.state.try_borrow_mut().ok().filter(|state| state.generation() == self.generation)
    }
}
