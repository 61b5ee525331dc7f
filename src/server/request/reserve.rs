//! How a handler draws on the server's memory budget.

use std::rc::Rc;
use std::{fmt, io};

use super::ctx::RequestCtx;
use crate::budget::Reservation;
use crate::server::core::worker::Worker;

/// The memory budget.
impl RequestCtx {
    /// Waits until the [memory budget](crate::Server::memory_budget) has room for `bytes` that the
    /// request cannot do without. They count until the result is dropped. Up to 64 KiB are not
    /// counted, and never wait.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, Result};
    /// async fn render(ctx: &mut RequestCtx) -> Result {
    ///     let _room = ctx.reserve(16 << 20).await?;
    ///     let pixels = vec![0_u8; 16 << 20];
    ///     write!(ctx.response, "{} bytes", pixels.len());
    ///     Ok(())
    /// }
    /// ```
    ///
    /// The request waits in line with those that read bodies. The oldest may go beyond the budget,
    /// by as much as it asks for, so put a limit on a size that a client has chosen.
    ///
    /// It fails after the read timeout, and `?` then answers with 503. Dropping the future gives up
    /// the place in line.
    pub async fn reserve(&self, bytes: u64) -> io::Result<Reservation> {
        let account = self.state().borrow_mut().account().unpaced();
        let mut reservation = Reservation::new(Some(account));
        reservation.cover(bytes, bytes).await?;
        Ok(reservation)
    }

    /// The server's budget, for memory that is not worth a wait.
    pub fn memory_budget(&self) -> MemoryBudget {
        MemoryBudget { worker: Rc::clone(self.worker()) }
    }
}

/// A handle to the [memory budget](crate::Server::memory_budget) that never waits, from
/// [`RequestCtx::memory_budget`]. A [filter](crate::server::ResponseFilter) can keep it. It touches
/// nothing that workers share until memory is reserved.
///
/// ```
/// # use zerohttp::RequestCtx;
/// async fn export(ctx: &mut RequestCtx) {
///     let room = ctx.memory_budget().try_reserve(8 << 20);
///     let batch_size = if room.is_some() { 8 << 20 } else { 64 << 10 };
///     let batch = Vec::<u8>::with_capacity(batch_size);
///     // …
/// }
/// ```
#[derive(Clone)]
pub struct MemoryBudget {
    worker: Rc<Worker>,
}

impl MemoryBudget {
    /// Reserves `bytes` for something that can be done without, if that leaves half of the budget
    /// free. The other half is for what requests need.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        Reservation::optional(self.worker.server().budget(), bytes)
    }

    /// Counts `bytes` whether they fit or not, for memory that it is too late to do without. Other
    /// requests may have to wait for it.
    pub fn force_reserve(&self, bytes: u64) -> Reservation {
        Reservation::forced(self.worker.server().budget(), bytes)
    }

    /// Counts a response that is sent plain for want of memory, in
    /// [`Stats::compressions_skipped`](crate::server::Stats::compressions_skipped).
    pub fn count_skipped_compression(&self) {
        self.worker.counters().skipped_compressions.add(1);
    }
}

impl fmt::Debug for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBudget").finish_non_exhaustive()
    }
}
