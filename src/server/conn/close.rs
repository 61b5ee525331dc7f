//! Closing without losing the last response (RFC 9112 §9.6).

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::Poll;

use tokio::io::{AsyncRead, ReadBuf};

use crate::server::run::{Phase, Worker};
use crate::transport::{Stall, Stream};

/// Discards input until the peer closes too, or time is up. The write side has been shut. Closing a
/// socket that has unread input resets it, and the peer may then never see the response.
pub(crate) async fn linger(worker: &Worker, mut stream: Stream) {
    let config = worker.config();
    let discard = async {
        stream.register()?;
        let (mut quiet, mut discarded) = (Stall::default(), 0);
        poll_fn(|cx| {
            let mut scratch = [MaybeUninit::uninit(); 16 * 1024];
            loop {
                let mut scratch = ReadBuf::uninit(&mut scratch);
                match Pin::new(&mut stream).poll_read(cx, &mut scratch)? {
                    Poll::Ready(()) if scratch.filled().is_empty() => return Poll::Ready(Ok(())),
                    Poll::Ready(()) => discarded += scratch.filled().len() as u64,
                    Poll::Pending if worker.roster.phase() == Phase::Running => {
                        return Poll::Pending;
                    }
                    // A shutdown does not wait for a peer that has stopped sending.
                    Poll::Pending => {
                        return quiet.poll_expired(cx, discarded, config.shutdown_grace).map(Ok);
                    }
                }
            }
        })
        .await
    };
    // However this ends, all that is left is to close.
    let _: Result<std::io::Result<()>, _> =
        tokio::time::timeout(config.linger_timeout, discard).await;
}
