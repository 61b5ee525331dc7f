//! What the calls of a run are to do.

use std::time::Duration;

use super::pace::Pace;
use crate::support::Dice;

/// The server's default `max_body_size`.
const MAX_UPLOAD: usize = 4 << 20;
/// Fewer than the default `max_resets`.
const MAX_INSTANT_CANCELS: usize = 500;
/// The percentage of calls that a crowd cancels before any answer, which is more than `max_resets`.
const IMPATIENT: usize = 95;

/// Callers share their connections, and each makes one call after another.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub callers: usize,
    pub calls_each: usize,
    max_len: usize,
    cancelled_percent: usize,
}

impl Traffic {
    pub fn new(dice: &mut Dice) -> Self {
        let some = dice.pick(&[0, 0, 10, 50]);
        let (callers, calls_each, max_len, cancelled_percent) = dice.pick(&[
            (1, 1, 30 << 20, 0),
            (1, 2, 12 << 20, 0),
            (3, 2, 5 << 20, some),
            (3, 2, 5 << 20, some),
            (12, 2, 1 << 20, some),
            (12, 2, 1 << 20, some),
            (40, 1, 600_000, some),
            (160, 1, 150_000, some),
            (100, 15, 2_000, IMPATIENT),
        ]);
        Self { callers, calls_each, max_len, cancelled_percent }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub id: usize,
    pub upload: Transfer,
    pub download: Transfer,
    pub style: Style,
    /// How long the origin takes before its head.
    pub delay: Duration,
    pub cancel: Option<Cancel>,
    /// Whether our origin's handler stops when its visitor leaves. Most handlers run on.
    pub stops_when_left: bool,
}

#[derive(Clone, Debug)]
pub struct Transfer {
    pub writer: Pace,
    pub reader: Pace,
    pub declares_length: bool,
}

/// How the origin goes about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Ours has both bodies in memory, as a plain handler does.
    Whole,
    InTurn,
    BothAtOnce,
}

#[derive(Clone, Copy, Debug)]
pub enum Cancel {
    /// So long after the head has been sent.
    After(Duration),
    /// Once so much of the response has been read.
    AtByte(usize),
}

impl Plan {
    pub fn new(id: usize, traffic: Traffic, dice: &mut Dice) -> Self {
        let Traffic { callers, calls_each, max_len, cancelled_percent } = traffic;
        let max_steps = (2400 / (callers * calls_each)).max(2);
        let (uploads, downloads) = dice.pick(&[(false, true), (true, false), (true, true)]);
        let max_upload = if uploads { max_len.min(MAX_UPLOAD) } else { 0 };
        let upload = Transfer::new(2 * id, max_upload, max_steps, dice);
        let mut download =
            Transfer::new(2 * id + 1, if downloads { max_len } else { 9 }, max_steps, dice);
        let is_impatient = cancelled_percent == IMPATIENT;
        let delay = match (is_impatient, uploads) {
            (true, _) => Duration::from_millis(100),
            // The wait for a head includes the reading of the upload's end.
            (_, true) => dice.millis(&[1, 200]),
            _ => dice.millis(&[1, 200, 20_000]),
        };
        let cancel = (dice.below(100) < cancelled_percent).then(|| match dice.below(8) {
            0 if id < MAX_INSTANT_CANCELS => Cancel::After(Duration::ZERO),
            1..4 if !is_impatient => Cancel::AtByte(dice.below(1 + download.reader.len)),
            4 if !is_impatient => Cancel::After(dice.millis(&[1000, 60_000])),
            _ => Cancel::After(Duration::from_millis(11) + dice.millis(&[1, 30])),
        });
        let styles = [Style::Whole, Style::InTurn, Style::BothAtOnce];
        let style = dice.pick(if is_impatient { &styles[..2] } else { &styles });
        // Its last byte would end it while the upload is still being read.
        download.declares_length &= style != Style::BothAtOnce;
        Self { id, upload, download, style, delay, cancel, stops_when_left: dice.one_in(3) }
    }

    pub fn has_upload(&self) -> bool {
        self.upload.writer.len > 0
    }

    /// How much of the response its visitor reads.
    pub fn wanted(&self) -> usize {
        match self.cancel {
            Some(Cancel::AtByte(stop)) => stop,
            _ => usize::MAX,
        }
    }
}

impl Transfer {
    fn new(id: usize, max_len: usize, max_steps: usize, dice: &mut Dice) -> Self {
        let len = dice.below(max_len + 1);
        // A slow writer hides a slow reader, which is the harder case.
        let writer = match dice.one_in(4) {
            true => Pace::new(id, len, max_steps, dice),
            false => Pace::at_once(id, len),
        };
        Self {
            writer,
            reader: Pace::new(id, len, max_steps, dice),
            declares_length: dice.one_in(2),
        }
    }

    /// The field that declares its length, if one does, to follow others.
    pub fn length_field(&self) -> String {
        match self.declares_length {
            true => format!("|content-length={}", self.writer.len),
            false => String::new(),
        }
    }
}
