//! The clients that speak HTTP/2, on the `h2` crate.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::try_join_all;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, Reason};

use super::clients::{Clients, Line, Tap, hang_up};
use super::dice::Dice;
use super::message::{ANY, Label};
use crate::trials::pause;

/// Uses one connection from start to end.
pub async fn converse(
    clients: &Clients,
    line: &Line,
    mut tap: Tap,
    dice: &mut Dice,
) -> io::Result<()> {
    let Some(tally) = exchange_all(clients, line, &mut tap, dice).await? else {
        clients.books().refused += 1;
        return Ok(());
    };
    hang_up(&mut tap).await?;
    // A server that is closing need not read the last window updates, nor streams that come too late.
    let in_vain = if clients.expects_shutdown() { line.traffic.sent() - tally.uploaded } else { 0 };
    clients.record(line, tally.answered, in_vain);
    Ok(())
}

#[derive(Default)]
struct Tally {
    answered: u64,
    /// The bytes in the bodies of the requests that were answered.
    uploaded: u64,
}

/// `None` if a cap has refused the connection.
async fn exchange_all(
    clients: &Clients,
    line: &Line,
    tap: &mut Tap,
    dice: &mut Dice,
) -> io::Result<Option<Tally>> {
    let (sender, mut connection) = h2::client::handshake(tap).await.map_err(io::Error::other)?;
    let mut pings = connection.ping_pong().expect("it is taken once");
    let mut connection = pin!(connection);
    // A refusal comes in HTTP/1.1, which ends the connection.
    tokio::select! {
        biased;
        pong = pings.ping(Ping::opaque()) => pong.map(drop).map_err(io::Error::other)?,
        ended = &mut connection => return Ok(ended.ok().map(|()| Tally::default())),
    }
    let connection = async { connection.await.map_err(io::Error::other) };
    let (tally, ()) = tokio::try_join!(open_streams(clients, line, sender, dice), connection)?;
    Ok(Some(tally))
}

/// Opens a few streams at a time, until it has had enough or is told to go away.
async fn open_streams(
    clients: &Clients,
    line: &Line,
    mut sender: SendRequest<Bytes>,
    dice: &mut Dice,
) -> io::Result<Tally> {
    let mut tally = Tally::default();
    let mut sequence = 0;
    for _ in 0..=dice.scaled(&[20, 1_000]) {
        let mut calls = Vec::new();
        for _ in 0..=dice.below(12) {
            let (label, body) = Label::roll(dice, line.name, sequence + 1, [ANY, ANY]);
            let request = http::Request::post(format!("http://soak.test{}", label.path()));
            // It fails after a GOAWAY, and has sent nothing then.
            let Ok((response, mut upload)) = sender.send_request(request.body(()).unwrap(), false)
            else {
                break;
            };
            sequence += 1;
            let len = body.len() as u64;
            upload.send_data(body.into(), true).map_err(io::Error::other)?;
            calls.push(
                async move { Ok::<_, io::Error>(check(label, response).await?.then_some(len)) },
            );
        }
        if calls.is_empty() {
            break;
        }
        for len in try_join_all(calls).await?.into_iter().flatten() {
            tally.answered += 1;
            tally.uploaded += len;
        }
        if clients.is_winding_down() {
            break;
        }
        if dice.one_in(4) {
            pause(dice.scaled(&[5, 50]) as u64).await;
        }
    }
    Ok(tally)
}

/// False if a GOAWAY says that the stream came too late. The audit shows whether that is true.
async fn check(label: Label, response: ResponseFuture) -> io::Result<bool> {
    let failed = |error| io::Error::other(format!("{label:?}: {error}"));
    let (head, mut chunks) = match response.await {
        Ok(response) => response.into_parts(),
        Err(error) if error.is_go_away() && error.reason() == Some(Reason::NO_ERROR) => {
            return Ok(false);
        }
        Err(error) => return Err(failed(error)),
    };
    let mut body = Vec::new();
    while let Some(chunk) = chunks.data().await.transpose().map_err(failed)? {
        chunks.flow_control().release_capacity(chunk.len()).map_err(failed)?;
        body.extend_from_slice(&chunk);
    }
    label.check_answer(head.status.as_u16(), &body).map(|()| true)
}
