//! The messages that a dispatcher has read, and which of them it sets aside or gives back.

use std::{collections::BTreeSet, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Effect, Source, Turns,
    sources::{SHARED, Sources},
};
use crate::lease::{MessageMeta, RepublishResult, Time, links::Position};

/// If the workers take a full window faster than this, reading past a flood would gain nothing.
const BACKED_UP_AFTER: Duration = Duration::from_millis(50);
/// For this long after one message of a flood is set aside, the next need not wait.
const STAYS_BACKED_UP: Duration = Duration::from_millis(250);
/// A tenant floods if this part of the window is its waiting messages.
const FLOOD_DIVISOR: usize = 16;
/// A flood keeps this many here, for the slots that come free meanwhile.
const KEPT: usize = 8;
/// After this long, a message is left to other replicas if they may be idle.
pub(super) const SURPLUS_AFTER: Duration = Duration::from_secs(2);
const MOVE_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Entry<M> {
    source: Source,
    tag: u64,
    pub meta: MessageMeta,
    pub message: M,
    arrived: Time,
    pub is_out: bool,
    is_movable: bool,
}

pub(super) struct Held<M> {
    pub entries: FxHashMap<Position, Entry<M>>,
    last_position: Position,
    pub turns: Turns,
    /// Those that are neither out nor being set aside: from the queue itself, and from the others.
    waiting: [BTreeSet<Position>; 2],
    pub moving: usize,
    /// When to look for a flood. `None` until more arrive.
    next_look: Option<Time>,
    backed_up_until: Time,
    cannot_move_until: Time,
    pub sources: Sources,
    pub effects: Vec<Effect<M>>,
}

impl<M: Clone> Held<M> {
    pub fn new(turns: Turns, sources: Sources) -> Self {
        Self {
            entries: FxHashMap::default(),
            last_position: 0,
            turns,
            waiting: Default::default(),
            moving: 0,
            next_look: None,
            backed_up_until: Time::ZERO,
            cannot_move_until: Time::ZERO,
            sources,
            effects: Vec::new(),
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.iter().map(BTreeSet::len).sum()
    }

    pub fn oldest_arrival(&self) -> Option<Time> {
        self.waiting.iter().filter_map(|kind| Some(self.entries[kind.first()?].arrived)).min()
    }

    pub fn arrived(
        &mut self,
        source: Source,
        tag: u64,
        mut meta: MessageMeta,
        message: M,
        now: Time,
    ) {
        self.sources.channels[source].tags.arrived(tag);
        self.sources.sizes.saw(meta.wire_bytes);
        if source > 0 {
            // An aside queue has no delivery limit.
            meta.delivery_count = 0;
            self.sources.saw_flood(source, meta.tenant, now);
        } else {
            let wait = if now < self.backed_up_until { Duration::ZERO } else { BACKED_UP_AFTER };
            self.next_look.get_or_insert(now + wait);
        }
        let is_movable =
            source == 0 && !(meta.body_dropped || meta.unreadable || meta.awaits_rejection);
        self.last_position += 1;
        let entry = Entry { source, tag, meta, message, arrived: now, is_out: false, is_movable };
        self.entries.insert(self.last_position, entry);
        self.set_waiting(self.last_position, true);
        // It could wait here through several more returns, and the broker would then drop it.
        if meta.near_delivery_limit() {
            self.set_aside(self.last_position, false, now);
        }
    }

    fn set_waiting(&mut self, position: Position, is_waiting: bool) {
        let Entry { source, meta, .. } = self.entries[&position];
        let kind = &mut self.waiting[source.min(1)];
        if is_waiting {
            kind.insert(position);
            self.turns.add(meta.tenant, position);
        } else {
            kind.remove(&position);
            self.turns.remove(meta.tenant, position);
        }
    }

    pub fn take(&mut self, position: Position) -> (MessageMeta, M) {
        let entry = self.entries.get_mut(&position).expect("a waiting message has an entry");
        entry.is_out = true;
        let taken = (entry.meta, entry.message.clone());
        self.turns.count_out(taken.0.tenant, true);
        self.set_waiting(position, false);
        taken
    }

    /// `requeue` is `None` for an ack.
    pub fn settle(&mut self, position: Position, requeue: Option<bool>) {
        let Some(Entry { source, tag, meta, is_out, .. }) = self.entries.remove(&position) else {
            return;
        };
        if is_out {
            self.turns.count_out(meta.tenant, false);
        }
        let tags = &mut self.sources.channels[source].tags;
        match requeue {
            Some(requeue) => tags.nack(tag, requeue),
            None => tags.ack(tag),
        }
    }

    /// Says whether it could.
    fn set_aside(&mut self, position: Position, is_flood: bool, now: Time) -> bool {
        let Entry { meta: MessageMeta { tenant, .. }, is_movable, ref message, .. } =
            self.entries[&position];
        if !is_movable || now < self.cannot_move_until {
            return false;
        }
        let to = match is_flood {
            true => self.sources.for_flood(tenant, now),
            false => self.sources.holding(tenant, now).unwrap_or(SHARED),
        };
        self.effects.push(Effect::SetAside { position, to, message: message.clone() });
        self.sources.saw_flood(to, tenant, now);
        self.set_waiting(position, false);
        self.moving += 1;
        true
    }

    pub fn moved(&mut self, position: Position, result: &RepublishResult, now: Time) {
        self.moving -= 1;
        match result {
            RepublishResult::Confirmed => {
                self.backed_up_until = self.backed_up_until.max(now + STAYS_BACKED_UP);
                return self.settle(position, None);
            }
            RepublishResult::Unfit => {
                self.entries.entry(position).and_modify(|it| it.is_movable = false);
            }
            _ => self.cannot_move_until = now + MOVE_AGAIN_AFTER,
        }
        self.set_waiting(position, true);
        self.next_look = Some(self.cannot_move_until.max(now + BACKED_UP_AFTER));
    }

    fn floods(&self, now: Time) -> FxHashSet<u64> {
        let many = (self.sources.channels[0].window / FLOOD_DIVISOR).max(2);
        let tenants = self.waiting[0].iter().map(|position| self.entries[position].meta.tenant);
        let floods = |tenant: &u64| {
            self.turns.ready(*tenant) >= many || self.sources.holding(*tenant, now).is_some()
        };
        tenants.filter(floods).collect()
    }

    pub fn next_look(&self) -> Option<Time> {
        self.next_look
    }

    /// `is_starved`: a worker has room, and every message here is of a tenant at its cap.
    pub fn read_past_floods(&mut self, is_starved: bool, now: Time) {
        let is_full = self.sources.channels[0].is_full();
        let is_starved = is_starved && is_full;
        if self.next_look.take_if(|at| *at <= now).is_none() && !is_starved {
            return;
        }
        let Some(oldest) = self.waiting[0].first().map(|first| self.entries[first].arrived) else {
            return;
        };
        if now >= self.backed_up_until && !is_starved {
            if !is_full {
                return;
            } else if now < oldest + BACKED_UP_AFTER {
                return self.next_look = Some(oldest + BACKED_UP_AFTER);
            }
        }
        let floods = self.floods(now);
        let kept = KEPT.min(self.sources.channels[0].window / FLOOD_DIVISOR);
        for position in self.waiting[0].iter().rev().copied().collect::<Vec<_>>() {
            let tenant = self.entries[&position].meta.tenant;
            let is_flood = floods.contains(&tenant);
            if is_starved || (is_flood && self.turns.ready(tenant) > kept) {
                self.set_aside(position, is_flood, now);
            }
        }
    }

    /// After a round of counts. A message from the queue itself is set aside and not requeued, since
    /// that would count against its delivery limit.
    pub fn give_up_surplus(&mut self, longest_wait: Duration, now: Time) {
        let floods = self.floods(now);
        for position in self.waiting.iter().flatten().copied().collect::<Vec<_>>() {
            let Entry { source, arrived, meta, .. } = self.entries[&position];
            let count = self.sources.channels[source].count;
            let others_may_be_idle = count.is_some_and(|it| it.ready == 0 && it.consumers > 1);
            let is_overdue = now >= arrived + longest_wait;
            if (is_overdue || (others_may_be_idle && now >= arrived + SURPLUS_AFTER))
                && !self.set_aside(position, floods.contains(&meta.tenant), now)
                && (is_overdue || source > 0)
            {
                self.set_waiting(position, false);
                self.settle(position, Some(true));
            }
        }
    }
}
