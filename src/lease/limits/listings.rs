//! What one replica has put in the store's lists: its leases, and its tenants' places.
//!
//! A lease is listed once it has lasted for a moment. It then counts against the cap until it ends,
//! even if this replica dies, and any replica can extend or end the listing.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Listing, Step};
use crate::lease::Time;

/// An ask that has been refused for this long joins its tenant's line. Until then a place that comes
/// free may be taken by whoever asks first, which saves a round trip.
const QUEUE_AFTER: Duration = Duration::from_secs(1);
const ASK_INTERVAL: Duration = Duration::from_millis(50);
const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// A renewed listing outlasts its replica by this much more than it must.
const RENEWED_FOR: Duration = Duration::from_secs(3);

/// A session's number, and a serial in it.
type Key = (u32, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The message waits for one of this tenant's places.
    Asks(u64),
    Leased(Life),
    Ended,
}

/// How long a lease would last if this replica died.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Until(Time),
    For(Duration),
}

#[derive(Clone, Copy)]
struct Entry {
    tenant: u64,
    state: State,
    listed_until: Time,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Asking { since: Time },
    Placed,
    Leased(Life),
}

#[derive(Default)]
pub(super) struct Listings {
    entries: BTreeMap<Key, Entry>,
    /// To be sent. One that has no entry has ended.
    changed: BTreeSet<Key>,
    refused: BTreeSet<Key>,
    sent: Vec<Key>,
    /// The leases of sessions that have ended. They are sent once more, and then forgotten.
    left_behind: Vec<Key>,
    pub leases: u32,
    next_ask: Time,
    next_renewal: Time,
}

impl Listings {
    pub fn change(&mut self, key: Key, change: Change, now: Time) {
        let old = self.remove(key);
        self.changed.insert(key);
        let (tenant, state) = match change {
            Change::Asks(tenant) => (tenant, State::Asking { since: now }),
            Change::Leased(life) => (old.map_or(0, |old| old.tenant), State::Leased(life)),
            Change::Ended => return,
        };
        self.leases += u32::from(matches!(state, State::Leased(_)));
        self.entries.insert(key, Entry { tenant, state, listed_until: Time::ZERO });
    }

    fn remove(&mut self, key: Key) -> Option<Entry> {
        self.refused.remove(&key);
        let entry = self.entries.remove(&key)?;
        self.leases -= u32::from(matches!(entry.state, State::Leased(_)));
        Some(entry)
    }

    pub fn refused_in(&self, session: u32) -> usize {
        self.refused.range((session, 0)..=(session, u64::MAX)).count()
    }

    /// For a session that has ended. Its leases stay listed until they end.
    pub fn forget(&mut self, session: u32) {
        let own = self.entries.range((session, 0)..=(session, u64::MAX));
        for (key, entry) in own.map(|(key, entry)| (*key, *entry)).collect::<Vec<_>>() {
            match entry.state {
                State::Leased(_) => {
                    self.changed.insert(key);
                    self.left_behind.push(key);
                }
                _ => self.change(key, Change::Ended, Time::ZERO),
            }
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn next_ask(&self) -> Option<Time> {
        (!self.refused.is_empty()).then_some(self.next_ask)
    }

    pub fn send_all_again(&mut self) {
        self.changed.extend(self.entries.keys().copied().chain(self.sent.drain(..)));
    }

    /// `lease_length` is how long a place must outlast this replica until its lease is listed.
    pub fn send(&mut self, issuer: u64, lease_length: Duration, now: Time) -> Vec<Listing> {
        let needed_until = |entry: &Entry| match entry.state {
            State::Leased(Life::Until(until)) => until,
            State::Leased(Life::For(length)) => now + length,
            State::Asking { .. } | State::Placed => now + lease_length,
        };
        let is_fixed = |entry: &Entry| matches!(entry.state, State::Leased(Life::Until(_)));
        if self.next_renewal <= now {
            self.next_renewal = now + RENEW_INTERVAL;
            let lapsing = self.entries.iter().filter(|(_, entry)| {
                !is_fixed(entry) && entry.listed_until < needed_until(entry) + RENEWED_FOR * 2 / 3
            });
            self.changed.extend(lapsing.map(|(key, _)| *key));
        }
        if self.next_ask <= now {
            self.next_ask = now + ASK_INTERVAL;
            self.changed.extend(&self.refused);
        }
        // The ends go first, since they make room for the asks.
        self.sent = std::mem::take(&mut self.changed).into_iter().collect();
        self.sent.sort_by_key(|key| self.entries.contains_key(key));
        let listings = self.sent.iter().map(|key| {
            let name = (issuer, key.0, key.1);
            let Some(entry) = self.entries.get_mut(key) else {
                return Listing { name, step: Step::End, tenant: 0, ttl: Duration::ZERO };
            };
            let step = match entry.state {
                State::Asking { since } if now < since + QUEUE_AFTER => Step::Ask,
                State::Asking { .. } => Step::Queue,
                State::Placed => Step::Keep,
                State::Leased(_) => Step::Lease,
            };
            entry.listed_until =
                needed_until(entry) + if is_fixed(entry) { Duration::ZERO } else { RENEWED_FOR };
            Listing {
                name,
                step,
                tenant: entry.tenant,
                ttl: entry.listed_until.saturating_sub(now),
            }
        });
        listings.collect()
    }

    /// Returns the asks that are decided for the first time or granted, with whether each has a place.
    pub fn answered(&mut self, placed: &[bool]) -> Vec<(Key, bool)> {
        let mut decided = Vec::new();
        for (key, &is_placed) in self.sent.drain(..).zip(placed) {
            let Some(entry @ Entry { state: State::Asking { .. }, .. }) =
                self.entries.get_mut(&key)
            else {
                continue;
            };
            if is_placed {
                entry.state = State::Placed;
                self.refused.remove(&key);
            }
            decided.extend((is_placed || self.refused.insert(key)).then_some((key, is_placed)));
        }
        let was_sent = self.left_behind.extract_if(.., |key| !self.changed.contains(key));
        was_sent.collect::<Vec<_>>().into_iter().for_each(|key| _ = self.remove(key));
        decided
    }
}
