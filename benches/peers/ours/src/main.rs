//! The zerohttp contenders that are not among its examples. All use the default settings.
//!
//! A server takes `ADDR` last and prints the address it listens on. The others take `COUNTER`.

mod client;
mod memory;
mod servers;

use common::Error;
use common::counter::Counter;
use zerohttp::handlers::ReverseProxy;
use zerohttp::handlers::tower::ServiceHandler;
use zerohttp::push::Broadcast;
use zerohttp::server::Tls;
use zerohttp::{Client, Http2Settings, Server, State};

fn main() -> Result<(), Error> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["large-future", addr] => serve(Server::new(servers::large_future), addr),
        ["blocked", addr] => {
            serve(Server::new(servers::blocking).workers(common::BLOCKED_WORKERS), addr)
        }
        ["tls", cert, key, addr] => {
            serve(Server::new(servers::echo).tls(Tls::from_pem_files(cert, key)?), addr)
        }
        ["http2-tls", cert, key, addr] => {
            let server = Server::new(servers::echo).tls(Tls::from_pem_files(cert, key)?);
            serve(server.http2(Http2Settings::new()), addr)
        }
        ["proxy", url, addr] => serve(Server::new(ReverseProxy::new(url)?), addr),
        ["chat", addr] => {
            serve(Server::new(State::new(Broadcast::new()).handler(servers::chat)), addr)
        }
        ["api", addr] => serve(Server::new(servers::api()), addr),
        ["gzip", file, level, addr] => {
            serve(Server::new(servers::gzip(file, level.parse()?)?), addr)
        }
        ["axum", addr] => serve(Server::new(ServiceHandler::new(common::api::axum_app())), addr),
        ["memory-server", clients, requests, counter] => {
            memory::server(clients.parse()?, requests.parse()?, Counter::open(counter)?)
        }
        ["client", url, calls, counter] => client::call(
            client::remote(Client::builder(), url),
            calls.parse()?,
            Counter::open(counter)?,
        ),
        ["client-http2", url, calls, counter] => {
            let client = Client::builder().http2_prior_knowledge(Http2Settings::new());
            client::call(client::remote(client, url), calls.parse()?, Counter::open(counter)?)
        }
        ["client-http2-tls", cert, url, calls, counter] => {
            let client = Client::builder().add_roots_pem(std::fs::read(cert)?)?;
            let client = client.http2_prior_knowledge(Http2Settings::new());
            client::call(client::remote(client, url), calls.parse()?, Counter::open(counter)?)
        }
        ["client-builder", url, calls, counter] => {
            client::build_and_call(url, calls.parse()?, Counter::open(counter)?)
        }
        ["memory-client", counter] => client::call(client::canned(), 1, Counter::open(counter)?),
        ["memory-both", calls, counter] => {
            client::call(client::in_memory(), calls.parse()?, Counter::open(counter)?)
        }
        ["tcp-both", calls, counter] => {
            client::call(client::over_tcp(), calls.parse()?, Counter::open(counter)?)
        }
        _ => Err(format!("no contender takes the arguments {args:?}").into()),
    }
}

fn serve(server: Server, addr: &str) -> Result<(), Error> {
    let server = server.start(addr)?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
