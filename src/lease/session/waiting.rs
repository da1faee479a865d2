//! The messages that wait in the gateway for a slot. Each kind waits apart, so that it blocks no other.

use std::collections::BTreeSet;

use super::entry::Serial;
use crate::lease::MessageMeta;

#[derive(Default)]
pub(super) struct Waiting {
    pub ready: BTreeSet<Serial>,
    /// A worker holds one of these at a time.
    pub suspects: BTreeSet<Serial>,
    /// A worker holds nothing beside one of these.
    pub isolated: BTreeSet<Serial>,
    /// The gateway had no space for the bodies of these. They go back to the broker once it has.
    pub missing: BTreeSet<Serial>,
    /// These have none of their tenant's places yet, under `max_in_flight_per_key`.
    pub unplaced: BTreeSet<Serial>,
}

impl Waiting {
    pub fn insert(&mut self, serial: Serial, meta: &MessageMeta, needs_a_place: bool) {
        let kind = match meta {
            MessageMeta { body_dropped: true, .. } => &mut self.missing,
            _ if needs_a_place => &mut self.unplaced,
            MessageMeta { isolated: true, .. } => &mut self.isolated,
            MessageMeta { suspect: true, .. } => &mut self.suspects,
            _ => &mut self.ready,
        };
        kind.insert(serial);
    }

    pub fn remove(&mut self, serial: Serial) {
        _ = self.ready.remove(&serial)
            || self.suspects.remove(&serial)
            || self.isolated.remove(&serial)
            || self.missing.remove(&serial)
            || self.unplaced.remove(&serial);
    }

    pub fn contains(&self, serial: Serial) -> bool {
        self.kinds().any(|kind| kind.contains(&serial))
    }

    /// How many wait only for a worker.
    pub fn runnable(&self) -> usize {
        self.ready.len() + self.suspects.len() + self.isolated.len()
    }

    /// The oldest from `from` on that may run beside other messages.
    pub fn next(&self, from: Serial, takes_a_suspect: bool) -> Option<Serial> {
        let suspect = self.suspects.range(from..).next().filter(|_| takes_a_suspect);
        self.ready.range(from..).next().into_iter().chain(suspect).min().copied()
    }

    pub fn next_isolated(&self, from: Serial) -> Option<Serial> {
        self.isolated.range(from..).next().copied()
    }

    pub fn oldest(&self) -> Option<Serial> {
        self.kinds().filter_map(BTreeSet::first).min().copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = Serial> {
        self.kinds().flatten().copied()
    }

    fn kinds(&self) -> impl Iterator<Item = &BTreeSet<Serial>> {
        [&self.ready, &self.suspects, &self.isolated, &self.missing, &self.unplaced].into_iter()
    }
}
