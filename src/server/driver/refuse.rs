//! Answering and closing a connection whose request is never going to be read.

use std::future::poll_fn;
use std::rc::Rc;

use http::{StatusCode, Version};
use tokio::io::AsyncWriteExt;

use super::linger::Lingering;
use crate::Response;
use crate::message::DefaultFields;
use crate::server::core::worker::Worker;
use crate::transport::{Linger, Stream};
use crate::wire::encode::{MethodKind, Persistence};

/// How many refused connections a worker keeps open so that they can read their answer. Further ones are
/// closed at once, or a flood would use up the descriptors that a cap protects.
const MAX_LINGERING: usize = 256;

/// Counts a connection that is over a cap, and tells it why if there is a `stream` to tell.
pub(super) async fn over_cap(worker: &Worker, stream: Option<Stream>, status: StatusCode) {
    worker.counters().rejected.add(1);
    if worker.flood_limits().cap_warning.allows_another() {
        tracing::warn!(%status, "turning away connections over a cap");
    }
    let cause = match status {
        StatusCode::TOO_MANY_REQUESTS => "too many connections from this address\n",
        _ => "the server has too many connections\n",
    };
    if let Some(stream) = stream {
        with_cause(worker, stream, status, cause).await;
    }
}

pub(super) async fn with_cause(
    worker: &Worker,
    mut stream: Stream,
    status: StatusCode,
    cause: &str,
) {
    let answer = answer(worker, status, cause);
    let under_way = Rc::clone(&worker.flood_limits().refusals);
    let write = tokio::time::timeout(worker.config().linger_timeout, async {
        // A socket that has just been accepted has room, so this does not wait for an event.
        stream.write_all(&answer).await?;
        stream.shutdown().await
    });
    if matches!(write.await, Ok(Ok(()))) && Rc::strong_count(&under_way) - 1 <= MAX_LINGERING {
        let mut lingering = Lingering::new(Linger::after_shutdown(stream, false), worker);
        // A client that never acknowledges its answer must not hold a place for longer.
        let closed = poll_fn(|cx| lingering.poll(cx, worker));
        _ = tokio::time::timeout(worker.config().linger_timeout, closed).await;
    }
}

fn answer(worker: &Worker, status: StatusCode, cause: &str) -> Vec<u8> {
    let mut answer = Vec::new();
    let mut response = Response::new();
    let date = worker.clock().date_line();
    response.set_status(status);
    let content_type = Some("text/plain; charset=utf-8");
    let defaults = DefaultFields { date: Some(&date), server: None, content_type };
    response
        .encoder(MethodKind::Other, Version::HTTP_11, Some(cause.len() as u64))
        .expect("a response without fields has none to refuse")
        .write(&mut answer, Persistence::Close, defaults);
    answer.extend_from_slice(cause.as_bytes());
    answer
}
