//! How many requests one replica has at an endpoint at once.
//!
//! It judges a *round* of replies at a time: as many as the window holds. A bad round halves the
//! window, and a good one adds half.

use std::time::Duration;

use crate::lease::Time;

/// Each change of the window costs a call to the broker.
const SHORTEST_ROUND: Duration = Duration::from_millis(100);
/// A round is overloaded if more than one in this many replies says so.
const OVERLOAD_DIVISOR: u32 = 20;
/// A round is slow if its replies take twice the usual time, and this much more.
const SLOW_MARGIN: Duration = Duration::from_millis(250);
/// An endpoint that is overloaded by one request at a time gets a pause between them.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A size that has overloaded the endpoint is not tried again for this long.
const AVOIDED_FOR: Duration = Duration::from_secs(3);

/// What a reply says of the endpoint. All but `Normal` are overloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    Normal,
    /// It may be only this message's tenant that must wait, so others must not be held up.
    SnoozedAgain,
    Snoozed,
    /// It has cost an attempt.
    Failed,
}

pub struct Window {
    ceiling: u32,
    size: u32,
    round: Round,
    /// A request from before this says nothing about the smaller window.
    shrunk: Time,
    usual: Option<Duration>,
    pause: Duration,
    /// The last size that overloaded the endpoint, and until when it is avoided.
    avoided: (u32, Time),
}

#[derive(Default)]
struct Round {
    started: Time,
    replies: u32,
    overloads: u32,
    /// Of the replies that are not overloads.
    total_time: Duration,
}

impl Round {
    fn is_overloaded(&self) -> bool {
        self.overloads * OVERLOAD_DIVISOR > self.replies
    }
}

impl Window {
    pub fn new(ceiling: u32) -> Self {
        let (round, shrunk, pause, avoided) = Default::default();
        Self { ceiling, size: ceiling, round, shrunk, usual: None, pause, avoided }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// Nothing is sent until then.
    pub fn paused_until(&self, now: Time) -> Option<Time> {
        Some(self.shrunk + self.pause).filter(|until| now < *until)
    }

    /// Takes when the request was sent, and the size that was in force then. That lags behind.
    pub fn replied(&mut self, (sent, size): (Time, u32), load: Load, now: Time) {
        if sent < self.shrunk || size > self.size {
            return;
        }
        let round = &mut self.round;
        round.replies += 1;
        match load {
            Load::Normal => round.total_time += now - sent,
            _ => round.overloads += 1,
        }
        let is_urgent = round.is_overloaded() && round.overloads >= self.size.min(2);
        if round.replies >= self.size && (is_urgent || now >= round.started + SHORTEST_ROUND) {
            let round = std::mem::replace(round, Round { started: now, ..Round::default() });
            self.judge(&round, load, now);
        }
    }

    fn judge(&mut self, round: &Round, last: Load, now: Time) {
        let is_overloaded = round.is_overloaded();
        self.pause = match last {
            Load::Failed if self.size == 1 => (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            Load::Snoozed if self.size == 1 => SHORTEST_PAUSE,
            _ => Duration::ZERO,
        };
        if is_overloaded && self.size > 1 {
            self.avoided = (self.size, now + AVOIDED_FOR);
        }
        if is_overloaded || self.is_slow(round.total_time / (round.replies - round.overloads)) {
            (self.size, self.shrunk) = (self.size.div_ceil(2), now);
        } else {
            let most = match self.avoided {
                (size, until) if now < until => size - 1,
                (size, _) if self.size < size => size,
                _ => self.ceiling,
            };
            self.size = most.min(self.size + self.size.div_ceil(2));
        }
    }

    fn is_slow(&mut self, mean: Duration) -> bool {
        let usual = self.usual.get_or_insert(mean);
        let is_slow = mean > 2 * *usual + SLOW_MARGIN;
        if is_slow && self.size == 1 {
            // It is slow without any load, so this is how long its work now takes.
            *usual = mean;
            return false;
        }
        *usual = (*usual).min((3 * *usual + mean) / 4);
        is_slow
    }
}
