//! Messages that wait in RabbitMQ for a time: exact retries, the copies of detached leases, and
//! scheduled messages. Follow-ups are here too, since they can be scheduled.
//!
//! Each waits in shared queues with fixed TTLs, the *steps*, which expire into the *timer queue*.
//! Any replica reads that, and sends the message on for another step or to where it is due.
//!
//! These rules are sequences of requests to the broker and the store, so they are `async` functions
//! over [`Io`]. The simulator implements that too, and stops them at any step.

mod due;
mod follow_ups;
mod held;
mod schedule;
mod send;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

pub use self::{
    due::{Arrival, advance},
    follow_ups::{Acking, finish_acks, sweep},
    held::Held,
    schedule::{
        FIRED_KEPT, SCHEDULE_KEPT, Schedule, ScheduleAction, ScheduleOp, ScheduleReply,
        schedule_name,
    },
    send::{park, retry_exactly, schedule, with_versions},
};
use super::{
    LeaseAction, LeaseId, LeaseOutcome, ParkedCheck, ParkedState, Policy, RecordOp, Republish,
    Time, Timers, stored::Timer,
};
use crate::{error::Error, proto::Publication};

/// In seconds. Up to four minutes, a wait takes at most three.
const STEPS: [u64; 19] =
    [2, 4, 6, 8, 10, 20, 30, 40, 50, 60, 120, 180, 300, 600, 1200, 1800, 3600, 7200, 21_600];
/// A step may end this much after the message is due, so that a round delay takes only one.
const OVERSHOOT: Duration = Duration::from_millis(100);

pub fn steps() -> impl DoubleEndedIterator<Item = Duration> {
    STEPS.into_iter().map(Duration::from_secs)
}

/// The longest step that fits. Zero if none does: the timer queue's reader then holds the message.
pub fn step_for(time_left: Duration) -> Duration {
    steps().rfind(|step| *step <= time_left + OVERSHOOT).unwrap_or_default()
}

/// A copy that has had to wait since its step was chosen takes a shorter one. One that is overdue
/// is backing off, and keeps its step.
pub fn step_by_now(chosen: Duration, due: Time, now: Time) -> Duration {
    due.checked_sub(now).map_or(chosen, |time_left| chosen.min(step_for(time_left)))
}

/// Where a copy of a message goes.
#[derive(Clone, Debug)]
pub enum Move {
    /// Into the step that the plan names. With no `timer`, it keeps its header as it is.
    Wait { timer: Option<Timer>, plan: Republish },
    /// Into that queue, one of its retry queues, or its dead letters.
    Return { queue: String, plan: Republish },
    /// To its own exchange, as it was first published.
    Publish { mandatory: bool },
    /// Into the timer queue's dead letters, with this failure.
    DeadLetter(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Moved {
    Confirmed,
    /// The same move would be refused again.
    Refused(String),
    /// It may have arrived.
    Failed(String),
}

/// The broker, the store and the clock.
#[allow(async_fn_in_trait)]
pub trait Io {
    type Message: Clone;

    /// The time since 1970.
    fn now(&self) -> Time;
    fn random(&self) -> u64;
    fn timers(&self) -> Timers;
    fn policy(&self, queue: &str) -> Arc<Policy>;
    /// `None` if it cannot be published, though it was checked before it was stored.
    fn message(&self, publication: &Publication) -> Option<Self::Message>;

    /// Has one result for each. Messages that are published keep their order.
    async fn send(&self, moves: Vec<(Move, Self::Message)>) -> Vec<Moved>;
    async fn update_schedule(&self, ops: Vec<ScheduleOp>) -> Result<Vec<ScheduleReply>, Error>;
    async fn check_parked(&self, queue: &str, check: ParkedCheck) -> Result<ParkedState, Error>;
    async fn update_record(&self, queue: &str, op: RecordOp) -> Result<(), Error>;
    /// Empty if that key has none.
    async fn load_follow_ups(&self, queue: &str, lease: LeaseId) -> Result<Bytes, Error>;
    /// As a client's request is routed.
    async fn settle(&self, queue: &str, lease: LeaseId, action: LeaseAction) -> LeaseOutcome;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_has_waited_takes_a_shorter_step() {
        let [two, fifty, sixty] = [2, 50, 60].map(Duration::from_secs);
        assert_eq!(step_by_now(sixty, sixty, Time::ZERO), sixty);
        assert_eq!(step_by_now(sixty, sixty, two), fifty);
        assert_eq!(step_by_now(two, fifty, sixty), two);
    }

    #[test]
    fn a_wait_takes_few_steps_and_ends_on_time() {
        let year = 366 * 24 * 3_600_000;
        for (millis, most_steps) in
            [(0, 0), (1899, 0), (61_000, 1), (1_799_990, 1), (239_000, 3), (year - 1000, 1480)]
        {
            let (wanted, mut waited, mut count) = (Duration::from_millis(millis), Time::ZERO, 0);
            while let step @ 1.. = step_for(wanted.saturating_sub(waited)).as_secs() {
                (waited, count) = (waited + Duration::from_secs(step), count + 1);
            }
            assert!(count <= most_steps, "{millis} ms took {count} steps");
            assert!(waited <= wanted + OVERSHOOT && wanted < waited + Duration::from_secs(2));
        }
    }
}
