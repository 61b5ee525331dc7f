//! What a call holds for one exchange: a whole connection, or a stream of a shared one.

use std::io;
use std::task::{Context, Poll};

use crate::client::Error;
#[cfg(feature = "http2")]
use crate::client::exchange::http2::Http2Stream;
use crate::client::exchange::{BodyMode, Http1, Step, Timeout, Written, head};
use crate::client::pool::Lease;
use crate::client::settings::Settings;
use crate::message::{Headers, Request, Response};
use crate::transport::{AfterResponse, Upgraded};
use crate::wire::{BodyEncoder, Framing};

#[cfg(feature = "http2")]
pub(super) use crate::client::exchange::http2::Unfit;

/// A whole connection takes any head.
#[cfg(not(feature = "http2"))]
pub(in crate::client) enum Unfit {}

pub(in crate::client) enum Leased {
    Connection(Box<Lease>),
    #[cfg(feature = "http2")]
    Stream(Http2Stream),
}

/// Declares methods that each exchange has under the same name.
macro_rules! forward {
    ($(fn $name:ident(self: $self:ty $(, $arg:ident: $type:ty)*) $(-> $output:ty)?;)*) => {
        $(#[inline(always)]
        pub(in crate::client) fn $name(self: $self $(, $arg: $type)*) $(-> $output)? {
            match self {
                Self::Connection(lease) => lease.exchange.$name($($arg),*),
                #[cfg(feature = "http2")]
                Self::Stream(stream) => stream.$name($($arg),*),
            }
        })*
    };
}

impl Leased {
    forward! {
        fn queue(self: &mut Self, outgoing: &mut BodyEncoder, bytes: &[u8]) -> io::Result<()>;
        fn end_request(self: &mut Self);
        fn poll_write(
            self: &mut Self,
            cx: &mut Context<'_>,
            outgoing: &mut BodyEncoder,
            step: Step<'_>,
            timeout: impl Timeout
        ) -> Poll<Written>;
        fn leave_writing(self: &mut Self);
        fn abandon_request(self: &mut Self);

        fn poll_response(
            self: &mut Self,
            cx: &mut Context<'_>,
            response: &mut Response,
            body_mode: BodyMode,
            timeout: impl Timeout
        ) -> Poll<Result<(), Error>>;
        fn poll_body(
            self: &mut Self,
            cx: &mut Context<'_>,
            content: (&mut Vec<u8>, &mut Headers),
            timeout: impl Timeout
        ) -> Poll<Result<usize, Error>>;
        fn read_early_response(
            self: &mut Self,
            cx: &mut Context<'_>,
            response: &mut Response,
            body_mode: BodyMode
        ) -> Result<(), Error>;

        fn is_request_stopped(self: &Self) -> bool;
        fn is_request_sent(self: &Self) -> bool;
        fn has_head(self: &Self) -> bool;
        fn is_response_done(self: &Self) -> bool;
        fn remaining(self: &Self) -> Option<u64>;
        fn has_arrived(self: &Self) -> bool;
        fn has_received(self: &Self) -> bool;
        fn has_sent(self: &Self) -> bool;
        fn was_refused(self: &Self) -> bool;
        fn traffic(self: &Self) -> u64;
        fn timed_out(self: &Self) -> Error;
        fn label(self: &Self, error: Error) -> Error;
    }

    /// Starts the exchange by queueing the head of `request`.
    #[inline(always)]
    pub(in crate::client) fn begin(
        &mut self,
        request: &Request,
        framing: Framing,
        is_cross_origin: bool,
        settings: &Settings,
    ) -> Result<(), Unfit> {
        match self {
            Self::Connection(lease) => {
                let (exchange, context) = lease.for_head(is_cross_origin);
                let known = request.headers().known();
                exchange.begin(request.method(), head::is_last(request, known));
                head::write(exchange.output(), request, known, framing, context, settings);
                Ok(())
            }
            #[cfg(feature = "http2")]
            Self::Stream(stream) => stream.begin(request, framing, is_cross_origin, settings),
        }
    }

    /// How much of a streamed body is worth keeping, in case the server [refuses](Self::was_refused) it.
    pub(in crate::client) fn replay_limit(&self) -> usize {
        match self {
            Self::Connection(_) => 0,
            #[cfg(feature = "http2")]
            Self::Stream(stream) => stream.replay_limit(),
        }
    }

    /// Which of a fixed host's addresses it leads to.
    pub(in crate::client) fn address(&self) -> usize {
        match self {
            Self::Connection(lease) => lease.address(),
            #[cfg(feature = "http2")]
            Self::Stream(stream) => stream.address(),
        }
    }

    /// The exchange, if it has a connection to itself.
    pub(in crate::client) fn http1(&mut self) -> Option<&mut Http1> {
        match self {
            Self::Connection(lease) => Some(&mut lease.exchange),
            #[cfg(feature = "http2")]
            Self::Stream(_) => None,
        }
    }

    /// Whether the response has switched the connection to another protocol.
    pub(in crate::client) fn has_switched(&self) -> bool {
        matches!(self, Self::Connection(it) if it.exchange.after() == Some(AfterResponse::Upgrade))
    }

    /// Whether the response is one leg of a login's handshake.
    pub(in crate::client) fn is_challenged(&self) -> bool {
        matches!(self, Self::Connection(it) if it.exchange.is_challenged())
    }

    /// The connection, if it [has switched](Self::has_switched).
    pub(in crate::client) fn upgrade(&mut self) -> Option<Upgraded> {
        self.http1()?.upgrade()
    }

    /// The lease on the connection, if that is what this is. A stream is reset or freed.
    #[inline(always)]
    pub(in crate::client) fn into_connection(self) -> Option<Box<Lease>> {
        match self {
            Self::Connection(lease) => Some(lease),
            #[cfg(feature = "http2")]
            Self::Stream(_) => None,
        }
    }
}
