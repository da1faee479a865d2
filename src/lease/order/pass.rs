//! How a reader gets through a backlog that does not fit its memory and the temporary file.
//!
//! Each reader makes one *pass* over the queue, and every message that it holds at its end goes
//! back and counts against the delivery limit. Reading the whole backlog again and again would use
//! that limit up. So a reader that has seen all the messages plans the next pass, which reads them
//! a few at a time. The plan holds only while the same replica keeps the queue's lock.

use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pass {
    /// Reads every returned message, and sorts them.
    #[default]
    Whole,
    /// Reads the messages that stand ahead of the oldest, only to return them behind it.
    Rotation {
        to_rotate: u16,
        /// The returns of the oldest. Each of these messages has fewer.
        oldest_returns: u32,
        then: Narrow,
    },
    Narrow(Narrow),
}

/// Reads with a window that fits, and trusts the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Narrow {
    pub window: u16,
    /// A returned message with fewer returns than this is out of order, so the pass ends there.
    pub fewest_returns: u32,
    /// The pass ends once this many messages have left, and it has read all that returned.
    pub ends_after: usize,
    /// It dead-letters every returned message. Finding their order would take more passes than
    /// the delivery limit allows.
    pub gives_up: bool,
}

/// A message as the broker will have it once the reader has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Returned {
    pub returns: u32,
    pub bytes: u64,
}

impl Narrow {
    /// A message that has never returned comes only after all those that have.
    pub(super) fn is_in_order(&self, returns: u32) -> bool {
        returns == 0 || returns >= self.fewest_returns
    }
}

/// `queue` is in the broker's order. A message is near the delivery limit from `near_limit` returns.
pub(super) fn plan(queue: &[Returned], window: u16, near_limit: u32) -> Pass {
    let mut returns: Vec<_> = queue.iter().map(|it| it.returns).collect();
    let oldest_returns = returns.iter().copied().max().unwrap_or(0);
    let ahead = returns.iter().take_while(|it| **it < oldest_returns).count();
    if ahead > 0 {
        // The broker may have sent messages that the reader never saw. They have returned once.
        returns.push(1);
        returns[..ahead].iter_mut().for_each(|it| *it += 1);
        returns.rotate_left(ahead);
    }
    let (in_order, later) = returns.split_at(count_in_order(&returns));
    let fewest_returns = if later.is_empty() { 0 } else { in_order[in_order.len() - 1] };
    let narrow = Narrow { window, fewest_returns, ends_after: queue.len(), gives_up: false };
    if later.iter().any(|it| *it > near_limit) {
        Pass::Narrow(Narrow { fewest_returns: 0, gives_up: true, ..narrow })
    } else if ahead > 0 {
        Pass::Rotation { to_rotate: ahead as u16, oldest_returns, then: narrow }
    } else {
        Pass::Narrow(narrow)
    }
}

/// How many come in their first order, from the start.
fn count_in_order(returns: &[u32]) -> usize {
    let mut sorted = returns.to_vec();
    sorted.sort_by_key(|it| Reverse(*it));
    returns.iter().zip(&sorted).take_while(|(is, should)| is == should).count()
}

/// How many of these fit in `bytes`, whichever they are. At least one.
pub(super) fn how_many_fit(messages: impl Iterator<Item = Returned>, bytes: u64) -> usize {
    let mut sizes: Vec<_> = messages.map(|it| it.bytes).collect();
    sizes.sort_unstable_by_key(|size| Reverse(*size));
    let fitting = sizes.into_iter().scan(bytes, |left, size| {
        *left = left.checked_sub(size)?;
        Some(())
    });
    fitting.count().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_pass_starts_at_the_oldest_message() {
        let narrow =
            |fewest_returns| Narrow { window: 2, fewest_returns, ends_after: 4, gives_up: false };
        let rotation = |to_rotate, oldest_returns, fewest| Pass::Rotation {
            to_rotate,
            oldest_returns,
            then: narrow(fewest),
        };
        for (returns, expected) in [
            ([3, 3, 2, 1], Pass::Narrow(narrow(0))),
            ([3, 3, 1, 2], Pass::Narrow(narrow(3))),
            ([1, 1, 2, 2], rotation(2, 2, 2)),
            ([2, 5, 4, 1], rotation(1, 5, 4)),
            ([17, 3, 19, 1], rotation(2, 19, 19)),
            ([18, 3, 19, 1], Pass::Narrow(Narrow { gives_up: true, ..narrow(0) })),
        ] {
            let queue = returns.map(|returns| Returned { returns, bytes: 1 });
            assert_eq!(plan(&queue, 2, 18), expected, "{returns:?}");
        }
    }

    #[test]
    fn a_window_is_sized_by_the_largest_messages() {
        for (sizes, expected) in [([1, 1, 1], 3), ([1, 6, 4], 2), ([1, 9, 2], 1), ([99, 1, 1], 1)] {
            let messages = sizes.into_iter().map(|bytes| Returned { returns: 1, bytes });
            assert_eq!(how_many_fit(messages, 10), expected);
        }
    }
}
