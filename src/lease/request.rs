//! What clients ask of leases, and how the record answers when this replica does not hold the message.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use prost::Message;

use super::{
    id::LeaseId,
    job::JobChange,
    policy::Policy,
    record::{RecordAction, RecordOp, RecordReply},
};
use crate::proto::{NackAction, NackRequest, Outcome};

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
    /// The first step of a keyed ack with follow-ups. If the ack wins, the lease goes on until
    /// `Published`.
    Commit {
        follow_ups: Bytes,
        sweep_after: Duration,
    },
    Published,
    Nack(Nack),
    Extend(Extend),
    /// An operator takes the message back from its worker.
    Release,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extend {
    /// `None`: by the lease's own length.
    pub by: Option<Duration>,
    /// Empty keeps the last one.
    pub checkpoint: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nack {
    pub action: NackAction,
    pub delay: Option<Duration>,
    pub reason: String,
    pub checkpoint: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseOutcome {
    pub code: Outcome,
    pub time_left: Option<Duration>,
    /// After a `Commit`: the follow-ups that the caller must publish before it gives `code`.
    pub unpublished: Option<Unpublished>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unpublished {
    InRequest,
    /// Those of an earlier request for this lease.
    InStore,
}

impl From<Outcome> for LeaseOutcome {
    fn from(code: Outcome) -> Self {
        Self { code, time_left: None, unpublished: None }
    }
}

impl LeaseOutcome {
    pub fn extended(time_left: Duration) -> Self {
        Self { time_left: Some(time_left), ..Outcome::Ok.into() }
    }
}

impl Nack {
    pub fn new(action: NackAction) -> Self {
        Self { action, ..Self::default() }
    }

    /// As a detached lease's outcome is stored. It is never empty.
    pub(super) fn outcome(&self) -> Bytes {
        let action = self.action.max(NackAction::Retry);
        NackRequest::from(&Self { action, checkpoint: Bytes::new(), ..self.clone() })
            .encode_to_vec()
            .into()
    }
}

impl From<&Nack> for NackRequest {
    fn from(Nack { action, delay, reason, checkpoint }: &Nack) -> Self {
        Self {
            action: (*action).into(),
            delay: delay.and_then(|delay| delay.try_into().ok()),
            reason: reason.clone(),
            checkpoint: checkpoint.clone(),
            ..Self::default()
        }
    }
}

impl From<NackRequest> for Nack {
    fn from(request: NackRequest) -> Self {
        let (action, delay) = (request.action(), request.delay.and_then(|it| it.try_into().ok()));
        Self { action, delay, reason: request.reason, checkpoint: request.checkpoint }
    }
}

/// What the sender of an op knows of where the lease's message is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Whereabouts {
    Unknown,
    Attached,
    /// The sender has the delivery and settles that, so a copy that it began to park is not needed.
    AttachedAndCopied,
    Parked,
}

impl LeaseAction {
    /// The operation on the record of a lease whose delivery this gateway does not hold. `None` if
    /// the lease is not keyed.
    pub fn op(&self, lease: &LeaseId, policy: &Policy) -> Option<RecordOp> {
        self.op_for(lease, Whereabouts::Unknown, policy)
    }

    pub(super) fn op_for(
        &self,
        lease: &LeaseId,
        message: Whereabouts,
        policy: &Policy,
    ) -> Option<RecordOp> {
        let (fingerprint, window) = (lease.fingerprint?, policy.dedup_window);
        let action = match self {
            Self::Nack(_) | Self::Release => RecordAction::Nack { remember: policy.max_hold },
            Self::Extend(Extend { by, .. }) => RecordAction::Extend { by: *by },
            _ if policy.is_ordered() => RecordAction::AckInOrder { window },
            _ => RecordAction::Ack { window },
        };
        let job = self.job_change(message).map(Arc::new);
        Some(RecordOp { fingerprint, token: lease.token, action, job })
    }

    fn job_change(&self, message: Whereabouts) -> Option<JobChange> {
        let given = |checkpoint: &Bytes| Some(checkpoint.clone()).filter(|it| !it.is_empty());
        let outcome_of = |nack: &Nack| match message {
            Whereabouts::Attached => Bytes::new(),
            Whereabouts::AttachedAndCopied => Nack::new(NackAction::Discard).outcome(),
            Whereabouts::Unknown | Whereabouts::Parked => nack.outcome(),
        };
        let (checkpoint, outcome) = match self {
            Self::Ack => return None,
            Self::Commit { follow_ups, sweep_after } => {
                let (follow_ups, sweep_after) = (follow_ups.clone(), *sweep_after);
                return Some(JobChange::Commit { follow_ups, sweep_after });
            }
            Self::Published => return Some(JobChange::Published { remaining: Bytes::new() }),
            Self::Extend(extend) => (given(&extend.checkpoint), Bytes::new()),
            Self::Nack(nack) if nack.action == NackAction::Discard => {
                (Some(Bytes::new()), outcome_of(nack))
            }
            Self::Nack(nack) => (given(&nack.checkpoint), outcome_of(nack)),
            Self::Release => (None, outcome_of(&Nack::new(NackAction::Requeue))),
        };
        let is_parked = !outcome.is_empty() && message != Whereabouts::Unknown;
        (checkpoint.is_some() || !outcome.is_empty()).then_some(JobChange::Progress {
            checkpoint,
            outcome,
            is_parked,
        })
    }

    /// Whether its lease goes on if it succeeds.
    pub(super) fn keeps_the_lease(&self) -> bool {
        matches!(self, Self::Extend(_) | Self::Commit { .. })
    }

    pub fn checkpoint(&self) -> &[u8] {
        match self {
            Self::Nack(Nack { checkpoint, .. }) | Self::Extend(Extend { checkpoint, .. }) => {
                checkpoint
            }
            _ => &[],
        }
    }

    /// What the issuer is told once the record has decided. It must not save the checkpoint again,
    /// since a newer one may have been saved by then.
    pub fn afterwards(&self) -> Option<Self> {
        match self {
            Self::Ack | Self::Published => Some(Self::Ack),
            Self::Extend(Extend { by, .. }) => {
                Some(Self::Extend(Extend { by: *by, checkpoint: Bytes::new() }))
            }
            Self::Commit { .. } | Self::Nack(_) | Self::Release => None,
        }
    }

    /// The answer for a lease whose delivery this gateway does not hold.
    pub fn outcome(&self, reply: RecordReply) -> LeaseOutcome {
        use RecordReply::{Done, Late, Left, Ok, Publishing, Recorded, Skipped, UnknownFormat};
        let publish =
            |which, code: Outcome| LeaseOutcome { unpublished: Some(which), ..code.into() };
        let acks = matches!(self, Self::Ack | Self::Commit { .. } | Self::Published);
        match (self, reply) {
            (Self::Commit { .. }, Ok | Skipped) => publish(Unpublished::InRequest, Outcome::Ok),
            (Self::Commit { .. }, Late) => publish(Unpublished::InRequest, Outcome::Late),
            (Self::Commit { .. }, Publishing { mine: true }) => {
                publish(Unpublished::InStore, Outcome::Ok)
            }
            (_, Ok | Done { mine: true, .. } | Publishing { mine: true }) if acks => {
                Outcome::Ok.into()
            }
            (_, Late | Done { .. } | Publishing { .. }) if acks => Outcome::Late.into(),
            (Self::Extend(_), Left(left)) => LeaseOutcome::extended(left),
            (_, Recorded) => Outcome::Ok.into(),
            (_, UnknownFormat) => Outcome::Unavailable.into(),
            _ => Outcome::Gone.into(),
        }
    }
}
