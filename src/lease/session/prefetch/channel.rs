//! Whether a session's channel is open, and when to open it again.

use std::time::Duration;

use crate::{
    error::Error,
    lease::{Stall, Time},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// A channel that is lost sooner than this may have been lost over a message that it read.
const SHORT_LIFE: Duration = Duration::from_secs(5);
/// Each loss counts against the delivery limit of every message that the channel held. After this
/// many in a row, it holds one at a time. If it received nothing, it also waits longer between tries.
const REPEATED_LOSSES: u32 = 2;
const MAX_BACKOFF_AFTER_LOSSES: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed { retry_at: Time },
    Opening,
    Open { since: Time },
}

pub(in crate::lease::session) struct Channel {
    /// What the reader of an ordered queue last said.
    pub stall: Option<Stall>,
    state: State,
    fault: Option<String>,
    backoff: Duration,
    losses_in_a_row: u32,
    /// Those of them that came after the last message.
    losses_since_a_message: u32,
}

impl Default for Channel {
    fn default() -> Self {
        Self {
            stall: None,
            state: State::Closed { retry_at: Time::ZERO },
            fault: None,
            backoff: FIRST_BACKOFF,
            losses_in_a_row: 0,
            losses_since_a_message: 0,
        }
    }
}

impl Channel {
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    /// Says whether to open it now. A call that is waiting need not wait out a short back-off.
    pub fn open(&mut self, for_a_call: bool, now: Time) -> bool {
        let State::Closed { retry_at } = self.state else { return false };
        let due = retry_at <= now || (for_a_call && self.long_back_off(now).is_none());
        if due {
            self.state = State::Opening;
        }
        due
    }

    pub fn opened(&mut self, now: Time) {
        self.state = State::Open { since: now };
    }

    pub fn works(&mut self) {
        (self.fault, self.backoff) = (None, FIRST_BACKOFF);
    }

    pub fn received_a_message(&mut self) {
        self.works();
        self.losses_since_a_message = 0;
    }

    pub fn moved(&mut self, now: Time) {
        (self.state, self.stall) = (State::Closed { retry_at: now + FIRST_BACKOFF }, None);
    }

    pub fn lost(&mut self, why: &Error, now: Time) {
        self.stall = None;
        let (mut wait, mut fault) = (self.backoff, why.to_string());
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        if let State::Open { since } = self.state {
            let earlier = if now - since < SHORT_LIFE { self.losses_in_a_row } else { 0 };
            self.losses_in_a_row = earlier.saturating_add(1);
            let doublings = self.losses_since_a_message.min(earlier);
            self.losses_since_a_message = doublings.saturating_add(1);
            if self.losses_in_a_row >= REPEATED_LOSSES {
                wait = (FIRST_BACKOFF * 2u32.pow(doublings.min(16))).min(MAX_BACKOFF_AFTER_LOSSES);
                fault += ". This keeps happening, so the queue is read one message at a time. \
                          It may hold a message that the broker cannot send over AMQP 0-9-1: \
                          see the broker's log";
            }
        }
        (self.state, self.fault) = (State::Closed { retry_at: now + wait }, Some(fault));
    }

    /// The fault, while it waits out the longer back-off of repeated losses.
    pub fn long_back_off(&self, now: Time) -> Option<&str> {
        let is_waiting = matches!(self.state, State::Closed { retry_at } if now < retry_at);
        self.fault().filter(|_| is_waiting && self.losses_since_a_message > REPEATED_LOSSES)
    }

    pub fn reads_singly(&self, now: Time) -> bool {
        self.losses_in_a_row >= REPEATED_LOSSES
            && matches!(self.state, State::Open { since } if now - since < SHORT_LIFE)
    }

    pub fn next_wake(&self) -> Option<Time> {
        match self.state {
            State::Closed { retry_at } => Some(retry_at),
            State::Open { since } if self.losses_in_a_row >= REPEATED_LOSSES => {
                Some(since + SHORT_LIFE)
            }
            State::Opening | State::Open { .. } => None,
        }
    }
}
