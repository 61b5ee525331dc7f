//! Exchanges whose bodies are streamed.

mod count;
mod download;
mod duplex;
mod resend;
mod upload;

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(super) use self::count::CallCount;
pub use self::download::Download;
use self::duplex::{Duplex, ReadHalf};
use self::resend::Resend;
pub use self::upload::Upload;
use super::Error;
use super::connector::Connector;
use super::exchange::head;
use super::leased::Leased;
use super::time::{Deadline, TimeLimit};
use crate::message::{Request, Response, Uri};
use crate::transport::Outgoing;
use crate::wire::Framing;

/// A request whose body the caller writes, and the response that may come before it has finished.
///
/// ```no_run
/// use zerohttp::{Client, Method, Request, Response};
///
/// # async fn example(client: Client) -> Result<(), zerohttp::client::Error> {
/// let (mut request, mut response) = (Request::new(), Response::new());
/// request.set_method(Method::PUT).set_uri("http://127.0.0.1:8080/log")?;
///
/// let mut exchange = client.open(&request).await?;
/// exchange.upload().write_all(b"one line\n").await?;
/// let mut download = exchange.response(&mut response).await?;
/// download.read_body(&mut response).await?;
/// # Ok(()) }
/// ```
///
/// The body has the length that the request's `Content-Length` declares, or else it is chunked.
/// A GET, HEAD, DELETE, OPTIONS, TRACE or CONNECT has none unless a field announces one. Bytes
/// that the request holds already are the start of it. The head leaves with the first write, or
/// when the response is awaited.
///
/// The client's timeout covers getting a connection, and then any silence before the response's
/// head. The bodies have the [stall timeout](super::ClientBuilder::stall_timeout). The connection
/// returns to the pool when both are whole; dropping a half before that closes it.
#[derive(Debug)]
pub struct Exchange {
    upload: Upload,
    reply: Reply,
}

/// The half of an [`Exchange`] that waits for the response.
pub struct Reply {
    half: ReadHalf,
    /// Where the response's cookies come from, if there is a jar for them.
    url: Option<Box<Uri>>,
    observer: Option<(CallCount, Observer)>,
}

/// Told what came of waiting for the head.
type Observer = Box<dyn FnOnce(Result<&Response, &Error>) + Send + Sync>;

impl Exchange {
    pub(super) async fn open(
        connector: &Arc<Connector>,
        limit: TimeLimit,
        request: &Request,
        may_resend: bool,
    ) -> Result<Self, Error> {
        let settings = &connector.settings;
        let key = settings.key(request.uri())?;
        let framing = head::open_framing(request, settings).map_err(|error| error.at(key))?;
        let start = request.try_body().unwrap_or_default();
        let begun = begin(connector, request, framing, start, &mut Deadline::start(&limit)).await;
        let (exchange, outgoing) = begun.inspect_err(|error| connector.count_failure(error))?;
        let resend = may_resend.then(|| Resend::new(request, framing, &exchange, connector));
        let duplex = Duplex::new(connector, limit, Some(exchange)).with_resend(resend.flatten());
        let duplex = Arc::new(Mutex::new(duplex));
        let url = settings.cookie_url(request).map(|url| Box::new(url.into_owned()));
        let reply = Reply { half: ReadHalf::Shared(Arc::clone(&duplex)), url, observer: None };
        Ok(Self { upload: Upload::new(duplex, outgoing), reply })
    }

    /// Keeps `call` while the response is read, and tells `observe` of its head.
    pub(super) fn observed(
        mut self,
        call: CallCount,
        observe: impl FnOnce(Result<&Response, &Error>) + Send + Sync + 'static,
    ) -> Self {
        self.reply.observer = Some((call, Box::new(observe)));
        self
    }

    /// For a body that comes from somebody else, whose pauses are not the server's fault: each write
    /// has `timeout`, and the client's own starts when the request is whole. The caller has to poll
    /// the reply again then.
    pub(crate) fn with_upload_timeout(mut self, timeout: Duration) -> Self {
        self.reply.half.with(|duplex| duplex.set_upload_timeout(timeout));
        self
    }

    /// The writer of the body.
    pub fn upload(&mut self) -> &mut Upload {
        &mut self.upload
    }

    /// Finishes the upload, and reads the response's head into `response`.
    ///
    /// This is worth calling after a write has failed: the server may have said why.
    pub async fn response(mut self, response: &mut Response) -> Result<Download, Error> {
        match self.upload.finish().await {
            Err(error) if error.kind() != super::ErrorKind::Closed => {
                self.reply.report(Err(&error));
                response.reset();
                Err(error)
            }
            _ => self.reply.response(response).await,
        }
    }

    /// Separates the halves, which can then be driven side by side or from two tasks. A server
    /// that answers while it reads needs that, or each side ends up waiting for the other.
    pub fn split(self) -> (Upload, Reply) {
        (self.upload, self.reply)
    }
}

/// Queues the head of `request` and the `start` of its body. Also returns how the rest is framed.
async fn begin(
    connector: &Arc<Connector>,
    request: &Request,
    framing: Framing,
    start: &[u8],
    deadline: &mut Deadline<'_>,
) -> Result<(Leased, Outgoing), Error> {
    let key = connector.settings.key(request.uri())?;
    let mut exchange = connector.lease_for(request, key, deadline, false).await?;
    if let Err(unfit) = exchange.begin(request, framing, false, &connector.settings) {
        drop(exchange);
        exchange = Box::pin(connector.reroute(unfit, request, framing, false, deadline)).await?;
    }
    let mut outgoing = Outgoing::Sized { left: 0 };
    if framing != Framing::None {
        outgoing = Outgoing::new(framing);
    }
    exchange.queue(&mut outgoing, start).map_err(Error::invalid_request)?;
    if outgoing == (Outgoing::Sized { left: 0 }) {
        exchange.end_request();
    }
    Ok((exchange, outgoing))
}

impl Reply {
    /// Reads the response's head into `response`. Unless it is a success, it ends the upload.
    pub async fn response(mut self, response: &mut Response) -> Result<Download, Error> {
        let head = poll_fn(|cx| self.half.with(|duplex| duplex.poll_head(cx, response))).await;
        let call = self.report(head.as_ref().map(|()| &*response));
        head.inspect_err(|_| response.reset())?;
        self.half.with(|duplex| duplex.settings().store_cookies(self.url.as_deref(), response));
        let download = Download::new(self.half, response);
        Ok(match call {
            Some(call) => download.counted(call),
            None => download,
        })
    }

    fn report(&mut self, outcome: Result<&Response, &Error>) -> Option<CallCount> {
        let (call, observe) = self.observer.take()?;
        observe(outcome);
        Some(call)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
