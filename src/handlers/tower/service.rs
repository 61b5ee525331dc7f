//! [`HandlerService`]: a handler as a tower service.
//!
//! Tower's users need futures that are `Send`, and a handler's are not. So the handler runs on a
//! thread of its own, and a client talks to it through pipes in memory.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, thread};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncBufRead, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, LocalSet, spawn_local};
use tower_service::Service;

use super::request_body::{BoxError, append_trailers, data_frame, trailer_frame};
use crate::client::{Download, Upload};
use crate::handlers::util::until;
use crate::{Client, Request, Response, Server};

const PIPE_SIZE: usize = 64 * 1024;

/// Runs a handler as a tower service, to mount in an axum app or to serve with hyper. It lets a
/// program move here one route at a time.
///
/// ```
/// use zerohttp::{RequestCtx, Server, handlers::tower::HandlerService};
///
/// async fn hello(ctx: &mut RequestCtx) {
///     ctx.response.set_body("Hello from zerohttp!");
/// }
///
/// let service = HandlerService::new(Server::new(hello))?;
/// # #[cfg(feature = "axum")]
/// let app: axum::Router = axum::Router::new().route_service("/hello", service);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Each call is a real HTTP/1.1 exchange in memory, so the server's limits and hooks hold, and
/// bodies stream both ways with their trailers. That makes it far slower than serving the handler
/// directly. The handler sees no peer address and no extensions, and cannot upgrade. So
/// [`TrustedProxies`](crate::handlers::TrustedProxies) inside it believes nobody.
///
/// A call never fails: a request that cannot be exchanged gets 502, and the cause is logged.
/// Calls must be made inside a tokio runtime.
#[derive(Clone, Debug)]
pub struct HandlerService {
    client: Client,
}

impl HandlerService {
    /// Starts one thread for `server`, whatever its number of workers. The thread ends when the
    /// last clone of the service and the last of its responses are gone.
    pub fn new(server: Server) -> io::Result<Self> {
        let (pipes, arrivals) = mpsc::unbounded_channel();
        let (report, started) = std::sync::mpsc::channel();
        thread::Builder::new().name("zerohttp-service".into()).spawn(move || {
            // Built here, since a runtime must not be dropped on a thread of another.
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    _ = report.send(Ok(()));
                    LocalSet::new().block_on(&runtime, serve(server, arrivals));
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        started.recv().map_err(io::Error::other)??;

        let client = Client::builder().dialer(move |_| {
            let (ours, theirs) = tokio::io::duplex(PIPE_SIZE);
            let sent = pipes.send(theirs).map_err(|_| io::Error::other("the handler has stopped"));
            std::future::ready(sent.map(|()| ours))
        });
        // Limits are the business of the server and of the caller's layers.
        let patient = client.timeout(Duration::MAX).stall_timeout(Duration::MAX);
        let client =
            patient.max_connections_per_origin(usize::MAX).use_host_header(true).user_agent("");
        Ok(Self { client: client.build() })
    }
}

async fn serve(server: Server, mut arrivals: mpsc::UnboundedReceiver<DuplexStream>) {
    let server = server.into_local();
    let mut trims = tokio::time::interval(Duration::from_secs(1));
    loop {
        match until(Some(pin!(trims.tick())), pin!(arrivals.recv())).await {
            Some(Some(pipe)) => drop(spawn_local(server.serve_connection(pipe))),
            Some(None) => return,
            None => server.trim(),
        }
    }
}

impl<B> Service<http::Request<B>> for HandlerService
where
    B: Body<Data: Send> + Send + 'static,
{
    type Response = http::Response<ResponseBody>;
    type Error = std::convert::Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let client = self.client.clone();
        Box::pin(async move {
            Ok(exchange(&client, request).await.unwrap_or_else(|cause| {
                tracing::error!(cause = ?cause.to_string(), "cannot reach the handler");
                let body = ResponseBody { download: None, _uploading: JoinSet::new() };
                let mut response = http::Response::new(body);
                *response.status_mut() = http::StatusCode::BAD_GATEWAY;
                response
            }))
        })
    }
}

async fn exchange<B: Body<Data: Send> + Send + 'static>(
    client: &Client,
    theirs: http::Request<B>,
) -> Result<http::Response<ResponseBody>, BoxError> {
    let (head, body) = theirs.into_parts();
    let mut request = Request::new();
    request.set_uri(head.uri.path_and_query().map_or("/", |target| target.as_str()))?;
    request.set_method(head.method).uri_mut().set_host("localhost")?;
    let fields = request.headers_mut();
    *fields = (&head.headers).try_into()?;
    // A field that it lists may by now be one that a layer has set, and this call is no hop anyway.
    fields.remove("connection");
    fields.strip_hop_by_hop();
    if let Some(authority) = head.uri.authority() {
        fields.set("Host", authority.as_str().rsplit('@').next().unwrap_or_default());
    }
    if !body.is_end_stream() && !fields.contains("content-length") {
        match body.size_hint().exact().filter(|_| !fields.contains("trailer")) {
            Some(len) => fields.set_display("Content-Length", len),
            None => fields.set("Transfer-Encoding", "chunked"),
        };
    }

    let (upload, reply) = client.open(&request).await?.split();
    let mut uploading = JoinSet::new();
    uploading.spawn(send(body, upload));
    let mut response = Response::new();
    let download = Some(reply.response(&mut response).await?);
    response.headers_mut().strip_hop_by_hop();
    let mut theirs = http::Response::new(ResponseBody { download, _uploading: uploading });
    *theirs.status_mut() = response.status();
    *theirs.headers_mut() = response.headers().try_into()?;
    Ok(theirs)
}

/// After a failure the upload is dropped unfinished, which the handler sees as a cut body.
async fn send<B: Body>(body: B, mut upload: Upload) -> Option<()> {
    let mut body = pin!(body);
    // The head leaves now, in case the body waits for the response.
    upload.write_all([]).await.ok()?;
    while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx).map_err(drop)).await {
        match frame.ok()?.into_data() {
            Ok(mut data) => upload.write_all(data.copy_to_bytes(data.remaining())).await.ok()?,
            Err(frame) => append_trailers(frame.trailers_ref()?, upload.trailers_mut()).ok()?,
        }
    }
    upload.finish().await.ok()
}

/// The body of a [`HandlerService`]'s response. One that the handler cuts short ends in an error.
#[derive(Debug)]
pub struct ResponseBody {
    /// `None` after the end.
    download: Option<Download>,
    /// Dropping this cancels the upload of the request's body.
    _uploading: JoinSet<Option<()>>,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(download) = &mut self.download else { return Poll::Ready(None) };
        let bytes = ready!(Pin::new(&mut *download).poll_fill_buf(cx))?;
        if bytes.is_empty() {
            return Poll::Ready(self.download.take().and_then(|it| trailer_frame(it.trailers())));
        }
        let frame = data_frame(bytes);
        let len = bytes.len();
        Pin::new(download).consume(len);
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.download.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.download.as_ref().map_or(Some(0), Download::remaining);
        left.map(SizeHint::with_exact).unwrap_or_default()
    }
}
