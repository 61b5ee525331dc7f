//! How other implementations give credit for what they receive.

use crate::support::Dice;

const KIB: u32 = 1 << 10;
const MIB: u32 = 1 << 20;
const GIB: u32 = 1 << 30;
pub const FIRST_WINDOW: u32 = 65_535;
/// Where grpc's estimate stops growing.
const MAX_ESTIMATE: u32 = 16 * MIB;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub stream_window: u32,
    pub connection_window: u32,
    pub step: Step,
    /// Whether the connection's credit goes back as bytes arrive, and not as they are read.
    pub frees_connection_early: bool,
    /// Whether it times its round trips with pings, and changes its windows to suit.
    pub estimates: bool,
    pub max_streams: u32,
}

/// How much has to be owed before credit goes back.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    EachRead,
    Quarter,
    Half,
}

impl Step {
    pub fn is_due(self, owed: u32, window: u32) -> bool {
        match self {
            Self::EachRead => owed > 0,
            Self::Quarter => owed >= window / 4,
            Self::Half => owed >= window / 2,
        }
    }
}

impl Policy {
    pub fn new(dice: &mut Dice) -> Self {
        let any_stream_window = dice.pick(&[16 * KIB, FIRST_WINDOW, 300 * KIB, 2 * MIB, GIB]);
        let any_connection_window = dice.pick(&[FIRST_WINDOW, MIB, GIB]);
        let any_step = dice.pick(&[Step::EachRead, Step::Quarter, Step::Half]);
        let any = (any_stream_window, any_connection_window, any_step, dice.one_in(2), false);
        let (stream_window, connection_window, step, frees_connection_early, estimates) = dice
            .pick(&[
                // Go's client, and its server.
                (4 * MIB, GIB, Step::EachRead, false, false),
                (MIB, MIB, Step::EachRead, false, false),
                // nghttp2 and Node.
                (FIRST_WINDOW, FIRST_WINDOW, Step::Half, true, false),
                // Chromium.
                (6 * MIB, 15 * MIB, Step::Half, false, false),
                // OkHttp and the JDK.
                (16 * MIB, 16 * MIB, Step::Half, false, false),
                // curl.
                (10 * MIB, 1000 * MIB, Step::Half, false, false),
                // grpc's, in Go and in Java.
                (FIRST_WINDOW, FIRST_WINDOW, Step::Quarter, true, true),
                (MIB, MIB, Step::Half, false, true),
                any,
                any,
                any,
            ]);
        let max_streams = dice.pick(&[100, 250]);
        Self {
            stream_window,
            connection_window,
            step,
            frees_connection_early,
            estimates,
            max_streams,
        }
    }
}

/// The window that suits a `sample` of bytes which came within one round trip, if it is another.
/// Only grpc's C core lets it shrink, and less readily.
pub fn estimate(window: u32, sample: u32) -> Option<u32> {
    let suitable = match sample {
        _ if sample >= window / 3 * 2 => (2 * sample).min(MAX_ESTIMATE),
        _ if sample < window / 16 => (window / 2).max(FIRST_WINDOW),
        _ => window,
    };
    (suitable != window).then_some(suitable)
}
