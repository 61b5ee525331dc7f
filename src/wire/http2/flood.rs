//! Bounds on the frames that cost work and bring no request any further (RFC 9113 §10.5).

use std::time::{Duration, Instant};

use super::error::{ErrorCode, Fault};
use super::settings::Http2Settings;

const PERIOD: Duration = Duration::from_secs(10);
/// A frame of a message may draw an update of each window, a ping and a priority.
const CONTROL_PER_MESSAGE_FRAME: i64 = 4;

/// What the peer may still do. Useful work adds to it, and each period tops it up.
pub(super) struct Allowance {
    resets: i64,
    control_frames: i64,
    queued_replies: u32,
    renewed: Instant,
}

impl Allowance {
    pub(super) fn new(settings: &Http2Settings, now: Instant) -> Self {
        let (resets, control_frames) =
            (settings.max_resets.into(), settings.max_control_frames.into());
        Self { resets, control_frames, queued_replies: 0, renewed: now }
    }

    /// What has been earned fades, so that it cannot be saved up for a flood.
    #[inline]
    pub(super) fn renew(&mut self, settings: &Http2Settings, now: Instant) {
        if now >= self.renewed + PERIOD {
            self.resets = (self.resets / 2).max(settings.max_resets.into());
            self.control_frames = (self.control_frames / 2).max(settings.max_control_frames.into());
            self.renewed = now;
        }
    }

    #[inline]
    pub(super) fn count_message_frame(&mut self) {
        self.control_frames += CONTROL_PER_MESSAGE_FRAME;
    }

    #[inline]
    pub(super) fn count_answer(&mut self) {
        self.resets += 1;
    }

    /// Takes back what an answer earned, if the peer has not waited for it.
    pub(super) fn discount_answer(&mut self) {
        self.resets -= 1;
    }

    pub(super) fn count_reset(&mut self) -> Result<(), Fault> {
        self.resets -= 1;
        require(self.resets >= 0, "too many streams were reset; see `max_resets`")
    }

    pub(super) fn count_control_frame(&mut self) -> Result<(), Fault> {
        self.control_frames -= 1;
        require(self.control_frames >= 0, "too many frames carry nothing; see `max_control_frames`")
    }

    pub(super) fn count_reply(&mut self, settings: &Http2Settings) -> Result<(), Fault> {
        self.queued_replies = self.queued_replies.saturating_add(1);
        let is_within = self.queued_replies <= settings.max_queued_replies;
        require(is_within, "too many replies are left unread; see `max_queued_replies`")
    }

    #[inline]
    pub(super) fn replies_have_left(&mut self) {
        self.queued_replies = 0;
    }
}

pub(super) fn require(is_within: bool, cause: &'static str) -> Result<(), Fault> {
    if is_within { Ok(()) } else { Err(ErrorCode::ENHANCE_YOUR_CALM.because(cause)) }
}
