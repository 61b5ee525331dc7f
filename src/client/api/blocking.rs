//! A client for programs without a runtime. Needs the feature `blocking`.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = zerohttp::client::blocking::Client::new()?;
//! let page = client.get("https://example.com/").query("page", 2).send()?;
//!
//! let (_, mut download) = client.get("https://example.com/big.iso").stream()?;
//! std::io::copy(&mut download, &mut std::fs::File::create("big.iso")?)?;
//! # Ok(()) }
//! ```

use std::io::{self, BufRead, Read};
use std::pin::Pin;
use std::sync::Arc;

use http::Method;
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, AsyncReadExt as _};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::request::{IntoUrl, RequestBuilder, request_methods};
use crate::client::Error;
use crate::message::{Headers, Request, Response};

/// A [`Client`](super::Client) whose calls block the thread.
///
/// Clones share the pool, and any number of threads can call at once. One thread in the background
/// watches the sockets and timers. It ends with the last clone and download.
///
/// # Panics
///
/// Calls panic on a thread that is running async code. Use the async client there.
#[derive(Clone, Debug)]
pub struct Client {
    client: super::Client,
    runtime: Arc<Runtime>,
}

#[derive(Debug)]
struct Runtime {
    handle: Handle,
    /// Dropping it ends the thread.
    _alive: oneshot::Sender<()>,
}

impl Client {
    /// A client with the default settings.
    ///
    /// # Errors
    ///
    /// If its thread or runtime cannot be started.
    pub fn new() -> io::Result<Self> {
        Self::from_async(super::Client::new())
    }

    /// A client with the settings and the pool of `client`, which may also be a
    /// [`HostClient`](super::HostClient) or a [`BalancedClient`](super::BalancedClient).
    ///
    /// # Errors
    ///
    /// If its thread or runtime cannot be started.
    pub fn from_async(client: impl Into<super::Client>) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (alive, dropped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("zerohttp-client".into());
        thread.spawn(move || _ = runtime.block_on(dropped))?;
        Ok(Self { client: client.into(), runtime: Arc::new(Runtime { handle, _alive: alive }) })
    }

    request_methods!();

    /// Starts a request with any method.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder<'_, Self> {
        RequestBuilder::new(self, &self.client, method, url)
    }

    /// Sends `request` and reads the whole answer into `response`. See
    /// [`Client::send`](super::Client::send).
    pub fn send(&self, request: &mut Request, response: &mut Response) -> Result<(), Error> {
        self.runtime.handle.block_on(self.client.send(request, response))
    }
}

/// Blocking calls.
impl RequestBuilder<'_, Client> {
    /// Sends the request, and waits for the whole response.
    pub fn send(self) -> Result<Response, Error> {
        let (blocking, call) = self.through(|blocking| &blocking.client);
        blocking.runtime.handle.block_on(call.into_future())
    }

    /// Sends the request, and waits for the response's head.
    pub fn stream(self) -> Result<(Response, Download), Error> {
        let (blocking, call) = self.through(|blocking| &blocking.client);
        let (response, download) = blocking.runtime.handle.block_on(call.stream())?;
        Ok((response, Download { download, runtime: Arc::clone(&blocking.runtime) }))
    }
}

/// The body of a response, as a blocking reader. A body that is cut short is an error, never an end.
#[derive(Debug)]
pub struct Download {
    download: crate::client::Download,
    runtime: Arc<Runtime>,
}

impl Download {
    /// The fields that followed a chunked body. Empty until the end has been read.
    pub fn trailers(&self) -> &Headers {
        self.download.trailers()
    }
}

impl Read for Download {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.runtime.handle.block_on(self.download.read(buf))
    }
}

impl BufRead for Download {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.runtime.handle.block_on(self.download.fill_buf())
    }

    fn consume(&mut self, len: usize) {
        AsyncBufRead::consume(Pin::new(&mut self.download), len);
    }
}
