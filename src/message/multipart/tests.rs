//! Forms as bytes: cut at every offset, written and read back, and spilled to disk.

use std::path::Path;

use proptest::prelude::*;
use tokio::io::{AsyncReadExt, BufReader};

use super::*;
use crate::message::{InvalidField, Request, Source, seeded};

const TYPE: &str = "multipart/form-data; boundary=B";

/// Spells out `<a>` as the head of a field called `a`, and `<f>` as that of a file.
fn wire(sketch: &str) -> String {
    sketch
        .replace("<a>", "Content-Disposition: form-data; name=\"a\"\r\n\r\n")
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
        ("--B--\r\n", ""),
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
        let wire = wire(sketch).into_bytes();
        assert_eq!(summary(parse(TYPE, limits.clone(), wire.chunks(1))), expected, "{sketch:?}");
        for cut in 0..=wire.len() {
            let result = parse(TYPE, limits.clone(), [&wire[..cut], &wire[cut..]]);
            assert_eq!(summary(result), expected, "{sketch:?}, cut at {cut}");
        }
    }
}

#[test]
fn finds_the_boundary_among_other_parameters() {
    let cases = [
        ("Multipart/Form-Data; charset=UTF-8; Boundary=\"B\"", "a=1;"),
        ("multipart/form-data;boundary=B;charset=UTF-8", "a=1;"),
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
        ("flag; filename=a", None),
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
    let Source::Reader { reader, len } = std::mem::take(&mut request.parts.body.source) else {
        panic!("the body is not a stream");
    };
    let mut body = String::new();
    reader.into_inner().unwrap().read_to_string(&mut body).await.unwrap();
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
