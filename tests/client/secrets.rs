//! What is printed of a client and its errors.

use std::error::Error as _;

use zerohttp::client::{BalancedClient, CookieJar, PipelineClient, Proxy};
use zerohttp::{Client, Cookie, Method, Response};

use crate::support::*;

const URL: &str = "http://me:hunter2@a.test/hunter2?token=hunter2";

#[track_caller]
fn assert_discreet(shown: &str) {
    // The second is `me:hunter2` in Base64, and the third is its bytes as a list.
    for secret in ["hunter2", "bWU6aHVudGVy", "104, 117, 110"] {
        assert!(!shown.contains(secret), "{shown}");
    }
}

#[tokio::test]
async fn no_type_shows_a_secret() {
    let jar = CookieJar::new();
    jar.insert(&URL.parse().unwrap(), &Cookie::new("id", "hunter2"));
    let builder = || {
        let (builder, _) = answering(|_| reply(403, "Set-Cookie: id=hunter2\r\n", "hunter2"));
        let builder = builder.proxy(Proxy::all("http://me:hunter2@proxy.test").unwrap());
        let builder = builder.base_url("http://me:hunter2@a.test/hunter2").unwrap();
        builder.cookie_jar(jar.clone()).default_header("X-Api-Key", "hunter2")
    };
    let host = builder().build_host("a.test").unwrap();
    let socks = Proxy::all("socks5://me:hunter2@proxy.test").unwrap();
    let call = host.post(URL).bearer_auth("hunter2").form([("password", "hunter2")]);
    let exchange = host.open(&request(Method::GET, URL)).await.unwrap();
    let pipeline = PipelineClient::builder(host.clone());
    assert_discreet(&format!("{:?}", (builder(), builder().build(), &host, &jar, socks, &call)));
    assert_discreet(&format!("{:?}", (&exchange, &pipeline, pipeline.clone().build())));
    assert_discreet(&format!("{:?}", BalancedClient::new([host.clone()])));
    assert_discreet(&format!("{:?}", exchange.response(&mut Response::new()).await));
    assert_discreet(&format!("{:?}", call.await.unwrap().error_for_status()));
}

#[tokio::test]
async fn no_error_shows_a_secret() {
    let redirected = |to: &str| closing_after(reply(302, &format!("Location: {to}\r\n"), ""));
    let client = closing_after("hunter2\r\n\r\n").build();
    let errors = [
        client.get(URL).await.unwrap_err(),
        client.get(URL).header("X-Key", "hunter2\n.").await.unwrap_err(),
        client.get("me:hunter2@a.test").await.unwrap_err(),
        client.get("http://me:hunter2/@a.test").await.unwrap_err(),
        client.get("/hunter2?hunter2").await.unwrap_err(),
        client.get("hunter2/a").await.unwrap_err(),
        client.get("http://a.test&token=hunter2 x").await.unwrap_err(),
        redirected(URL).build().get(URL).await.unwrap_err(),
        redirected("http://me:hunter2@a:b/?hunter2").build().get(URL).await.unwrap_err(),
        Client::builder().base_url(URL).unwrap_err(),
        Client::builder().build_host(URL).unwrap_err(),
        Proxy::all("ftp://me:hunter2@proxy.test").unwrap_err(),
        Proxy::all("http://hunter2/a:b@proxy.test:port").unwrap_err(),
        Client::builder().build_host("http://me:a@hunter2/b@proxy.test").unwrap_err(),
        Proxy::all("http://me:a@hunter2:b/c@proxy.test:port").unwrap_err(),
    ];
    for error in errors {
        assert_discreet(&format!("{error} {error:?} {:?}", error.source()));
    }
}
