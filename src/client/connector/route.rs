//! Finding the place for a request: a connection that has logged in, a stream, or any connection.

#[cfg(feature = "http2")]
use std::pin::pin;
use std::sync::Arc;

use super::connections::{Connector, check_time};
use super::leased::{Leased, Unfit};
use crate::client::Error;
use crate::client::auth::Session;
use crate::client::destination::Key;
use crate::client::time::Deadline;
use crate::message::Request;
use crate::wire::Framing;
#[cfg(feature = "http2")]
use crate::{client::Phase, transport::timeout_with_grace};

impl Connector {
    /// A connection or a stream for `request`. `is_repeatable` says that it is sure to get another
    /// attempt if its connection turns out closed.
    #[inline]
    pub(in crate::client) async fn lease_for(
        self: &Arc<Self>,
        request: &Request,
        key: Key<'_>,
        deadline: &mut Deadline<'_>,
        is_repeatable: bool,
    ) -> Result<Leased, Error> {
        check_time(key, deadline)?;
        if self.settings.involves_login(request)
            && let Some(lease) = Box::pin(self.lease_for_login(request, key, deadline)).await?
        {
            return Ok(lease);
        }
        #[cfg(feature = "http2")]
        if self.settings.http2.covers(key, request) {
            return self.multiplex(request, key, deadline, is_repeatable).await;
        }
        match self.pool.take(key, deadline.now(), is_repeatable) {
            Ok(lease) => Ok(Leased::Connection(lease)),
            Err(origin) => self.connect(origin, deadline).await.map(Leased::Connection),
        }
    }

    /// The connection that the session of `request` has logged in, or one for `request` to log in.
    /// `None` if any will do.
    #[cold]
    async fn lease_for_login(
        self: &Arc<Self>,
        request: &Request,
        key: Key<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Option<Leased>, Error> {
        let logs_in = self.settings.logs_in(request);
        // All else goes by HTTP/1.1, since Windows servers refuse these logins over HTTP/2.
        #[cfg(feature = "http2")]
        if self.settings.http2.covers(key, request) && request.is_grpc() {
            return if logs_in {
                self.dial_alone(request, key, deadline).await.map(Some)
            } else {
                Ok(None)
            };
        }
        let session = Session::of(request).filter(|session| logs_in || !session.is_shared());
        let own = session.and_then(|session| self.pool.take_login(key, &session, deadline.now()));
        if own.is_some() || !logs_in {
            return Ok(own.map(Leased::Connection));
        }
        let mut lease = self.lease(key, deadline).await?;
        lease.note_login(request);
        Ok(Some(Leased::Connection(lease)))
    }

    /// Only a stream can be unfit for a head.
    #[cfg(not(feature = "http2"))]
    pub(in crate::client) async fn reroute(
        &self,
        unfit: Unfit,
        _: &Request,
        _: Framing,
        _: bool,
        _: &mut Deadline<'_>,
    ) -> Result<Leased, Error> {
        match unfit {}
    }

    /// Finds another place for a head that its stream has found [`Unfit`], and queues it there. The caller
    /// has let go of that stream.
    #[cfg(feature = "http2")]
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
        let shared = &origin.multiplexed;
        let max_field = self.settings.http2.max_shared_field_size;
        loop {
            check_time(key, deadline)?;
            let mut turn = None;
            let mut task = None;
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
}
