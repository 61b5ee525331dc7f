//! The cases that go over loopback: the server, and a blocking client for each.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::broadcast;
use zerohttp::{RequestCtx, Result, Server, streaming};

use crate::resident;

pub const PIECE: usize = 64 * 1024;

pub fn serve() -> io::Result<()> {
    let (workers, news) = (AtomicUsize::new(0), broadcast::Sender::new(16));
    let server = Server::per_worker(move || {
        let (worker, news) = (workers.fetch_add(1, Ordering::Relaxed), news.clone());
        streaming(async move |ctx: &mut RequestCtx| answer(ctx, worker, &news).await)
    });
    #[cfg(feature = "http2")]
    let server = server.http2(zerohttp::Http2Settings::new());
    let server = server.workers(2).max_body_size(u64::MAX).start("127.0.0.1:0")?;
    println!("{}", server.local_addr());
    server.wait()
}

async fn answer(ctx: &mut RequestCtx, worker: usize, news: &broadcast::Sender<u32>) -> Result {
    match ctx.request.path() {
        "/upload" => {
            let (mut body, mut len) = (ctx.body_reader(), 0);
            while let Some(chunk) = body.chunk().await? {
                len += chunk.len();
            }
            writeln!(ctx.response, "got {len}");
        }
        "/download" => {
            let pieces: usize = ctx.request.query("pieces").unwrap_or_default().parse().unwrap();
            let mut body = ctx.stream().await?;
            for _ in 0..pieces {
                body.write_all(&[b'x'; PIECE]).await?;
            }
        }
        "/events" => {
            let mut news = news.subscribe();
            ctx.response.set_content_type("text/event-stream");
            ctx.detach(async move |reply| {
                let mut body = reply.stream().await?;
                body.write_all(b": open\n\n").await?;
                while let Ok(number) = news.recv().await {
                    write!(body, "data: {number}\n\n").await?;
                }
                Ok(())
            });
        }
        "/announce" => writeln!(ctx.response, "told {}", news.send(7).unwrap_or(0)),
        _ => writeln!(ctx.response, "worker {worker}"),
    }
    Ok(())
}

pub fn upload(len: usize) -> io::Result<()> {
    let server = Running::start()?;
    let head = format!("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: {len}\r\n\r\n");
    let mut client = server.send(&head)?;
    for _ in 0..len / PIECE {
        client.write_all(&[b'x'; PIECE])?;
    }
    assert_eq!(line_after(&client, "got ")?, len.to_string());
    println!("{} MiB uploaded: {} KiB at the peak", len >> 20, server.growth("VmHWM")? >> 10);
    Ok(())
}

pub fn download(len: usize) -> io::Result<()> {
    let server = Running::start()?;
    let target = format!("/download?pieces={}", len / PIECE);
    let head = format!("GET {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    let received = io::copy(&mut server.send(&head)?, &mut io::sink())?;
    assert!(received > len as u64, "only {received} bytes came");
    println!("{} MiB streamed: {} KiB at the peak", len >> 20, server.growth("VmHWM")? >> 10);
    Ok(())
}

/// Connections that were all in the middle of a request at once, when the pools have shrunk again.
pub fn idle_after_a_burst(count: usize) -> io::Result<()> {
    let server = Running::start()?;
    let begin = |_| server.send("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nh");
    let clients: Vec<_> = (0..count).map(begin).collect::<io::Result<_>>()?;
    std::thread::sleep(Duration::from_secs(1));
    let busy = server.growth("VmRSS")? / count as u64;

    for mut client in &clients {
        client.write_all(b"i")?;
        assert_eq!(line_after(client, "got ")?, "2");
    }
    std::thread::sleep(Duration::from_secs(5));
    let idle = server.growth("VmRSS")? / count as u64;
    println!("{count} requests at once: {busy} bytes each, and {idle} once they are idle");
    Ok(())
}

pub fn event_streams(count: usize) -> io::Result<()> {
    let server = Running::start()?;
    let open = |_| server.get("/events").and_then(|it| line_after(&it, ": open").and(Ok(it)));
    let clients: Vec<_> = (0..count).map(open).collect::<io::Result<_>>()?;
    let waiting = server.growth("VmRSS")? / count as u64;

    assert_eq!(line_after(&server.get("/announce")?, "told ")?, count.to_string());
    for client in &clients {
        assert_eq!(line_after(client, "data: ")?, "7");
    }
    let told = server.growth("VmRSS")? / count as u64;
    println!("{count} waiting event streams: {waiting} bytes each, and {told} after an event");
    Ok(())
}

/// How the kernel deals connections out to two workers.
pub fn spread(count: usize) -> io::Result<()> {
    let (server, mut served) = (Running::start()?, [0; 2]);
    let clients = (0..count).map(|_| {
        let client = server.get("/")?;
        served[usize::from(line_after(&client, "worker ")? == "1")] += 1;
        Ok(client)
    });
    drop(clients.collect::<io::Result<Vec<_>>>()?);
    println!("{count} connections on two workers: {} and {}", served[0], served[1]);
    Ok(())
}

/// A server's process, which ends when this is dropped.
pub struct Running {
    process: Child,
    pub addr: String,
    at_rest: u64,
}

impl Running {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = command.arg("serve").stdout(Stdio::piped()).spawn()?;
        let addr = line_after(process.stdout.take().expect("it is piped"), "")?;
        let mut server = Self { process, addr, at_rest: 0 };
        line_after(&server.get("/")?, "worker ")?;
        server.at_rest = server.growth("VmRSS")?;
        Ok(server)
    }

    fn get(&self, target: &str) -> io::Result<TcpStream> {
        self.send(&format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n"))
    }

    fn send(&self, head: &str) -> io::Result<TcpStream> {
        let mut client = TcpStream::connect(&self.addr)?;
        client.write_all(head.as_bytes())?;
        Ok(client)
    }

    pub fn growth(&self, key: &str) -> io::Result<u64> {
        Ok(resident(self.process.id(), key)?.saturating_sub(self.at_rest))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Reads up to the first line that starts with `prefix`, and returns the rest of that line.
fn line_after(input: impl Read, prefix: &str) -> io::Result<String> {
    for line in BufReader::new(input).lines() {
        if let Some(rest) = line?.strip_prefix(prefix) {
            return Ok(rest.to_owned());
        }
    }
    Err(io::Error::other(format!("no line starts with {prefix:?}")))
}
