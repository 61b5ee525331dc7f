//! PROXY headers: the same at any cuts, never a byte too many, and only what the header spells out.

#![no_main]

use std::net::{IpAddr, SocketAddr};

use zerohttp::internals::{ProxyStep, Relayed};
use zerohttp_fuzz::Case;

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(case) = Case::new(data) else { return };
    let whole = ProxyStep::parse(case.bytes);
    for end in case.cuts.ends(case.bytes.len()) {
        match (ProxyStep::parse(&case.bytes[..end]), whole) {
            (Ok(ProxyStep::NeedMore(more)), Ok(ProxyStep::Header { len, .. })) => {
                assert!((end + 1..=len).contains(&(end + more)), "it asks for what follows");
            }
            (Ok(ProxyStep::NeedMore(more)), _) => assert!(more > 0 && end + more <= 16 + 65_535),
            (verdict, _) => assert_eq!(verdict, whole),
        }
    }
    if let Ok(ProxyStep::Header { len, relayed }) = whole {
        check(&case.bytes[..len], relayed);
        relayed.into_iter().for_each(there_and_back);
    }
});

fn check(header: &[u8], relayed: Option<Relayed>) {
    if let Some(rest) = header.strip_prefix(SIGNATURE) {
        assert_eq!(rest.len(), 4 + usize::from(rest[2]) * 256 + usize::from(rest[3]));
        assert_eq!(relayed.is_some(), matches!(rest, [0x21, 0x11 | 0x21, ..]));
        return assert!(relayed.is_none_or(|it| rest[4..].starts_with(&binary_ends(it))));
    }
    assert!(header.len() <= 107);
    let line = String::from_utf8_lossy(header.strip_suffix(b"\r\n").unwrap());
    match (&line.split(' ').collect::<Vec<_>>()[..], relayed) {
        (["PROXY", "UNKNOWN", ..], None) => assert!(!line.contains('\n')),
        (["PROXY", family, from, to, from_port, to_port], Some(it)) => {
            for (ip, port, end) in [(from, from_port, it.source), (to, to_port, it.destination)] {
                assert_eq!((ip.parse(), *port), (Ok(end.ip()), &*end.port().to_string()));
                assert_eq!(*family, text_family(end));
            }
        }
        other => panic!("accepted {other:?}"),
    }
}

fn there_and_back(relayed: Relayed) {
    let Relayed { source: from, destination: to } = relayed;
    let (family, ends) = (text_family(from), binary_ends(relayed));
    let text =
        format!("PROXY {family} {} {} {} {}\r\n", from.ip(), to.ip(), from.port(), to.port());
    let prefix = [0x21, if from.is_ipv4() { 0x11 } else { 0x21 }, 0, ends.len() as u8];
    for header in [text.into_bytes(), [SIGNATURE, &prefix, &ends].concat()] {
        let expected = ProxyStep::Header { len: header.len(), relayed: Some(relayed) };
        assert_eq!(ProxyStep::parse(&header), Ok(expected));
    }
}

fn text_family(end: SocketAddr) -> &'static str {
    if end.is_ipv4() { "TCP4" } else { "TCP6" }
}

fn binary_ends(Relayed { source, destination }: Relayed) -> Vec<u8> {
    let ip = |end: SocketAddr| match end.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let port = |end: SocketAddr| end.port().to_be_bytes().to_vec();
    [ip(source), ip(destination), port(source), port(destination)].concat()
}
