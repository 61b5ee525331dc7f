//! The cases over HTTP/2, with our own client, which is measured too.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use tokio::io::AsyncReadExt;
use zerohttp::{Client, Http2Settings, Method, Request, Response};

use crate::resident;
use crate::sockets::{PIECE, Running};

/// In a process of its own, so that its peak is that of these calls.
pub fn both_ways(len: u64) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (server, id) = (Running::start()?, std::process::id());
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new()).build();
    let url = |target: &str| format!("http://{}{target}", server.addr);
    runtime.block_on(async {
        client.get(url("/")).await?;
        let before = resident(id, "VmRSS")?;
        let (mut request, mut response) = (Request::new(), Response::new());

        request.set_method(Method::POST).set_uri(url("/upload")).map_err(io::Error::other)?;
        request.set_body_reader(tokio::io::repeat(b'x').take(len), Some(len));
        client.send(&mut request, &mut response).await?;
        assert_eq!(response.body(), format!("got {len}\n").as_bytes());

        let mut request = Request::new();
        let target = format!("/download?pieces={}", len / PIECE as u64);
        request.set_uri(url(&target)).map_err(io::Error::other)?;
        let mut download = client.send_streaming(&mut request, &mut response).await?;
        assert_eq!(tokio::io::copy_buf(&mut download, &mut tokio::io::sink()).await?, len);

        let (theirs, ours) = (server.growth("VmHWM")?, resident(id, "VmHWM")? - before);
        let (mib, theirs, ours) = (len >> 20, theirs >> 10, ours >> 10);
        println!(
            "{mib} MiB each way over HTTP/2: {theirs} KiB at the peak, and {ours} in the client"
        );
        Ok(())
    })
}

/// Connections whose HPACK tables are empty: their requests index nothing, and nor may the server.
pub fn idle(count: usize) -> io::Result<()> {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const NO_TABLE: &[u8] = b"\0\0\x06\x04\0\0\0\0\0\0\x01\0\0\0\0";
    const ACK: &[u8] = b"\0\0\0\x04\x01\0\0\0\0";
    const GET: &[u8] = b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";

    let server = Running::start()?;
    let open = |_| {
        let mut client = TcpStream::connect(&server.addr)?;
        client.write_all(&[PREFACE, NO_TABLE, ACK, GET].concat())?;
        let mut answer: Vec<u8> = Vec::new();
        while !answer.windows(7).any(|it| it == b"worker ") {
            let mut piece = [0; 512];
            match client.read(&mut piece)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => answer.extend(&piece[..len]),
            }
        }
        Ok(client)
    };
    let _clients: Vec<_> = (0..count).map(open).collect::<io::Result<_>>()?;
    let each = server.growth("VmRSS")? / count as u64;
    println!("{count} idle HTTP/2 connections with empty tables: {each} bytes each");
    Ok(())
}
