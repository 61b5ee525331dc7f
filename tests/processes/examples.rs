//! What the examples say when they cannot start.
//!
//! A plain `cargo test` builds them. With `--test` or `--tests` it does not, and one that is missing
//! is left out.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::child::Reaped;

/// A command line, its exit status, and the start of a line on standard error. `TAKEN` is an address
/// that is in use, and `LATIN` is a word that is not UTF-8.
const CASES: &[(&str, i32, &str)] = &[
    ("api LATIN", 1, "api: the address to listen on: "),
    ("api TAKEN", 1, "api: listening on TAKEN: "),
    ("API_DATABASE=LATIN api TAKEN", 1, "api: listening on TAKEN: "),
    ("API_DATABASE= api TAKEN", 1, "api: API_DATABASE is empty"),
    ("API_TOKEN=LATIN api TAKEN", 1, "api: API_TOKEN: "),
    ("axum LATIN", 1, "axum: the address to listen on: "),
    ("axum TAKEN", 1, "axum: listening on TAKEN: "),
    ("chat LATIN", 1, "chat: the address to listen on: "),
    ("chat TAKEN", 1, "chat: listening on TAKEN: "),
    ("echo LATIN", 1, "echo: the address to listen on: "),
    ("echo TAKEN", 1, "echo: listening on TAKEN: "),
    ("events LATIN", 1, "events: the address to listen on: "),
    ("events TAKEN", 1, "events: listening on TAKEN: "),
    ("fetch", 2, "fetch: no URL"),
    ("fetch LATIN", 2, "fetch: an argument is not UTF-8"),
    ("fetch http://127.0.0.1:port/", 1, "fetch: http://127.0.0.1:port/: URI needs a port"),
    ("files", 2, "usage: files "),
    ("files LATIN TAKEN", 1, "files: cannot serve `caf\u{fffd}`: No such file"),
    ("files missing TAKEN", 1, "files: cannot serve `missing`: No such file"),
    ("files . TAKEN", 1, "files: listening on TAKEN: "),
    ("gateway", 1, "gateway: usage: gateway "),
    ("gateway LATIN TAKEN", 1, "gateway: caf\u{fffd}: No such file"),
    ("gateway missing TAKEN", 1, "gateway: missing: No such file"),
    ("gateway text TAKEN", 1, "gateway: text:2: expected HOST CHAIN KEY UPSTREAM"),
    ("gateway upstream TAKEN", 1, "gateway: upstream:2: "),
    ("gateway certificate TAKEN", 1, "gateway: certificate:1: missing: No such file"),
    ("gateway latin TAKEN", 1, "gateway: latin:1: the line is not UTF-8"),
    #[cfg(feature = "self-signed")]
    ("gateway windows TAKEN", 1, "gateway: listening on TAKEN: "),
    ("hello LATIN", 1, "hello: the address to listen on: "),
    ("hello TAKEN", 1, "hello: listening on TAKEN: "),
    ("hello 127.0.0.1", 1, "hello: the address to listen on: "),
    ("proxy", 1, "proxy: usage: proxy "),
    ("proxy LATIN", 1, r#"proxy: "caf\xE9" is not UTF-8"#),
    ("proxy http://127.0.0.1:port/ TAKEN", 1, "proxy: 127.0.0.1: while "),
    ("proxy http://TAKEN TAKEN", 1, "proxy: listening on TAKEN: "),
    ("tls TAKEN", 1, "tls: listening on TAKEN: "),
    ("tls LATIN LATIN TAKEN", 1, "tls: caf\u{fffd}: No such file"),
    ("tls missing missing TAKEN", 1, "tls: missing: No such file"),
    ("upload --dir . LATIN", 1, "upload: the address to listen on: "),
    ("upload --dir . TAKEN", 1, "upload: listening on TAKEN: "),
    ("upload --dir text/below TAKEN", 1, "upload: text/below: Not a directory"),
    ("upload --dir . TAKEN more", 2, "usage: upload "),
    ("websocket LATIN", 1, "websocket: the address to listen on: "),
    ("websocket TAKEN", 1, "websocket: listening on TAKEN: "),
];

const FILES: [(&str, &[u8]); 5] = [
    ("text", b"  # a comment\ntwo words"),
    ("upstream", b"\na.test missing missing 127.0.0.1:port"),
    ("certificate", b"a.test missing missing 127.0.0.1:1"),
    ("latin", b"a.test caf\xe9 missing 127.0.0.1:1"),
    ("windows", b"\xef\xbb\xbf# sites\r\na.test a#1.pem a.key 127.0.0.1:1 # caf\xe9\r\n\r\n"),
];

#[test]
fn an_example_that_cannot_start_says_why_and_fails() {
    let examples = std::env::current_exe().unwrap().with_file_name("../examples");
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in FILES {
        fs::write(directory.path().join(name), content).unwrap();
    }
    #[cfg(feature = "self-signed")]
    {
        let certificate = crate::support::certificate("a.test");
        fs::write(directory.path().join("a#1.pem"), certificate.pem()).unwrap();
        fs::write(directory.path().join("a.key"), certificate.key_pem()).unwrap();
    }
    let latin = OsStr::from_bytes(b"caf\xe9");
    let stderr = directory.path().join("stderr");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = listener.local_addr().unwrap().to_string();

    for (line, code, start) in CASES {
        let (line, start) = (line.replace("TAKEN", &taken), start.replace("TAKEN", &taken));
        let spell = |word: &str| if word == "LATIN" { latin.to_owned() } else { word.into() };
        let mut words = line.split(' ').peekable();
        let variable = words.next_if(|word| word.contains('=')).and_then(|it| it.split_once('='));
        let program = examples.join(words.next().unwrap());
        if !program.exists() {
            eprintln!("`{line}` is left out, since its example has not been built");
            continue;
        }
        let mut command = Command::new(program);
        command.args(words.map(spell)).current_dir(&directory).env_clear();
        command.envs(variable.map(|(name, value)| (name, spell(value))));
        command.stdout(Stdio::null()).stderr(File::create(&stderr).unwrap());
        let mut child = Reaped(command.spawn().unwrap());

        let deadline = Instant::now() + Duration::from_secs(30);
        while child.0.try_wait().unwrap().is_none() {
            assert!(Instant::now() < deadline, "`{line}` is still running");
            std::thread::sleep(Duration::from_millis(5));
        }
        let (status, said) = (child.0.wait().unwrap(), fs::read_to_string(&stderr).unwrap());
        assert!(said.lines().any(|it| it.starts_with(&start)), "`{line}` said {said:?}");
        assert_eq!(status.code(), Some(*code), "`{line}` said {said:?}");
        if line.starts_with("API_DATABASE=LATIN") {
            fs::remove_file(directory.path().join(latin)).expect("the database is not at its path");
        }
    }
}
