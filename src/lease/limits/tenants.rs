//! The places that a queue's tenants have, as the store keeps them. Times are in milliseconds.
//!
//! Each tenant has a line, whose first `max_in_flight_per_key` entries have its places.

use std::collections::BTreeMap;

use super::{LeaseName, Listing, Step};

#[derive(Clone, Debug, Default)]
pub(super) struct Tenants {
    /// Each entry's tenant, and when it lapses.
    entries: BTreeMap<LeaseName, (u64, u64)>,
    lines: BTreeMap<u64, Vec<LeaseName>>,
}

impl Tenants {
    pub fn expire(&mut self, now: u64) {
        let lapsed = self.entries.iter().filter(|(_, (_, until))| *until <= now);
        lapsed
            .map(|(name, _)| *name)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.remove(it));
    }

    /// Says whether an ask has a place.
    pub fn apply(&mut self, listing: &Listing, most: u32, now: u64) -> bool {
        let Listing { name, step, tenant, ttl } = *listing;
        let until = now + ttl.as_millis() as u64;
        let length = self.lines.get(&tenant).map_or(0, Vec::len);
        match (step, self.entries.get_mut(&name)) {
            (Step::End, _) => self.remove(name),
            (Step::Extend, Some((_, lapses))) => *lapses = until.max(*lapses),
            (_, Some((_, lapses))) => *lapses = until,
            (Step::Extend, None) => {}
            (Step::Ask, None) if length >= most as usize => {}
            (_, None) => {
                // The store has lost a place that is in use, which must not wait behind others.
                let at = if matches!(step, Step::Keep | Step::Lease) { 0 } else { length };
                self.lines.entry(tenant).or_default().insert(at, name);
                self.entries.insert(name, (tenant, until));
            }
        }
        let mut places = self.lines.get(&tenant).into_iter().flatten().take(most as usize);
        matches!(step, Step::Ask | Step::Queue) && places.any(|placed| *placed == name)
    }

    fn remove(&mut self, name: LeaseName) {
        let Some((tenant, _)) = self.entries.remove(&name) else { return };
        let line = self.lines.entry(tenant).or_default();
        line.retain(|other| *other != name);
        if line.is_empty() {
            self.lines.remove(&tenant);
        }
    }
}
