//! Nothing outside the root is served, however the path is spelled.

use crate::support::*;

#[test]
fn no_spelling_leaves_the_root() {
    in_each_setup(async |setup| {
        let site =
            Site::new(&[("../secret", "classified"), ("d/a", "a"), ("../root2/a", "classified")]);
        let server = site.serve(setup, |files| files.listings(true).dotfiles(true));
        let absolute = format!("/{}", site.path("../secret").display());
        let long = format!("/{}", "n".repeat(5000));
        let deep = "/d".repeat(5000);
        let cases = [
            ("/../secret", 404),
            ("/d/../../secret", 404),
            ("/%2e%2e/secret", 404),
            ("/..%2fsecret", 404),
            ("/d%2f..%2f..%2fsecret", 404),
            ("/d%2fa", 404),
            ("/%252e%252e/secret", 404),
            ("/..\\secret", 404),
            ("/..%5csecret", 404),
            ("/%c0%ae%c0%ae/secret", 404),
            ("/../root2/a", 404),
            ("http://a/../secret", 404),
            (&absolute, 404),
            (&long, 404),
            (&deep, 404),
            ("/d/a%00.png", 400),
            ("/d/./x/../a", 200),
        ];
        for (target, status) in cases {
            let answer = server.exchange(get(target)).await;
            assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{target}: {answer}");
            assert!(!answer.contains("classified"), "{target}");
        }
    });
}

#[test]
fn dotfiles_are_opt_in_except_for_well_known() {
    in_each_setup(async |setup| {
        let site =
            Site::new(&[(".env", "env"), ("a/.git/HEAD", "git"), (".well-known/x", "known")]);
        let (closed, open) =
            (site.serve(setup, |files| files), site.serve(setup, |files| files.dotfiles(true)));
        for hidden in ["/.env", "/%2Eenv", "/a/.git/HEAD"] {
            assert_eq!([closed.status(hidden).await, open.status(hidden).await], [404, 200]);
        }
        assert_eq!(closed.text("/.well-known/x").await, "known");
    });
}

#[cfg(unix)]
#[test]
fn links_are_followed_only_within_the_root() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("..data/a", "in"), ("d/x", ""), ("../root2/a", "out")]);
        let link = |name, to: &str| std::os::unix::fs::symlink(to, site.path(name)).unwrap();
        link("relative", "..data/a");
        link("absolute", site.path("..data/a").to_str().unwrap());
        link("out-file", "../root2/a");
        link("out-directory", "../root2");
        link("d/index.html", "../../root2/a");
        link("relative.gz", "../root2/a");
        link("loop", "loop");
        link("dangling", "nowhere");

        let server = site.serve(setup, |files| files.precompressed(true));
        for inside in ["/relative", "/absolute"] {
            assert_eq!(
                brief(&server.call(inside, &[("Accept-Encoding", "gzip")]).await),
                (200, "in")
            );
        }
        for missing in
            ["/out-file", "/out-directory", "/out-directory/a", "/d/", "/loop", "/dangling"]
        {
            assert_eq!(server.status(missing).await, 404, "{missing}");
        }
        let server = site.serve(setup, |files| files.listings(true));
        assert_eq!(server.text("/").await.matches("href").count(), 3);
        assert_eq!(server.status("/out-directory/").await, 404);

        let server = site.serve(setup, |files| files.outside_links(true));
        for outside in ["/out-file", "/out-directory/a", "/d/"] {
            assert_eq!(server.text(outside).await, "out");
        }
    });
}

#[cfg(unix)]
#[test]
fn a_link_does_not_bring_a_dotfile_into_view() {
    in_each_setup(async |setup| {
        let site = Site::new(&[(".git/config", "git"), ("d/.env", "env"), (".well-known/x", "x")]);
        let link = |name, to: &str| std::os::unix::fs::symlink(to, site.path(name)).unwrap();
        link("repo", ".git");
        link("d/index.html", ".env");
        link("known", ".well-known");

        for may_leave in [false, true] {
            let closed = site.serve(setup, |files| files.outside_links(may_leave).listings(true));
            let open = site.serve(setup, |files| files.outside_links(may_leave).dotfiles(true));
            for hidden in ["/repo/config", "/d/index.html"] {
                assert_eq!([closed.status(hidden).await, open.status(hidden).await], [404, 200]);
            }
            assert_eq!(closed.status("/repo/").await, 404);
            assert!(!closed.text("/").await.contains("repo"));
            assert!(!closed.text("/d/").await.contains("env"));
            assert_eq!(closed.text("/known/x").await, "x");
        }
        // The program itself has named these.
        let single = zerohttp::handlers::Files::single(site.path("d/index.html")).unwrap();
        assert_eq!(setup.serve_handler(single).text("/").await, "env");
        assert_eq!(site.serve(setup, |files| files.index_files([".env"])).text("/d/").await, "env");
    });
}

#[cfg(unix)]
#[test]
fn pipes_sockets_and_devices_count_as_missing() {
    in_each_setup(async |setup| {
        let site = Site::new(&[]);
        make_fifo(&site.path("pipe"));
        let _socket = std::os::unix::net::UnixListener::bind(site.path("socket")).unwrap();
        std::os::unix::fs::symlink("/dev/zero", site.path("device")).unwrap();
        let server = site.serve(setup, |files| files.outside_links(true).listings(true));
        for special in ["/pipe", "/socket", "/device"] {
            assert_eq!(server.status(special).await, 404, "{special}");
        }
        assert!(!server.text("/").await.contains("href"));
    });
}

/// Not by running `mkfifo`: see [`in_each_setup`] on starting processes.
#[cfg(unix)]
#[expect(unsafe_code, reason = "std has no stable way to make one")]
fn make_fifo(path: &std::path::Path) {
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    // SAFETY: `path` ends in a NUL and outlives the call.
    assert_eq!(unsafe { libc::mkfifo(path.as_ptr(), 0o600) }, 0);
}
