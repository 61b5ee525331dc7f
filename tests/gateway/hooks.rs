//! The hooks, and replacing a handler while it runs.

use tokio::time::sleep;
use zerohttp::handlers::Reloadable;
use zerohttp::handlers::proxy::Verdict;
use zerohttp::{Error, Method, Server, StatusCode};

use crate::support::*;
use crate::{proxy_to, proxy_to_mirror};

#[test]
fn the_request_hook_edits_or_answers() {
    in_each_setup(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let proxy = proxy.on_request(async |ctx, request| {
            sleep(secs(1)).await;
            match ctx.request.path() {
                "/cached" => {
                    ctx.response.set_body("cached");
                    return Ok(Verdict::Answered);
                }
                "/denied" => return Err(Error::from_status(StatusCode::FORBIDDEN)),
                "/emptied" => _ = request.set_body(""),
                _ => request.set_header("X-User", "ann").uri_mut().set_path("/moved"),
            }
            Ok(Verdict::Pass)
        });
        let gateway = setup.serve(Server::new(proxy));
        let put = async |target| {
            let mut put = request(Method::PUT, target);
            summary(
                &gateway.request(put.set_header("Content-Encoding", "odd").set_body("own")).await,
            )
        };
        assert_eq!([put("/cached").await, put("/denied").await], ["200 cached", "403 Forbidden"]);
        assert_eq!(log.connections(), 0);
        assert_eq!((&*put("/emptied").await, &*log.last().body), ("200 /emptied", ""));
        assert_eq!(log.last().field("content-encoding"), None);
        assert_eq!((&*put("/a?b").await, &*log.last().body), ("200 /moved?b", "own"));
        assert_eq!(log.last().field("x-user"), Some("ann"));
        assert_eq!(log.last().field("content-encoding"), Some("odd"));
    });
}

#[test]
fn the_response_hook_edits_or_answers() {
    in_each_setup(async |setup| {
        let (client, _) = answering(|_| {
            reply(
                500,
                "X-Secret: 1\r\nX-Own: 1\r\nContent-Encoding: odd\r\n",
                &"trace".repeat(50_000),
            )
        });
        let proxy = proxy_to(client).on_response(async |ctx, response| {
            sleep(secs(1)).await;
            response.headers_mut().remove("x-secret");
            match ctx.request.path() {
                "/answered" => {
                    ctx.response.set_body("stale copy");
                    return Ok(Verdict::Answered);
                }
                "/failed" => return Err(Error::from_status(StatusCode::BAD_GATEWAY)),
                "/replaced" => _ = response.set_body("sorry"),
                _ => _ = response.set_status(StatusCode::SERVICE_UNAVAILABLE),
            }
            Ok(Verdict::Pass)
        });
        let gateway = setup.serve(Server::new(proxy));
        for (target, status, len, own) in [
            ("/answered", 200, 10, None),
            ("/failed", 502, 12, None),
            ("/replaced", 500, 5, Some("1")),
            ("/edited", 503, 250_000, Some("1")),
        ] {
            let it = gateway.get(target).await;
            let seen =
                (it.status().as_u16(), it.body().len(), it.header("x-own"), it.header("x-secret"));
            assert_eq!(seen, (status, len, own, None), "{target}");
            assert_eq!(it.header("content-encoding").is_some(), target == "/edited");
        }
    });
}

#[test]
fn a_request_under_way_finishes_on_the_handler_that_was_replaced() {
    in_each_setup(async |setup| {
        let slow = |name: &'static str| {
            let script = move |mut peer: Peer| async move {
                loop {
                    peer.request().await?;
                    sleep(secs(5)).await;
                    peer.send(ok(name)).await?;
                }
            };
            proxy_to(in_memory(script).0)
        };
        let handler = Reloadable::new(slow("old"));
        let gateway = setup.serve(Server::new(handler.clone()));
        let mut visitor = gateway.send(GET).await;
        sleep(secs(1)).await;
        handler.replace(slow("new"));
        assert_eq!(visitor.answer().await.body, "old");
        visitor.send(GET).await;
        assert_eq!(visitor.answer().await.body, "new");
    });
}

#[test]
fn hooks_of_one_kind_run_in_order_until_one_answers() {
    in_each_setup(async |setup| {
        let (proxy, log) = proxy_to_mirror();
        let proxy = proxy
            .on_request(async |ctx, request| {
                request.set_header("X-Hooks", "first");
                Ok(if ctx.request.path() == "/own" { Verdict::Answered } else { Verdict::Pass })
            })
            .on_response(async |_, response| {
                response.set_header("X-Hooks", "third");
                Ok(Verdict::Pass)
            })
            .on_request(async |ctx, request| {
                assert_ne!(ctx.request.path(), "/own");
                let both = format!("{} second", request.header("x-hooks").unwrap());
                request.set_header("X-Hooks", both);
                Ok(Verdict::Pass)
            })
            .on_response(async |_, response| {
                let both = format!("{} fourth", response.header("x-hooks").unwrap());
                response.set_header("X-Hooks", both);
                Ok(Verdict::Pass)
            });
        let gateway = setup.serve(Server::new(proxy));
        assert_eq!((gateway.status("/own").await, log.connections()), (200, 0));
        assert_eq!(gateway.get("/").await.header("x-hooks"), Some("third fourth"));
        assert_eq!(log.last().field("x-hooks"), Some("first second"));
    });
}
