//! reqwest and hyper-util's pool. Each parses its URL once and checks every response.

use bytes::Bytes;
use common::counter::Counter;
use common::{Call, Error, GREETING};
use http_body_util::{BodyExt, Empty};
use hyper::{StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

pub fn reqwest(
    client: reqwest::ClientBuilder,
    call: Call,
    url: &str,
    calls: usize,
    counter: Counter,
) -> Result<(), Error> {
    // reqwest sets TLS up even if it is never used. aws-lc-rs is the provider that zerohttp uses.
    rustls::crypto::aws_lc_rs::default_provider().install_default().map_err(|_| "two providers")?;
    let url: reqwest::Url = url.parse()?;
    let client =
        client.no_proxy().redirect(reqwest::redirect::Policy::none()).tcp_nodelay(true).build()?;
    common::block_on(counter.count_calls(calls, || {
        let (client, url) = (client.clone(), url.clone());
        async move || {
            let request = match call.upload {
                [] => client.get(url.clone()),
                upload => client.post(url.clone()).body(upload),
            };
            let response = request.send().await?;
            check(response.status(), &response.bytes().await?, call.reply)
        }
    }))
}

pub fn hyper_util(url: &str, calls: usize, counter: Counter) -> Result<(), Error> {
    let url: Uri = url.parse()?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client: Client<_, Empty<Bytes>> = Client::builder(TokioExecutor::new()).build(connector);
    common::block_on(counter.count_calls(calls, || {
        let (client, url) = (client.clone(), url.clone());
        async move || {
            let response = client.get(url.clone()).await?;
            check(
                response.status(),
                &response.into_body().collect().await?.to_bytes(),
                GREETING.as_bytes(),
            )
        }
    }))
}

fn check(status: StatusCode, body: &[u8], expected: &[u8]) -> Result<(), Error> {
    if status != StatusCode::OK || body != expected {
        return Err(format!("wrong response: {status} with {} bytes", body.len()).into());
    }
    Ok(())
}
