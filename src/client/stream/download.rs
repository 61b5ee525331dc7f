//! The reader of a response's body.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io, mem};

use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};

use super::duplex::{Duplex, ReadHalf};
use crate::client::balance::Choice;
use crate::client::call::Call;
use crate::client::connector::Leased;
use crate::client::{Destination, Error, ErrorKind, Phase};
use crate::coding::{DecodeError, DecoderChain};
use crate::message::{Headers, Request, Response};
use crate::sync::lock;
use crate::transport::READ_SLICE;
use crate::transport::{Pipe, Upgraded, poll_read_buffered};
use crate::wire::ByteQueue;
use crate::{large_buffers, spare_buffers};

/// The most that is decoded at a time, however well it was compressed.
const PIECE: usize = 32 * 1024;

/// The body of a response, read as it arrives.
///
/// ```no_run
/// use zerohttp::{Client, Request, Response};
///
/// # async fn example(client: Client) -> Result<(), zerohttp::client::Error> {
/// let (mut request, mut response) = (Request::new(), Response::new());
/// request.set_uri("https://example.com/big.iso")?;
///
/// let mut download = client.send_streaming(&mut request, &mut response).await?;
/// while let Some(chunk) = download.chunk().await? {
///     println!("{} bytes", chunk.len());
/// }
/// # Ok(()) }
/// ```
///
/// It is also an [`AsyncRead`] and an [`AsyncBufRead`]. A body that is cut short is an error,
/// never an end. The connection returns to the pool as soon as the last byte has been read;
/// dropping the download before that closes it.
pub struct Download {
    half: ReadHalf,
    /// What has been taken from the connection, or decoded, and not yet delivered.
    ready: ByteQueue,
    decoding: Option<Box<Decoding>>,
    trailers: Headers,
    /// What was left on the connection after the last read, if that is known.
    unread: Option<u64>,
    /// Counts it as the load of an upstream in a set.
    choice: Option<Choice>,
}

struct Decoding {
    decoders: DecoderChain,
    /// What has been taken from the connection, and not yet decoded.
    input: ByteQueue,
}

impl Decoding {
    /// Does one step, which may fill the empty `out`. False if more input is needed.
    fn step(&mut self, out: &mut Vec<u8>) -> Result<bool, DecodeError> {
        let read = self.decoders.step(self.input.unread(), out, PIECE)?;
        self.input.consume(read.unwrap_or(0));
        Ok(read.is_some())
    }
}

impl Download {
    /// Takes over from a call that has read the head into `response`.
    pub(in crate::client) fn after(
        call: Call<'_>,
        lease: Option<Leased>,
        request: &Request,
        response: &mut Response,
    ) -> Self {
        let half = ReadHalf::Sole(Duplex::new(&call, lease));
        Self::new(half, call.succeed(request, response), response)
    }

    /// What `response` holds of the body already, having come during the upload, is its start.
    pub(super) fn new(mut half: ReadHalf, choice: Option<Choice>, response: &mut Response) -> Self {
        let mut ready = ByteQueue::default();
        let mut trailers = Headers::new();
        if response.try_body().is_some_and(|body| !body.is_empty()) {
            ready = mem::take(response.body_mut()).into();
        }
        if !response.trailers().is_empty() {
            trailers = mem::take(response.trailers_mut());
        }
        let (unread, decoders) = half.with(|duplex| {
            duplex.release_if_done();
            let unread = duplex.remaining();
            if unread == Some(0) && ready.is_empty() {
                return (unread, None);
            }
            response.defer_body();
            (unread, duplex.settings().decompress.then(|| response.decoders(u64::MAX)).flatten())
        });
        let decoding = decoders.map(|decoders| {
            response.mark_decoded();
            Box::new(Decoding { decoders, input: mem::take(&mut ready) })
        });
        Self { half, ready, decoding, trailers, unread, choice }
    }

    /// The first address of the upstream that has answered, if the call went to a
    /// [set](crate::client::BalancedClient) of them.
    pub fn upstream(&self) -> Option<&Destination> {
        self.choice.as_ref().map(Choice::destination)
    }

    /// Replaces the client's [stall timeout](crate::client::ClientBuilder::stall_timeout) for the rest of
    /// this body.
    pub fn set_stall_timeout(&mut self, timeout: Duration) {
        self.half.with(|duplex| duplex.set_stall_timeout(timeout));
    }

    /// The next bytes, which are never empty, or `None` at the end of the body.
    ///
    /// Dropping the future loses nothing.
    pub async fn chunk(&mut self) -> Result<Option<&[u8]>, Error> {
        poll_fn(|cx| self.poll_fill(cx)).await?;
        Ok(Some(self.ready.take_unread()).filter(|chunk| !chunk.is_empty()))
    }

    /// Makes the rest of the body, and its trailers, those of `response`.
    ///
    /// Dropping the future loses nothing: what it has read goes back to the download.
    ///
    /// # Errors
    ///
    /// Also if it is longer than [`max_body_size`](crate::client::ClientBuilder::max_body_size).
    /// After an error `response` has no body.
    pub async fn read_body(&mut self, response: &mut Response) -> Result<(), Error> {
        let body = response.body_state_mut();
        // Until the body is whole, nothing that has been read may pass for it.
        body.defer();
        let mut reading = Reading { download: self, read: body.buffered_mut(), is_over: false };
        let result = poll_fn(|cx| reading.download.poll_rest(cx, reading.read)).await;
        reading.is_over = true;
        drop(reading);
        result?;
        body.complete();
        response.trailers_mut().clone_from(&self.trailers);
        Ok(())
    }

    /// How many bytes are still to come, if the head declared a length and nothing is decoded.
    pub fn remaining(&self) -> Option<u64> {
        let unread = self.unread.filter(|_| self.decoding.is_none())?;
        Some(unread + self.ready.unread().len() as u64)
    }

    /// Whether the rest of the body is known to be here, so that reading it will not wait. A
    /// gateway can then send it on in one piece with the head, and hold nothing back.
    pub fn has_arrived(&self) -> bool {
        match &self.half {
            ReadHalf::Sole(duplex) => duplex.has_arrived(),
            ReadHalf::Shared(duplex) => lock(duplex).has_arrived(),
        }
    }

    /// The fields that followed a chunked body. Empty until the end has been read.
    pub fn trailers(&self) -> &Headers {
        &self.trailers
    }

    /// The connection, after a `101 Switching Protocols` or a successful `CONNECT`. It no longer
    /// counts towards the pool's limit.
    ///
    /// # Errors
    ///
    /// After any other response.
    pub fn upgrade(mut self) -> Result<Upgraded, Error> {
        self.half.with(|duplex| {
            duplex.upgrade().ok_or_else(|| {
                let cause = "the response did not switch protocols";
                duplex.label(Error::new(ErrorKind::Protocol, Phase::Body, cause))
            })
        })
    }

    /// Whether the next bytes are in a socket just as they are to be delivered.
    pub(crate) fn can_fill_pipe(&mut self) -> bool {
        self.ready.is_empty()
            && self.remaining().is_some_and(|left| left > 0)
            && self.half.with(Duplex::can_fill_pipe)
    }

    /// Moves the next bytes into `pipe`, if [they can be](Self::can_fill_pipe).
    pub(crate) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
    ) -> Poll<Result<(), Error>> {
        self.half.with(|duplex| {
            let read = duplex.poll_fill_pipe(cx, pipe);
            self.unread = duplex.remaining();
            read.map_ok(drop)
        })
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>, body: &mut Vec<u8>) -> Poll<Result<(), Error>> {
        let limit = self.half.with(|duplex| duplex.settings().read.max_body_size);
        loop {
            body.extend_from_slice(self.ready.take_unread());
            let least = body.len() as u64 + self.remaining().unwrap_or(0);
            if least > limit {
                return Poll::Ready(Err(self.fail(DecodeError::TooLarge { limit })));
            }
            if body.len() as u64 >= READ_SLICE {
                let more = self.remaining().map_or(READ_SLICE, |left| left.min(READ_SLICE));
                let total = self.remaining().map(|_| least);
                large_buffers::reserve_for_download(body, more as usize, total);
            }
            let is_whole = match self.decoding {
                None => self.unread == Some(0) || ready!(self.poll_raw(cx, Some(body)))? == 0,
                Some(_) => ready!(self.poll_fill(cx)).map(|()| self.ready.is_empty())?,
            };
            if is_whole {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Leaves bytes in `ready`, unless the body has ended.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while self.ready.is_empty() {
            spare_buffers::borrow(self.ready.back());
            if let Some(decoding) = &mut self.decoding {
                // A little input can decode to a great deal, without any read having to wait.
                ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                if decoding.step(self.ready.back()).map_err(|cause| self.fail(cause))? {
                    continue;
                }
            }
            if ready!(self.poll_raw(cx, None))? == 0 {
                let finished = self.decoding.as_ref().map_or(Ok(()), |it| it.decoders.finish());
                return Poll::Ready(finished.map_err(|cause| self.fail(cause)));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads from the connection: into `body` if there is one, or else into whichever buffer is next.
    fn poll_raw(
        &mut self,
        cx: &mut Context<'_>,
        body: Option<&mut Vec<u8>>,
    ) -> Poll<Result<usize, Error>> {
        let own = self.decoding.as_mut().map_or(&mut self.ready, |decoding| &mut decoding.input);
        let content = (body.unwrap_or(own.back()), &mut self.trailers);
        self.half.with(|duplex| {
            let read = duplex.poll_body(cx, content);
            self.unread = duplex.remaining();
            read
        })
    }

    #[cold]
    fn fail(&mut self, cause: DecodeError) -> Error {
        self.decoding = None;
        self.unread = None;
        self.half.with(|duplex| {
            let error = duplex.label(Error::undecodable(cause));
            duplex.fail(error.clone());
            error
        })
    }
}

/// A [`Download::read_body`] under way. Were its bytes lost with it, another would pass off the rest
/// of the body as the whole.
struct Reading<'a> {
    download: &'a mut Download,
    read: &'a mut Vec<u8>,
    is_over: bool,
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        if !self.is_over {
            // It waits only when nothing is ready.
            mem::swap(self.download.ready.back(), self.read);
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        spare_buffers::offer(self.ready.compact());
    }
}

impl AsyncBufRead for Download {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let download = self.get_mut();
        ready!(download.poll_fill(cx))?;
        Poll::Ready(Ok(download.ready.unread()))
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        self.ready.consume(len);
    }
}

impl AsyncRead for Download {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        poll_read_buffered(self, cx, buf)
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("remaining", &self.remaining()).finish_non_exhaustive()
    }
}
