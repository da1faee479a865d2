//! What a reader does after a message that it cannot line up, mostly one that fitted neither memory
//! nor the temporary file.
//!
//! That message's key is unknown, so nothing after it may go out. A single message cannot be asked
//! for again without changing the order. So the reader hands out those before it, and then stops,
//! and the next pass gets all the rest again.

use std::time::Duration;

use super::{
    lines::Entry,
    messages::Messages,
    pass::{self, Pass, Returned},
};
use crate::lease::{FreeSpace, Time};

/// Once nothing is ready, the reader waits this long for the messages that are out.
const WAIT_FOR_LEASES: Duration = Duration::from_secs(2);

pub(super) struct Overflow {
    pub since: Time,
    /// How many messages were in lines when the first could not be lined up.
    held_before: usize,
    /// The size of those that had found room.
    fitted_bytes: u64,
    /// Until that first message would fit, another pass would only use up the delivery limit.
    has_room: bool,
    /// That first message and all later ones, by tag.
    not_lined_up: Vec<(u64, Returned)>,
    most_returns: u32,
}

fn returned<M>(entry: &Entry<M>) -> (u64, Returned) {
    let meta = &entry.meta;
    let bytes = meta.wire_bytes.max(meta.body_bytes);
    (entry.tag, Returned { returns: meta.delivery_count.saturating_add(1), bytes })
}

impl Overflow {
    /// `later` are the messages that have arrived, from the first that cannot be lined up.
    pub fn new<M>(held_before: &[&Entry<M>], later: &[Entry<M>], now: Time) -> Self {
        let fitted = later.iter().filter(|it| !it.meta.body_dropped).chain(held_before.to_vec());
        let fitted_bytes = fitted.map(|it| returned(it).1.bytes).sum();
        let (held_before, not_lined_up) = (held_before.len(), Vec::new());
        Self {
            since: now,
            held_before,
            fitted_bytes,
            has_room: false,
            not_lined_up,
            most_returns: 0,
        }
    }

    /// Its body is not kept.
    pub fn add<M>(&mut self, entry: &Entry<M>) {
        self.not_lined_up.push(returned(entry));
        self.most_returns = self.most_returns.max(entry.meta.delivery_count);
    }

    pub fn set_free_space(&mut self, free: FreeSpace) {
        let bytes = self.not_lined_up.first().map_or(0, |(_, first)| first.bytes);
        self.has_room = free.takes_one || bytes <= free.bytes;
    }

    /// Whether the broker would drop a message that has no body here, if the reader stopped.
    pub fn is_at_the_limit<M>(&self, messages: &Messages<M>) -> bool {
        self.most_returns >= messages.delivery_limit
    }

    /// When to stop. `None` while that would make no room, or could make the broker drop messages.
    pub fn stop_at<M: Clone>(&self, messages: &Messages<M>) -> Option<Time> {
        let lines = &messages.lines;
        let is_idle = lines.ready().is_empty() && lines.unkeyed_out() == 0;
        let has_made_room = lines.len() * 2 <= self.held_before;
        let leases_end = match lines.out() {
            0 => Time::ZERO,
            _ => messages.last_change + WAIT_FOR_LEASES,
        };
        (is_idle && has_made_room && self.has_room && !self.is_at_the_limit(messages))
            .then_some(leases_end)
    }

    /// For a reader that has read every returned message.
    pub fn next_pass<M: Clone>(&self, messages: &Messages<M>, widest: u16) -> Pass {
        let not_lined_up = self.not_lined_up.iter().copied();
        let more =
            pass::how_many_fit(not_lined_up.clone().map(|(_, it)| it), self.fitted_bytes / 2);
        let window = (messages.lines.len() + more).min(widest.into()) as u16;
        let mut queue: Vec<_> = messages.lines.iter().map(returned).chain(not_lined_up).collect();
        queue.sort_unstable_by_key(|(tag, _)| *tag);
        let queue: Vec<_> = queue.into_iter().map(|(_, it)| it).collect();
        pass::plan(&queue, window, messages.near_delivery_limit())
    }
}
