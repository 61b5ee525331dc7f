//! may_minihttp. It refuses heads of more than 16 fields, so the browser's head has exactly 16.

use std::io::{self, BufRead};
use std::os::fd::BorrowedFd;

use common::{Error, GREETING};
use may_minihttp::{HttpService, HttpServiceFactory, Request, Response};
use socket2::SockRef;

pub fn echo(addr: &str) -> Result<(), Error> {
    may::config().set_workers(1);
    let server = Echo.start(addr)?;
    tune_listener()?;
    server.join().map_err(|_| "may_minihttp panicked".into())
}

/// Gives the listener the options that the other rivals' have, and announces it.
///
/// may_minihttp binds its own and never hands it out, so it is found among the open descriptors.
fn tune_listener() -> Result<(), Error> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_string_lossy().parse()?;
        // SAFETY: `fd` is listed as open, and nothing closes descriptors before a client comes.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let socket = SockRef::from(&fd);
        if socket.is_listener().unwrap_or(false) {
            socket.set_tcp_nodelay(true)?;
            socket.listen(crate::BACKLOG)?;
            let addr = socket.local_addr()?.as_socket().ok_or("the listener is not TCP")?;
            println!("listening on {addr}");
            return Ok(());
        }
    }
    Err("may_minihttp opened no listener".into())
}

struct Echo;

impl HttpServiceFactory for Echo {
    type Service = Self;

    fn new_service(&self, _id: usize) -> Self {
        Self
    }
}

impl HttpService for Echo {
    fn call(&mut self, request: Request, response: &mut Response) -> io::Result<()> {
        if request.method() == "GET" && request.path() == "/plaintext" {
            response.header("Content-Type: text/plain").body(GREETING);
            return Ok(());
        }
        let mut body = request.body();
        loop {
            let chunk = body.fill_buf()?;
            if chunk.is_empty() {
                return Ok(());
            }
            response.body_mut().extend_from_slice(chunk);
            let len = chunk.len();
            body.consume(len);
        }
    }
}
