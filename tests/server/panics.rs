//! A panic in any of a user's code harms no request but its own.

use std::io;

use zerohttp::server::ResponseFilter;
use zerohttp::{Error, Handler, RequestCtx, Response, Result, Server, StatusCode};

use crate::support::*;

/// Panics when it is dropped. The number makes several types of it.
#[derive(Debug)]
struct Bomb<const N: u8>;

impl<const N: u8> Drop for Bomb<N> {
    fn drop(&mut self) {
        panic!("in a destructor");
    }
}

impl ResponseFilter for Bomb<0> {
    fn head(&mut self, _: &mut Response, _: Option<u64>) -> bool {
        true
    }
}

impl AsRef<[u8]> for Bomb<0> {
    fn as_ref(&self) -> &[u8] {
        b""
    }
}

impl std::fmt::Display for Bomb<0> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an error")
    }
}

impl std::error::Error for Bomb<0> {}

struct FailsToFlush;

impl ResponseFilter for FailsToFlush {
    fn head(&mut self, _: &mut Response, _: Option<u64>) -> bool {
        true
    }

    fn flush(&mut self, _: &mut Vec<u8>) -> io::Result<()> {
        panic!("in a filter");
    }
}

/// Panics before it has a future, or leaves something behind that panics later.
struct Hazardous;

impl Handler for Hazardous {
    fn handle(&self, ctx: &mut RequestCtx) -> impl Future<Output = Result> {
        assert_ne!(ctx.request.path(), "/early");
        async {
            match ctx.request.path() {
                "/value" => _ = ctx.values.insert(Bomb::<0>),
                "/values" => _ = (ctx.values.insert(Bomb::<0>), ctx.values.insert(Bomb::<1>)),
                "/body" => _ = ctx.response.set_body_shared(bytes::Bytes::from_owner(Bomb::<0>)),
                "/error" => Err(Bomb::<0>)?,
                "/mapper" => Err(Error::from_status(StatusCode::CONFLICT))?,
                "/detached" => {
                    let bomb = Bomb::<0>;
                    ctx.detach(async move |_| {
                        drop(bomb);
                        Ok(())
                    });
                    Err("failed")?
                }
                "/filters" => {
                    ctx.add_filter(Bomb::<0>);
                    ctx.add_filter(Bomb::<0>);
                    ctx.stream().await?;
                }
                "/flush" => {
                    ctx.add_filter(FailsToFlush);
                    ctx.stream().await?.write_all("held").await?;
                    tokio::time::sleep(secs(1)).await;
                }
                _ => {}
            }
            Ok(())
        }
    }
}

#[test]
fn the_response_before_it_is_sent_and_the_server_lives() {
    // The target, the statuses that its pipeline gets, and the panics that are counted.
    let cases: [(_, &[u16], _); 10] = [
        ("/hook", &[200, 200, 200], 1),
        ("/value", &[200, 200, 200], 1),
        ("/values", &[200, 200, 200], 2),
        ("/body", &[200, 200, 200], 1),
        ("/filters", &[200, 200, 200], 2),
        ("/error", &[200, 500, 200], 1),
        ("/detached", &[200, 500, 200], 1),
        ("/early", &[200, 500], 1),
        ("/mapper", &[200], 1),
        // Its head has left, and its body is cut.
        ("/flush", &[200, 200], 1),
    ];
    in_each_setup(async |setup| {
        for (target, statuses, panics) in cases {
            // There a panic ends its stream, and not the connection.
            let statuses =
                if setup.is_http2 && target == "/early" { &[200, 500, 200] } else { statuses };
            let server = Server::new(Hazardous)
                .map_errors(|_, request, _| assert_ne!(request.path(), "/mapper"))
                .on_complete(|done| assert_ne!(done.request().unwrap().path(), "/hook"));
            let server = setup.serve(server);
            let received = server.send(get("/") + &get(target) + LAST_GET).await.rest().await;
            let heads = received.split("HTTP/1.1 ").skip(1);
            let received: Vec<u16> = heads.map(|head| head[..3].parse().unwrap()).collect();
            assert_eq!((&*received, server.stats().panics), (statuses, panics), "{target}");
            assert_eq!(server.ask(GET).await.status, 200, "{target}");
        }
    });
}

#[test]
fn a_cancelled_handler_may_panic_twice_as_it_goes() {
    async fn stuck(ctx: &mut RequestCtx) {
        let _local = Bomb::<0>;
        ctx.values.insert(Bomb::<1>);
        std::future::pending().await
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(stuck));
        let mut clients = [server.send(GET).await, server.send(GET).await];
        eventually(|| server.stats().requests == 2).await;
        server.shutdown_within(secs(0));
        assert_eq!([clients[0].rest().await, clients[1].rest().await], ["", ""]);
        assert_eq!((server.stats().panics, server.stats().connections_open), (4, 0));
    });
}
