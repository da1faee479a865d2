//! Why a reader has nothing for its sessions, and what is known against the order.

use std::time::Duration;

use super::{Effect, messages::Messages, overflow::Overflow, view};
use crate::{
    lease::{Stall, Time},
    proto::StreamState,
};

/// A full reader counts as blocked once no message has come or left for this long.
const BLOCKED_AFTER: Duration = Duration::from_secs(2);
/// A warning stands for this long after its cause was last seen.
const WARNING_LASTS: Duration = Duration::from_secs(60);

pub(super) struct Conditions {
    /// Those that keep the reader from starting.
    pub other_consumers: Option<u32>,
    pub overflow_since: Option<Time>,
    pub full_window: Option<u16>,
    /// That window is sized by memory, and not by `look_ahead`.
    pub is_narrow: bool,
    pub is_slow_to_stop: bool,
}

#[derive(Default)]
pub(super) struct Stalls {
    current: Option<Stall>,
    /// With when it ends.
    warning: Option<(String, Time)>,
}

impl Stalls {
    pub fn current(&self) -> Option<&Stall> {
        self.current.as_ref()
    }

    pub fn warning(&self) -> Option<&str> {
        self.warning.as_ref().map(|(text, _)| text.as_str())
    }

    /// `consumers` includes the reader's own.
    pub fn saw_consumers<M>(&mut self, consumers: u32, now: Time, effects: &mut Vec<Effect<M>>) {
        if consumers > 1 {
            let text = "the queue has another consumer, such as a native client or a replica with \
                        no order_key, and what that takes is out of order";
            self.warn(text, now, effects);
        }
    }

    /// Warns once the oldest message has used half of the delivery limit.
    pub fn check_returns<M: Clone>(
        &mut self,
        overflow: Option<&Overflow>,
        messages: &mut Messages<M>,
        now: Time,
    ) {
        if overflow.is_some_and(|it| it.is_at_the_limit(messages)) {
            let text = "messages that do not fit in memory have used up the delivery limit, and the \
                        broker will drop them at the next change of reader. Lift that limit now";
            // This is logged even while another warning stands.
            self.warning.take_if(|(standing, _)| standing != text);
            return self.warn(text, now, &mut messages.effects);
        }
        let returns = messages.lines.iter().next().map_or(0, |it| it.meta.delivery_count);
        if returns >= messages.delivery_limit.div_ceil(2) {
            let text = format!(
                "messages have waited through {returns} changes of reader. At {}, they are \
                 dead-lettered, because the broker's delivery limit is {}",
                messages.near_delivery_limit(),
                messages.delivery_limit
            );
            self.warn(&text, now, &mut messages.effects);
        }
    }

    pub fn reading_singly<M>(&mut self, now: Time, effects: &mut Vec<Effect<M>>) {
        let text = "many readers in a row were lost before they had read the queue, as happens with a \
                    message that the broker cannot send, so it is being read one message at a time";
        self.warn(text, now, effects);
    }

    pub fn returned_late<M>(&mut self, now: Time, effects: &mut Vec<Effect<M>>) {
        let text = "a message came back from another consumer after later ones had been read, so \
                    it is out of order";
        self.warn(text, now, effects);
    }

    fn warn<M>(&mut self, text: &str, now: Time, effects: &mut Vec<Effect<M>>) {
        if self.warning.is_none() {
            effects.push(Effect::Warn(text.to_owned()));
        }
        self.warning = Some((text.to_owned(), now + WARNING_LASTS));
    }

    /// Says whether the stall has changed. The reader counts every few seconds, which calls this.
    pub fn update<M: Clone>(
        &mut self,
        now_is: Conditions,
        messages: &Messages<M>,
        now: Time,
    ) -> bool {
        self.warning.take_if(|(_, until)| *until <= now);
        let lines = &messages.lines;
        let is_stuck = |since: Time| since.max(messages.last_change) + BLOCKED_AFTER <= now;
        let store_failure = messages.saved.failure.as_ref().filter(|_| messages.awaits_the_store());
        let state = match now_is {
            Conditions { other_consumers: Some(_), .. } => Some(StreamState::OrderBlocked),
            Conditions { is_slow_to_stop: true, .. } => Some(StreamState::OrderBlocked),
            _ if !lines.ready().is_empty() => None,
            _ if store_failure.is_some() => Some(StreamState::StoreDown),
            _ if messages.copy_failure().is_some() => {
                is_stuck(Time::ZERO).then_some(StreamState::Blocked)
            }
            Conditions { overflow_since: Some(since), .. } => {
                is_stuck(since).then_some(StreamState::MemoryLimit)
            }
            Conditions { full_window: Some(_), is_narrow: true, .. } => {
                is_stuck(Time::ZERO).then_some(StreamState::MemoryLimit)
            }
            Conditions { full_window: Some(_), .. } => {
                is_stuck(Time::ZERO).then_some(StreamState::OrderBlocked)
            }
            _ => None,
        };
        if state == self.current.as_ref().map(|stall| stall.state) {
            return false;
        }
        let worst_key = || match view::longest_line(lines, now) {
            Some(line) => format!(
                ". The longest line is that of the order key {:?}: {} wait behind its first \
                 message, and {}",
                line.key, line.waiting, line.reason
            ),
            None => String::new(),
        };
        self.current = state.map(|state| {
            let detail = match (state, now_is.other_consumers) {
                (_, Some(count)) => format!(
                    "an ordered queue is read only once it has no other consumer, and this has \
                     {count}: a native client, or a replica with no order_key"
                ),
                _ if now_is.is_slow_to_stop => {
                    "the queue's reader is stopping, and waits for the leases \
                                                on messages that have no de-duplication key"
                        .to_owned()
                }
                (StreamState::Blocked, _) => messages.copy_failure().unwrap_or_default().to_owned(),
                (StreamState::StoreDown, _) => store_failure.cloned().unwrap_or_default(),
                (StreamState::MemoryLimit, _) => format!(
                    "the messages read ahead fill their share of memory_limit and spill_limit{}",
                    worst_key()
                ),
                _ => format!(
                    "the {} messages of look_ahead have been read, and none can go out{}",
                    now_is.full_window.unwrap_or_default(),
                    worst_key()
                ),
            };
            Stall { state, detail }
        });
        true
    }
}
