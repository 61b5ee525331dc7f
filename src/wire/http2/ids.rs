//! Which stream ids have been used (RFC 9113 §5.1.1).

/// All that is remembered of streams that have closed. Only a client opens any, so ids are odd.
#[derive(Default)]
pub(super) struct Ids {
    /// The highest that has been opened.
    last: u32,
    /// The highest that this side has reset. The peer may still send frames for those up to it.
    last_reset: u32,
    /// What `last` was when the output was last taken to be written.
    last_flushed: u32,
}

impl Ids {
    /// Whether no stream has had `id`, or a higher one (§5.1.1).
    #[inline]
    pub(super) fn is_idle(&self, id: u32) -> bool {
        id > self.last || id.is_multiple_of(2)
    }

    #[inline]
    pub(super) fn open(&mut self, id: u32) {
        self.last = id;
    }

    pub(super) fn last(&self) -> u32 {
        self.last
    }

    #[inline]
    pub(super) fn next(&self) -> u32 {
        (self.last + 1) | 1
    }

    pub(super) fn note_reset(&mut self, id: u32) {
        self.last_reset = self.last_reset.max(id);
    }

    pub(super) fn may_have_been_reset(&self, id: u32) -> bool {
        id <= self.last_reset
    }

    #[inline]
    pub(super) fn note_flush(&mut self) {
        self.last_flushed = self.last;
    }

    /// Whether nothing has left since the stream was opened.
    pub(super) fn is_unflushed(&self, id: u32) -> bool {
        id > self.last_flushed
    }
}
