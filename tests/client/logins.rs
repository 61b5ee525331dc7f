//! Servers that log a connection in, by NTLM or Negotiate.

use zerohttp::client::{
    Attempt, ClientBuilder, Intercepted, Interceptor, LoginSession, PipelineClient,
};
use zerohttp::{Client, Method, Request, Response};

use crate::support::*;

fn server() -> ClientBuilder {
    in_memory(|peer| serve_logins("a", peer)).0
}

#[tokio::test]
async fn a_connection_that_has_logged_in_serves_no_other_call() {
    let logins = [
        ("Authorization", "Negotiate ann"),
        ("authorization", "NEGOTIATE ann"),
        ("Authorization", "Kerberos ann"),
        ("Proxy-Authorization", "Negotiate ann"),
    ];
    for (name, value) in logins {
        let client = server().build_host("a").unwrap();
        let pipeline = PipelineClient::new(client.clone());
        let mut login = request(Method::GET, "/");
        login.set_header(name, value);
        let mut response = Response::new();
        for way in ["send", "stream", "open", "pipeline"] {
            let download = match way {
                "send" => client.send(&mut login, &mut response).await.map(|()| None),
                "stream" => client.send_streaming(&mut login, &mut response).await.map(Some),
                "open" => {
                    client.open(&login).await.unwrap().response(&mut response).await.map(Some)
                }
                _ => pipeline.send(&login, &mut response).await.map(|()| None),
            };
            if let Some(mut download) = download.unwrap() {
                download.read_body(&mut response).await.unwrap();
            }
            assert_eq!(brief(&response), (200, "ann's page"));
            assert_eq!(client.get("/").await.unwrap().status(), 401, "{value} by {way}");
            pipeline.send(&Request::new(), &mut response).await.unwrap();
            assert_eq!(response.status(), 401, "{value} by {way}");
        }
    }
}

#[tokio::test]
async fn a_default_login_does_not_outlast_its_request() {
    let client = server().default_header("Authorization", "Negotiate ann").build();
    assert_eq!(text(client.get("http://a/").await), "ann's page");
    let other = client.get("http://a/").header("Authorization", "none");
    assert_eq!(other.await.unwrap().status(), 401);
}

/// Logs `/mine` in, once it has a connection.
struct LateLogin;

impl Interceptor for LateLogin {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        mut next: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async move {
            next.headers(request).await?;
            if request.path() == "/mine" {
                request.set_header("Authorization", "Negotiate ann");
            }
            next.send(request, response).await
        })
    }
}

#[tokio::test]
async fn an_interceptors_login_serves_no_other_call() {
    let client = server().add_interceptor(LateLogin).build_host("a, b").unwrap();
    assert_eq!(text(client.get("/mine").await), "ann's page");
    assert_eq!(client.get("/").await.unwrap().status(), 401);
}

#[tokio::test]
async fn a_login_that_is_sent_again_serves_no_other_call() {
    let (client, _) = in_memory(async |mut peer| match peer.number {
        0 => peer.request().await.map(drop),
        _ => serve_logins("a", peer).await,
    });
    let client = client.build();
    let login = client.get("http://a/").header("Authorization", "Negotiate ann");
    assert_eq!(text(login.await), "ann's page");
    assert_eq!(client.get("http://a/").await.unwrap().status(), 401);
}

#[tokio::test]
async fn other_credentials_leave_the_connection_in_the_pool() {
    let (client, log) = answering(|_| ok(""));
    let client = client.build();
    client.get("http://a/").bearer_auth("NTLM").await.unwrap();
    client.get("http://a/").basic_auth("ann", "pw").await.unwrap();
    client.get("http://a/").await.unwrap();
    assert_eq!(log.connections(), 1);
}

async fn log_in(client: &Client, session: &LoginSession, user: &str) {
    let leg = |value| client.get("http://a/").login_session(session).header("Authorization", value);
    let challenge = leg("NTLM hello".to_owned()).await.unwrap();
    assert_eq!(client.get("http://a/").await.unwrap().status(), 401);
    let page = leg(proof(user, challenge.header("www-authenticate").unwrap())).await;
    assert_eq!(text(page), format!("{user}'s page"));
}

#[tokio::test(start_paused = true)]
async fn a_session_keeps_its_connection_until_it_ends_or_idles() {
    let client = server().build();
    let (ann, bob) = (LoginSession::new(), LoginSession::new());
    log_in(&client, &ann, "ann").await;
    log_in(&client, &bob, "bob").await;
    let mut request = request(Method::GET, "http://a/");
    for (session, page) in [(&ann, "ann's page"), (&bob, "bob's page")] {
        session.attach(&mut request);
        assert_eq!(text(send(&client, &mut request).await), page);
    }
    request.reset();
    request.set_uri("http://a/").unwrap();
    assert_eq!(send(&client, &mut request).await.unwrap().status(), 401);

    assert_eq!((client.stats().connections_open, client.stats().connections_idle), (3, 3));
    drop(ann);
    assert_eq!(client.stats().connections_open, 2);
    tokio::time::sleep(secs(12)).await;
    assert_eq!(client.stats().connections_open, 0);

    log_in(&client, &bob, "bob").await;
    client.close_idle();
    assert_eq!(client.stats().connections_open, 0);
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_not_retired_in_the_middle_of_a_handshake() {
    let client = server().max_connection_age(secs(0)).build();
    log_in(&client, &LoginSession::new(), "ann").await;
}

#[tokio::test(start_paused = true)]
async fn a_challenge_during_an_upload_keeps_the_connection() {
    let (client, log) = piped(1024, async |mut peer| {
        peer.head().await?;
        peer.send(reply(401, "WWW-Authenticate: NTLM abc\r\n", "")).await?;
        peer.take(100_000).await?;
        peer.serve(|_| ok("stored")).await
    });
    let (client, ann) = (client.build(), LoginSession::new());
    let put = |value| {
        let call = client.put("http://a/").login_session(&ann).header("Authorization", value);
        call.body("x".repeat(100_000))
    };
    assert_eq!(put("NTLM hello").await.unwrap().status(), 401);
    assert_eq!((text(put("NTLM proof").await), log.connections()), ("stored".into(), 1));
}
