//! What a handler reserves for itself.

use zerohttp::Result;
use zerohttp::server::Reservation;

use super::*;

fn bytes_asked(ctx: &RequestCtx) -> u64 {
    ctx.request.query("bytes").map_or(0, |bytes| bytes.parse().unwrap())
}

/// Waits for the bytes in the query, and answers with the budget's use, after an hour at `/hold`.
async fn reserve(ctx: &mut RequestCtx) -> Result {
    let _room = ctx.reserve(bytes_asked(ctx)).await?;
    let used = ctx.server_stats().memory_used;
    if ctx.request.path() == "/hold" {
        sleep(secs(3600)).await;
    }
    write!(ctx.response, "{used}");
    Ok(())
}

#[test]
fn a_large_reservation_counts_until_it_is_dropped() {
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(reserve)));
        // The last is larger than the whole budget.
        for (bytes, counted) in [(64 * KIB, 0), (64 * KIB + 1, 64 * KIB + 1), (MIB, MIB)] {
            assert_eq!(server.text(&format!("/?bytes={bytes}")).await, counted.to_string());
            assert_all_given_back(&server).await;
        }
    });
}

#[test]
fn a_reservation_waits_for_room_and_is_refused_at_the_read_timeout() {
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(reserve)));
        let _holders = exhaust(&server).await;
        let request = get(&format!("/?bytes={MIB}"));
        assert_refused(&server.ask(&request).await);
        assert_eq!(server.stats().memory_refusals, 1);

        sleep(secs(3560)).await;
        let mut peer = server.send(&request).await;
        assert!(is_silent(&mut peer).await);
        assert_eq!(server.stats().memory_waiting, 1);
        assert_eq!(peer.answer().await.status, 200);
        assert_all_given_back(&server).await;
    });
}

#[test]
fn a_wait_that_is_dropped_leaves_the_queue() {
    async fn give_up(ctx: &mut RequestCtx) {
        if ctx.request.path() == "/hold" {
            return measure(ctx).await;
        }
        let has_waited = timeout(secs(1), ctx.reserve(MIB as u64)).await.is_err();
        let waiting = ctx.server_stats().memory_waiting;
        write!(ctx.response, "{has_waited} {waiting}");
    }
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(give_up)));
        let _holders = exhaust(&server).await;
        assert_eq!(server.ask(GET).await.brief(), (200, "true 0"));
    });
}

#[test]
fn optional_memory_takes_half_of_the_budget_and_forced_memory_any() {
    async fn draw(ctx: &mut RequestCtx) {
        let budget = ctx.memory_budget();
        let sizes = [1, 256 * KIB, 256 * KIB - 1, 1];
        let mut held: Vec<Reservation> =
            sizes.iter().filter_map(|&size| budget.try_reserve(size as u64)).collect();
        let granted = held.len();
        held.push(budget.force_reserve(MIB as u64));
        let used = ctx.server_stats().memory_used;
        std::thread::spawn(move || drop(held)).join().unwrap();
        write!(ctx.response, "{granted} {used}");
    }
    in_each_setup(async |setup| {
        let server = setup.serve(tight(Server::new(draw)));
        assert_eq!(server.text("/").await, format!("2 {}", 256 * KIB + MIB));
        assert_all_given_back(&server).await;
    });
}
