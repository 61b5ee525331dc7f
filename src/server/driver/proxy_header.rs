//! Reading a PROXY header off a connection.

use std::io;

use tokio::io::AsyncReadExt;

use crate::transport::{Stream, sys};
use crate::wire::{ProxyStep, Relayed};

/// Reads the header and not a byte more, so that HTTP or TLS finds the stream at its start.
pub(super) async fn read_header(stream: &mut Stream) -> io::Result<Option<Relayed>> {
    let mut header = Vec::with_capacity(128);
    loop {
        let step = ProxyStep::parse(&header);
        let wanted = match step.map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))? {
            ProxyStep::Header { relayed, .. } => return Ok(relayed),
            ProxyStep::NeedMore(1) if header.starts_with(b"P") => rest_of_line(stream).unwrap_or(1),
            ProxyStep::NeedMore(wanted) => wanted,
        };
        if (&mut *stream).take(wanted as u64).read_buf(&mut header).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// How many of the bytes in the kernel belong to the current line. Knowing it spares reading a
/// text header byte by byte.
fn rest_of_line(stream: &Stream) -> Option<usize> {
    let mut room = [0; 128];
    let len = sys::peek(&*stream.socket()?, &mut room).ok()?;
    memchr::memchr(b'\n', &room[..len]).map(|end| end + 1)
}
