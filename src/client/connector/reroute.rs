//! Finding another place for a head that its stream has found [`Unfit`].

use std::pin::pin;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::multiplex::{DialTask, Established};
use super::{Connector, check_time};
use crate::client::exchange::Unfit;
use crate::client::exchange::http2::Http2Stream;
use crate::client::leased::Leased;
use crate::client::pool::{Origin, SharedDial};
use crate::client::time::Deadline;
use crate::client::{Error, Phase};
use crate::message::Request;
use crate::transport::{now_or_never, timeout_with_grace};
use crate::wire::Framing;

impl Connector {
    /// Does what [`Leased::begin`] has not. The caller has let go of that stream.
    #[cold]
    pub(in crate::client) async fn reroute(
        self: &Arc<Self>,
        mut unfit: Unfit,
        request: &Request,
        framing: Framing,
        is_cross_origin: bool,
        deadline: &mut Deadline<'_>,
    ) -> Result<Leased, Error> {
        let key = self.settings.key(request.uri())?;
        let origin = self.pool.origin(key);
        let (shared, max_field) = (&origin.multiplexed, self.settings.http2.max_shared_field_size);
        loop {
            check_time(key, deadline)?;
            let (mut turn, mut task) = (None, None);
            let mut lease = match unfit {
                Unfit::TooLarge(error) => return Err(error.at(key)),
                Unfit::NeedsHttp1 => self.take_http1(key, deadline, false).await?,
                Unfit::Untried(size) => {
                    let wait = pin!(shared.waiters.turn_for_trial());
                    let own = timeout_with_grace(deadline.now(), deadline.at(), wait).await;
                    let own = own.ok_or_else(|| Error::timeout(Phase::Queue).at(key))?;
                    deadline.waited();
                    // The trial of another head may have settled it meanwhile.
                    if shared.learned.takes_head(size, max_field) {
                        drop(own);
                        self.wait_for_lease(request, &origin, deadline, false).await?
                    } else {
                        turn = Some(own);
                        self.lease_alone(&origin, deadline, &mut task).await?
                    }
                }
            };
            let begun = lease.begin(request, framing, is_cross_origin, &self.settings);
            if let (Leased::Stream(stream), Some(turn)) = (&lease, turn) {
                stream.keep_during_trial(Box::new(turn));
            }
            // Only now may other calls see a new connection, or they could take it first.
            if let Some(task) = task {
                task();
            }
            match begun {
                Ok(()) => return Ok(lease),
                Err(again) => unfit = again,
            }
        }
    }

    /// The only stream of a connection. If that is new, `publish` gets what adds it to the pool.
    async fn lease_alone(
        &self,
        origin: &Arc<Origin>,
        deadline: &mut Deadline<'_>,
        publish: &mut Option<Box<dyn FnOnce() + Send>>,
    ) -> Result<Leased, Error> {
        let (shared, runtime) = (&origin.multiplexed, Handle::current().id());
        let idle = shared
            .open(runtime, deadline.now(), |it| it.runtime() == runtime && it.stream_count() == 0);
        if let Some((stream, _)) = idle {
            return Ok(Leased::Stream(stream));
        }
        let mut lease = {
            let mut queue = pin!(self.queue(origin, deadline));
            match now_or_never(queue.as_mut()) {
                Some(lease) => lease?,
                None => {
                    // A connection that is shared may never fall idle, so one gives up its place.
                    shared.retire_one();
                    queue.await?
                }
            }
        };
        lease.exchange.close();
        let dial = Arc::new(SharedDial::new(runtime));
        match self.establish_for_call(lease, &dial, &origin.settings, deadline).await? {
            Established::Http1(lease) => Ok(Leased::Connection(lease)),
            Established::Http2(connection, driver) => {
                let stream = Http2Stream::open(&connection, runtime, deadline.now());
                let stream =
                    stream.ok_or_else(|| connection.closed_unused().at(&origin.destination))?;
                let task = DialTask { origin: Arc::clone(origin), dial };
                *publish = Some(Box::new(move || {
                    task.origin.multiplexed.end_dial(&task.dial, Ok(connection));
                    tokio::spawn(async move {
                        driver.run().await;
                        drop(task);
                    });
                }));
                Ok(Leased::Stream(stream))
            }
        }
    }
}
