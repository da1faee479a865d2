//! The rules of push: what an endpoint's reply does to a message, and how many requests run at once.

mod window;

use std::time::Duration;

pub use self::window::{Load, Window};
use super::{LeaseAction, Nack};
use crate::proto::NackAction;

const SHORTEST_SNOOZE: Duration = Duration::from_secs(1);
const LONGEST_SNOOZE: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// `None` after a time-out or a failed connection.
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    pub rejects: bool,
    /// It is kept with the message, unless that is acked.
    pub reason: String,
}

impl Reply {
    pub fn action(self) -> LeaseAction {
        let (action, delay) = match (self.status, self.retry_after) {
            _ if self.rejects => (NackAction::Reject, None),
            (Some(200..300), _) => return LeaseAction::Ack,
            (Some(429 | 503), Some(delay)) => {
                (NackAction::Snooze, Some(delay.clamp(SHORTEST_SNOOZE, LONGEST_SNOOZE)))
            }
            _ => (NackAction::Retry, None),
        };
        LeaseAction::Nack(Nack {
            action,
            delay,
            reason: self.reason,
            checkpoint: Default::default(),
        })
    }

    /// `is_repeat`: the message has been pushed before.
    pub fn load(&self, is_repeat: bool) -> Load {
        match (self.status, self.retry_after) {
            _ if self.rejects => Load::Normal,
            (Some(429 | 503), Some(_)) if is_repeat => Load::SnoozedAgain,
            (Some(429 | 503), Some(_)) => Load::Snoozed,
            (None | Some(429 | 502..=504), _) => Load::Failed,
            // Any other failure may be the message's own.
            _ => Load::Normal,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reply_has_its_action() {
        use NackAction::{Reject, Retry, Snooze};
        for (status, retry_after, rejects, expected) in [
            (Some(200), None, false, None),
            (Some(299), Some(5), false, None),
            (Some(200), None, true, Some((Reject, None))),
            (Some(503), Some(5), true, Some((Reject, None))),
            (Some(429), Some(5), false, Some((Snooze, Some(5)))),
            (Some(503), Some(0), false, Some((Snooze, Some(1)))),
            (Some(503), Some(u64::MAX), false, Some((Snooze, Some(3600)))),
            (Some(429), None, false, Some((Retry, None))),
            (Some(500), Some(5), false, Some((Retry, None))),
            (Some(302), None, false, Some((Retry, None))),
            (None, None, false, Some((Retry, None))),
        ] {
            let retry_after = retry_after.map(Duration::from_secs);
            let nack = match (Reply { status, retry_after, rejects, ..Reply::default() }).action() {
                LeaseAction::Nack(it) => Some((it.action, it.delay.map(|delay| delay.as_secs()))),
                _ => None,
            };
            assert_eq!(nack, expected, "{status:?} {retry_after:?} {rejects}");
        }
    }
}
