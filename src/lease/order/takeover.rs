//! How a new reader finds the first order of the messages that earlier readers returned.
//!
//! It waits until the queue has no other consumer, so that every message is back. A quorum queue
//! keeps returned messages ahead of the rest, but one that returns again goes to the end of those.
//! So the reader reads them all, and sorts them by how often they have returned, most often first.

use std::{cmp::Reverse, time::Duration};

use super::lines::Entry;
use crate::lease::{QueueCount, Time};

/// The broker notices that a reader's channel has closed within about this long.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
const BRIEF_INTERVAL: Duration = Duration::from_millis(25);
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Takeover<M> {
    Waiting { since: Time, other_consumers: u32 },
    Reading { expected: usize, returned: Vec<Entry<M>>, at_last_count: Option<usize> },
    Done,
}

impl<M> Takeover<M> {
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }

    /// The consumers that it has been waiting for, once that has taken longer than it should.
    pub fn obstacles(&self, now: Time) -> Option<u32> {
        match *self {
            Self::Waiting { since, other_consumers: count @ 1.. } if since + BRIEF_WAIT <= now => {
                Some(count)
            }
            _ => None,
        }
    }

    pub fn count_interval(&self, now: Time) -> Duration {
        match self {
            Self::Waiting { since, .. } if now < *since + BRIEF_WAIT => BRIEF_INTERVAL,
            _ => INTERVAL,
        }
    }

    /// Returns the window to consume with, when it is time to start. It must cover every returned
    /// message, so it is wider than `look_ahead` if an earlier reader's was.
    pub fn counted(&mut self, count: QueueCount, look_ahead: u16, last_window: u16) -> Option<u16> {
        match self {
            Self::Waiting { other_consumers, .. } if count.consumers > 0 => {
                *other_consumers = count.consumers;
            }
            Self::Waiting { .. } => {
                let ready = u16::try_from(count.ready).unwrap_or(u16::MAX);
                let window = look_ahead.max(last_window.min(ready));
                let (expected, returned) = (window.min(ready).into(), Vec::new());
                *self = Self::Reading { expected, returned, at_last_count: None };
                return Some(window);
            }
            // Messages can expire, or be purged, after the first count.
            Self::Reading { expected, returned, at_last_count } => {
                let quiet = at_last_count.replace(returned.len()) == Some(returned.len());
                if quiet && count.ready == 0 {
                    *expected = 0;
                }
            }
            Self::Done => {}
        }
        None
    }

    /// Keeps the message until the order is known. Once it is, the message is given back.
    pub fn arrived(&mut self, entry: Entry<M>) -> Option<Entry<M>> {
        let Self::Reading { expected, returned, .. } = self else { return Some(entry) };
        if entry.meta.delivery_count == 0 {
            *expected = 0;
        }
        returned.push(entry);
        None
    }

    /// Once every returned message has arrived: all that have, in their first order.
    pub fn finish(&mut self) -> Option<Vec<Entry<M>>> {
        match self {
            Self::Reading { expected, returned, .. } if returned.len() >= *expected => {
                let mut returned = std::mem::take(returned);
                returned.sort_by_key(|entry| Reverse(entry.meta.delivery_count));
                *self = Self::Done;
                Some(returned)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::{MessageMeta, order::lines::State};

    fn entry(message: char, delivery_count: u32) -> Entry<char> {
        let meta = MessageMeta { delivery_count, ..MessageMeta::default() };
        let (order_key, last_failure, state) = (None, None, State::Waiting);
        Entry { tag: 0, order_key, meta, last_failure, message, arrived: Time::ZERO, state }
    }

    fn waiting() -> Takeover<char> {
        Takeover::Waiting { since: Time::ZERO, other_consumers: 0 }
    }

    #[test]
    fn the_window_covers_what_an_earlier_reader_may_have_returned() {
        for (ready, consumers, last_window, expected) in [
            (500, 1, 10, None),
            (500, 0, 10, Some(10)),
            (500, 0, 100, Some(100)),
            (50, 0, 100, Some(50)),
            (0, 0, 100, Some(10)),
        ] {
            let count = QueueCount { ready, consumers };
            assert_eq!(waiting().counted(count, 10, last_window), expected);
        }
    }

    #[test]
    fn returned_messages_are_sorted_once_the_last_has_come() {
        // The queue's length, and how often each message has returned, in the order of arrival.
        for (ready, returns, expected) in
            [(4, [1, 1, 2, 2], "cdab"), (99, [1, 1, 2, 0], "cabd"), (99, [1, 1, 2, 2], "")]
        {
            let mut takeover = waiting();
            takeover.counted(QueueCount { ready, consumers: 0 }, 10, 10);
            ('a'..)
                .zip(returns)
                .for_each(|(name, count)| drop(takeover.arrived(entry(name, count))));
            let sorted: String =
                takeover.finish().iter().flatten().map(|entry| entry.message).collect();
            assert_eq!(sorted, expected);
        }
    }
}
