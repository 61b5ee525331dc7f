//! Bounds on the frames that cost work and bring no request any further (RFC 9113 §10.5).
//!
//! | The peer earns | By |
//! |---|---|
//! | Four control frames | Each frame of a message, in either direction |
//! | Two window updates | Each byte of a body that it has been sent |
//! | A reset | Each answer. It is also free to cancel a request that has been waited for |

use std::time::{Duration, Instant};

use super::error::{ErrorCode, Fault};
use super::settings::Http2Settings;

const PERIOD: Duration = Duration::from_secs(10);
/// A frame of a message may draw an update of each window, a ping and a priority.
const CONTROL_PER_MESSAGE_FRAME: i64 = 4;
/// A client that cancels later than this has waited for its answer. Since a stream holds its place
/// meanwhile, such cancellations cannot come faster than ordinary requests.
const HONEST_WAIT: Duration = Duration::from_millis(10);

/// What the peer may still do. Useful work adds to it, and each period tops it up.
pub(super) struct Allowance {
    resets: i64,
    control_frames: i64,
    /// They do not fade, since a slow reader owes them for as long as it reads.
    window_updates: u64,
    queued_replies: u32,
    renewed: Instant,
    now: Instant,
}

impl Allowance {
    pub(super) fn new(settings: &Http2Settings, now: Instant) -> Self {
        let resets = settings.max_resets.into();
        let control_frames = settings.max_control_frames.into();
        Self { resets, control_frames, window_updates: 0, queued_replies: 0, renewed: now, now }
    }

    /// What has been earned fades, so that it cannot be saved up for a flood.
    #[inline]
    pub(super) fn renew(&mut self, settings: &Http2Settings, now: Instant) {
        self.now = now;
        if now >= self.renewed + PERIOD {
            self.resets = (self.resets / 2).max(settings.max_resets.into());
            self.control_frames = (self.control_frames / 2).max(settings.max_control_frames.into());
            self.renewed = now;
        }
    }

    pub(super) fn count_message_frame(&mut self) {
        self.control_frames += CONTROL_PER_MESSAGE_FRAME;
    }

    /// A peer may give credit for each read, however small, on the stream and on the connection.
    #[inline]
    pub(super) fn count_data_sent(&mut self, len: usize) {
        self.count_message_frame();
        self.window_updates += 2 * len as u64;
    }

    pub(super) fn count_window_update(&mut self) -> Result<(), Fault> {
        if self.window_updates == 0 {
            return self.count_control_frame();
        }
        self.window_updates -= 1;
        Ok(())
    }

    pub(super) fn now(&self) -> Instant {
        self.now
    }

    pub(super) fn has_waited_since(&self, opened: Instant) -> bool {
        self.now >= opened + HONEST_WAIT
    }

    /// Allows for the resets that a client has sent before it could hear of a GOAWAY.
    pub(super) fn forgive_resets(&mut self, settings: &Http2Settings) {
        self.resets = settings.max_resets.max(settings.max_concurrent_streams).into();
    }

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
