//! When a reader asks the broker for its queue's counts.

use std::time::Duration;

use crate::lease::Time;

/// While the answers say that messages are on their way, fetches ask no more often than this.
const FETCH_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Counts {
    started: u64,
    answered: u64,
    /// The number of the last count that found the queue empty, or the window full.
    pub last_caught_up: u64,
    last_answer: Option<Time>,
}

impl Counts {
    /// The number of the first count that starts from now on.
    pub fn next_number(&self) -> u64 {
        self.started + 1
    }

    pub fn answered(&mut self, has_caught_up: bool, now: Time) {
        (self.answered, self.last_answer) = (self.started, Some(now));
        if has_caught_up {
            self.last_caught_up = self.answered;
        }
    }

    /// `None` while a count is outstanding.
    pub fn due(&self, interval: Duration, a_fetch_waits: bool) -> Option<Time> {
        let interval = match a_fetch_waits {
            true if self.last_caught_up == self.answered => Duration::ZERO,
            true => FETCH_INTERVAL,
            false => interval,
        };
        (self.answered == self.started)
            .then(|| self.last_answer.map_or(Time::ZERO, |at| at + interval))
    }

    pub fn start(&mut self) {
        self.started += 1;
    }
}
