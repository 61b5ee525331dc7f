//! The side that answers the calls.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_local;
use tokio::time::sleep;
use zerohttp::server::LocalServer;
use zerohttp::{Http2Settings, RequestCtx, Server, streaming};

use super::Faults;
use super::credit::Policy;
use super::link::Address;
use super::peer::{Peer, Stream};
use super::plan::{Plan, Style};

const ALL: usize = usize::MAX;

pub fn serve_ours(address: &Address, plans: &Arc<[Plan]>, faults: &Faults) -> LocalServer {
    let (plans, faults) = (Arc::clone(plans), faults.clone());
    let handler = streaming(async move |ctx: &mut RequestCtx| -> zerohttp::Result {
        let (plan, left) = (find(&plans, ctx.request.path()), ctx.client_left());
        let outcome = tokio::select! {
            biased;
            outcome = answer_as_ours(ctx, plan) => outcome,
            () = left, if plan.stops_when_left => Err(io::Error::other("its client left")),
        };
        Ok(outcome.inspect_err(|error| report(&faults, plan, error))?)
    });
    let server = Server::new(handler).http2(Http2Settings::new()).into_local();
    address.serve(&server);
    server
}

async fn answer_as_ours(ctx: &mut RequestCtx, plan: &Plan) -> io::Result<()> {
    let Plan { upload, download, .. } = plan;
    if plan.style == Style::Whole {
        if ctx.read_body().await? != upload.reader.bytes() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the body differs"));
        }
        sleep(plan.delay).await;
        ctx.response.set_body(download.writer.bytes());
        return Ok(());
    }
    if download.declares_length {
        ctx.response.set_content_length(download.writer.len as u64);
    }
    let body = ctx.body_reader();
    exchange(plan, body, async || ctx.stream().await).await
}

pub fn serve_foreign(address: &Address, policy: Policy, plans: &Arc<[Plan]>, faults: &Faults) {
    let (address, plans, faults) = (address.clone(), Arc::clone(plans), faults.clone());
    let answer = move |stream: Stream| {
        let (plans, faults) = (Arc::clone(&plans), faults.clone());
        spawn_local(async move {
            let Ok(path) = stream.head().await else { return };
            let plan = find(&plans, &path);
            let begin = async || {
                stream.send_head(&format!(":status=200{}", plan.download.length_field()));
                Ok(&stream)
            };
            tokio::select! {
                biased;
                outcome = exchange(plan, &stream, begin) => outcome,
                error = stream.failure() => Err(error),
            }
            .unwrap_or_else(|error| report(&faults, plan, &error));
        });
    };
    spawn_local(async move {
        loop {
            Peer::serve(address.accept().await, policy, answer.clone());
        }
    });
}

/// Reads the upload from `body`, and writes the download to what `begin` gives.
async fn exchange<W: AsyncWrite + Unpin>(
    plan: &Plan,
    body: impl AsyncRead + Unpin,
    begin: impl AsyncFnOnce() -> io::Result<W>,
) -> io::Result<()> {
    let reading = plan.upload.reader.read(body, ALL);
    if plan.style != Style::BothAtOnce {
        reading.await?;
        sleep(plan.delay).await;
        return plan.download.writer.write(begin().await?).await;
    }
    // The response ends last, or it would say that the rest of the upload is not wanted.
    let mut writer = begin().await?;
    tokio::try_join!(biased; reading, plan.download.writer.write_unended(&mut writer))?;
    writer.shutdown().await
}

fn find<'a>(plans: &'a [Plan], path: &str) -> &'a Plan {
    &plans[path[1..].parse::<usize>().unwrap()]
}

fn report(faults: &Faults, plan: &Plan, error: &io::Error) {
    if plan.cancel.is_none() || error.kind() == io::ErrorKind::InvalidData {
        faults.add(format_args!("the origin met {error:?} in {plan:?}"));
    }
}
