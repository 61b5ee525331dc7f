//! The smallest server: `hello [ADDR]`.

use zerohttp::{RequestCtx, Server};

async fn hello(ctx: &mut RequestCtx) {
    let name = ctx.request.query("name").unwrap_or("world");
    write!(ctx.response, "Hello, {name}!");
}

fn main() -> std::io::Result<()> {
    let addr = std::env::args_os().nth(1).unwrap_or_else(|| "127.0.0.1:8080".into());
    let server = Server::new(hello).start(&*addr.to_string_lossy()).unwrap_or_else(|error| {
        eprintln!("hello: {error}");
        std::process::exit(1)
    });
    println!("listening on http://{}", server.local_addr());
    server.wait()
}
