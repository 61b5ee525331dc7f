//! The zerohttp contenders that are not among its examples. All use the default settings.
//!
//! A server takes `ADDR` last and prints the address it listens on. The others take `COUNTER`.

mod client;
mod memory;
mod servers;

use common::counter::Counter;
use common::{Call, Error};
use zerohttp::coding::Level;
use zerohttp::handlers::tower::ServiceHandler;
use zerohttp::handlers::{AccessLog, Files, LogFormat, RequestTimes, ReverseProxy};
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
        ["http2-tls", cert, key, addr] => serve_tls(Server::new(servers::echo), cert, key, addr),
        ["files", root, addr] => serve(Server::new(Files::new(root)?), addr),
        ["files-tls", root, cert, key, addr] => {
            serve_tls(Server::new(Files::new(root)?), cert, key, addr)
        }
        ["proxy-tls", url, cert, key, addr] => {
            serve_tls(Server::new(ReverseProxy::new(url)?), cert, key, addr)
        }
        ["proxy", url, addr] => serve(Server::new(ReverseProxy::new(url)?), addr),
        ["chat", addr] => {
            serve(Server::new(State::new(Broadcast::new()).handler(servers::chat)), addr)
        }
        ["api", addr] => serve(Server::new(servers::api()), addr),
        ["gzip", file, level, addr] => {
            let compress = servers::compress(common::read(file)?);
            serve(Server::new(compress.level(Level::Exact(level.parse()?))), addr)
        }
        ["compress", file, addr] => {
            serve(Server::new(servers::compress(common::read(file)?)), addr)
        }
        ["app", addr] => serve(Server::new(servers::app()).http2(Http2Settings::new()), addr),
        ["stack", cert, key, addr] => {
            let log = AccessLog::new(std::io::sink(), LogFormat::Json)?;
            let times = RequestTimes::new();
            let server = Server::new(servers::stack());
            serve_tls(server.on_complete(times.hook()).on_complete(log.hook()), cert, key, addr)
        }
        ["axum-app", addr] => {
            serve(Server::new(ServiceHandler::new(common::app::axum_app())), addr)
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
            client::build_and_call(Call::GREETING, url, calls.parse()?, Counter::open(counter)?)
        }
        ["client-builder", upload, reply, url, calls, counter] => {
            let call = Call::read(upload, reply)?;
            client::build_and_call(call, url, calls.parse()?, Counter::open(counter)?)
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

/// On whichever of the two protocols the client asks for.
fn serve_tls(server: Server, cert: &str, key: &str, addr: &str) -> Result<(), Error> {
    serve(server.tls(Tls::from_pem_files(cert, key)?).http2(Http2Settings::new()), addr)
}

fn serve(server: Server, addr: &str) -> Result<(), Error> {
    let server = server.start(addr)?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
