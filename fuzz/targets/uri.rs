//! URIs and args: against plain definitions, there and back again, and always safe to send.
//!
//! The input is a URL, and then one line for each edit to it.

#![no_main]

use zerohttp::{Args, Uri};
use zerohttp_fuzz::{oracle, within_memory};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut lines = data.split(|&byte| byte == b'\n').take(5);
    let url = lines.next().unwrap_or_default();
    check_args(url);

    let mut uri: Uri = "http://user:secret@base.test/a/b?c#d".parse().unwrap();
    edit(&mut uri, b'=', url);
    for line in lines {
        let Some((&kind, operand)) = line.split_first() else { continue };
        edit(&mut uri, kind, operand);
    }
});

fn edit(uri: &mut Uri, kind: u8, operand: &[u8]) {
    let (before, text) = (uri.clone(), String::from_utf8_lossy(operand));
    let edited = match kind {
        b'=' => uri.set(operand),
        b'h' => uri.set_host(&text),
        b's' => uri.set_scheme(&text),
        b'p' | b'P' | b'q' | b'a' | b'#' => {
            match kind {
                b'p' => uri.set_path(operand),
                b'P' => uri.set_raw_path(operand),
                b'q' => uri.set_raw_query(operand),
                b'a' => uri.append_query(&text, operand),
                _ => uri.set_fragment(Some(&text)),
            }
            assert_eq!(uri.authority(), before.authority());
            Ok(())
        }
        _ => uri.resolve(operand),
    };
    match edited {
        Ok(()) => check(uri),
        Err(_) => assert_eq!(*uri, before, "a failed edit changed something"),
    }
}

fn check(uri: &Uri) {
    assert!(uri.target().iter().all(u8::is_ascii_graphic));
    assert!(uri.authority().unwrap_or_default().bytes().all(|byte| byte.is_ascii_graphic()));
    assert!(!uri.authority().unwrap_or_default().contains(['/', '\\', '?', '#', '@']));
    if !uri.target().starts_with(b"/") {
        return assert_eq!(uri.target(), b"*");
    }

    let again: Uri = uri.to_string().parse().expect("its own text does not parse");
    // Without an authority, `/.` keeps a leading `//` from being read as one.
    let needs_guard = uri.authority().is_none() && matches!(uri.target(), [_, b'/' | b'\\', ..]);
    let guard: &[u8] = if needs_guard { b"/." } else { b"" };
    assert_eq!(again.authority(), uri.authority());
    assert_eq!(again.target(), [guard, uri.target()].concat());
    assert_eq!(again.fragment(), uri.fragment());

    let segments = oracle::segments(uri.raw_path());
    assert!(uri.segments_bytes().eq(&segments));
    let path = uri.path().strip_prefix('/').expect("a path starts with a slash");
    let names: Vec<_> = path.split_terminator('/').collect();
    assert!(names.iter().all(|name| !matches!(*name, "" | "." | "..")));
    assert_eq!(names.len(), segments.len());

    assert!(uri.args().iter_bytes().map(owned).eq(pairs(uri.raw_query().unwrap_or_default())));
    for (name, _) in uri.args().iter().take(8) {
        assert_eq!(uri.query(name), uri.args().get(name));
    }
}

fn check_args(encoded: &[u8]) {
    let mut args = Args::new();
    within_memory(1024 + 64 * encoded.len(), || args.parse(encoded));
    assert!(args.iter_bytes().map(owned).eq(pairs(encoded)));
    assert_eq!(Args::from(args.to_string().as_str()), args);

    let Some(name) = args.iter().next().map(|(name, _)| name.to_owned()) else { return };
    let others = args.iter().filter(|(other, _)| *other != name).count();
    args.set(&name, encoded).sort();
    assert_eq!(args.get_bytes(&name), Some(encoded));
    assert!(args.iter().map(|(name, _)| name).is_sorted());
    assert!(args.remove(&name) && args.len() == others);
}

type Pair = (Vec<u8>, Option<Vec<u8>>);

fn owned((name, value): (&[u8], Option<&[u8]>)) -> Pair {
    (name.into(), value.map(Vec::from))
}

fn pairs(encoded: &[u8]) -> impl Iterator<Item = Pair> {
    let decode = |text: &[u8]| {
        let spaced: Vec<u8> =
            text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        oracle::percent_decode(&spaced)
    };
    encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).map(move |pair| {
        let mut halves = pair.splitn(2, |&byte| byte == b'=').map(decode);
        (halves.next().unwrap(), halves.next())
    })
}
