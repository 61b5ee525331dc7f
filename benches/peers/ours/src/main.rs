//! The zerohttp contenders that are not among its examples. All use the default settings.
//!
//! A server takes `ADDR` last and prints the address it listens on. The others time themselves.

mod memory;

use std::hint::black_box;

use common::timed::Stopwatch;
use common::{Error, GREETING};
use zerohttp::{RequestCtx, Server};

fn main() -> Result<(), Error> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["large-future", addr] => serve(Server::new(large_future), addr),
        ["memory-server", clients, requests, warm_up, seconds] => {
            memory::server(clients.parse()?, requests.parse()?, Stopwatch::parse(warm_up, seconds)?)
        }
        _ => Err(format!("no contender takes the arguments {args:?}").into()),
    }
}

fn serve(server: Server, addr: &str) -> Result<(), Error> {
    let server = server.start(addr)?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}

/// Holds 16 KiB across a real suspension, so that the compiler has to keep it in the future.
async fn large_future(ctx: &mut RequestCtx) {
    let mut scratch = [1u8; 16 * 1024];
    black_box(&mut scratch);
    tokio::task::yield_now().await;
    black_box(&scratch);
    ctx.response.set_content_type("text/plain").set_body(GREETING);
}
