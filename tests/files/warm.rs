//! What a worker does by itself when the kernel has a file in memory, and what it leaves to the blocking
//! pool when the kernel has not, or lacks the calls.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{Advice, CWD, Mode, OFlags, ResolveFlags};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::time::advance;
use zerohttp::Server;
use zerohttp::handlers::Files;

use crate::support::*;

/// One in memory, one that is copied, and one that goes by `sendfile` or in several slices.
const SIZES: [usize; 3] = [20_000, 80_000, 300_000];

/// A file's stamp stands for its bytes only once the clock that dates files has moved on.
fn let_dates_settle() {
    std::thread::sleep(Duration::from_millis(30));
}

fn site_of_each_size() -> Site {
    let site = Site::new(&[("d/index.html", "index"), ("../secret", "classified")]);
    SIZES.iter().for_each(|len| site.write(&len.to_string(), prose(*len)));
    symlink("d", site.path("in")).unwrap();
    symlink("../secret", site.path("out")).unwrap();
    let_dates_settle();
    site
}

/// Whether the kernel, and the file system of `site`, let a worker do without the pool.
fn can_stay_on_worker(site: &Site) -> bool {
    let path = site.path(SIZES[0].to_string());
    let file = File::open(&path).unwrap();
    // ext4, XFS and Btrfs.
    matches!(rustix::fs::fstatfs(&file).unwrap().f_type as u32, 0xef53 | 0x5846_5342 | 0x9123_683e)
        && zerohttp::FileVersion::try_of(&file).is_ok()
        && rustix::fs::openat2(CWD, "/", OFlags::PATH, Mode::empty(), ResolveFlags::CACHED).is_ok()
}

async fn expect_everything(server: &ServerUnderTest) {
    for len in SIZES {
        assert!(server.text(&format!("/{len}")).await == prose(len), "{len}");
    }
    assert_eq!(server.text("/d/").await, "index");
    assert_eq!(server.status("/d").await, 302);
    assert_eq!(server.status("/d/missing").await, 404);
}

#[test]
fn warm_files_and_misses_need_no_blocking_thread() {
    let site = site_of_each_size();
    if !can_stay_on_worker(&site) {
        return;
    }
    symlink("root", site.path("../current")).unwrap();
    let settings: [fn(Files) -> Files; 4] = [
        |files| files.max_staleness(Duration::from_millis(5)),
        |files| files.max_staleness(Duration::ZERO).precompressed(true),
        |files| files.max_open_files(0),
        |files| files.max_cache_size(0),
    ];
    for (root, configure) in
        ["../root", "../current"].into_iter().flat_map(|root| settings.map(|it| (root, it)))
    {
        let started = Arc::new(AtomicUsize::new(0));
        let stopped = Arc::new(AtomicUsize::new(0));
        let count = |counter: Arc<AtomicUsize>| move || _ = counter.fetch_add(1, Relaxed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_keep_alive(Duration::from_millis(1))
            .on_thread_start(count(started.clone()))
            .on_thread_stop(count(stopped.clone()))
            .build();
        let round = async |server: &ServerUnderTest| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            while stopped.load(Relaxed) < started.load(Relaxed) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let before = started.load(Relaxed);
            expect_everything(server).await;
            started.load(Relaxed) == before
        };
        tokio::task::LocalSet::new().block_on(&runtime.unwrap(), async {
            let files = configure(Files::new(site.path(root)).unwrap());
            let server = Setup { driver: Driver::Task, is_http2: false }.serve_handler(files);
            assert!(!round(&server).await, "the pool has to find out what file system this is");
            // A mount or a rename anywhere on the machine can send one lookup to the pool.
            for _ in 0..50 {
                if round(&server).await {
                    return;
                }
            }
            panic!("every round has used the pool, under {root}");
        });
    }
}

#[test]
fn a_kernel_that_refuses_the_calls_serves_the_same() {
    let refusals = [
        (libc::SYS_openat2, libc::ENOSYS),
        (libc::SYS_openat2, libc::EPERM),
        (libc::SYS_openat2, libc::EINVAL),
        (libc::SYS_openat2, libc::EAGAIN),
        (libc::SYS_preadv2, libc::EOPNOTSUPP),
        (libc::SYS_preadv2, libc::EAGAIN),
        // A read of nothing, before the end of the file.
        (libc::SYS_preadv2, 0),
    ];
    let site = site_of_each_size();
    for (call, errno) in refusals {
        // The filter holds for this thread and those that it starts.
        let refused = || {
            let arch = std::env::consts::ARCH.try_into().unwrap();
            let action = SeccompAction::Errno(errno as u32);
            let filter =
                SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, action, arch);
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            in_each_setup(async |setup| {
                let server = site.serve(setup, |files| files);
                for _ in 0..2 {
                    expect_everything(&server).await;
                    assert_eq!(server.text("/in/").await, "index");
                    assert_eq!(server.status("/out").await, 404);
                    advance(secs(1)).await;
                }
            });
            expect_over_tcp(&site, |_| {});
        };
        std::thread::scope(|scope| scope.spawn(refused).join().unwrap());
    }
}

/// Fetches each file and a range of it twice, on one connection. `prepare` gets the file's name first.
fn expect_over_tcp(site: &Site, prepare: impl Fn(&str)) {
    let server = start_workers(1, Server::new(site.files()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut client = send_to(server.local_addr(), "").await;
        for len in [SIZES, SIZES].concat() {
            let text = prose(len);
            let part = format!("Range: bytes=7-{}\r\n", len - 3);
            for (fields, expected) in [("", &*text), (&*part, &text[7..len - 2])] {
                prepare(&len.to_string());
                client.send(format!("GET /{len} HTTP/1.1\r\nHost: a\r\n{fields}\r\n")).await;
                client.head().await;
                assert!(client.take(expected.len()).await == expected, "{len} {fields}");
            }
        }
    });
}

#[test]
fn a_file_that_is_only_partly_in_memory_arrives_whole() {
    let site = site_of_each_size();
    for kept in [0, 8192] {
        let evict = |name: &str| {
            let file = File::open(site.path(name)).unwrap();
            file.sync_all().unwrap();
            rustix::fs::fadvise(&file, kept, None, Advice::DontNeed).unwrap();
        };
        expect_over_tcp(&site, evict);
        in_each_setup(async |setup| {
            let server = site.serve(setup, |files| files);
            assert_eq!(server.text("/d/").await, "index");
            SIZES.iter().for_each(|len| evict(&len.to_string()));
            expect_everything(&server).await;
        });
    }
}

#[test]
fn a_file_that_has_been_renewed_by_its_stamp_still_shows_each_change() {
    type Change = fn(&Site, usize);
    let changes: [(Change, u16); 5] = [
        // The length and the date stay the same.
        (|site, len| site.write("d/a", "y".repeat(len)), 200),
        (
            |site, len| {
                fs::rename(site.path("d"), site.path("old")).unwrap();
                site.write("d/a", "y".repeat(len));
            },
            200,
        ),
        (|site, _| fs::remove_file(site.path("d/a")).unwrap(), 404),
        // These two leave the file itself as it is.
        (|site, _| move_behind_link(site, "../outside"), 404),
        (|site, _| move_behind_link(site, ".hidden"), 404),
    ];
    fn move_behind_link(site: &Site, to: &str) {
        fs::rename(site.path("d"), site.path(to)).unwrap();
        symlink(to, site.path("d")).unwrap();
    }
    over_http1(async |setup| {
        for (len, max_open_files) in [(100, 1), (70_000, 1), (70_000, 0)] {
            for (change, status) in changes {
                let site = Site::new(&[("d/a", &"x".repeat(len))]);
                let_dates_settle();
                let server = site.serve(setup, |files| files.max_open_files(max_open_files));
                let first = server.get("/d/a").await;
                for _ in 0..2 {
                    advance(secs(1)).await;
                    let again = server.get("/d/a").await;
                    assert!((brief(&again), etag(&again)) == (brief(&first), etag(&first)));
                }
                change(&site, len);
                advance(secs(1)).await;
                let changed = server.get("/d/a").await;
                assert_eq!(changed.status(), status);
                assert!(status == 404 || changed.body() == "y".repeat(len).as_bytes());
            }
        }
    });
}

#[test]
fn a_new_file_and_a_new_sibling_show_after_misses() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("a", "plain")]);
        let_dates_settle();
        let server = site.serve(setup, |files| files.precompressed(true));
        let coding = async || {
            advance(secs(1)).await;
            let response = server.call("/a", &[("Accept-Encoding", "gzip")]).await;
            response.header("content-encoding").map(str::to_owned)
        };
        for _ in 0..3 {
            assert_eq!((coding().await, server.status("/b").await), (None, 404));
        }
        site.write("b", "new");
        assert_eq!(server.text("/b").await, "new");
        // The worker leaves a link to the pool, and must not take it for missing.
        symlink("b", site.path("a.gz")).unwrap();
        assert_eq!(coding().await.as_deref(), Some("gzip"));
    });
}

/// What fills the file `a` with a byte, through a memory map. Only the first write to a clean page dates
/// the file.
#[expect(unsafe_code, reason = "std has no memory maps")]
fn filler(site: &Site) -> impl Fn(u8) + use<> {
    use std::os::fd::AsRawFd;
    let file = File::options().read(true).write(true).open(site.path("a")).unwrap();
    let len = file.metadata().unwrap().len() as usize;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel chooses the address, so no memory that is in use is replaced.
    let map = unsafe {
        libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
    };
    assert_ne!(map, libc::MAP_FAILED);
    // SAFETY: the bytes are mapped for good, and the file is never shortened.
    move |byte| (0..len).for_each(|at| unsafe { map.cast::<u8>().add(at).write_volatile(byte) })
}

#[tokio::test]
async fn a_write_that_moves_no_date_shows_in_all_of_a_large_file_at_once() {
    let site = Site::new(&[("a", &"0".repeat(200_000))]);
    let write = filler(&site);
    let server = start_workers(1, Server::new(site.files()));
    let mut client = send_to(server.local_addr(), "").await;
    for byte in *b"12" {
        write(byte);
        client.send("GET /a HTTP/1.1\r\nHost: a\r\n\r\n").await;
        client.head().await;
        assert_eq!(client.take(200_000).await.bytes().position(|it| it != byte), None);
    }
}

#[test]
fn a_write_that_moves_no_date_shows_within_a_minute() {
    over_http1(async |setup| {
        let site = Site::new(&[("a", "0")]);
        let write = filler(&site);
        write(b'1');
        let_dates_settle();
        let server = site.serve(setup, |files| files);
        let exact = site.serve(setup, |files| files.max_staleness(Duration::ZERO));
        assert_eq!([server.text("/a").await, exact.text("/a").await], ["1", "1"]);
        write(b'2');
        assert_eq!(exact.text("/a").await, "2");
        for _ in 0..60 {
            server.text("/a").await;
            advance(secs(1)).await;
        }
        assert_eq!(server.text("/a").await, "2");
    });
}
