//! What clients ask of leases, and how the record answers when this replica does not hold the message.

use std::time::Duration;

use super::{
    id::LeaseId,
    policy::Policy,
    record::{RecordAction, RecordOp, RecordReply},
};
use crate::proto::{NackAction, Outcome};

#[derive(Clone, Debug)]
pub struct Request {
    pub action: LeaseAction,
    pub leases: Vec<LeaseId>,
    /// Also every earlier lease that the stream holds.
    pub multiple: bool,
    /// A request on the leases' own stream waits out a store outage. Any other gives up.
    pub on_own_stream: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaseAction {
    Ack,
    Nack(Nack),
    /// `None`: by the lease's own length.
    Extend(Option<Duration>),
    /// An operator takes the message back from its worker.
    Release,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nack {
    pub action: NackAction,
    pub delay: Option<Duration>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseOutcome {
    pub code: Outcome,
    pub time_left: Option<Duration>,
}

impl From<Outcome> for LeaseOutcome {
    fn from(code: Outcome) -> Self {
        Self { code, time_left: None }
    }
}

impl LeaseAction {
    /// The operation on the lease's record. `None` if it is not keyed.
    pub fn op(&self, lease: &LeaseId, policy: &Policy) -> Option<RecordOp> {
        let action = match self {
            Self::Ack if policy.is_ordered() => {
                RecordAction::AckInOrder { window: policy.dedup_window }
            }
            Self::Ack => RecordAction::Ack { window: policy.dedup_window },
            Self::Nack(_) | Self::Release => RecordAction::Nack { remember: policy.max_hold },
            Self::Extend(by) => RecordAction::Extend { by: *by },
        };
        Some(RecordOp { fingerprint: lease.fingerprint?, token: lease.token, action })
    }

    /// The answer for a lease whose delivery this gateway does not hold.
    pub fn outcome(&self, reply: RecordReply) -> LeaseOutcome {
        match (self, reply) {
            (Self::Ack, RecordReply::Ok | RecordReply::Done { mine: true, .. }) => {
                Outcome::Ok.into()
            }
            (Self::Ack, RecordReply::Late | RecordReply::Done { .. }) => Outcome::Late.into(),
            (Self::Extend(_), RecordReply::Left(left)) => {
                LeaseOutcome { code: Outcome::Ok, time_left: Some(left) }
            }
            (_, RecordReply::UnknownFormat) => Outcome::Unavailable.into(),
            _ => Outcome::Gone.into(),
        }
    }
}
