//! How many connections a burst of calls dials, and when.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::{Instant, sleep};
use zerohttp::client::ErrorKind;
use zerohttp::{Client, Http2Settings};

use crate::server::acting;
use crate::support::*;

const HANDSHAKE: Duration = Duration::from_millis(100);

#[test]
fn a_burst_dials_at_once_for_all_who_wait() {
    // A server's own limit is known only after the first handshake.
    let cases = [(5, 128, 1, 1), (128, 128, 1, 1), (2000, 128, 16, 1), (2000, 100, 20, 2)];
    over_http2(async |setup| {
        for (calls, streams, dials, handshakes) in cases {
            let settings = Http2Settings::new().max_concurrent_streams(streams);
            let server = setup.serve_as_is(acting().http2(settings));
            let (ask, mut asked) = unbounded_channel();
            let client = server.client().dialer(move |_| {
                let (reply, stream) = tokio::sync::oneshot::channel();
                _ = ask.send(reply);
                async {
                    sleep(HANDSHAKE).await;
                    Ok(stream.await.unwrap())
                }
            });
            let accept = async {
                while let Some(reply) = asked.recv().await {
                    _ = reply.send(server.dial());
                }
            };
            let (client, start) = (client.build(), Instant::now());
            let calls =
                join_all((0..calls).map(|_| client.get("http://a/sleep?n=5").into_future()));
            tokio::select! {
                responses = calls => assert!(responses.iter().all(Result::is_ok)),
                () = accept => unreachable!(),
            }
            let expected = (dials, secs(5) + HANDSHAKE * handshakes);
            assert_eq!((client.stats().dials, start.elapsed()), expected);
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_burst_to_a_server_that_is_down_fails_after_one_round_of_dials() {
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new()).dialer(async |_| {
        sleep(HANDSHAKE).await;
        Err::<tokio::io::DuplexStream, _>(std::io::ErrorKind::ConnectionRefused.into())
    });
    let (client, start) = (client.build(), Instant::now());
    let results = join_all((0..1000).map(|_| client.get("http://a/").into_future())).await;
    assert!(results.into_iter().all(|result| failure(result).0 == ErrorKind::Connect));
    assert_eq!((client.stats().dials_failed, start.elapsed()), (8, HANDSHAKE));
}
