use tokio::time::sleep;
use zerohttp::push::Broadcast;
use zerohttp::websocket::{CloseCode, Settings, WebSocket};
use zerohttp::{Client, RequestCtx, Result, Server, State};

use crate::support::*;
use crate::{next_text, open};

async fn chat(room: &Broadcast, ctx: &mut RequestCtx) -> Result {
    let room = room.clone();
    if !ctx.wants_websocket() {
        ctx.event_stream(async move |events| events.follow(&room).await);
        return Ok(());
    }
    ctx.websocket_with(&Settings::new().compress(true), async move |mut socket| {
        socket.subscribe(&room);
        socket.subscribe(&room);
        while let Some(message) = socket.recv().await? {
            match message.text() {
                Some("leave") => socket.unsubscribe(&room),
                _ => _ = room.send(message),
            }
        }
        Ok(())
    })
}

fn serving(room: &Broadcast) -> Server {
    Server::new(State::new(room.clone()).handler(chat))
}

#[test]
fn each_kind_of_subscriber_gets_each_message_once_until_it_leaves() {
    over_http1(async |setup| {
        let (room, long) = (Broadcast::new(), "a".repeat(999));
        let server = setup.serve(serving(&room));
        let mut stream = server.send(GET).await;
        stream.head().await;
        assert!(stream.chunk().await.starts_with("id: "));
        let mut sockets = [
            open(&server, Settings::new()).await,
            open(&server, Settings::new().compress(true)).await,
        ];
        assert_eq!([room.send(&long), room.send_named("n", "b\nc"), room.send(b"\xff")], [3; 3]);
        for socket in &mut sockets {
            assert_eq!([next_text(socket).await, next_text(socket).await], [&long, "b\nc"]);
            assert_eq!(socket.recv().await.unwrap().unwrap().bytes(), b"\xff");
        }
        let events = [stream.chunk().await, stream.chunk().await, stream.chunk().await].concat();
        let lines = Vec::from_iter(events.lines().filter(|line| !line.starts_with("id: ")));
        assert_eq!(
            lines.join("|"),
            format!("data: {long}||event: n|data: b|data: c||event: binary|data: /w==|")
        );

        let [mut first, second] = sockets;
        first.send("leave").await.unwrap();
        drop((second, stream));
        sleep(secs(1)).await;
        assert_eq!(room.subscribers(), 0);
    });
}

#[test]
fn a_slow_subscriber_is_closed_and_holds_nobody_up() {
    over_http1(async |setup| {
        for room in
            [Broadcast::with_backlog(4, usize::MAX), Broadcast::with_backlog(usize::MAX, 200_000)]
        {
            let (server, text) = (setup.serve(serving(&room)), |number| format!("{number:50000}"));
            let (mut quick, mut slow) =
                (open(&server, Settings::new()).await, open(&server, Settings::new()).await);
            let mut stream = server.send(GET).await;
            stream.head().await;
            for number in 0..40 {
                room.send(text(number));
                assert!(next_text(&mut quick).await == text(number));
            }
            let mut got = 0;
            while let Some(message) = slow.recv().await.unwrap() {
                assert!(message.text() == Some(&text(got)));
                got += 1;
            }
            assert!(got < 20 && slow.peer_close().unwrap().0 == CloseCode::TRY_AGAIN_LATER);
            let events = stream.chunks().await.0;
            let numbers = events
                .lines()
                .filter_map(|it| it.strip_prefix("data:")?.trim().parse::<usize>().ok());
            assert!(
                numbers.clone().eq(0..numbers.clone().count())
                    && (1..20).contains(&numbers.count())
            );
        }
    });
}

#[test]
fn an_event_stream_resumes_behind_its_id_or_is_told_to_reset() {
    over_http1(async |setup| {
        let room = Broadcast::with_backlog(2, 999);
        let server = setup.serve(serving(&room));
        let first_chunk = async |fields: &str| {
            let mut stream =
                server.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n")).await;
            stream.head().await;
            stream.chunk().await
        };
        let id = first_chunk("").await.strip_prefix("id: ").unwrap().trim().to_owned();
        let resuming = format!("Last-Event-ID: {id}\r\n");
        room.send("one");
        room.send("two");
        assert!(first_chunk(&resuming).await.contains("-1\ndata: one\n\n"));
        room.send("three");
        for fields in [&resuming, "Last-Event-ID: 0-3\r\n", &resuming.replace("-0\r", "-4\r")] {
            assert_eq!(
                first_chunk(fields).await,
                format!("event: reset\nid: {}3\ndata: \n\n", &id[..id.len() - 1])
            );
        }
    });
}

#[test]
fn following_in_a_select_loses_and_repeats_nothing_even_while_the_client_is_behind() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            ctx.event_stream(async |events| {
                let room = Broadcast::new();
                for number in 0..30 {
                    let following = events.follow(&room);
                    room.send(format!("{number:50000}"));
                    tokio::select! { _ = following => {}, () = sleep(secs(1)) => events.send(String::new()).await? }
                }
                _ = tokio::time::timeout(secs(20), events.follow(&room)).await;
                Ok(())
            });
        }));
        let mut client = server.send(GET).await;
        sleep(secs(20)).await;
        let body = client.answer().await.body;
        assert!(
            body.lines()
                .filter_map(|it| it.strip_prefix("data:")?.trim().parse::<u8>().ok())
                .eq(0..30)
        );
    });
}

#[test]
fn what_was_broadcast_before_a_close_arrives_or_the_code_says_otherwise() {
    over_http1(async |setup| {
        for (count, code) in [(3, CloseCode::NORMAL), (999, CloseCode::TRY_AGAIN_LATER)] {
            let server =
                setup.serve(crate::serving(Settings::new(), async move |socket: WebSocket| {
                    let room = Broadcast::new();
                    socket.subscribe(&room);
                    (0..count).for_each(|_| _ = room.send([0; 4000]));
                    Ok(())
                }));
            let (mut socket, mut got) = (open(&server, Settings::new()).await, 0);
            while socket.recv().await.unwrap().is_some() {
                got += 1;
            }
            assert_eq!(
                (socket.peer_close().unwrap().0, got == count),
                (code, code == CloseCode::NORMAL)
            );
        }
    });
}

#[tokio::test]
async fn all_workers_get_the_messages_of_several_threads_in_one_order() {
    let room = Broadcast::new();
    let server = start_workers(2, serving(&room));
    let (client, mut sockets) = (Client::new(), Vec::new());
    for _ in 0..16 {
        sockets.push(client.websocket(format!("ws://{}", server.local_addr())).await.unwrap());
    }
    eventually(|| room.subscribers() == 16).await;
    std::thread::scope(|scope| {
        for (name, room) in [("a", &room), ("b", &room)] {
            scope.spawn(move || {
                (0..200).for_each(|number| _ = room.send(format!("{name}{number}")))
            });
        }
    });
    let mut orders = Vec::new();
    for socket in &mut sockets {
        orders.push(Vec::new());
        for _ in 0..400 {
            orders.last_mut().unwrap().push(next_text(socket).await);
        }
    }
    orders.dedup();
    assert_eq!(orders.len(), 1);
}
