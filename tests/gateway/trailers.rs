//! A trailer that is out of place costs only itself, whoever sends it and however it travels.

use zerohttp::{Headers, Method, RequestCtx, Result, Server, streaming};

use crate::support::*;
use crate::{in_each_pairing, proxy_to};

const SENT: [(&str, &str); 8] = [
    ("www-authenticate", "Bearer"),
    ("set-cookie", "a=1"),
    ("connection", "grpc-status"),
    ("content-type", "text/plain"),
    ("x-forwarded-for", "forged"),
    ("grpc-status", "16"),
    ("grpc-message", ""),
    ("detail.bin", "é"),
];
const ARRIVED: &str = "www-authenticate=Bearer grpc-status=16 grpc-message= detail.bin=é ";

fn listed(fields: &Headers) -> String {
    let field = |(name, value): (&str, _)| format!("{name}={} ", String::from_utf8_lossy(value));
    fields.iter().map(field).collect()
}

/// Answers with the request's trailers as its body. At `/late` it streams that.
async fn answer(ctx: &mut RequestCtx) -> Result {
    ctx.read_body().await?;
    ctx.response.set_body(listed(ctx.request.trailers()));
    if ctx.request.path() == "/late" {
        ctx.stream().await?.flush().await?;
    }
    ctx.response.trailers_mut().extend(SENT);
    Ok(())
}

async fn check(server: &ServerUnderTest, body: &str) {
    for target in ["/", "/late"] {
        let mut request = request(Method::POST, target);
        request.set_body("a").trailers_mut().extend(SENT);
        let response = server.request(&mut request).await;
        assert_eq!((brief(&response), &*listed(response.trailers())), ((200, body), ARRIVED));
        assert!(response.headers().get_all("trailer").all(|name| ARRIVED.contains(name)));
    }
}

#[test]
fn from_a_handler_and_a_client_and_through_a_proxy() {
    in_each_pairing(async |front, back| {
        let upstream = back.serve(Server::new(streaming(answer)));
        let gateway = front.serve(Server::new(proxy_to(upstream.client())));
        for server in [&upstream, &gateway] {
            check(server, "grpc-status=16 grpc-message= detail.bin=é ").await;
        }
    });
}

#[cfg(feature = "tower")]
mod tower {
    use axum::body::Body;
    use http_body_util::BodyExt;
    use tower_service::Service;
    use zerohttp::handlers::tower::{HandlerService, ServiceHandler};

    use super::*;

    /// A body with trailers that are ready at once, unless it `is_late`.
    fn body(is_late: bool) -> Body {
        let fields = SENT.into_iter().chain([("content-length", "9"), ("transfer-encoding", "a")]);
        let parse = |(name, value): (&str, &str)| {
            (name.parse().unwrap(), value.as_bytes().try_into().unwrap())
        };
        let trailers = http::HeaderMap::from_iter(fields.map(parse));
        Body::new(Body::from("a").with_trailers(async move {
            if is_late {
                tokio::task::yield_now().await;
            }
            Some(Ok(trailers))
        }))
    }

    #[test]
    fn from_a_service() {
        in_each_setup(async |setup| {
            let app = axum::Router::new().fallback(async |uri: http::Uri| body(uri == "/late"));
            check(&setup.serve(Server::new(ServiceHandler::new(app))), "a").await;
        });
    }

    #[tokio::test]
    async fn to_and_from_a_handler_that_is_a_service() {
        let mut service = HandlerService::new(Server::new(streaming(answer))).unwrap();
        let request = http::Request::post("/").header("trailer", "grpc-status").body(body(false));
        let response = service.call(request.unwrap()).await.unwrap();
        let whole = response.into_body().collect().await.unwrap();
        assert_eq!(whole.trailers().unwrap().len(), 4);
        assert_eq!(whole.to_bytes(), "grpc-status=16 grpc-message= detail.bin=é ");
    }
}

/// Serves `handler`, whose body is `long` and not there at once, behind middleware that asks for chunks.
async fn check_length_stays_undeclared(setup: Setup, handler: impl zerohttp::Handler, long: &str) {
    let server = setup.serve_handler(handler.around(async |ctx, next| {
        next.run(ctx).await?;
        assert!(ctx.response.try_body().is_none() && ctx.response.body_len().is_some());
        ctx.response.headers_mut().remove("content-length");
        Ok(())
    }));
    let response = server.get("/").await;
    assert_eq!(response.content_length(), None);
    assert!(response.body() == long.as_bytes());
}

#[test]
fn a_relayed_body_of_known_length_can_still_go_in_chunks() {
    in_each_setup(async |setup| {
        let long = prose(300_000);
        let (client, _) = answering(|_| ok(&prose(300_000)));
        check_length_stays_undeclared(setup, proxy_to(client), &long).await;

        #[cfg(feature = "tower")]
        {
            let service = axum::Router::<()>::new().fallback(async || {
                let pieces = [prose(100_000), prose(200_000)].map(Ok::<_, std::io::Error>);
                let body = axum::body::Body::from_stream(futures_util::stream::iter(pieces));
                ([("content-length", "300000")], body)
            });
            let handler = zerohttp::handlers::tower::ServiceHandler::new(service);
            check_length_stays_undeclared(setup, handler, &(prose(100_000) + &prose(200_000)))
                .await;
        }
    });
}
