//! The multipart parser beside `multer`, on a form with one large file.
//!
//! Both get the body in 64 KiB pieces, as from a socket, and must report every byte of the file.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use criterion::{Criterion, Throughput};
use zerohttp::multipart::{Event, Limits, Parser};

const BOUNDARY: &str = "----WebKitFormBoundary7MA4YWxkTrZu0gW";
const FILE_LEN: usize = 16 << 20;
const PIECE: usize = 64 << 10;

/// A form whose file is noise, as photos and archives are. One piece repeats, so that it is in the
/// cache as a buffer that was just read into is.
fn form() -> Vec<Bytes> {
    let noise = std::iter::successors(Some(1_u64), |state| {
        Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
    });
    let head = "Content-Disposition: form-data; name=\"file\"; filename=\"a.zip\"";
    let piece: Bytes = noise.map(|state| (state >> 56) as u8).take(PIECE).collect();
    let mut pieces = vec![Bytes::from(format!("--{BOUNDARY}\r\n{head}\r\n\r\n"))];
    pieces.extend(std::iter::repeat_n(piece, FILE_LEN / PIECE));
    pieces.push(format!("\r\n--{BOUNDARY}--\r\n").into());
    pieces
}

fn with_zerohttp(pieces: &[Bytes]) -> usize {
    let content_type = format!("multipart/form-data; boundary={BOUNDARY}");
    let mut parser = Parser::new(content_type, Limits::new()).unwrap();
    let mut len = 0;
    for piece in pieces {
        let mut input = &piece[..];
        while let Some(event) = parser.next_event(&mut input).unwrap() {
            if let Event::Data(bytes) = event {
                len += black_box(bytes).len();
            }
        }
    }
    parser.finish().unwrap();
    len
}

fn with_multer(pieces: &[Bytes]) -> usize {
    // The stream pauses after each piece. From one that is always ready, multer would gather the
    // whole body before it began, which is far slower.
    let mut polls = pieces
        .iter()
        .flat_map(|piece| [Poll::Ready(Some(Ok::<_, Infallible>(piece.clone()))), Poll::Pending]);
    let stream = futures_util::stream::poll_fn(move |_| polls.next().unwrap_or(Poll::Ready(None)));
    let mut parse = pin!(async {
        let mut form = multer::Multipart::new(stream, BOUNDARY);
        let mut len = 0;
        while let Some(mut field) = form.next_field().await.unwrap() {
            while let Some(bytes) = field.chunk().await.unwrap() {
                len += black_box(bytes).len();
            }
        }
        len
    });
    loop {
        if let Poll::Ready(len) = parse.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return len;
        }
    }
}

fn large_file(criterion: &mut Criterion) {
    let pieces = form();
    let mut group = criterion.benchmark_group("multipart/16 MiB file");
    group.throughput(Throughput::Bytes(FILE_LEN as u64));
    group.bench_function("zerohttp", |b| b.iter(|| assert_eq!(with_zerohttp(&pieces), FILE_LEN)));
    group.bench_function("multer", |b| b.iter(|| assert_eq!(with_multer(&pieces), FILE_LEN)));
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    large_file(&mut criterion);
    criterion.final_summary();
}
