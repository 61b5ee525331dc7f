//! Counting the calls under way, including those that live on as streams.

use std::sync::Arc;

/// Each clone stands for one call, until it is dropped.
#[derive(Clone, Debug, Default)]
pub(in crate::client) struct CallCount(Arc<()>);

impl CallCount {
    /// The number of clones.
    pub(in crate::client) fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}
