//! An exchange whose request's body the caller writes.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::download::Download;
use super::duplex::{Duplex, ReadHalf};
use super::opening::{OpenCall, Opening};
use super::upload::Upload;
use crate::client::call::Call;
use crate::client::{Error, ErrorKind};
use crate::message::{Request, Response};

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
/// head. The bodies have the [stall timeout](crate::client::ClientBuilder::stall_timeout). The connection
/// returns to the pool when both are whole; dropping a half before that closes it.
#[derive(Debug)]
pub struct Exchange {
    upload: Upload,
    reply: Reply,
}

/// The half of an [`Exchange`] that waits for the response.
pub struct Reply {
    half: ReadHalf,
}

impl Exchange {
    /// With a `max_replay_size`, the request is retried like any other while that holds its body.
    pub(in crate::client) async fn open(
        mut call: Call<'_>,
        request: &Request,
        max_replay_size: Option<usize>,
    ) -> Result<Self, Error> {
        let mut opening = Opening::new(request, max_replay_size.is_some());
        let lease = call.run(&mut opening).await?;
        let mut duplex = Duplex::new(&call, lease);
        duplex.keep_call(|lease| OpenCall::new(call, &opening, lease, max_replay_size));
        let duplex = Arc::new(Mutex::new(duplex));
        let reply = Reply { half: ReadHalf::Shared(Arc::clone(&duplex)) };
        Ok(Self { upload: Upload::new(duplex, opening.outgoing()), reply })
    }

    /// Sets the timeouts for a body that is relayed from somebody else, whose pauses are not the server's
    /// fault. Each write has `timeout`, and the client's own starts only when the request is whole.
    ///
    /// The [`Reply`] is not woken then, so poll it again after the upload has finished. A response that
    /// is one leg of a [login](crate::client::LoginSession) is also held back until then.
    #[must_use]
    pub fn with_upload_timeout(mut self, timeout: Duration) -> Self {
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
    pub async fn response(self, response: &mut Response) -> Result<Download, Error> {
        match self.upload.finish().await {
            Err(error) if error.kind() != ErrorKind::Closed => {
                self.reply.finish(Err(error), response)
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

impl Reply {
    /// Reads the response's head into `response`. Unless it is a success, it ends the upload.
    pub async fn response(mut self, response: &mut Response) -> Result<Download, Error> {
        let head = poll_fn(|cx| self.half.with(|duplex| duplex.poll_head(cx, response))).await;
        self.finish(head, response)
    }

    /// Ends the call with what has come of waiting for the `head`.
    fn finish(
        mut self,
        head: Result<(), Error>,
        response: &mut Response,
    ) -> Result<Download, Error> {
        let call = self.half.with(Duplex::take_call);
        if let Err(error) = head {
            response.reset();
            return Err(match call {
                Some(call) => call.fail(error),
                None => error,
            });
        }
        let choice = call.and_then(|call| call.succeed(response));
        Ok(Download::new(self.half, choice, response))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
