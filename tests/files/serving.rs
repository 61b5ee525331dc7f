//! What a path leads to.

use std::io::ErrorKind;

use zerohttp::handlers::{Files, Router, send_file};
use zerohttp::{RequestCtx, StatusCode};

use crate::support::*;

#[test]
fn get_and_head_describe_a_file_alike_and_other_methods_are_refused() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("a.txt", "hello"), ("empty.txt", "")]);
        let server = site.serve(setup, |files| files.cache_control("max-age=60"));
        for (line, body) in [("/a.txt", "hello"), ("HEAD /a.txt", "")] {
            let response = server.call(line, &[]).await;
            assert_eq!((brief(&response), response.content_length()), ((200, body), Some(5)));
            assert_eq!(response.header("last-modified"), Some(DATE));
            assert_eq!(response.header("accept-ranges"), Some("bytes"));
            assert_eq!(response.header("cache-control"), Some("max-age=60"));
            assert_eq!(response.header("vary"), None);
        }
        assert_eq!(server.text("/empty.txt").await, "");
        assert_eq!(server.get("/missing").await.header("cache-control"), None);
        let refused = server.call("DELETE /a.txt", &[]).await;
        assert_eq!((brief(&refused).0, refused.header("allow")), (405, Some("GET, HEAD")));
    });
}

#[test]
fn the_type_comes_from_the_name_or_else_the_content() {
    in_each_setup(async |setup| {
        let cases: [(&str, &[u8], &str); 12] = [
            ("a.HTML", b"<p>", "text/html"),
            ("jis.html", b"<meta charset=iso-2022-jp>\x1b$B$\"\x1b(B", "text/html"),
            ("a.xml", b"<a/>", "text/xml"),
            ("latin1.html", b"<p>caf\xe9 noir", "text/html"),
            ("a.mjs", b"export {}", "text/javascript; charset=utf-8"),
            ("a.svg", b"<svg/>", "image/svg+xml"),
            ("a.wasm", b"\0asm", "application/wasm"),
            ("a.own", b"", "application/x-own"),
            ("README", "Grüße\n".as_bytes(), "text/plain; charset=utf-8"),
            ("upload", b"<!doctype html><script>", "text/plain; charset=utf-8"),
            ("picture", b"\x89PNG\r\n\x1a\n", "image/png"),
            ("blob", b"\x01\x02", "application/octet-stream"),
        ];
        let site = Site::new(&[]);
        for in_memory in [0, 100] {
            let server = site.serve(setup, |it| {
                it.media_type(".OWN", "application/x-own").max_memory_file_size(in_memory)
            });
            for (name, content, expected) in cases {
                site.write(name, content);
                let response = server.get(&format!("/{name}")).await;
                assert_eq!((response.content_type(), response.body()), (Some(expected), content));
            }
        }
    });
}

#[test]
fn a_path_is_decoded_exactly_once() {
    in_each_setup(async |setup| {
        let names =
            ["50%.txt", "a+b.txt", "a b.txt", "notes#2.txt", "%41.txt", "a%2Fb", "grüße.txt"];
        let targets = [
            "50%25.txt",
            "a+b.txt",
            "a%20b.txt",
            "notes%232.txt",
            "%2541.txt",
            "a%252Fb",
            "grüße.txt",
        ];
        let site = Site::new(&names.map(|name| (name, name)));
        let server = site.serve(setup, |files| files);
        for (name, target) in names.into_iter().zip(targets) {
            assert_eq!(server.text(&format!("/{target}?v=1")).await, name);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    in_each_setup(async |setup| {
        let site = Site::new(&[]);
        std::fs::write(site.path(std::ffi::OsStr::from_bytes(b"caf\xe9")), "noir").unwrap();
        let server = site.serve(setup, |files| files.listings(true));
        assert!(server.text("/").await.contains(r#"href="caf%E9""#));
        assert_eq!(server.text("/caf%E9").await, "noir");
    });
}

#[test]
fn a_directory_is_its_first_index_file() {
    in_each_setup(async |setup| {
        let files =
            [("index.html", "top"), ("a/index.html", "a"), ("a/home.txt", "home"), ("b/x", "")];
        let site = Site::new(&files);
        let server = site.serve(setup, |files| files);
        assert_eq!([server.text("/").await, server.text("/a/").await], ["top", "a"]);
        for missing in ["/b/", "/c/", "/index.html/", "/index.html/x"] {
            assert_eq!(server.status(missing).await, 404, "{missing}");
        }
        let server = site.serve(setup, |files| files.index_files(["home.txt", "index.html"]));
        assert_eq!([server.text("/").await, server.text("/a/").await], ["top", "home"]);
    });
}

#[test]
fn the_redirect_to_a_directory_keeps_the_mount_and_the_query_and_stays_on_the_host() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("docs/index.html", "docs")]);
        let server = setup.serve_handler(Router::new().nest("/assets", site.files()));
        assert_eq!(server.text("/assets/docs/").await, "docs");
        let cases = [
            ("/assets/docs?v=2", "/assets/docs/?v=2"),
            ("/assets", "/assets/"),
            ("/assets/d%6Fcs", "/assets/d%6Fcs/"),
            ("//other.example/../assets/docs", "/other.example/../assets/docs/"),
            ("/\\other.example/../assets/docs", "/%5Cother.example/../assets/docs/"),
        ];
        for (target, location) in cases {
            let answer = server.exchange(get(target)).await;
            assert!(answer.starts_with("HTTP/1.1 302 "), "{answer}");
            assert!(answer.contains(&format!("\r\nLocation: {location}\r\n")), "{answer}");
        }
    });
}

#[cfg(unix)]
#[test]
fn a_listing_is_sorted_and_its_names_stay_text() {
    in_each_setup(async |setup| {
        let odd = "<i>/<b a=\"'&\">#?.txt";
        let site =
            Site::new(&[(odd, "odd"), ("<i>/javascript:x", ""), ("<i>/z/x", ""), ("<i>/.env", "")]);
        let server = site.serve(setup, |files| files.listings(true));
        let page = server.text("/%3Ci%3E/").await;
        let links =
            Vec::from_iter(page.split("href=\"").skip(1).filter_map(|it| it.split('"').next()));
        assert_eq!(links, ["../", "z/", "%3Cb%20a%3D%22%27%26%22%3E%23%3F.txt", "javascript%3Ax"]);
        assert!(
            page.contains(&format!("&lt;b a=&quot;&#39;&amp;&quot;&gt;#?.txt</a><td>3<td>{DATE}"))
        );
        assert!(!page.contains("<i>") && !page.contains("has more"), "{page}");
        assert_eq!(server.text(&format!("/%3Ci%3E/{}", links[2])).await, "odd");
        assert!(!server.text("/").await.contains("../"));

        let page = site
            .serve(setup, |it| it.listings(true).max_listing_entries(2))
            .text("/%3Ci%3E/")
            .await;
        assert!(page.matches("href").count() == 3 && page.contains("has more"), "{page}");
    });
}

#[test]
fn paths_are_stripped_and_rewritten() {
    in_each_setup(async |setup| {
        let site =
            Site::new(&[("app.js", "app"), ("about.html", "about"), ("en/index.html", "en")]);
        let server = site.serve(setup, |files| {
            files.strip_segments(1).rewrite(|request, path| match path.as_str() {
                "/about" => path.push_str(".html"),
                "/" => *path = request.query("from").unwrap_or("en").into(),
                _ => {}
            })
        });
        assert_eq!(server.text("/v42/app.js").await, "app");
        assert_eq!(server.text("/v42/about").await, "about");
        assert_eq!(server.text("/v42/").await, "en");
        assert_eq!(server.status("/").await, 404);
        assert_eq!(server.status("/v42/?from=../root/app.js").await, 400);
        assert_eq!(server.status("/v42/?from=/etc/passwd").await, 404);
    });
}

#[test]
fn each_virtual_host_has_its_own_directory() {
    in_each_setup(async |setup| {
        let site =
            Site::new(&[("a.example/x", "a"), ("b.example/x", "b"), ("invalid-host/x", "none")]);
        let server = site.serve(setup, |files| files.virtual_hosts(true));
        let cases =
            [("A.example:8080", "a"), ("b.example.", "b"), ("..", "none"), ("[::1]", "none")];
        for (host, expected) in cases {
            assert_eq!(
                brief(&server.call("/x", &[("Host", host)]).await),
                (200, expected),
                "{host}"
            );
        }
        assert_eq!(server.call("/../b.example/x", &[("Host", "a.example")]).await.status(), 404);
    });
}

#[test]
fn a_host_cannot_name_a_file_beside_the_hosts_directories() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("a.example/index.html", "a"), ("hosts.toml", "secret")]);
        let server = site.serve(setup, |files| files.virtual_hosts(true).strip_segments(1));
        for host in ["a.example", "hosts.toml"] {
            let response = server.call("/v1", &[("Host", host)]).await;
            assert_eq!((brief(&response), response.header("location")), ((302, ""), Some("/v1/")));
        }
        assert_eq!(brief(&server.call("/v1/", &[("Host", "a.example")]).await), (200, "a"));
        assert_eq!(server.call("/v1/", &[("Host", "hosts.toml")]).await.status(), 404);

        let trims =
            site.serve(setup, |files| files.virtual_hosts(true).rewrite(|_, path| _ = path.pop()));
        assert_eq!(brief(&trims.call("/", &[("Host", "a.example")]).await), (200, "a"));
        assert_eq!(trims.call("/", &[("Host", "hosts.toml")]).await.status(), 404);
    });
}

#[test]
fn another_handler_can_answer_for_what_is_missing() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("app #1.html", "app"), ("a.css", "css"), (".env", "secret")]);
        let app = Files::single(site.path("app #1.html")).unwrap();
        let server = setup.serve_handler(site.files().not_found(app));
        for (target, body) in
            [("/a.css", "css"), ("/orders/7", "app"), ("/", "app"), ("/.env", "app")]
        {
            assert_eq!(server.text(target).await, body);
        }

        let pages = site.files();
        let server =
            setup.serve_handler(site.files().not_found(async move |ctx: &mut RequestCtx| {
                ctx.response.set_status(StatusCode::NOT_FOUND);
                pages.send(ctx, "app #1.html").await
            }));
        let page = server.call("/x", &[("If-None-Match", "*"), ("Range", "bytes=0-0")]).await;
        assert_eq!((brief(&page), page.header("etag")), ((404, "app"), None));
    });
}

#[test]
fn a_named_file_is_taken_literally_and_leaves_the_request_alone() {
    in_each_setup(async |setup| {
        let site =
            Site::new(&[("notes#2 %41?.txt", "notes"), ("../beside", "beside"), ("d/x", "")]);
        let (root, files) = (site.root(), site.files().listings(true));
        let server = setup.serve_handler(async move |ctx: &mut RequestCtx| {
            let name = ctx.request.query("name").unwrap().to_owned();
            ctx.response.set_content_type("text/x-own");
            match ctx.request.path() {
                "/anywhere" => send_file(ctx, root.join(name)).await?,
                _ => files.send(ctx, &name).await?,
            }
            ctx.response.set_header("X-Target", ctx.request.target());
            zerohttp::Result::<()>::Ok(())
        });
        for way in ["/anywhere", "/confined"] {
            let target = format!("{way}?name=notes%232+%2541%3F.txt");
            let response = server.call(&target, &[("Range", "bytes=1-")]).await;
            assert_eq!(
                (brief(&response), response.content_type()),
                ((206, "otes"), Some("text/x-own"))
            );
            assert_eq!(response.header("x-target"), Some(&*target));
            let posted = server.call(&format!("POST {target}"), &[("If-None-Match", "*")]).await;
            assert_eq!(brief(&posted), (200, "notes"));
            for missing in ["none", "d", "d/"] {
                assert_eq!(server.status(&format!("{way}?name={missing}")).await, 404);
            }
        }
        assert_eq!(server.text("/anywhere?name=../beside").await, "beside");
        assert_eq!(server.status("/confined?name=../beside").await, 400);
    });
}

#[test]
fn an_embedded_tree_is_served_like_a_directory() {
    in_each_setup(async |setup| {
        let tree =
            [("./index.html", "top"), ("/a/b/c.css", "c {}"), ("a/b/d", ""), ("a/b.txt", "b")];
        let server = setup.serve_handler(Files::embedded(tree).listings(true));
        assert_eq!(server.text("/").await, "top");
        let sheet = server.get("/a/b/c.css").await;
        assert_eq!(sheet.content_type(), Some("text/css; charset=utf-8"));
        assert_eq!(sheet.header("last-modified"), None);
        assert_eq!(
            server.call("/a/b/c.css", &[("If-None-Match", &etag(&sheet))]).await.status(),
            304
        );
        assert_eq!(server.get("/a/b").await.header("location"), Some("/a/b/"));
        assert_eq!([server.status("/a/c/").await, server.status("/a/b/c").await], [404, 404]);
        let page = server.text("/a/").await;
        assert_eq!([r#""b/""#, r#""b.txt""#, "href"].map(|it| page.matches(it).count()), [1, 1, 3]);
    });
}

#[test]
fn a_root_that_cannot_be_served_is_named_at_the_start() {
    let site = Site::new(&[("file", "")]);
    let cases = [
        (Files::new(site.path("absent")), site.path("absent"), ErrorKind::NotFound),
        (Files::new(site.path("file")), site.path("file"), ErrorKind::NotADirectory),
        (Files::single(site.path("absent")), site.path("absent"), ErrorKind::NotFound),
        (Files::single(site.root()), site.root(), ErrorKind::IsADirectory),
    ];
    for (files, path, kind) in cases {
        let error = files.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    }
}
