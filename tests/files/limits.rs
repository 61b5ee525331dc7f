//! What requests get at the cache's limits, and just past them.
//!
//! Work is counted through what responses show. A file that is changed on disk while it counts as
//! fresh is served as it was only if the cache still holds it.

use std::time::Duration;

use tokio::time::advance;

use crate::support::*;

const HOUR: Duration = secs(3600);
const MOMENT: Duration = Duration::from_millis(1);

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number}.js")).collect()
}

#[test]
fn a_round_of_more_files_than_fit_keeps_those_that_do() {
    in_each_setup(async |setup| {
        for (len, count) in [(10_000, 11), (10_000, 30), (30_000, 11)] {
            let site = Site::new(&[]);
            let server = site.serve(setup, |files| {
                files.max_cache_size(10 * (len + 1100)).max_open_files(0).max_staleness(HOUR)
            });
            let names = names(count);
            names.iter().for_each(|name| site.write(name, prose(len)));
            let round = async || {
                let mut kept = 0;
                for name in &names {
                    advance(MOMENT).await;
                    kept += usize::from(server.text(&format!("/{name}")).await == prose(len));
                }
                kept
            };
            for _ in 0..3 {
                assert_eq!(round().await, count);
            }
            names.iter().for_each(|name| site.write(name, "x".repeat(len)));
            assert_eq!(round().await, 10, "{count} files of {len}");
        }
    });
}

#[test]
fn a_file_in_demand_stays_and_one_that_comes_into_demand_gets_in() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("hot", &prose(10_000))]);
        let server = site.serve(setup, |files| files.max_cache_size(35_000).max_staleness(HOUR));
        let is_cached = async |name: &str| {
            site.write(name, "x".repeat(10_000));
            advance(MOMENT).await;
            server.text(&format!("/{name}")).await == prose(10_000)
        };
        for name in names(10) {
            site.write(&name, prose(10_000));
            for target in ["/hot".into(), format!("/{name}")] {
                advance(MOMENT).await;
                server.text(&target).await;
            }
        }
        for _ in 0..2 {
            advance(MOMENT).await;
            server.text("/0.js").await;
        }
        assert!(is_cached("hot").await && is_cached("0.js").await && !is_cached("1.js").await);
    });
}

#[cfg(unix)]
#[test]
fn a_round_of_more_files_than_may_be_open_keeps_those_that_may() {
    in_each_setup(async |setup| {
        let (site, names) = (Site::new(&[]), names(5));
        names.iter().for_each(|name| site.write(&format!("d/{name}"), name));
        let server = site.serve(setup, |files| {
            files.max_memory_file_size(0).max_open_files(4).max_staleness(HOUR)
        });
        let round = async || {
            let mut found = 0;
            for name in &names {
                advance(MOMENT).await;
                found += usize::from(server.status(&format!("/d/{name}")).await == 200);
            }
            found
        };
        assert_eq!([round().await, round().await, round().await], [5; 3]);
        // Only a file that is held open can still be served.
        std::fs::rename(site.path("d"), site.path("moved")).unwrap();
        assert_eq!(round().await, 4);
    });
}

#[test]
fn a_file_that_can_never_fit_evicts_nothing() {
    in_each_setup(async |setup| {
        let site = Site::new(&[("small", "kept"), ("large.txt", &prose(200_000))]);
        let server = site.serve(setup, |files| {
            let files = files.compress(zerohttp::coding::Level::Fastest).max_staleness(HOUR);
            files.max_cache_size(100_000).max_memory_file_size(1 << 20)
        });
        assert_eq!(server.text("/small").await, "kept");
        site.write("small", "lost");
        for _ in 0..3 {
            advance(secs(20)).await;
            let response = server.call("/large.txt", &[("Accept-Encoding", "gzip")]).await;
            assert!(response.body() == prose(200_000).as_bytes());
        }
        assert_eq!(server.text("/small").await, "kept");
    });
}

#[test]
fn a_file_in_memory_counts_until_its_last_reader_is_done() {
    const LEN: usize = 2 << 20;
    in_each_setup(async |setup| {
        let text = prose(LEN);
        let site = Site::new(&[("a", &text), ("b", &text)]);
        let server = site.serve(setup, |files| {
            let files = files.max_cache_size(LEN * 3 / 2).max_memory_file_size(LEN as u64);
            files.max_open_files(0).max_staleness(HOUR)
        });
        let mut stalled = server.send(get("/a")).await;
        let head = stalled.head().await;
        advance(MOMENT).await;
        // It is sent from the disk, and described as if it were not.
        assert_eq!(head.field("etag"), Some(&*etag(&server.get("/b").await)));
        site.write("b", "x".repeat(LEN));
        assert!(server.text("/b").await.starts_with('x'));

        assert!(stalled.take(LEN).await == text);
        advance(MOMENT).await;
        server.get("/b").await;
        site.write("b", "y".repeat(LEN));
        assert!(server.text("/b").await.starts_with('x'));
    });
}

#[test]
fn a_long_listing_is_whole_whatever_the_size_of_the_cache() {
    in_each_setup(async |setup| {
        for count in [128, 129, 300] {
            let site = Site::new(&[]);
            names(count).iter().for_each(|name| site.write(name, ""));
            let server = site.serve(setup, |files| files.listings(true).max_cache_size(0));
            let page = server.get("/").await;
            assert_eq!(page.content_type(), Some("text/html; charset=utf-8"));
            assert_eq!(brief(&page).1.matches("href").count(), count);
            let server = site.serve(setup, |files| files.listings(true).max_listing_entries(200));
            let page = server.text("/").await;
            let shown = (page.matches("href").count(), page.contains("has more"));
            assert_eq!(shown, (count.min(200), count > 200));
        }
    });
}

#[cfg(feature = "gzip")]
mod copies {
    use zerohttp::coding::Level;

    use super::*;

    /// Text that gzip shrinks by about a quarter.
    fn dense(len: usize) -> Vec<u8> {
        let mut dice = Dice(7);
        (0..len).map(|_| b'0' + dice.below(40) as u8).collect()
    }

    /// How many of the files come in gzip. Each has to decode to `content`.
    async fn round(server: &ServerUnderTest, names: &[String], content: &[u8]) -> usize {
        let mut coded = 0;
        for name in names {
            advance(MOMENT).await;
            let response = server.call(&format!("/{name}"), &[("Accept-Encoding", "gzip")]).await;
            if response.status() == 200 {
                assert!(*decoded(&response) == *content);
                coded += usize::from(response.header("content-encoding") == Some("gzip"));
            }
        }
        coded
    }

    #[test]
    fn copies_outlast_the_open_files() {
        in_each_setup(async |setup| {
            for max_open_files in [0, 3] {
                let (site, names, text) = (Site::new(&[]), names(6), prose(1000));
                names.iter().for_each(|name| site.write(name, &text));
                let server = site.serve(setup, |files| {
                    let files = files.max_memory_file_size(0).max_open_files(max_open_files);
                    files.compress(Level::Fastest)
                });
                assert_eq!(round(&server, &names, text.as_bytes()).await, 6);
                advance(secs(2)).await;
                // These look each file up again, and push the others' files out.
                for name in &names {
                    assert_eq!(server.text(&format!("/{name}")).await, text);
                }
                names.iter().for_each(|name| site.write(name, "nothing to compress"));
                assert_eq!(round(&server, &names, text.as_bytes()).await, 6);
            }
        });
    }

    #[test]
    fn a_round_of_more_copies_than_fit_makes_none_twice() {
        in_each_setup(async |setup| {
            // Also a round so slow that every copy may be evicted by the time it comes round.
            for pause in [Duration::ZERO, secs(20)] {
                let (site, names, text) = (Site::new(&[]), names(12), dense(10_000));
                names.iter().for_each(|name| site.write(name, &text));
                let server = site.serve(setup, |files| {
                    let files = files.max_memory_file_size(0).max_open_files(0);
                    files.compress(Level::Default).max_cache_size(120_000).max_staleness(HOUR)
                });
                let slow_round = async || {
                    let mut coded = Vec::new();
                    for name in names.chunks(1) {
                        advance(pause).await;
                        if round(&server, name, &text).await == 1 {
                            coded.extend_from_slice(name);
                        }
                    }
                    coded
                };
                slow_round().await;
                let coded = slow_round().await;
                assert!((7..12).contains(&coded.len()), "{coded:?}");
                assert_eq!(slow_round().await, coded);
                names.iter().for_each(|name| std::fs::remove_file(site.path(name)).unwrap());
                assert_eq!(round(&server, &coded, &text).await, coded.len());
            }
        });
    }

    #[test]
    fn a_copy_counts_until_its_last_reader_is_done() {
        const LEN: usize = 1 << 20;
        in_each_setup(async |setup| {
            let (site, names, text) = (Site::new(&[]), names(2), dense(LEN));
            names.iter().for_each(|name| site.write(name, &text));
            let server = site
                .serve(setup, |files| files.compress(Level::Exact(2)).max_cache_size(LEN * 11 / 4));
            let request = "GET /0.js HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n";
            let mut stalled = server.send(request).await;
            assert_eq!(stalled.head().await.field("content-encoding"), Some("gzip"));
            advance(secs(11)).await;
            assert_eq!(round(&server, &names[1..], &text).await, 0);
            drop(stalled);
            tokio::time::sleep(MOMENT).await;
            assert_eq!(round(&server, &names[1..], &text).await, 1);
        });
    }
}
