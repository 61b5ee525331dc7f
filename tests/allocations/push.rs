//! A warm WebSocket allocates nothing, on either side.

use zerohttp::push::Broadcast;
use zerohttp::websocket::{Settings, WebSocket};
use zerohttp::{Client, Method, RequestCtx, Response, Server};

use crate::counting::Allocations;
use crate::support::{request, secs, start_workers};

/// What the worker and the client allocate for 1,000 warm rounds.
async fn allocations(
    settings: Settings,
    room: Broadcast,
    round: impl AsyncFn(&mut WebSocket),
) -> [u64; 2] {
    let (worker, client, own) = (Allocations::new(), Allocations::new(), settings.clone());
    let server = Server::new(async move |ctx: &mut RequestCtx| {
        worker.watch_this_thread();
        let room = room.clone();
        ctx.websocket_with(&own, async move |mut socket| {
            socket.subscribe(&room);
            while let Some(message) = socket.recv().await? {
                socket.send(message).await?;
            }
            Ok(())
        })
    });
    let server = start_workers(1, server);
    let pool = Client::new();
    let mut call = request(Method::GET, format!("ws://{}", server.local_addr()));
    let mut socket = pool.websocket_with(&settings, &mut call, &mut Response::new()).await.unwrap();
    // The pool is empty, so in a second its sweeper ends and frees the thread's spare buffers. That
    // must not fall among the rounds, however slow those are.
    tokio::time::pause();
    tokio::time::sleep(secs(3)).await;
    tokio::time::resume();
    client.watch_this_thread();
    socket.send("subscribed?").await.unwrap();
    socket.recv().await.unwrap();
    // tokio allocates its list of yielded tasks on first use.
    tokio::task::yield_now().await;
    let mut before = [0; 2];
    for rounds in [50, 1000] {
        before = [worker.count(), client.count()];
        for _ in 0..rounds {
            round(&mut socket).await;
        }
    }
    [worker.count() - before[0], client.count() - before[1]]
}

#[tokio::test]
async fn an_echo() {
    for (len, compresses) in [(5, false), (4000, false), (4000, true)] {
        let text = "a".repeat(len);
        let round = async |socket: &mut WebSocket| {
            socket.send(&text).await.unwrap();
            assert_eq!(socket.recv().await.unwrap().unwrap().text(), Some(&*text));
        };
        assert_eq!(
            allocations(Settings::new().compress(compresses), Broadcast::new(), round).await,
            [0, 0]
        );
    }
}

#[tokio::test]
async fn a_broadcast_allocates_only_where_it_is_sent() {
    let room = Broadcast::with_backlog(8, 999);
    let round = async |socket: &mut WebSocket| {
        room.send("news");
        assert_eq!(socket.recv().await.unwrap().unwrap().text(), Some("news"));
    };
    assert_eq!(allocations(Settings::new(), room.clone(), round).await, [0, 2000]);
}
