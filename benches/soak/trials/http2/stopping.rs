//! Shutting down amid busy streams and half-sent ones, with a client that never retries.

use std::io;

use tokio::task::JoinSet;

use super::client::Client;
use crate::trials::peer::body;
use crate::trials::process::Process;
use crate::trials::stopping::shut_down_under;
use crate::trials::{Result, Verdict, pause};

pub async fn run(verdict: &mut Verdict) -> Result {
    shut_down_under(verdict, async |server: &Process, callers: &mut JoinSet<_>| {
        for connection in 0..10 {
            let client = Client::connect(server.addr).await?;
            for id in connection * 20..(connection + 1) * 20 {
                callers.spawn(until_told_to_go_away(client.clone(), id));
                callers.spawn(caught_halfway(client.clone(), id));
            }
        }
        Client::connect(server.addr).await
    })
    .await
}

async fn until_told_to_go_away(mut client: Client, id: u64) -> io::Result<u64> {
    let mut answered = 0;
    while let Ok(call) = client.open() {
        call.echo(&body(id << 32 | answered, 200)).await?;
        answered += 1;
    }
    Ok(answered)
}

/// Has sent its head at the signal, and sends its body well after the grace.
async fn caught_halfway(mut client: Client, id: u64) -> io::Result<u64> {
    let call = client.open().map_err(io::Error::other)?;
    pause(1000).await;
    call.echo(&body(id, 100)).await.map(|()| 1)
}
