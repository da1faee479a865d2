//! How the messages have ended that the store has yet to hear of, for the circuit breaker.

use std::time::Duration;

use super::{BreakerView, Limits, Request};
use crate::lease::Time;

#[derive(Default)]
pub(super) struct Results {
    pub breaker: BreakerView,
    /// When the store gave that view.
    seen: Time,
    successes: u32,
    /// Since the last success.
    failures: Vec<u64>,
    /// The failures in the request that is under way.
    sent: u32,
}

impl Results {
    pub fn succeeded(&mut self, count: u32, limits: &Limits) {
        // A run that is long enough must reach the store, whatever comes after it.
        let has_tripped =
            limits.breaker_failures.is_some_and(|it| self.failures.len() as u32 >= it);
        if count > 0 && !has_tripped && limits.breaker_failures.is_some() {
            self.successes = self.successes.saturating_add(count);
            self.failures.clear();
        }
    }

    /// Says whether the failure costs no attempt.
    pub fn failed(&mut self, message: Option<u64>, limits: &Limits, now: Time) -> bool {
        let Some(most) = limits.breaker_failures else { return false };
        // A probe that fails counts, whichever message it is.
        let message = message.or((!self.breaker.is_closed()).then_some(0));
        let has_room = self.failures.len() < most as usize;
        self.failures.extend(message.filter(|it| has_room && !self.failures.contains(it)));
        !self.breaker.is_closed() && self.open_for(now) < limits.breaker_max_open
    }

    fn open_for(&self, now: Time) -> Duration {
        self.breaker.open_for + now.saturating_sub(self.seen)
    }

    /// Whether the store may be about to open the breaker.
    pub fn may_trip(&self, limits: &Limits) -> bool {
        let earlier = self.breaker.failures_in_a_row + self.sent;
        let in_a_row = self.failures.len() as u32 + if self.successes == 0 { earlier } else { 0 };
        let is_news = self.sent > 0 || !self.failures.is_empty();
        is_news && limits.breaker_failures.is_some_and(|most| in_a_row >= most)
    }

    pub fn is_urgent(&self) -> bool {
        let others_wait = !self.breaker.is_closed() || self.breaker.failures_in_a_row > 0;
        !self.failures.is_empty() || (self.successes > 0 && others_wait)
    }

    pub fn is_empty(&self) -> bool {
        self.successes == 0 && self.failures.is_empty()
    }

    pub fn send(&mut self, request: &mut Request) {
        if self.successes > 0 {
            self.breaker.failures_in_a_row = 0;
        }
        self.sent = self.failures.len() as u32;
        request.successes = std::mem::take(&mut self.successes);
        request.failures = std::mem::take(&mut self.failures);
    }

    pub fn answered(&mut self, breaker: Option<BreakerView>, now: Time) {
        self.sent = 0;
        if let Some(breaker) = breaker {
            (self.breaker, self.seen) = (breaker, now);
        }
    }
}
