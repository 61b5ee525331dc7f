//! A jar's cookies by domain: their order, and which one makes room.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use super::entry::Entry;
use crate::client::destination::is_within;
use crate::message::Uri;

pub(super) struct Store {
    domains: HashMap<String, Vec<Stored>>,
    len: usize,
    max: usize,
    max_per_domain: usize,
    /// Counts insertions and lookups, to tell which cookie is older or was used longest ago.
    clock: u64,
    /// Kept for its capacity.
    found: Vec<Found>,
}

struct Stored {
    entry: Entry,
    created: u64,
    used: u64,
}

/// A cookie for a request. They sort as they are sent: longer paths first, and then older ones.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Found {
    path_len: Reverse<usize>,
    created: u64,
    /// Where its domain starts in the host, and its index there.
    place: (usize, usize),
}

impl Store {
    pub(super) fn new(max: usize, max_per_domain: usize) -> Self {
        Self { domains: HashMap::new(), len: 0, max, max_per_domain, clock: 0, found: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn clear(&mut self) {
        self.domains.clear();
        self.len = 0;
    }

    pub(super) fn visit(&mut self, url: &Uri, mut visit: impl FnMut(&[u8])) {
        let host = url.host().unwrap_or_default();
        let now = SystemTime::now();
        self.clock += 1;
        self.found.clear();
        for start in [0].into_iter().chain(host.match_indices('.').map(|(dot, _)| dot + 1)) {
            let domain = &host[start..];
            for (index, stored) in self.domains.get_mut(domain).into_iter().flatten().enumerate() {
                if stored.entry.is_for(url, domain) && !stored.entry.is_expired(now) {
                    stored.used = self.clock;
                    let path_len = Reverse(stored.entry.path_len());
                    let created = stored.created;
                    self.found.push(Found { path_len, created, place: (start, index) });
                }
            }
        }
        self.found.sort_unstable();
        for &Found { place: (start, index), .. } in &self.found {
            visit(self.domains[&host[start..]][index].entry.pair());
        }
    }

    /// Keeps `entry`. Unless it came over a secure connection, it may do no harm to a `Secure` one.
    pub(super) fn insert(&mut self, domain: String, entry: Entry, is_from_secure: bool) {
        let now = SystemTime::now();
        if !is_from_secure && self.would_hide_secure(&domain, &entry, now) {
            return;
        }
        self.clock += 1;
        let all = self.domains.entry(domain.clone()).or_default();
        self.len -= all.len();
        all.retain(|stored| !stored.entry.is_expired(now));
        let old = all.iter().position(|stored| entry.replaces(&stored.entry));
        let created = old.map_or(self.clock, |old| all.swap_remove(old).created);
        if !entry.is_expired(now) {
            all.push(Stored { entry, created, used: self.clock });
        }
        self.len += all.len();

        if all.is_empty() {
            self.domains.remove(&domain);
        } else if all.len() > self.max_per_domain {
            self.evict(&domain, |it| (it.entry.is_secure(), it.used));
        } else if self.len > self.max {
            let worth = |it: &Stored| {
                (!it.entry.is_expired(now), !is_from_secure && it.entry.is_secure(), it.used)
            };
            let least = self.domains.iter().min_by_key(|(_, all)| all.iter().map(worth).min());
            self.evict(&least.map(|(domain, _)| domain.clone()).unwrap_or_default(), worth);
        }
    }

    fn would_hide_secure(&self, domain: &str, entry: &Entry, now: SystemTime) -> bool {
        let related =
            self.domains.iter().filter(|(it, _)| is_within(it, domain) || is_within(domain, it));
        let mut others = related.flat_map(|(_, all)| all).map(|stored| &stored.entry);
        others.any(|old| entry.would_hide(old) && !old.is_expired(now))
    }

    /// Removes the cookie of `domain` that has the least `worth`.
    fn evict<W: Ord>(&mut self, domain: &str, worth: impl Fn(&Stored) -> W) {
        let Some(all) = self.domains.get_mut(domain) else { return };
        if let Some(least) =
            (0..all.len()).min_by_key(|&index| (worth(&all[index]), all[index].created))
        {
            all.swap_remove(least);
            self.len -= 1;
        }
        if all.is_empty() {
            self.domains.remove(domain);
        }
    }
}
