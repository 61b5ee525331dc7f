//! Nothing outside the root is served, however the path is spelled.

use crate::harness::*;

#[tokio::test]
async fn no_spelling_leaves_the_root() {
    let site =
        Site::new(&[("../secret", "classified"), ("d/a", "a"), ("../root2/a", "classified")]);
    let server = site.serve(|files| files.listings(true).dotfiles(true));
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
        let answer = server.exchange(format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{target}: {answer}");
        assert!(!answer.contains("classified"), "{target}");
    }
}

#[tokio::test]
async fn dotfiles_are_opt_in_except_for_well_known() {
    let site = Site::new(&[(".env", "env"), ("a/.git/HEAD", "git"), (".well-known/x", "known")]);
    let (closed, open) = (site.serve(|files| files), site.serve(|files| files.dotfiles(true)));
    for hidden in ["/.env", "/%2Eenv", "/a/.git/HEAD"] {
        assert_eq!([status(&closed, hidden).await, status(&open, hidden).await], [404, 200]);
    }
    assert_eq!(text(&closed, "/.well-known/x").await, "known");
}

#[cfg(unix)]
#[tokio::test]
async fn links_are_followed_only_within_the_root() {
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

    let server = site.serve(|files| files.precompressed(true));
    for inside in ["/relative", "/absolute"] {
        assert_eq!(brief(&ask(&server, inside, &[("Accept-Encoding", "gzip")]).await), (200, "in"));
    }
    for missing in ["/out-file", "/out-directory", "/out-directory/a", "/d/", "/loop", "/dangling"]
    {
        assert_eq!(status(&server, missing).await, 404, "{missing}");
    }
    let server = site.serve(|files| files.listings(true));
    assert_eq!(text(&server, "/").await.matches("href").count(), 3);
    assert_eq!(status(&server, "/out-directory/").await, 404);

    let server = site.serve(|files| files.outside_links(true));
    for outside in ["/out-file", "/out-directory/a", "/d/"] {
        assert_eq!(text(&server, outside).await, "out");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn pipes_sockets_and_devices_count_as_missing() {
    let site = Site::new(&[]);
    assert!(
        std::process::Command::new("mkfifo").arg(site.path("pipe")).status().unwrap().success()
    );
    let _socket = std::os::unix::net::UnixListener::bind(site.path("socket")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", site.path("device")).unwrap();
    let server = site.serve(|files| files.outside_links(true).listings(true));
    for special in ["/pipe", "/socket", "/device"] {
        assert_eq!(status(&server, special).await, 404, "{special}");
    }
    assert!(!text(&server, "/").await.contains("href"));
}
