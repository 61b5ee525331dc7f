//! Drives the parser as a connection would: on every scan, and with reads that end anywhere.

mod properties;
mod requests;
mod responses;
mod trailers;

use std::fmt::Debug;

use http::{Method, Version};

use super::lines::Parsed;
use super::request::RequestJob;
use super::response::ResponseJob;
use super::*;
use crate::wire::testing::{AnyScan, latin1};
use crate::wire::{Field, Framing, ProtocolError, Span, Strictness};

/// One of the three parsers.
trait Entry: Copy {
    type Parser: Default;
    type Head: Debug + PartialEq;

    fn is_fresh(parser: &Self::Parser) -> bool;

    fn call(self, call: Call<'_, Self::Parser>) -> Parsed<Self::Head>;
}

struct Call<'a, P> {
    scan: AnyScan,
    parser: &'a mut P,
    input: &'a mut [u8],
    fields: &'a mut Vec<Field>,
    limits: HeadLimits,
}

#[derive(Clone, Copy)]
struct Request;

impl Entry for Request {
    type Parser = RequestParser;
    type Head = RequestHead;

    fn is_fresh(parser: &RequestParser) -> bool {
        parser.cursor.is_fresh()
    }

    fn call(
        self,
        Call { scan, parser, input, fields, limits }: Call<'_, Self::Parser>,
    ) -> Parsed<RequestHead> {
        scan.run(RequestJob { parser, input, fields, limits })
    }
}

#[derive(Clone, Copy)]
struct ResponseTo<'a>(&'a Method);

impl Entry for ResponseTo<'_> {
    type Parser = ResponseParser;
    type Head = ResponseHead;

    fn is_fresh(parser: &ResponseParser) -> bool {
        parser.cursor.is_fresh()
    }

    fn call(
        self,
        Call { scan, parser, input, fields, limits }: Call<'_, Self::Parser>,
    ) -> Parsed<ResponseHead> {
        scan.run(ResponseJob { parser, input, fields, limits, request_method: self.0 })
    }
}

#[derive(Clone, Copy)]
struct Trailers(Strictness);

impl Entry for Trailers {
    type Parser = TrailerParser;
    type Head = usize;

    fn is_fresh(parser: &TrailerParser) -> bool {
        parser.cursor.is_fresh()
    }

    fn call(
        self,
        Call { parser, input, fields, limits, .. }: Call<'_, Self::Parser>,
    ) -> Parsed<usize> {
        parser.parse(input, fields, limits, self.0)
    }
}

/// A head, and its fields as `name=value`.
type Outcome<E> = Parsed<(<E as Entry>::Head, Vec<String>)>;

/// Parses `wire` as it would arrive in reads that end at `cuts`, and then at its end.
fn parse_cut<E: Entry>(
    entry: E,
    scan: AnyScan,
    wire: &mut [u8],
    limits: HeadLimits,
    cuts: impl IntoIterator<Item = usize>,
) -> Outcome<E> {
    let mut parser = E::Parser::default();
    // As after an earlier head: stale, and with the room that the fast path needs.
    let mut fields = vec![Field::default(); 200];
    for cut in cuts.into_iter().chain([wire.len()]) {
        let input = &mut wire[..cut];
        let parsed =
            entry.call(Call { scan, parser: &mut parser, input, fields: &mut fields, limits });
        assert!(matches!(parsed, Ok(None)) || E::is_fresh(&parser));
        if let Some(head) = parsed? {
            let text = |span: Span| latin1(span.of(wire));
            let fields = fields.iter().map(|f| format!("{}={}", text(f.name), text(f.value)));
            return Ok(Some((head, fields.collect())));
        }
    }
    Ok(None)
}

/// Parses `wire` byte by byte, which keeps it off the fast path. Checks that every scan agrees on
/// the whole of it, and the best scan on two reads that meet at each of `cuts`.
fn parse_with<E: Entry>(
    entry: E,
    wire: &[u8],
    limits: HeadLimits,
    cuts: impl IntoIterator<Item = usize>,
) -> Outcome<E> {
    let expected = parse_cut(entry, AnyScan::Best, &mut wire.to_vec(), limits, 0..wire.len());
    let whole = AnyScan::ALL.map(|scan| (scan, None));
    for (scan, cut) in whole.into_iter().chain(cuts.into_iter().map(|at| (AnyScan::Best, Some(at))))
    {
        let outcome = parse_cut(entry, scan, &mut wire.to_vec(), limits, cut);
        assert_eq!(outcome, expected, "{:?} on {scan:?}, cut at {cut:?}", latin1(wire));
    }
    expected
}

/// Parses `wire` under the default limits, cut at every offset and with a next message behind it.
fn parse<E: Entry>(entry: E, wire: impl AsRef<[u8]>) -> Outcome<E> {
    let (wire, limits) = (wire.as_ref(), HeadLimits::default());
    let outcome = parse_with(entry, wire, limits, 0..=wire.len());
    if !matches!(outcome, Ok(None)) {
        let pipelined = [wire, b"Next: \0\r\n\r\n", &[b'x'; 64]].concat();
        assert_eq!(parse_with(entry, &pipelined, limits, None), outcome, "{:?}", latin1(wire));
    }
    outcome
}

/// Like [`parse`], for a head that has to be whole and sound.
#[track_caller]
fn accept<E: Entry>(entry: E, wire: impl AsRef<[u8]>) -> (E::Head, Vec<String>) {
    match parse(entry, &wire) {
        Ok(Some(parsed)) => parsed,
        other => panic!("{:?} gave {other:?}", latin1(wire.as_ref())),
    }
}
