//! Forms as bytes: cut at every offset, written and read back, and spilled to disk.

use std::path::Path;

use proptest::prelude::*;
use tokio::io::{AsyncReadExt, BufReader};

use super::*;
use crate::message::{InvalidField, Request, seeded};

const TYPE: &str = "multipart/form-data; boundary=B";

/// Spells out `<a>` as the head of a field called `a`, and `<f>` as that of a file.
fn wire(sketch: &str) -> String {
    sketch
        .replace("<a>", "Content-Disposition: form-data; name=\"a\"\r\n\r\n")
        .replace("<base64>", "Content-Transfer-Encoding: BASE64\r\n")
        .replace("<quoted>", "content-transfer-encoding:Quoted-Printable \r\n")
        .replace("<f>", "content-disposition: form-data; name=f; filename=\"x\"\r\n\r\n")
}

type Parts = Vec<(PartHead, Vec<u8>)>;

fn parse<'a>(
    content_type: &str,
    limits: Limits,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Parts, FormError> {
    let mut parser = Parser::new(content_type, limits)?;
    let (mut parts, mut open) = (Vec::new(), None);
    for mut piece in pieces {
        while let Some(event) = parser.next_event(&mut piece)? {
            match event {
                Event::Head(head) => assert!(open.replace((head.clone(), Vec::new())).is_none()),
                Event::Data([]) => panic!("empty data"),
                Event::Data(bytes) => open.as_mut().unwrap().1.extend_from_slice(bytes),
                Event::PartEnd => parts.push(open.take().unwrap()),
            }
        }
    }
    parser.finish().map(|()| parts)
}

fn summary(result: Result<Parts, FormError>) -> String {
    let part = |(head, content): (PartHead, _)| {
        format!("{}={};", head.name(), String::from_utf8(content).unwrap())
    };
    result.map_or_else(|error| format!("{error:?}"), |parts| parts.into_iter().map(part).collect())
}

#[test]
fn forms_parse_alike_wherever_the_read_ends() {
    let long_head = format!("--B\r\nX: {}\r\n<a>\r\n--B--", "x".repeat(100));
    let cases = [
        ("--B\r\n<a>1\r\n--B--", "a=1;"),
        // Empty forms, as browsers, Go and .NET write them.
        ("--B--\r\n", ""),
        ("\r\n--B--\r\n", ""),
        ("--B\r\n\r\n--B--\r\n", ""),
        (" \r\n\r\n--B--", ""),
        ("--B\r\n\r\n--B-", "Truncated"),
        ("--B\r\n\r\n--B\r\n<a>1\r\n--B--", "InvalidDisposition"),
        ("--B\r\n<a>1\r\n--B\r\n\r\n--B--", "InvalidDisposition"),
        ("a=1", "MissingBoundary"),
        ("--C\r\n<a>1\r\n--C--\r\n", "MissingBoundary"),
        ("text\r\n--B--\r\n", "MissingBoundary"),
        ("B\r\n<a>1\r\n--B--\r\n", "MissingBoundary"),
        ("\u{feff}--B\r\n<a>1\r\n--B\r\n<a>2\r\n--B--", "MissingBoundary"),
        ("\n--B\r\n<a>1\r\n--B\r\n<a>2\r\n--B--", "MissingBoundary"),
        ("parts follow --B here\r\n--\r\n--B\r\n<a>1\r\n--B--", "a=1;"),
        ("--B\r\n<base64><a>MTIz\r\n--B\r\n<f>MTIz\r\n--B--", "a=123;f=MTIz;"),
        ("--B\r\n<base64><a>MTIz", "Truncated"),
        ("--B\r\n<base64><a>MTIzNA\r\n--B--", "FieldsTooLarge { limit: 3 }"),
        ("--B\r\n<base64><a>MTIzNDU2????\r\n--B--", "FieldsTooLarge { limit: 3 }"),
        ("--B\r\n<quoted><a>=31=32=33\r\n--B--", "a=123;"),
        ("--B\r\n<quoted><a>1234=??\r\n--B--", "FieldsTooLarge { limit: 3 }"),
        ("preamble\r\n--B \t\r\n<a>1\r\n--B\r\n<f>2\r\n--B--\r\nepilogue\r\n--B\r\n", "a=1;f=2;"),
        ("--B\r\n<a>\r\n--B\r\n<a>--B--", "a=;a=;"),
        ("--B\r\n<f>--\r\r\n-\r\n--b\n--B\r\n\r\n--B--", "f=--\r\r\n-\r\n--b\n--B\r\n;"),
        ("", "Truncated"),
        ("--B\r\n<a>1\r\n--", "Truncated"),
        ("--B\r\n<a>1\r\n--B-", "Truncated"),
        ("--B\r\n<a>1\r\n--B\r\n", "Truncated"),
        ("--B\r\n<a>1\r\n--Bx\r\n--B--", "InvalidDelimiter"),
        ("--B\n<a>1\n--B--", "InvalidDelimiter"),
        ("--B\r\nno colon\r\n<a>\r\n--B--", "InvalidPartHead"),
        ("--B\r\nX: y\n<a>\r\n--B--", "InvalidPartHead"),
        ("--B\r\n\r\n1\r\n--B--", "InvalidDisposition"),
        ("--B\r\n<a>\r\n--B\r\n<a>\r\n--B\r\n<a>\r\n--B--", "TooManyParts { limit: 2 }"),
        (&long_head, "HeadTooLarge { limit: 100 }"),
        ("--B\r\n<a>12\r\n--B\r\n<a>3\r\n--B--", "a=12;a=3;"),
        ("--B\r\n<a>12\r\n--B\r\n<a>\r\n\r\n--B--", "FieldsTooLarge { limit: 3 }"),
        ("--B\r\n<f>123456789012345678901\r\n--B--", "PartTooLarge { limit: 20 }"),
    ];
    let limits = Limits::new().max_parts(2).max_head_size(100).max_fields_size(3).max_file_size(20);
    for (sketch, expected) in cases {
        assert_at_every_cut(sketch, &limits, expected);
    }
}

fn assert_at_every_cut(sketch: &str, limits: &Limits, expected: &str) {
    let wire = wire(sketch).into_bytes();
    assert_eq!(summary(parse(TYPE, limits.clone(), wire.chunks(1))), expected, "{sketch:?}");
    for cut in 0..=wire.len() {
        let result = parse(TYPE, limits.clone(), [&wire[..cut], &wire[cut..]]);
        assert_eq!(summary(result), expected, "{sketch:?}, cut at {cut}");
    }
}

#[test]
fn transfer_encodings_are_undone_wherever_the_read_ends() {
    let (padded, long_run) =
        (format!("a{}\r\n", " ".repeat(998)), format!("a{}\r\n", " ".repeat(1001)));
    let cases = [
        ("<base64>", "", Some("")),
        ("<base64>", "aGk=", Some("hi")),
        ("<base64>", "aGk", Some("hi")),
        ("<base64>", "\r\naGV\r\nsbG8g\n dw=\r\n=\t\r\n", Some("hello w")),
        ("<base64>", "aA==aGk=aGV5", Some("hhihey")),
        ("<base64><base64>", "aGk=", Some("hi")),
        ("<base64>", "aGV5a", None),
        ("<base64>", "aGVsbG", None),
        ("<base64>", "aG=k", None),
        ("<base64>", "aGk=!", None),
        ("<base64>", "aGV5\r\n--aGV5", None),
        ("<base64>", "====", None),
        ("<base64><quoted>", "aGk=", None),
        ("Content-Transfer-Encoding: binary\r\n<base64>", "aGk=", None),
        ("<quoted>", "", Some("")),
        ("<quoted>", "caf=C3=a9 =3D_é", Some("café =_é")),
        ("<quoted>", "a =\r\nb=\nc= \t\r\nd=", Some("a bcd")),
        ("<quoted>", "a \t\r\nb \n\r\n--c=20 \r\nd ", Some("a\r\nb\n\r\n--c \r\nd")),
        ("<quoted>", "a \r \r\r\nb \r", Some("a \r \r\r\nb \r")),
        ("<quoted>", &padded, Some("a\r\n")),
        ("<quoted>", &long_run, Some(&long_run)),
        ("<quoted>", "a=4", None),
        ("<quoted>", "a=4\r\n1", None),
        ("<quoted>", "a=zz", None),
        ("<quoted>", "a= b", None),
        ("<quoted>", "a=\rb", None),
    ];
    for (fields, content, expected) in cases {
        let sketch = format!("--B\r\n{fields}<a>{content}\r\n--B\r\n<f>=\r\n--B--");
        let expected = expected.map(|text| format!("a={text};f==;"));
        let expected = expected.as_deref().unwrap_or("InvalidTransferEncoding");
        assert_at_every_cut(&sketch, &Limits::new(), expected);
    }
}

#[test]
fn a_head_describes_the_bytes_that_its_part_yields() {
    for name in ["base64", "quoted-printable", "7bit", "8bit", "binary", "x-uuencode"] {
        let fields = format!("Content-Transfer-Encoding: {name}\r\nContent-Length: 4\r\n");
        let body = wire(&format!("--B\r\n{fields}<a>aGk=\r\n--B--"));
        let (head, content) = parse(TYPE, Limits::new(), [body.as_bytes()]).unwrap().remove(0);
        let said = ["content-transfer-encoding", "content-length"].map(|it| head.headers().get(it));
        let expected: (&[u8], _) = match name {
            "base64" => (b"hi", [None, None]),
            "quoted-printable" => (b"aGk", [None, None]),
            _ => (b"aGk=", [Some(name), Some("4")]),
        };
        assert_eq!((&*content, said), expected, "{name}");
    }
}

#[tokio::test]
async fn a_long_encoded_part_comes_in_small_chunks() {
    for (fields, unit, len) in [("<base64>", "eHh4", 300_000), ("<quoted>", " ", 100_000)] {
        let body = wire(&format!("--B\r\n{fields}<f>{}\r\n--B--", unit.repeat(100_000)));
        let mut form = Multipart::new(body.as_bytes(), TYPE, Limits::new()).unwrap();
        let (mut part, mut total) = (form.next_part().await.unwrap().unwrap(), 0);
        while let Some(chunk) = part.chunk().await.unwrap() {
            assert!(chunk.len() <= 10_000);
            total += chunk.len();
        }
        assert_eq!(total, len);
    }
}

#[test]
fn finds_the_boundary_among_other_parameters() {
    let cases = [
        ("Multipart/Form-Data; charset=UTF-8; Boundary=\"B\"", "a=1;"),
        ("multipart/form-data;boundary=B;charset=UTF-8", "a=1;"),
        ("multipart/form-data;flag;boundary=B", "a=1;"),
        ("multipart/form-data", "InvalidBoundary"),
        ("multipart/form-data; boundary=\"\"", "InvalidBoundary"),
        ("text/plain; boundary=B", "NotAForm"),
    ];
    let body = wire("--B\r\n<a>1\r\n--B--");
    for (content_type, expected) in cases {
        assert_eq!(summary(parse(content_type, Limits::new(), [body.as_bytes()])), expected);
    }
}

#[test]
fn file_names_cannot_leave_a_directory() {
    let cases = [
        (r#"filename="résumé 1.txt""#, Some("résumé 1.txt")),
        (r#"filename="../../etc/passwd""#, Some("passwd")),
        (r#"filename="C:\Users\me\a.txt""#, Some("a.txt")),
        (r#"filename="a/..""#, Some("")),
        (r#"filename="%22a%22%0A50%25""#, Some("\"a\"_50%25")),
        ("filename=x; filename*=utf-8''..%2Fna%C3%AFve", Some("naïve")),
        ("filename=a; filename=b", None),
        ("flag; filename=a", Some("a")),
        ("filename; filename=a", None),
        ("x y; filename=a", None),
        ("filename=\"a\"b", None),
        ("filename=\"a\" b=c", None),
        ("filename=a, b", None),
    ];
    for (params, expected) in cases {
        let body = format!("--B\r\nContent-Disposition: form-data; name=f; {params}\r\n\r\n--B--");
        let parts = parse(TYPE, Limits::new(), [body.as_bytes()]).ok();
        assert_eq!(parts.as_ref().map(|parts| parts[0].0.file_name().unwrap()), expected);
    }
}

#[tokio::test]
async fn a_streamed_form_has_the_length_that_it_declares() {
    let form = Writer::new()
        .file_from_reader("f", "résumé \"1\".txt", "text/plain", &b"abc"[..], Some(3))
        .typed_field("a", "application/json", "1");
    let mut request = Request::new();
    request.set_multipart(form);
    let (mut reader, len) = request.body_state_mut().take_reader().expect("the body is a stream");
    let mut body = String::new();
    reader.read_to_string(&mut body).await.unwrap();
    assert_eq!(len, Some(body.len() as u64));
    assert!(body.contains("; name=\"f\"; filename=\"résumé %221%22.txt\"\r\n"), "{body}");
    let parts = parse(request.content_type().unwrap(), Limits::new(), [body.as_bytes()]);
    assert_eq!(summary(parts), "f=abc;a=1;");

    request.set_multipart(Writer::new().file("f", "x", "a\r\nb: c", ""));
    assert_eq!(request.headers().check(), Err(InvalidField::Value));
}

#[tokio::test]
async fn a_file_from_disk_brings_its_name_and_type() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a b.png");
    assert!(Writer::new().file_from_path("f", &path).await.is_err());
    std::fs::write(&path, "pixels").unwrap();
    let (mut request, mut wire) = (Request::new(), Vec::new());
    request.set_uri("http://a/").unwrap();
    request.set_multipart(Writer::new().file_from_path("f", &path).await.unwrap());
    request.write_to(&mut wire).await.unwrap();
    let wire = String::from_utf8(wire).unwrap();
    assert!(wire.contains("\"a b.png\"\r\nContent-Type: image/png\r\n\r\npixels\r\n"), "{wire}");
    assert!(wire.contains("Content-Length: "), "{wire}");
}

#[tokio::test]
async fn parts_can_be_read_or_skipped() {
    let body = wire("--B\r\n<f>skipped\r\n--B\r\n<a>\r\n-1\r\n--B\r\n<f>cut");
    for capacity in [1, 3, 1000] {
        let reader = BufReader::with_capacity(capacity, body.as_bytes());
        let mut form = Multipart::new(reader, TYPE, Limits::new()).unwrap();
        assert_eq!(form.next_part().await.unwrap().unwrap().name(), "f");
        let mut part = form.next_part().await.unwrap().unwrap();
        assert_eq!(part.text().await.unwrap(), "\r\n-1");
        assert_eq!(part.chunk().await.unwrap(), None);
        let mut part = form.next_part().await.unwrap().unwrap();
        assert!(matches!(part.text().await, Err(FormError::Truncated)));
    }
}

fn entries(directory: &Path) -> usize {
    directory.read_dir().unwrap().count()
}

#[tokio::test]
async fn files_spill_past_the_memory_limit_and_always_go_away() {
    let temp = tempfile::tempdir().unwrap();
    // Where there is one, another file system, so that saving cannot rename.
    let saved = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let large = "x".repeat(600_000);
    let body =
        wire(&format!("--B\r\n<f>12\r\n--B\r\n<f>34\r\n--B\r\n<f>{large}\r\n--B\r\n<f>5\r\n--B--"));
    let limits = Limits::new().max_memory_size(3).temp_dir(&temp);
    let read = |body| Multipart::new(body, TYPE, limits.clone()).unwrap().into_form();

    assert!(matches!(read(&body.as_bytes()[..body.len() - 1]).await, Err(FormError::Truncated)));
    assert_eq!(entries(temp.path()), 0);

    let mut form = read(body.as_bytes()).await.unwrap();
    assert!(form.files().iter().map(|file| file.bytes().is_some()).eq([true, false, false, true]));
    assert_eq!(entries(temp.path()), 2);
    for (file, expected) in form.take_files().into_iter().zip(["12", "34", &large]) {
        assert!(file.read().await.unwrap() == expected.as_bytes());
        file.save(saved.path().join("file")).await.unwrap();
        assert!(std::fs::read_to_string(saved.path().join("file")).unwrap() == expected);
    }
    assert_eq!((entries(temp.path()), entries(saved.path())), (0, 1));

    let file = read(body.as_bytes()).await.unwrap().take_files().remove(2);
    assert!(file.save(saved.path().join("missing/file")).await.is_err());
    assert_eq!((entries(temp.path()), entries(saved.path())), (0, 1));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_is_encoded_is_decoded(
        content in prop::collection::vec(any::<u8>(), 0..200),
        width in 1..80_usize,
        piece in 1..80_usize,
    ) {
        let symbols = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &content);
        let base64 = symbols.as_bytes().chunks(width).collect::<Vec<_>>().join(&b"\r\n"[..]);
        let quote = |&byte: &u8| match byte {
            b' '..=b'<' | b'>'..=b'~' => char::from(byte).to_string(),
            _ => format!("={byte:02X}"),
        };
        let line = |bytes: &[u8]| bytes.iter().map(quote).collect::<String>() + "=\r\n";
        let quoted: String = content.chunks(width).map(line).collect();
        for (fields, encoded) in [("<base64>", base64), ("<quoted>", quoted.into_bytes())] {
            let head = wire(&format!("--B\r\n{fields}<f>"));
            let body = [head.as_bytes(), &encoded, b"\r\n--B--"].concat();
            prop_assert_eq!(&parse(TYPE, Limits::new(), body.chunks(piece)).unwrap()[0].1, &content);
        }
    }

    #[test]
    fn what_is_written_is_read_back(
        files in prop::collection::vec(("[a\"\\\\;=\r\né ]{0,6}", "(\r|\n|-|z|\r\n--zerohttp-){0,12}"), 0..4),
        piece in 1..80_usize,
    ) {
        let add = |form: Writer, (name, content): &(String, String)| form.file(name, name, "a/b", content);
        let mut request = Request::new();
        request.set_multipart(files.iter().fold(Writer::new(), add));
        let pieces = request.body().chunks(piece);
        let parts = parse(request.content_type().unwrap(), Limits::new(), pieces).unwrap();
        prop_assert_eq!(parts.len(), files.len());
        for ((head, content), (name, expected)) in parts.iter().zip(&files) {
            prop_assert_eq!((head.name(), head.raw_file_name()), (&**name, Some(&**name)));
            prop_assert_eq!(content, expected.as_bytes());
        }
    }
}
