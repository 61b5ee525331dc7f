//! How a body is written or read over time, and what is in it.

use std::io;
use std::io::ErrorKind::{InvalidData, Other};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until};

use crate::support::Dice;

/// The default `min_peer_pace`, which a peer has to read in each timeout of 30 s.
const MIN_PACE: usize = 128 * 1024;
/// In bytes a second. It is a tenth over that minimum, for the sake of round trips.
const SLOWEST: usize = 4_800;
const MAX_STEP: usize = 256 * 1024;

/// Bodies are cut from a ring of this length. It is prime, so bytes that are lost or repeated show.
const RING: usize = 1_000_003;

/// The front of body number `id`, from `offset` on.
fn content(id: usize, offset: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut dice = Dice(0);
        (0..RING).map(|_| dice.roll() as u8).collect::<Vec<_>>().repeat(2)
    });
    &NOISE[(id * 7919 + offset) % RING..]
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// Moves `len` bytes, `step` at a time, at so many bytes a second or else at once.
    Move {
        len: usize,
        step: usize,
        rate: Option<usize>,
    },
    Pause(Duration),
}

/// One body, as one side handles it.
#[derive(Clone, Debug)]
pub struct Pace {
    id: usize,
    pub len: usize,
    phases: Vec<Phase>,
}

impl Pace {
    pub fn at_once(id: usize, len: usize) -> Self {
        Self { id, len, phases: vec![Phase::Move { len, step: 64 * 1024, rate: None }] }
    }

    /// No phase has more than `max_steps`, since it is those that a run spends its time on.
    pub fn new(id: usize, len: usize, max_steps: usize, dice: &mut Dice) -> Self {
        let (mut phases, mut left) = (Vec::new(), len);
        while left > 0 {
            let any_step = 1 + dice.scaled(&[10, 1000, 20_000, MAX_STEP]);
            let step = dice.pick(&[1, 4096, 4096, 32 * 1024, any_step, any_step]);
            let rate = match dice.below(5) {
                0 if left > 2 * MIN_PACE => {
                    // It keeps to the minimum in any 30 s that the pause is a part of.
                    let burst = Phase::Move { len: MIN_PACE, step: 32 * 1024, rate: None };
                    let pause = Duration::from_secs(dice.pick(&[1, 3, 12, 25]));
                    phases.extend([burst, Phase::Pause(pause), burst]);
                    left -= 2 * MIN_PACE;
                    continue;
                }
                1 | 2 => Some(dice.pick(&[SLOWEST, SLOWEST, 20_000, 200_000])),
                _ => None,
            };
            let step = step.min(rate.unwrap_or(MAX_STEP));
            // The first phases leave a rest, and the last takes all.
            let (len, step) = match phases.len() {
                ..4 => ((1 + dice.below(left)).min(step * max_steps), step),
                _ if rate.is_some_and(|rate| left > rate * max_steps) => continue,
                _ => (left, step.max(left / max_steps).min(MAX_STEP)),
            };
            phases.push(Phase::Move { len, step, rate });
            left -= len;
        }
        Self { id, len, phases }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        while bytes.len() < self.len {
            let len = RING.min(self.len - bytes.len());
            bytes.extend_from_slice(&content(self.id, bytes.len())[..len]);
        }
        bytes
    }

    /// Writes the body, and ends it.
    pub async fn write(&self, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        self.write_unended(&mut to).await?;
        to.shutdown().await
    }

    pub async fn write_unended(&self, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        let write = async |offset, len| {
            to.write_all(&content(self.id, offset)[..len]).await?;
            to.flush().await.map(|()| len)
        };
        self.follow(self.len, write).await
    }

    /// Reads and checks the body up to `stop`. If that is all of it, it has to end there.
    pub async fn read(&self, mut from: impl AsyncRead + Unpin, stop: usize) -> io::Result<()> {
        let mut buffer = vec![0; MAX_STEP.min(self.len)];
        let read = async |offset, len| {
            let failed =
                |kind, cause: &str| io::Error::new(kind, format!("{cause} at byte {offset}"));
            match from.read(&mut buffer[..len]).await {
                Ok(0) => Err(failed(InvalidData, "the body ends")),
                Ok(len) if buffer[..len] == content(self.id, offset)[..len] => Ok(len),
                Ok(_) => Err(failed(InvalidData, "the body differs")),
                Err(error) => Err(failed(Other, &error.to_string())),
            }
        };
        self.follow(stop, read).await?;
        if stop >= self.len && from.read(&mut [0]).await? > 0 {
            return Err(io::Error::new(InvalidData, "the body is too long"));
        }
        Ok(())
    }

    /// Calls `act` with an offset and a length at each step up to `stop`. It says how far it got.
    async fn follow(
        &self,
        stop: usize,
        mut act: impl AsyncFnMut(usize, usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut offset = 0;
        for &phase in &self.phases {
            match phase {
                _ if offset >= stop => break,
                Phase::Pause(pause) => sleep(pause).await,
                Phase::Move { len, step, rate } => {
                    let (start, first, end) = (Instant::now(), offset, stop.min(offset + len));
                    while offset < end {
                        offset += act(offset, step.min(end - offset)).await?;
                        let millis = rate.map_or(0, |rate| (offset - first) * 1000 / rate);
                        let due = start + Duration::from_millis(millis as u64);
                        if due > Instant::now() && offset < self.len {
                            sleep_until(due).await;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
