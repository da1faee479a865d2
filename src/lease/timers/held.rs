//! The messages that a replica has read from the timer queue, and when each is dealt with.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::step_for;
use crate::lease::{BrokerAck, Time, tags::DeliveryTags};

const AGAIN_AFTER: Duration = Duration::from_secs(1);
const BATCH_SIZE: usize = 1000;
/// A batch that takes longer than this does not hold up the next.
const SLOW_BATCH: Duration = Duration::from_millis(100);
const MAX_BATCHES: usize = 32;
/// Messages that fall due this close together share a batch.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);

pub struct Held<T> {
    /// By when each is dealt with, and its tag.
    waiting: BTreeMap<(Time, u64), T>,
    unwanted: VecDeque<(Time, u64)>,
    tags: DeliveryTags,
    batches: usize,
    last_batch: Time,
}

impl<T> Default for Held<T> {
    fn default() -> Self {
        let (waiting, unwanted, tags) = Default::default();
        Self { waiting, unwanted, tags, batches: 0, last_batch: Time::ZERO }
    }
}

impl<T> Held<T> {
    /// A message that is due before the shortest step would end is held until then.
    pub fn arrived(&mut self, tag: u64, due: Time, item: T, now: Time) {
        let is_near = step_for(due.saturating_sub(now)).is_zero();
        self.tags.arrived(tag);
        self.waiting.insert((if is_near { due } else { now }, tag), item);
    }

    /// For a message that the gateway had no room for. It goes back after a pause.
    pub fn give_back(&mut self, tag: u64, now: Time) {
        self.tags.arrived(tag);
        self.unwanted.push_back((now + AGAIN_AFTER, tag));
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.next_batch_at().into_iter().chain(self.unwanted.front().map(|(at, _)| *at)).min()
    }

    fn next_batch_at(&self) -> Option<Time> {
        let ((first, _), _) = self.waiting.first_key_value()?;
        let interval = if self.batches == 0 { SHORTEST_INTERVAL } else { SLOW_BATCH };
        (self.batches < MAX_BATCHES).then(|| (self.last_batch + interval).max(*first))
    }

    /// The messages to give to [`advance`](super::advance) now, with their tags.
    pub fn next_batch(&mut self, now: Time) -> Option<Vec<(u64, T)>> {
        // The clock can be set back.
        self.last_batch = self.last_batch.min(now);
        while let Some(&(_, tag)) = self.unwanted.front().filter(|(at, _)| *at <= now) {
            self.tags.nack(tag, true);
            self.unwanted.pop_front();
        }
        self.next_batch_at().filter(|at| *at <= now)?;
        (self.batches, self.last_batch) = (self.batches + 1, now);
        let due = self.waiting.extract_if(..=(now, u64::MAX), |_, _| true).take(BATCH_SIZE);
        Some(due.map(|((_, tag), item)| (tag, item)).collect())
    }

    /// Takes a batch back, with whether each of its messages may be acked.
    pub fn finished(&mut self, batch: Vec<(u64, T)>, done: Vec<bool>, now: Time) {
        self.batches -= 1;
        for ((tag, item), is_done) in batch.into_iter().zip(done) {
            match is_done {
                true => self.tags.ack(tag),
                false => drop(self.waiting.insert((now + AGAIN_AFTER, tag), item)),
            }
        }
    }

    pub fn take_acks(&mut self) -> Vec<BrokerAck> {
        self.tags.flush()
    }
}
