//! The minimum rate of a body that holds part of the budget.

use zerohttp::{Result, streaming};

use super::*;

/// Sends the start of a body of `len` bytes, and its last ten pieces of `piece` bytes every 10 s.
/// Returns the status, and the seconds that it took to come.
async fn trickle(server: &ServerUnderTest, len: usize, piece: usize) -> (u16, u64) {
    let (start, request) = (tokio::time::Instant::now(), upload("/", len));
    let mut peer = server.send(&request[..request.len() - 10 * piece]).await;
    for _ in 0..10 {
        if timeout(secs(10), peer.stream.fill_buf()).await.is_ok() {
            break;
        }
        // The timeout may come at this very moment.
        _ = peer.stream.write_all(&vec![b'x'; piece]).await;
    }
    (peer.answer().await.status, start.elapsed().as_secs())
}

#[test]
fn a_large_body_has_to_keep_coming() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(measure).read_timeout(secs(35)));
        let cases = [
            (4 * MIB, 1, 408, 35..=35),
            // The first pieces may complete a step that the last read of the start has begun.
            (64 * KIB + 1, 1300, 408, 35..=65),
            (4 * MIB, 1400, 200, 100..=100),
            (64 * KIB, 1, 200, 100..=100),
        ];
        for (len, piece, status, seconds) in cases {
            let outcome = trickle(&server, len, piece).await;
            assert!(
                outcome.0 == status && seconds.contains(&outcome.1),
                "{len} by {piece}: {outcome:?}"
            );
            assert_all_given_back(&server).await;
        }
    });
}

#[test]
fn the_rate_can_be_set() {
    in_each_setup(async |setup| {
        for (bytes, status) in [(0, 200), (20, 200), (31, 408)] {
            let server = Server::new(measure).read_timeout(secs(35)).min_read_progress(bytes);
            assert_eq!(trickle(&setup.serve(server), MIB, 10).await.0, status, "{bytes}");
        }
    });
}

#[test]
fn a_streamed_body_may_trickle() {
    async fn discard(ctx: &mut RequestCtx) -> Result {
        tokio::io::copy_buf(&mut ctx.body_reader(), &mut tokio::io::sink()).await?;
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(discard)));
        assert_eq!(trickle(&server, 4 * MIB, 1).await, (200, 100));
    });
}
