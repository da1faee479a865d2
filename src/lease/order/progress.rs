//! What a reader saves for the next one. A message that waits in place is never copied, so the
//! broker knows neither its attempts, nor that it is settled until its ack arrives.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Save, SaveResult};
use crate::lease::{Destination, Republish, Time};

/// After a failover, the broker can bring back a message that was acked shortly before.
const KEPT_AFTER_ACK: Duration = Duration::from_secs(60);
const MAX_KEPT_AFTER_ACK: usize = 10_000;
const CHANGES_PER_SAVE: usize = 500;
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// The store also names the reader to other replicas, so a store that has lost that must soon learn it.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It waits for a retry, or is to be dead-lettered. A delay is what is left of it.
    Republish(Republish),
    Discarded,
    /// The broker is to dead-letter it.
    Rejected,
}

/// What the last reader saved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub window: u16,
    pub failed_takeovers: u32,
    /// By identity.
    pub messages: Vec<(u64, Progress)>,
}

impl Progress {
    /// As it stands that much later.
    pub fn after(mut self, time: Duration) -> Self {
        if let Self::Republish(Republish { to: Destination::Retry(delay), .. }) = &mut self {
            *delay = delay.saturating_sub(time);
        }
        self
    }
}

#[derive(Default)]
pub(super) struct SavedProgress {
    /// By identity, each with when it was set.
    all: BTreeMap<u64, (Progress, Time)>,
    /// Those of messages that the reader does not hold, and when each is deleted.
    unheld: BTreeMap<u64, Time>,
    deletions: BTreeSet<(Time, u64)>,
    unsaved: BTreeSet<u64>,
    in_flight: Option<Vec<u64>>,
    next_save: Time,
    failed_takeovers: u32,
    /// That number has changed since the last save began.
    takeovers_changed: bool,
    /// Why the last save failed.
    pub failure: Option<String>,
}

impl SavedProgress {
    pub fn new(Loaded { failed_takeovers, messages, .. }: Loaded, now: Time) -> Self {
        let mut saved = Self { failed_takeovers, ..Self::default() };
        for (identity, progress) in messages {
            saved.all.insert(identity, (progress, now));
            saved.delete_later(identity, now);
        }
        saved
    }

    /// The progress of a message that has just arrived. If it was never delivered before, what is
    /// saved is of an earlier copy, such as a dead letter that has since been redriven.
    pub fn arrived(&mut self, identity: u64, redelivered: bool, now: Time) -> Option<Progress> {
        self.keep(identity)?;
        if !redelivered {
            self.delete(identity);
        }
        self.all.get(&identity).map(|(progress, set)| progress.clone().after(now - *set))
    }

    pub fn set(&mut self, identity: u64, progress: Progress, now: Time) {
        self.keep(identity);
        self.all.insert(identity, (progress, now));
        self.unsaved.insert(identity);
    }

    pub fn failed_takeovers(&self) -> u32 {
        self.failed_takeovers
    }

    pub fn set_failed_takeovers(&mut self, count: u32) {
        self.takeovers_changed |= std::mem::replace(&mut self.failed_takeovers, count) != count;
    }

    pub fn delete(&mut self, identity: u64) {
        if self.all.remove(&identity).is_some() {
            self.keep(identity);
            self.unsaved.insert(identity);
        }
    }

    pub fn delete_later(&mut self, identity: u64, now: Time) {
        if self.all.contains_key(&identity) {
            self.keep(identity);
            self.unheld.insert(identity, now + KEPT_AFTER_ACK);
            self.deletions.insert((now + KEPT_AFTER_ACK, identity));
        }
    }

    /// Cancels a deletion. `None` if none was planned.
    fn keep(&mut self, identity: u64) -> Option<()> {
        self.deletions.remove(&(self.unheld.remove(&identity)?, identity));
        Some(())
    }

    /// The returned messages are about to arrive, however long the reader has waited for them.
    pub fn postpone_deletions(&mut self, now: Time) {
        for identity in self.unheld.keys().copied().collect::<Vec<_>>() {
            self.delete_later(identity, now);
        }
    }

    /// Only a reader that has seen every returned message knows that the rest are not needed.
    pub fn delete_due(&mut self, now: Time) {
        while let Some(&(at, identity)) = self.deletions.first()
            && (at <= now || self.deletions.len() > MAX_KEPT_AFTER_ACK)
        {
            self.delete(identity);
        }
    }

    pub fn is_saved(&self, identity: u64) -> bool {
        !self.unsaved.contains(&identity)
            && self.in_flight.as_ref().is_none_or(|batch| batch.binary_search(&identity).is_err())
    }

    pub fn is_all_sent(&self) -> bool {
        self.unsaved.is_empty() && !self.takeovers_changed
    }

    pub fn is_all_saved(&self) -> bool {
        self.is_all_sent() && self.in_flight.is_none()
    }

    pub fn next_save(&mut self, window: u16, now: Time) -> Option<Save> {
        let is_urgent = !self.is_all_sent() && self.failure.is_none();
        if self.in_flight.is_some() || !(is_urgent || self.next_save <= now) {
            return None;
        }
        self.takeovers_changed = false;
        let batch = std::iter::from_fn(|| self.unsaved.pop_first()).take(CHANGES_PER_SAVE);
        let changes = self.in_flight.insert(batch.collect()).iter().map(|identity| {
            let progress = self.all.get(identity);
            (*identity, progress.map(|(progress, set)| progress.clone().after(now - *set)))
        });
        Some(Save { window, failed_takeovers: self.failed_takeovers, changes: changes.collect() })
    }

    pub fn answered(&mut self, result: &SaveResult, now: Time) {
        let batch = self.in_flight.take().unwrap_or_default();
        (self.failure, self.next_save) = (None, now + SAVE_INTERVAL);
        match result {
            SaveResult::Saved => {}
            SaveResult::Forgotten => self.unsaved.extend(self.all.keys()),
            SaveResult::Replaced => self.unsaved.extend(batch),
            SaveResult::Failed(why) => {
                self.unsaved.extend(batch);
                (self.failure, self.next_save) = (Some(why.to_string()), now + RETRY_AFTER);
            }
        }
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.in_flight.is_none().then_some(self.next_save)
    }
}
