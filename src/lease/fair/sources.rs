//! The queues that a dispatcher reads: the queue itself, and its aside queues.

use std::time::Duration;

use super::Effect;
use crate::lease::{
    ConsumerCommand, ConsumerId, QueueCount, Time, sizes::Sizes, tags::DeliveryTags,
};

/// 0 is the queue itself, and the others number its aside queues.
pub type Source = usize;

pub const ASIDE_QUEUES: usize = 8;
/// The aside queue for tenants that are not flooding. Each later one is for a flood.
pub(super) const SHARED: Source = 1;
/// The queue itself is read at least this far ahead, to find other tenants.
const LOOK_AHEAD: usize = 256;
/// An aside queue that has shown nothing for this long is free for another flood.
const FREE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Channel {
    pub tags: DeliveryTags,
    pub window: usize,
    consumer: ConsumerId,
    is_resizing: bool,
    /// The flood that it holds, and when that was last seen.
    flood: Option<(u64, Time)>,
    /// From the last round of counts.
    pub count: Option<QueueCount>,
}

pub(super) struct Sources {
    pub channels: [Channel; ASIDE_QUEUES + 1],
    pub sizes: Sizes,
    /// What the sessions last wanted at once, and the most that they ever have.
    demand: usize,
    peak_demand: usize,
    /// A message has been on its way to an aside queue during this round, so no count has it.
    pub has_missed_some: bool,
    /// The number of the last round of counts, and how many of its answers are missing.
    round: (u64, usize),
    pub next_round: Time,
    /// The last round after which nothing more could arrive.
    pub caught_up: u64,
}

impl Channel {
    pub fn is_full(&self) -> bool {
        self.window > 0 && self.tags.unsettled() >= self.window
    }

    fn flood(&self, now: Time) -> Option<u64> {
        let flood =
            self.flood.filter(|(_, seen)| self.tags.unsettled() > 0 || now < *seen + FREE_AFTER);
        flood.map(|(tenant, _)| tenant)
    }
}

impl Sources {
    pub fn new(budget_bytes: u64) -> Self {
        let (channels, mut sizes) = (Default::default(), Sizes::default());
        sizes.budget_bytes = budget_bytes;
        Self {
            channels,
            sizes,
            demand: 1,
            peak_demand: 1,
            has_missed_some: false,
            round: (0, 0),
            next_round: Time::ZERO,
            caught_up: 0,
        }
    }

    pub fn resize<M>(&mut self, effects: &mut Vec<Effect<M>>) {
        // The sessions keep their own demand within their shares of memory.
        let demand = self.demand.max(self.sizes.affordable(self.peak_demand)).next_power_of_two();
        let own = demand + self.sizes.affordable(demand.max(LOOK_AHEAD));
        for (source, channel) in self.channels.iter_mut().enumerate() {
            let window = if source == 0 { own } else { demand }.min(u16::MAX.into());
            // What an earlier consumer brought does not count against the next, so it must not pile up.
            let widens = window > channel.window && channel.tags.unsettled() < window;
            if (widens || window < channel.window) && !channel.is_resizing {
                (channel.window, channel.is_resizing) = (window, true);
                channel.consumer += 1;
                let (consumer, window) = (channel.consumer, window as u16);
                let consume = ConsumerCommand::Consume {
                    consumer,
                    window,
                    low_priority: false,
                    replaces: true,
                };
                effects.push(Effect::Command(source, consume));
            }
        }
    }

    pub fn set_demand(&mut self, demand: usize) {
        (self.demand, self.peak_demand) = (demand, self.peak_demand.max(demand));
    }

    pub fn resized(&mut self, source: Source) {
        self.channels[source].is_resizing = false;
    }

    pub fn saw_flood(&mut self, source: Source, tenant: u64, now: Time) {
        self.channels[source].flood = (source > SHARED).then_some((tenant, now));
    }

    pub fn holding(&self, tenant: u64, now: Time) -> Option<Source> {
        self.channels.iter().position(|channel| channel.flood(now) == Some(tenant))
    }

    /// Replicas try the aside queues in the same order for a tenant, so they mostly agree.
    pub fn for_flood(&self, tenant: u64, now: Time) -> Source {
        let count = ASIDE_QUEUES - SHARED;
        let nth = |step: usize| SHARED + 1 + (tenant as usize % count + step) % count;
        let free =
            || (0..count).map(nth).find(|source| self.channels[*source].flood(now).is_none());
        self.holding(tenant, now).or_else(free).unwrap_or(nth(0))
    }

    pub fn next_round_number(&self) -> u64 {
        self.round.0 + 1
    }

    pub fn is_counting(&self) -> bool {
        self.round.1 > 0
    }

    pub fn count_all<M>(&mut self, effects: &mut Vec<Effect<M>>) {
        self.has_missed_some = false;
        self.round = (self.next_round_number(), self.channels.len());
        effects.extend((0..self.channels.len()).map(Effect::Count));
    }

    /// Says whether the round is complete.
    pub fn counted(&mut self, source: Source, count: Option<QueueCount>) -> bool {
        self.channels[source].count = count;
        self.round.1 -= 1;
        let is_drained =
            |it: &Channel| it.is_full() || it.count.is_some_and(|count| count.ready == 0);
        if !self.is_counting() && !self.has_missed_some && self.channels.iter().all(is_drained) {
            self.caught_up = self.round.0;
        }
        !self.is_counting()
    }
}
