//! The Rust rivals and the floor, each with its best settings and, outside [`blocked`], one worker.
//!
//! A server takes `ADDR` last and prints the address it listens on. A client takes `COUNTER`.

mod actix;
mod blocked;
mod clients;
mod floor;
mod hyper;
mod may;
mod stack;
mod websocket;
mod xitca;

use std::net::{SocketAddr, TcpListener};

use common::counter::Counter;
use common::{Call, Error, api, app};
use reqwest::{Certificate, Client};
use socket2::{Domain, Socket, Type};
use tower_http::CompressionLevel;

/// The most that Linux allows by default, and so what Go asks for.
const BACKLOG: i32 = 4096;

fn main() -> Result<(), Error> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["floor", reply, addr] => floor::serve(reply, None, listen(addr)?),
        ["floor", reply, len, addr] => floor::serve(reply, Some(len.parse()?), listen(addr)?),
        ["hyper", depth, addr] => hyper::echo(depth.parse()?, listen(addr)?),
        ["hyper-tls", cert, key, addr] => hyper::tls(cert, key, listen(addr)?),
        ["hyper-http2", addr] => hyper::http2(listen(addr)?),
        ["hyper-http2-tls", cert, key, addr] => hyper::http2_tls(cert, key, listen(addr)?),
        ["axum", depth, addr] => hyper::axum(api::axum_app(), depth.parse()?, listen(addr)?),
        ["axum-app", depth, addr] => hyper::axum(app::axum_app(), depth.parse()?, listen(addr)?),
        ["axum-app-http2", addr] => hyper::axum_http2(app::axum_app(), listen(addr)?),
        ["axum-stack", cert, key, addr] => stack::serve(cert, key, listen(addr)?),
        ["axum-blocked", warns, addr] => blocked::axum(warns.parse()?, listen(addr)?),
        ["tower-http", file, level, addr] => {
            hyper::compress(file, CompressionLevel::Precise(level.parse()?), listen(addr)?)
        }
        ["tower-http", file, addr] => {
            hyper::compress(file, CompressionLevel::Default, listen(addr)?)
        }
        ["tungstenite", addr] => websocket::tungstenite(websocket::READ_BUFFER, listen(addr)?),
        ["tungstenite-large", addr] => websocket::tungstenite(128 * 1024, listen(addr)?),
        ["fastwebsockets", addr] => websocket::fastwebsockets(listen(addr)?),
        ["axum-chat", gathers, addr] => websocket::axum_chat(gathers.parse()?, listen(addr)?),
        ["actix-web", addr] => actix::echo(listen(addr)?),
        ["actix-web-api", addr] => actix::api(listen(addr)?),
        ["xitca-web", addr] => xitca::echo(listen(addr)?),
        ["may_minihttp", addr] => may::echo(addr),
        ["reqwest", url, calls, counter] => clients::reqwest(
            Client::builder(),
            Call::GREETING,
            url,
            calls.parse()?,
            Counter::open(counter)?,
        ),
        ["reqwest", upload, reply, url, calls, counter] => {
            let call = Call::read(upload, reply)?;
            clients::reqwest(Client::builder(), call, url, calls.parse()?, Counter::open(counter)?)
        }
        ["reqwest-http2", url, calls, counter] => {
            let client = Client::builder().http2_prior_knowledge();
            clients::reqwest(client, Call::GREETING, url, calls.parse()?, Counter::open(counter)?)
        }
        ["reqwest-http2-tls", cert, url, calls, counter] => {
            let client = Client::builder().http2_prior_knowledge();
            let client = client.tls_certs_only([Certificate::from_pem(&std::fs::read(cert)?)?]);
            clients::reqwest(client, Call::GREETING, url, calls.parse()?, Counter::open(counter)?)
        }
        ["hyper-util", url, calls, counter] => {
            clients::hyper_util(url, calls.parse()?, Counter::open(counter)?)
        }
        _ => Err(format!("no rival takes the arguments {args:?}").into()),
    }
}

/// Binds a non-blocking listener whose connections inherit `TCP_NODELAY`, and announces it.
fn listen(addr: &str) -> Result<TcpListener, Error> {
    let addr: SocketAddr = addr.parse()?;
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&addr.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    println!("listening on {}", listener.local_addr()?);
    Ok(listener)
}
