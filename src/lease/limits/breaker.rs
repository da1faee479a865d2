//! A queue's circuit breaker, as the store keeps it. Times are in milliseconds.

use std::time::Duration;

use super::{BreakerView, Limits, Request};
use crate::proto::BreakerState;

#[derive(Clone, Debug, Default)]
pub(super) struct Breaker {
    /// The messages that have failed in a row, while it is closed.
    failed: Vec<u64>,
    opened: Option<u64>,
    /// When the pause ends, or when a recovery in which nothing has failed is complete.
    pub next_step: u64,
    /// How many messages it lets through at a time. 0 during a pause.
    pub width: u32,
    /// Those of them that no replica has taken.
    pub probes: u32,
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.opened.is_none()
    }

    /// Results that come during a pause are of messages that went out before it, and are ignored.
    pub fn advance(&mut self, request: Option<&Request>, limits: &Limits, now: u64) {
        let Some(most) = limits.breaker_failures else { return *self = Self::default() };
        let pause_end = now + limits.breaker_pause.as_millis() as u64;
        if let Some(Request { successes, failures, returned_probes, .. }) = request {
            self.probes = (self.probes + returned_probes).min(self.width);
            if *successes > 0 {
                let doubled = u64::from(self.width) << successes.min(&20);
                if self.is_closed() || doubled >= most.into() {
                    *self = Self::default();
                } else if doubled > 0 {
                    (self.width, self.probes) = (doubled as u32, doubled as u32);
                    self.next_step = pause_end;
                }
            }
            failures.iter().for_each(|message| self.failed(*message, most, pause_end, now));
        }
        match self.width {
            _ if self.is_closed() || now < self.next_step => {}
            0 | 1 => (self.width, self.probes, self.next_step) = (1, 1, pause_end),
            _ => *self = Self::default(),
        }
    }

    fn failed(&mut self, message: u64, most: u32, pause_end: u64, now: u64) {
        if self.width > 0 {
            self.width /= 2;
            (self.probes, self.next_step) = (self.probes.min(self.width), pause_end);
        } else if self.is_closed() && !self.failed.contains(&message) {
            self.failed.push(message);
            if self.failed.len() >= most as usize {
                *self = Self { opened: Some(now), next_step: pause_end, ..Self::default() };
            }
        }
    }

    pub fn take(&mut self, probes: u32, limits: &Limits, now: u64) {
        self.probes -= probes;
        if probes > 0 && self.width == 1 {
            self.next_step = now + limits.breaker_pause.as_millis() as u64;
        }
    }

    pub fn view(&self, now: u64) -> BreakerView {
        BreakerView {
            state: match self.width {
                _ if self.is_closed() => BreakerState::Closed,
                0 => BreakerState::Open,
                1 => BreakerState::Probing,
                _ => BreakerState::Recovering,
            },
            failures_in_a_row: self.failed.len() as u32,
            open_for: Duration::from_millis(self.opened.map_or(0, |at| now.saturating_sub(at))),
        }
    }
}
