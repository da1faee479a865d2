//! The record of a scheduled message, in which cancelling, replacing and firing compete.
//! `store/redis/schedule.lua` is the same rules for Redis.
//!
//! A message carries a version from the store's clock, so it can be judged even if the gateway that
//! scheduled it died before recording it. One with no record is published.

use std::time::Duration;

use crate::{
    lease::{Time, next_fence},
    proto::CancelOutcome,
};

/// How long a record outlasts the time when a copy that it must stop would next be looked at. All
/// gateways may be down for this long.
pub const SCHEDULE_KEPT: Duration = Duration::from_hours(31 * 24);
/// How long a record is kept once its only message has been fired or dropped.
pub const FIRED_KEPT: Duration = Duration::from_hours(24);

/// No part of it can hold a NUL.
pub fn schedule_name(exchange: &str, routing_key: &str, message_id: &str) -> String {
    [exchange, routing_key, message_id].join("\0")
}

#[derive(Clone, Debug)]
pub struct ScheduleOp {
    pub name: String,
    pub action: ScheduleAction,
}

#[derive(Clone, Copy, Debug)]
pub enum ScheduleAction {
    /// Only reads.
    NextVersion,
    /// The broker has confirmed this version. `due` is the time since 1970.
    Record {
        version: u64,
        due: Time,
    },
    /// A copy of this version has finished a step, and with `fire` is about to be published.
    Check {
        version: u64,
        due: Time,
        fire: bool,
    },
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScheduleReply {
    Version(u64),
    /// Whether that version is neither cancelled nor replaced.
    Stands(bool),
    Cancel(CancelOutcome),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// 0 if there is no record. A cancel raises it, and so stops a version that is not yet recorded.
    version: u64,
    /// The last version that was fired. Its gateway may have died before publishing it.
    fired: u64,
    is_cancelled: bool,
    /// An earlier version may still be at the broker.
    has_replaced: bool,
    due: Time,
    pub expires: Time,
}

impl Schedule {
    /// When it is due, if it has been neither fired nor cancelled.
    pub fn pending(&self) -> Option<Time> {
        (self.version != self.fired && !self.is_cancelled).then_some(self.due)
    }

    /// `now` is the store's time since 1970.
    pub fn apply(&mut self, action: ScheduleAction, now: Time) -> ScheduleReply {
        if self.expires <= now {
            *self = Self::default();
        }
        let next_version = next_fence(self.version, now.as_micros() as u64);
        match action {
            ScheduleAction::NextVersion => ScheduleReply::Version(next_version),
            ScheduleAction::Record { version, due } => {
                self.adopt(version, due, now);
                ScheduleReply::Stands(self.stands(version))
            }
            ScheduleAction::Check { version, due, fire } => {
                self.adopt(version, due, now);
                let fires = fire && self.pending().is_some() && version == self.version;
                if fires {
                    self.fired = version;
                    self.expires = now + SCHEDULE_KEPT;
                }
                if (fires || self.is_cancelled) && !self.has_replaced {
                    self.expires = now + FIRED_KEPT;
                }
                ScheduleReply::Stands(self.stands(version))
            }
            ScheduleAction::Cancel => {
                if self.pending().is_some() {
                    self.expires = now + SCHEDULE_KEPT;
                }
                ScheduleReply::Cancel(match self.version {
                    0 => CancelOutcome::NotFound,
                    version if version == self.fired => CancelOutcome::TooLate,
                    _ => {
                        (self.version, self.is_cancelled) = (next_version, true);
                        CancelOutcome::Cancelled
                    }
                })
            }
        }
    }

    fn adopt(&mut self, version: u64, due: Time, now: Time) {
        if version > self.version {
            self.has_replaced |= self.version != self.fired;
            (self.version, self.due, self.is_cancelled) = (version, due, false);
            self.expires = due.max(now) + SCHEDULE_KEPT;
        }
    }

    fn stands(&self, version: u64) -> bool {
        version == self.fired || (version == self.version && !self.is_cancelled)
    }
}
