//! Forms, and what a handler's own parsing makes of a body.

use zerohttp::{Handler, Result, streaming};

use super::*;

pub(super) const URLENCODED: &str = "Content-Type: application/x-www-form-urlencoded\r\n";
const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=b\r\n";

/// Answers with the size of the form and, for `/used`, with the budget's use while it is held.
pub(super) async fn read_form(ctx: &mut RequestCtx) -> Result {
    if ctx.request.path() == "/hold" {
        return measure.handle(ctx).await;
    }
    let form = ctx.form().await?;
    let text: usize = form.fields().iter().map(|(_, value)| value.len()).sum();
    match ctx.request.path() {
        "/used" => write!(ctx.response, "{}", ctx.server_stats().memory_used),
        _ => write!(ctx.response, "{text} {}", form.files().iter().map(|it| it.len()).sum::<u64>()),
    }
    Ok(())
}

pub(super) fn field(len: usize) -> Vec<u8> {
    [&b"a="[..], &vec![b'x'; len]].concat()
}

/// `count` parts of `len` bytes, each with `more` in its disposition.
fn parts(count: usize, more: &str, len: usize) -> Vec<u8> {
    let content = "x".repeat(len);
    let part = format!("--b\r\nContent-Disposition: form-data; name=a{more}\r\n\r\n{content}\r\n");
    (part.repeat(count) + "--b--\r\n").into()
}

fn large_forms() -> [(&'static str, Vec<u8>, usize); 5] {
    [
        (URLENCODED, field(MIB), MIB),
        (MULTIPART, parts(1, "", MIB), MIB),
        (MULTIPART, parts(500, "", 2 * KIB), 1000 * KIB),
        (MULTIPART, parts(1, "; filename=f", 200 * KIB), 200 * KIB),
        (MULTIPART, parts(200, &format!("; filename={}", "f".repeat(4 * KIB)), 0), 1600 * KIB),
    ]
}

#[test]
fn a_form_is_counted_for_as_long_as_it_is_held() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(read_form)));
        for (kind, body, at_least) in large_forms() {
            let used: usize = server.ask(sized("/used", kind, &body)).await.body.parse().unwrap();
            assert!((at_least..4 * at_least).contains(&used), "{used} for {at_least}");
            assert_all_given_back(&server).await;
        }
    });
}

#[test]
fn a_large_form_waits_and_a_small_one_does_not() {
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(streaming(read_form))));
        let _holders = exhaust(&server).await;
        for (kind, body, _) in large_forms() {
            assert_refused(&try_ask(&server, &sized("/", kind, &body)).await);
        }
        let waiting =
            post("/", &format!("{URLENCODED}Expect: 100-continue\r\nContent-Length: {MIB}"));
        assert_refused(&server.ask(waiting).await);

        let cases = [
            (URLENCODED, field(60_000), "60000 0"),
            (MULTIPART, parts(10, "", 3000), "30000 0"),
            (MULTIPART, parts(3, "", 20_000), "60000 0"),
            (MULTIPART, parts(1, "; filename=f", 60_000), "0 60000"),
        ];
        for (kind, body, sizes) in cases {
            assert_eq!(server.ask(sized("/", kind, &body)).await.brief(), (200, sizes));
        }
        // The second piece doubles the file's buffer to more than a small one has.
        let request = sized("/", MULTIPART, &parts(1, "; filename=f", 60_000));
        for cut in [30_000, 40_000, 50_000] {
            let mut peer = server.send(&request[..cut]).await;
            settle().await;
            peer.send(&request[cut..]).await;
            assert_eq!(peer.answer().await.brief(), (200, "0 60000"));
        }
    });
}

#[test]
fn an_upload_that_streams_to_disk_needs_no_room() {
    let directory = tempfile::tempdir().unwrap();
    let content: Vec<u8> = (0..MIB + 9).map(|index| (index % 251) as u8).collect();
    let head = b"--b\r\nContent-Disposition: form-data; name=a; filename=f\r\n\r\n";
    let body = [&head[..], &content, b"\r\n--b--\r\n"].concat();
    in_each_setup(async |setup| {
        for is_exhausted in [false, true] {
            let path = directory.path().join(format!("{setup:?} {is_exhausted}").replace(':', ""));
            let target = path.clone();
            let save = async move |ctx: &mut RequestCtx| -> Result {
                if ctx.request.path() == "/hold" {
                    return measure.handle(ctx).await;
                }
                ctx.multipart()?.next_part().await?.unwrap().save(&target).await?;
                Ok(())
            };
            let server = setup.serve(tight(Server::new(streaming(save))));
            let _holders = if is_exhausted { Some(exhaust(&server).await) } else { None };
            assert_eq!(server.ask(sized("/", MULTIPART, &body)).await.status, 200);
            assert!(std::fs::read(path).unwrap() == content);
        }
    });
}

#[test]
fn forms_that_hold_their_bodies_and_need_more_do_not_wait_for_each_other() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(read_form).memory_budget(4 * MIB as u64));
        let request = sized("/", URLENCODED, &field(MIB));
        for answer in
            futures_util::future::join_all((0..12).map(|_| try_ask(&server, &request))).await
        {
            assert_eq!(answer.brief(), (200, "1048576 0"));
        }
        assert_all_given_back(&server).await;
    });
}

#[test]
fn a_body_of_countless_tiny_fields_is_counted_at_what_they_take() {
    async fn fields(ctx: &mut RequestCtx) {
        let (count, used) =
            (ctx.request.form().unwrap().len(), ctx.server_stats().memory_used as usize);
        write!(ctx.response, "{count} {}", used >= count * 3 * size_of::<usize>());
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(fields));
        for count in [30_000, 100_000] {
            let request = sized("/", URLENCODED, "a&".repeat(count).as_bytes());
            assert_eq!(server.ask(request).await.brief(), (200, &*format!("{count} true")));

            let head = post("/", &format!("{URLENCODED}Transfer-Encoding: chunked"));
            let mut peer =
                server.send(format!("{head}{:x}\r\n{}\r\n", 2 * count, "a&".repeat(count))).await;
            settle().await;
            peer.send("0\r\n\r\n").await;
            assert_eq!(peer.answer().await.brief(), (200, &*format!("{count} true")));
        }
        assert_all_given_back(&server).await;
    });
}

#[test]
fn whole_parts_stay_counted_while_the_next_is_awaited() {
    async fn collect(ctx: &mut RequestCtx) -> Result {
        if ctx.request.path() == "/form" {
            return read_form(ctx).await;
        }
        let (mut form, mut kept) = (ctx.multipart()?, Vec::new());
        while let Some(mut part) = form.next_part().await? {
            kept.push(part.bytes(MIB as u64).await?);
        }
        Ok(())
    }
    in_each_setup(async |setup| {
        for target in ["/form", "/parts"] {
            let server = setup.serve(tight(Server::new(streaming(collect))));
            let request = sized(target, MULTIPART, &parts(2, "; filename=f", 250 * KIB));
            let most = &request[..request.len() - 250 * KIB - 30];
            let peers = futures_util::future::join_all((0..20).map(|_| try_ask(&server, most)));
            let meanwhile = async {
                sleep(secs(1)).await;
                let stats = server.stats();
                assert!((250 * KIB..MIB).contains(&(stats.memory_used as usize)), "{stats:?}");
                assert!(stats.memory_waiting >= 17, "{stats:?}");
            };
            let (answers, ()) = tokio::join!(peers, meanwhile);
            assert!(answers.iter().all(|answer| matches!(answer.status, 408 | 503)));
            assert_all_given_back(&server).await;
        }
    });
}
