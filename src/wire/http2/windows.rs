//! The flow-control windows of the connection as a whole (RFC 9113 §6.9).

use super::error::{ErrorCode, Fault};
use super::frame::{self, DEFAULT_WINDOW, MAX_31_BITS};

pub(super) struct Windows {
    /// What this side may still send.
    send: i64,
    /// What the peer may still send.
    credit: u32,
}

impl Windows {
    pub(super) fn new() -> Self {
        Self { send: DEFAULT_WINDOW.into(), credit: DEFAULT_WINDOW }
    }

    #[inline]
    pub(super) fn room(&self) -> i64 {
        self.send
    }

    #[inline]
    pub(super) fn count_sent(&mut self, len: usize) {
        self.send -= len as i64;
    }

    pub(super) fn widen(&mut self, increment: u32) -> Result<(), Fault> {
        self.send += i64::from(increment);
        check_window(self.send)
    }

    #[inline]
    pub(super) fn count_received(&mut self, size: u32) -> Result<(), Fault> {
        let overrun = ErrorCode::FLOW_CONTROL_ERROR.because("data overran the connection's window");
        self.credit = self.credit.checked_sub(size).ok_or(overrun)?;
        Ok(())
    }

    /// Raises the peer's credit to `target`, once that is worth a frame.
    #[inline]
    pub(super) fn renew_credit(&mut self, target: u32, out: &mut Vec<u8>) {
        if self.credit < target - target / 4 {
            frame::write_window_update(out, 0, target - self.credit);
            self.credit = target;
        }
    }
}

pub(super) fn check_window(window: i64) -> Result<(), Fault> {
    match window > MAX_31_BITS.into() {
        true => Err(ErrorCode::FLOW_CONTROL_ERROR.because("a window was made too large")),
        false => Ok(()),
    }
}
