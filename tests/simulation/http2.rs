//! What a run over HTTP/2 adds: its settings, and a client that passes a limit beside the others.

use std::time::Duration;

use tokio::io::{AsyncWriteExt, duplex};
use tokio::task::spawn_local;
use tokio::time::sleep;
use zerohttp::Http2Settings;
use zerohttp::client::ClientBuilder;
use zerohttp::server::LocalServer;

use crate::support::Dice;
use crate::support::frames::{self, Frames, PING, frame, open, setting};

/// All that [`abuse`] can return.
pub const LIMITS: [&str; 6] = [
    "max_resets",
    "max_control_frames",
    "max_continuation_frames",
    "max_head_size",
    "max_queued_replies",
    "write_timeout",
];

pub fn settings(max_streams: u32, dice: &mut Dice) -> Http2Settings {
    let settings = Http2Settings::new().max_concurrent_streams(max_streams);
    settings.max_window_size(dice.pick(&[0, 1 << 20])).max_queued_replies(1500)
}

pub fn client(builder: ClientBuilder, dice: &mut Dice) -> ClientBuilder {
    let builder = builder.http2_prior_knowledge(settings(dice.pick(&[1, 3, 128]), dice));
    match dice.one_in(3) {
        true => builder.http2_ping(Duration::from_secs(10), Duration::from_secs(20)),
        false => builder,
    }
}

/// Passes a limit on a connection of its own, checks what comes of it, and returns its name.
pub async fn abuse(server: LocalServer, mut dice: Dice) -> &'static str {
    sleep(dice.millis(&[1, 20])).await;
    let (limit, (near, far)) = (dice.pick(&LIMITS), duplex(dice.pick(&[100, 5000])));
    spawn_local(server.serve_connection(far));
    let mut client = Frames::client(near).await;
    match limit {
        "write_timeout" => {
            client.send([setting(4, 0), open(1, "GET /unplanned")].concat()).await;
            while !client.next().await.starts_with("1: reset") {}
        }
        "max_queued_replies" => {
            // Slowly enough for the limit on control frames.
            for _ in 0..3 {
                client.send(frame(PING, 0, 0, [0; 8]).repeat(900)).await;
                sleep(Duration::from_secs(10)).await;
            }
            // Its GOAWAY is behind what it has not read, and it is not waited for.
            sleep(Duration::from_secs(1)).await;
            assert!(client.stream.write_all(&[0]).await.is_err());
        }
        _ => {
            let mut floods = frames::floods("/unplanned");
            floods.retain(|flood| flood.2 == limit);
            let (name, bytes, _) = &floods[dice.below(floods.len())];
            let words = client.last_words(bytes).await;
            // A connection that has had all its requests is closed before it comes to that.
            assert!(words.contains(limit) || words == "goaway 0 after 5", "{name}: {words}");
        }
    }
    limit
}
