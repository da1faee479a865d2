//! What a reader does after a message that fitted neither memory nor the temporary file.
//!
//! That message's key is unknown, so nothing after it may go out. A single message cannot be asked
//! for again without changing the order. So the reader hands out those before it, and then stops,
//! and the next reader gets all the rest again.

use std::time::Duration;

use super::messages::Messages;
use crate::lease::Time;

pub(super) struct Overflow {
    pub since: Time,
    /// How many messages came before it.
    held_before: usize,
    /// How often the broker has taken it back.
    returns: u32,
}

impl Overflow {
    pub fn new(held_before: usize, returns: u32, now: Time) -> Self {
        Self { since: now, held_before, returns }
    }

    /// When to stop. `None` while that would make no room, or could make the broker drop messages.
    pub fn stop_at<M: Clone>(&self, messages: &Messages<M>) -> Option<Time> {
        let lines = &messages.lines;
        let is_idle = lines.ready().is_empty() && lines.out() == 0;
        let has_made_room = lines.len() * 2 <= self.held_before;
        // With nothing before it, only other queues can make room, so each try waits longer.
        let wait = if self.held_before == 0 { 1 << self.returns.min(8) } else { 0 };
        (is_idle && has_made_room && self.returns < messages.delivery_limit)
            .then(|| self.since + Duration::from_secs(wait))
    }
}
