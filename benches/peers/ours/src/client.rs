//! The client: against the race's server, against a canned reply, and against our own server. The
//! twin of `fasthttp/client.go`.

#[path = "../../../client/setups.rs"]
mod setups;

use bytes::Bytes;
use common::counter::Counter;
use common::{Call, Error, GREETING};
use zerohttp::client::ClientBuilder;
use zerohttp::{Client, Request, Response, StatusCode, Uri};

use self::setups::Setup;
pub use self::setups::{canned, in_memory, over_tcp};

/// Against a server in another process.
pub async fn remote(client: ClientBuilder, url: &str) -> Setup {
    Setup { client, url: url.into(), body: GREETING }
}

/// Runs `calls` loops of a checked GET, each of which reuses one request and one response.
pub fn call(
    setup: impl Future<Output = Setup>,
    calls: usize,
    counter: Counter,
) -> Result<(), Error> {
    common::block_on(async {
        let Setup { client, url, body } = setup.await;
        let client = client.max_connections_per_origin(calls).user_agent("").build();
        let mut request = Request::new();
        request.set_uri(url)?;
        let new_call = || {
            let (client, mut request) = (client.clone(), request.clone());
            let mut response = Response::new();
            async move || {
                client.send(&mut request, &mut response).await?;
                check(&response, body.as_bytes())?;
                // A caller that never has to wait would keep the runtime's timers from running.
                tokio::task::coop::consume_budget().await;
                Ok(())
            }
        };
        counter.count_calls(calls, new_call).await
    })
}

/// Like [`call`], with a request that is built anew and a response that is returned each time.
pub fn build_and_call(call: Call, url: &str, calls: usize, counter: Counter) -> Result<(), Error> {
    let client = Client::builder().max_connections_per_origin(calls).user_agent("").build();
    let url: Uri = url.parse()?;
    common::block_on(counter.count_calls(calls, || {
        let (client, url) = (client.clone(), url.clone());
        async move || {
            let request = match call.upload {
                [] => client.get(&url),
                upload => client.post(&url).body(Bytes::from_static(upload)),
            };
            check(&request.await?, call.reply)
        }
    }))
}

fn check(response: &Response, body: &[u8]) -> Result<(), Error> {
    if response.status() != StatusCode::OK || response.body() != body {
        return Err(format!("wrong response: {response:?}").into());
    }
    Ok(())
}
