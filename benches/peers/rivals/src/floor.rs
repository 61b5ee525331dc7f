//! The floor: what tokio and the kernel cost when no HTTP is done at all.
//!
//! It never looks at its input. It is told how long a request is, and sends one canned reply for
//! each such length; told nothing, it sends one for each read.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use common::Error;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};

/// How many replies one write can carry.
const BATCH: usize = 64;

thread_local! {
    static INPUT: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 * 1024]);
}

pub fn serve(
    reply_file: &str,
    request_len: Option<NonZeroUsize>,
    listener: std::net::TcpListener,
) -> Result<(), Error> {
    let replies: &[u8] = std::fs::read(reply_file)?.repeat(BATCH).leak();
    common::block_on(async {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::task::spawn_local(answer(stream, request_len, replies));
        }
    })
}

async fn answer(
    mut stream: TcpStream,
    request_len: Option<NonZeroUsize>,
    replies: &[u8],
) -> io::Result<()> {
    let mut unanswered = 0;
    loop {
        match poll_fn(|cx| discard(&mut stream, cx)).await? {
            0 => return Ok(()),
            read => unanswered += read,
        }
        let request_len = request_len.map_or(unanswered, NonZeroUsize::get);
        while unanswered >= request_len {
            let count = (unanswered / request_len).min(BATCH);
            unanswered -= count * request_len;
            stream.write_all(&replies[..count * (replies.len() / BATCH)]).await?;
        }
    }
}

/// Reads into the buffer that all connections share, which therefore stays in the cache.
fn discard(stream: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
    INPUT.with_borrow_mut(|input| {
        let mut input = ReadBuf::new(input);
        ready!(Pin::new(stream).poll_read(cx, &mut input))?;
        Poll::Ready(Ok(input.filled().len()))
    })
}
