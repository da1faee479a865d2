//! What operators and streams are told of the keys that wait.

use std::{cmp::Reverse, time::Duration};

use super::lines::{Entry, Lines, State};
use crate::lease::Time;

pub struct BlockedKey<'a, M> {
    pub key: &'a str,
    /// The messages behind its first.
    pub waiting: usize,
    pub reason: String,
    /// The rest is of its first message.
    pub message: &'a M,
    pub failures: u32,
    pub last_failure: &'a str,
}

fn is_held_up<M>(first: &Entry<M>) -> bool {
    !matches!(first.state, State::Waiting | State::Out)
}

pub(super) fn held_up_count<M>(lines: &Lines<M>) -> usize {
    lines.firsts().filter(|(first, _)| is_held_up(first)).count()
}

/// Those that have failed come first, and then the longest lines.
pub(super) fn blocked_keys<M>(lines: &Lines<M>, most: usize, now: Time) -> Vec<BlockedKey<'_, M>> {
    let has_failed = |first: &Entry<M>| is_held_up(first) || first.meta.failures > 0;
    let blocked = lines.firsts().filter(|(first, waiting)| *waiting > 0 || has_failed(first));
    let mut blocked: Vec<_> = blocked.collect();
    blocked.sort_by_key(|(first, waiting)| Reverse((has_failed(first), *waiting)));
    blocked.into_iter().take(most).map(|line| describe(line, now)).collect()
}

pub(super) fn longest_line<M>(lines: &Lines<M>, now: Time) -> Option<BlockedKey<'_, M>> {
    lines.firsts().max_by_key(|(_, waiting)| *waiting).map(|line| describe(line, now))
}

fn describe<M>((first, waiting): (&Entry<M>, usize), now: Time) -> BlockedKey<'_, M> {
    let reason = match &first.state {
        State::Waiting => "it waits for a worker".to_owned(),
        State::Out => "a worker has it".to_owned(),
        State::Retrying { until } => {
            let seconds = until.saturating_sub(now).as_secs_f64().ceil() as u64;
            format!(
                "it goes out again in {}",
                humantime::format_duration(Duration::from_secs(seconds))
            )
        }
        State::Saving(_) => "it is settled, and the store has yet to save that".to_owned(),
        State::Copying(_) => "the broker has yet to confirm its dead letter".to_owned(),
        State::CopyFailed { why, .. } => format!("it cannot be dead-lettered: {why}"),
    };
    BlockedKey {
        key: first.order_key.as_deref().unwrap_or_default(),
        waiting,
        reason,
        message: &first.message,
        failures: first.meta.failures,
        last_failure: first.last_failure.as_deref().unwrap_or_default(),
    }
}
