//! The idle connections in the order in which they time out.
//!
//! All that wait for the same thing have the same timeout, so each kind is a plain queue: a request
//! moves its connection to the back, and only the fronts are ever due.

use std::time::Duration;

use tokio::time::Instant;

use crate::server::core::shared::Wait;

const WAITS: [Wait; 2] = [Wait::FirstRequest, Wait::NextRequest];

/// Doubly linked rings in one vector. Its first nodes are their heads, and the rest belong to the
/// keys of a connection table. A node that is in no queue links to itself.
pub(super) struct Deadlines {
    nodes: Vec<Node>,
    epoch: Instant,
}

#[derive(Clone, Copy)]
struct Node {
    previous: u32,
    next: u32,
    /// Nanoseconds after the epoch, which is half the size of an `Instant`.
    since: u64,
}

/// A moment as [`Deadlines`] keeps it.
#[derive(Clone, Copy)]
pub(super) struct Stamp(u64);

impl Deadlines {
    pub(super) fn new(epoch: Instant) -> Self {
        Self { nodes: (0..WAITS.len() as u32).map(Node::alone).collect(), epoch }
    }

    pub(super) fn stamp(&self, now: Instant) -> Stamp {
        Stamp((now - self.epoch).as_nanos() as u64)
    }

    /// Puts `key` at the back of the queue for `wait`, wherever it was before.
    #[inline]
    pub(super) fn restart(&mut self, key: usize, wait: Wait, now: Stamp) {
        let index = key + WAITS.len();
        let head = wait as u32;
        while self.nodes.len() <= index {
            self.nodes.push(Node::alone(self.nodes.len() as u32));
        }
        self.unlink(index);
        let last = std::mem::replace(&mut self.nodes[head as usize].previous, index as u32);
        self.nodes[last as usize].next = index as u32;
        self.nodes[index] = Node { previous: last, next: head, since: now.0 };
    }

    pub(super) fn remove(&mut self, key: usize) {
        if self.contains(key) {
            let index = key + WAITS.len();
            self.unlink(index);
            self.nodes[index] = Node::alone(index as u32);
        }
    }

    pub(super) fn contains(&self, key: usize) -> bool {
        let index = key + WAITS.len();
        self.nodes.get(index).is_some_and(|node| node.next as usize != index)
    }

    /// The key that is due first, and when. `deadline` says when a wait that began at some time ends.
    pub(super) fn first(
        &self,
        deadline: impl Fn(Wait, Instant) -> Instant,
    ) -> Option<(usize, Instant)> {
        let fronts = WAITS.into_iter().filter_map(|wait| {
            let front = self.nodes[wait as usize].next as usize;
            let since = self.epoch + Duration::from_nanos(self.nodes[front].since);
            Some((front.checked_sub(WAITS.len())?, deadline(wait, since)))
        });
        fronts.min_by_key(|&(_, deadline)| deadline)
    }

    /// Frees the room for the keys from `len` on, none of which is in a queue.
    pub(super) fn truncate(&mut self, len: usize) {
        self.nodes.truncate(len + WAITS.len());
        self.nodes.shrink_to_fit();
    }

    #[inline]
    fn unlink(&mut self, index: usize) {
        let Node { previous, next, .. } = self.nodes[index];
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
    }
}

impl Node {
    fn alone(index: u32) -> Self {
        Self { previous: index, next: index, since: 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn deadline(wait: Wait, since: Instant) -> Instant {
        // Never equal for two keys, so that there is one right answer.
        since + Duration::from_millis(if wait == Wait::FirstRequest { 3500 } else { 9000 })
    }

    proptest! {
        #![proptest_config(crate::message::seeded())]

        #[test]
        fn the_first_is_the_one_that_a_search_finds(
            steps in prop::collection::vec((0..8usize, prop::option::of(0..2usize)), 0..60),
        ) {
            let epoch = Instant::now();
            let (mut deadlines, mut model) = (Deadlines::new(epoch), [None; 8]);
            for (second, (key, wait)) in (0..).zip(steps) {
                let now = epoch + Duration::from_secs(second);
                match wait {
                    Some(wait) => deadlines.restart(key, WAITS[wait], deadlines.stamp(now)),
                    None => deadlines.remove(key),
                }
                model[key] = wait.map(|wait| deadline(WAITS[wait], now));
                let due = model.iter().enumerate().filter_map(|(key, at)| Some((key, (*at)?)));
                prop_assert_eq!(deadlines.first(deadline), due.min_by_key(|&(_, at)| at));
                prop_assert_eq!(deadlines.contains(key), wait.is_some());
            }
        }
    }
}
