//! The error that a handler returns, and how it becomes a status.

use std::{fmt, io};

use http::StatusCode;

use crate::budget::BudgetFull;
use crate::coding::{DecodeError, UndecodableRequest};
use crate::{FormError, ProtocolError};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What a handler that can fail returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A handler's failure: a status for the client and a cause for the log.
///
/// `?` converts any error. It means 500, and its text is logged but not sent. A failed call of the
/// [client](crate::client::Error) means 502, 503 or 504, as it would for a gateway. This crate's own
/// errors about a request, such as a body that is too large or a malformed form, carry their 4xx
/// status, and tell the client the cause. Inside `anyhow::Error` or an error
/// type of your own they cannot be recognised, so pass them on directly. Only a body that could
/// not be read keeps its status however it is wrapped.
/// [`Server::error_response`](crate::Server::error_response) gives a type of your own its status
/// and body.
///
/// ```
/// use zerohttp::{Error, RequestCtx, Result, StatusCode};
///
/// async fn motd(ctx: &mut RequestCtx) -> Result {
///     if !ctx.request.headers().contains("authorization") {
///         return Err(Error::public(StatusCode::UNAUTHORIZED, "sign in first"));
///     }
///     ctx.response.set_body(tokio::fs::read("motd.txt").await?);
///     Ok(())
/// }
/// ```
///
/// One that is made and not returned draws a warning:
///
/// ```compile_fail
/// #![deny(unused_must_use)]
/// zerohttp::Error::from_status(zerohttp::StatusCode::FORBIDDEN);
/// ```
///
/// So that it can convert from all others, this type is not itself a [`std::error::Error`].
#[must_use = "an error does nothing unless it is returned"]
pub struct Error(Box<Inner>);

struct Inner {
    status: StatusCode,
    cause: Option<Cause>,
    kind: Kind,
    /// Whether it has been turned into a response.
    is_answered: bool,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Kind {
    /// The cause is for the log alone.
    Private,
    /// Like `Private`, and the status is only what `?` has made of the cause.
    Converted,
    /// The client is told the cause.
    Public,
    /// This crate turns a request down. The client is told the cause in its alternate form, `{:#}`, which
    /// names no setting. Peers can bring any number about, so none is logged as a failure.
    Refusal,
}

impl Error {
    /// Answers with `status`. The `cause` is logged and not sent.
    pub fn new(status: StatusCode, cause: impl Into<Cause>) -> Self {
        Self::with(status, Some(cause.into()), Kind::Private)
    }

    /// Answers with `status`, and with `message` as plain text.
    pub fn public(status: StatusCode, message: impl Into<Cause>) -> Self {
        Self::with(status, Some(message.into()), Kind::Public)
    }

    /// Answers with `status` alone.
    pub fn from_status(status: StatusCode) -> Self {
        Self::with(status, None, Kind::Private)
    }

    /// Like [`public`](Self::public), for a request that is turned down through no failure of the server's, as
    /// when load is shed. Even with a 5xx it is logged only at `DEBUG`. The client is told `{cause:#}`.
    pub fn refusal(status: StatusCode, cause: impl Into<Cause>) -> Self {
        Self::with(status, Some(cause.into()), Kind::Refusal)
    }

    fn with(status: StatusCode, cause: Option<Cause>, kind: Kind) -> Self {
        Self(Box::new(Inner { status, cause, kind, is_answered: false }))
    }

    /// The status of the answer.
    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    /// Whether the cause is meant for the client to read.
    pub fn is_public(&self) -> bool {
        matches!(self.0.kind, Kind::Public | Kind::Refusal)
    }

    /// The error behind this one.
    pub fn cause(&self) -> Option<&(dyn std::error::Error + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }

    /// The cause, if it is an `E` or an [`io::Error`] around one.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        find(self.cause()?)
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.0.kind == Kind::Refusal
    }

    /// Whether nobody has chosen its status, so that the type of its cause may.
    pub(crate) fn is_unclassified(&self) -> bool {
        self.0.kind == Kind::Converted || self.status() == StatusCode::INTERNAL_SERVER_ERROR
    }

    /// The cause alone, for a call that can only fail with an [`io::Error`].
    pub(crate) fn into_io(self) -> io::Error {
        let cause = self.0.cause.unwrap_or_else(|| self.0.status.to_string().into());
        cause.downcast().map_or_else(io::Error::other, |error| *error)
    }

    pub(crate) fn set_status(&mut self, status: StatusCode) {
        self.0.status = status;
    }

    /// Notes that it is being turned into a response. True if that has been done before.
    pub(crate) fn mark_answered(&mut self) -> bool {
        std::mem::replace(&mut self.0.is_answered, true)
    }

    /// The errors behind the cause.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
        std::iter::successors(self.cause().and_then(|cause| cause.source()), |error| error.source())
    }

    /// The cause and the errors behind it in one line, for a log. It may hold what a client should not see.
    pub fn with_sources(&self) -> String {
        let mut text = self.cause().map_or_else(|| self.to_string(), ToString::to_string);
        for source in self.sources() {
            // Some errors repeat their source in their own message.
            let source = source.to_string();
            if !text.ends_with(&source) {
                text.extend([": ", &source]);
            }
        }
        text
    }
}

/// What a handler function may return: `()`, or a `Result` whose error converts to [`Error`].
#[diagnostic::on_unimplemented(
    message = "a zerohttp handler cannot return `{Self}`",
    note = "return `()` or `Result<(), E>`, and answer by writing to `ctx.response`"
)]
pub trait Outcome {
    /// The outcome as a handler's result.
    fn into_result(self) -> Result;
}

impl Outcome for () {
    #[inline]
    fn into_result(self) -> Result {
        Ok(())
    }
}

impl<E: Into<Error>> Outcome for Result<(), E> {
    #[inline]
    fn into_result(self) -> Result {
        self.map_err(Into::into)
    }
}

impl<E: Into<Cause>> From<E> for Error {
    #[cold]
    fn from(cause: E) -> Self {
        let cause = cause.into();
        if let Some(status) = client_fault_status(&*cause) {
            return Self::refusal(status, cause);
        }
        #[cfg(feature = "client")]
        if let Some(status) = find(&*cause).map(crate::client::Error::gateway_status) {
            return Self::with(status, Some(cause), Kind::Converted);
        }
        Self::with(StatusCode::INTERNAL_SERVER_ERROR, Some(cause), Kind::Converted)
    }
}

/// Why [`ctx.blocking`](crate::RequestCtx::blocking) has not run a job.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum JobDropped {
    ClientLeft,
    QueueTimeout,
}

impl JobDropped {
    fn status(&self) -> StatusCode {
        match self {
            // nginx's "client closed request", which is only for logs.
            Self::ClientLeft => StatusCode::from_u16(499).unwrap_or(StatusCode::BAD_REQUEST),
            Self::QueueTimeout => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl fmt::Display for JobDropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClientLeft => "the client left before its blocking job had started",
            Self::QueueTimeout if f.alternate() => "the server is busy; try again later",
            Self::QueueTimeout => {
                "a blocking job waited for all of `blocking_queue_timeout`; see `max_blocking_jobs`"
            }
        })
    }
}

impl std::error::Error for JobDropped {}

impl From<JobDropped> for io::Error {
    fn from(cause: JobDropped) -> Self {
        let kind = match cause {
            JobDropped::ClientLeft => io::ErrorKind::ConnectionAborted,
            JobDropped::QueueTimeout => io::ErrorKind::TimedOut,
        };
        Self::new(kind, cause)
    }
}

/// The status for `cause`, if it is one of this crate's errors about what a client sent.
///
/// Sources are not followed: the same fault in an upstream's response is not the visitor's.
fn client_fault_status(
    cause: &(dyn std::error::Error + Send + Sync + 'static),
) -> Option<StatusCode> {
    let statuses = [
        find(cause).map(ProtocolError::status),
        find(cause).map(|BudgetFull| StatusCode::SERVICE_UNAVAILABLE),
        find(cause).map(JobDropped::status),
        find(cause).map(FormError::status),
        find(cause).map(|UndecodableRequest(error)| error.status()),
        // Of the bare ones, only this comes from a message's head, and a response's is a `BadResponse`.
        find(cause).filter(|&&error| error == DecodeError::Unsupported).map(DecodeError::status),
        #[cfg(feature = "serde")]
        find(cause).map(crate::ArgsError::status),
        #[cfg(feature = "json")]
        find(cause).map(crate::JsonError::status),
    ];
    statuses.into_iter().flatten().find(|&status| status != StatusCode::INTERNAL_SERVER_ERROR)
}

fn find<'a, E: std::error::Error + 'static>(
    cause: &'a (dyn std::error::Error + Send + Sync + 'static),
) -> Option<&'a E> {
    cause.downcast_ref().or_else(|| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause() {
            Some(cause) if self.is_refusal() => write!(f, "{cause:#}"),
            Some(cause) => fmt::Display::fmt(cause, f),
            None => fmt::Display::fmt(&self.status(), f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("status", &self.status())
            .field("cause", &self.cause())
            .finish()
    }
}

/// `error`, with what it concerns in front.
pub(crate) fn about(subject: impl fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{subject}: {error}"))
}
