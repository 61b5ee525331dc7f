//! Joining a field block that comes in several frames, within its limits (RFC 9113 §4.3, §10.5.1).

use super::error::Fault;
use super::flood::require;
use super::frame::MAX_PAYLOAD;
use super::session::Session;

#[derive(Default)]
pub(super) struct Fragments {
    /// The stream whose CONTINUATION has to come next.
    awaited: Option<u32>,
    ends_stream: bool,
    continuations: usize,
    block: Vec<u8>,
}

impl Fragments {
    #[inline]
    pub(super) fn awaited(&self) -> Option<u32> {
        self.awaited
    }

    #[cold]
    pub(super) fn begin(&mut self, id: u32, ends_stream: bool, fragment: &[u8]) {
        (self.awaited, self.ends_stream, self.continuations) = (Some(id), ends_stream, 0);
        fragment.clone_into(&mut self.block);
    }

    pub(super) fn push(&mut self, fragment: &[u8], session: &Session) -> Result<(), Fault> {
        // A head that is somewhat too large is still decoded, so that it can be answered.
        let max_size = session.head_limits().max_size.saturating_mul(2).saturating_add(MAX_PAYLOAD);
        let max_frames =
            max_size / MAX_PAYLOAD + session.settings().max_continuation_frames as usize;
        self.continuations += 1;
        require(
            self.block.len() + fragment.len() <= max_size,
            "a field block is far over `max_head_size`",
        )?;
        require(
            self.continuations <= max_frames,
            "a field block has too many frames; see `max_continuation_frames`",
        )?;
        self.block.extend_from_slice(fragment);
        Ok(())
    }

    /// The whole block, and whether its stream ends with it.
    pub(super) fn end(&mut self) -> (&[u8], bool) {
        self.awaited = None;
        (&self.block, self.ends_stream)
    }

    #[inline]
    pub(super) fn abandon(&mut self) {
        self.awaited = None;
    }
}
