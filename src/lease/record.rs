//! The de-duplication record and its rules. `store/redis/records.lua` is the same rules for Redis, and
//! the store's tests hold the two together.

use std::{sync::Arc, time::Duration};

use super::{Time, id::Fingerprint, job::JobChange};

/// The most nacks that one record remembers.
const MAX_NACKS: usize = 256;

/// One step on one record, on behalf of the lease that `token` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordOp {
    pub fingerprint: Fingerprint,
    pub token: u64,
    pub action: RecordAction,
    /// What changes beside the record, in the same step.
    pub job: Option<Arc<JobChange>>,
}

impl RecordOp {
    pub fn new(fingerprint: Fingerprint, token: u64, action: RecordAction) -> Self {
        Self { fingerprint, token, action, job: None }
    }
}

/// `clock` is the store's, in microseconds since 1970.
pub fn next_fence(previous: u64, clock: u64) -> u64 {
    clock.max(previous + 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordAction {
    /// Claims the key for `ttl`, or lengthens this lease's claim. `hold` is its `max_hold` from now.
    Claim {
        ttl: Duration,
        length: Duration,
        hold: Duration,
        pin: bool,
    },
    /// Claims and acks in one step, for `auto_ack`.
    ClaimAndAck {
        window: Duration,
    },
    Ack {
        window: Duration,
    },
    /// As `Ack`, but another lease's claim stands until that lease ends. Otherwise the next message
    /// of the order key could go out while a worker still has this one.
    AckInOrder {
        window: Duration,
    },
    /// Lengthens and pins a claim that has not ended. `None`: by its own length.
    Extend {
        by: Option<Duration>,
    },
    Nack {
        remember: Duration,
    },
    /// Frees the claim, unless it is pinned.
    Release,
    /// Only reads: `Left` if this lease has the claim.
    Look,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordReply {
    Ok,
    /// This lease has a new claim.
    Granted {
        fence: u64,
        checkpoint_bytes: u32,
    },
    /// The claim is released, and this lease had changed the checkpoint.
    Progressed,
    /// The nack is kept for the parked copy to carry out.
    Recorded,
    /// An ack has won, and its follow-ups are not all published. No copy may be acked yet.
    Publishing {
        mine: bool,
    },
    /// The claim stands for this much longer.
    Left(Duration),
    /// The ack is recorded, but the claim had ended.
    Late,
    /// Another lease has the claim.
    Busy,
    /// This lease was nacked, or has no claim to extend.
    Gone,
    Done {
        mine: bool,
        same_body: bool,
    },
    /// The store is down, and the queue carries on without it.
    Skipped,
    /// The record has a format that this release does not know, and was left as it is.
    UnknownFormat,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Open {
        claim: Option<Claim>,
        nacked: Vec<u64>,
        nacks_until: Time,
    },
    Done {
        token: u64,
        body: u64,
        until: Time,
    },
    /// Done by a late ack, while another lease has the claim.
    DoneAndClaimed {
        token: u64,
        body: u64,
        until: Time,
        claim: Claim,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub token: u64,
    pub until: Time,
    /// The deadline granted by an Extend from outside the lease's stream. Until then the claim is
    /// *pinned*: the issuer, which may not have heard of the Extend, cannot release it.
    pub pinned_until: Time,
    pub length: Duration,
    pub hold_until: Time,
}

impl Default for Record {
    fn default() -> Self {
        Self::Open { claim: None, nacked: Vec::new(), nacks_until: Time::ZERO }
    }
}

impl RecordReply {
    /// A record does not know the fence. Its store gives one to all the claims of a batch.
    pub fn with_fence(self, fence: u64) -> Self {
        match self {
            Self::Granted { checkpoint_bytes, .. } => Self::Granted { fence, checkpoint_bytes },
            other => other,
        }
    }
}

impl Record {
    /// The claim on a key that is not done, if it has not ended.
    pub fn open_claim(&self, now: Time) -> Option<Claim> {
        match self {
            Self::Open { claim, .. } => claim.filter(|claim| now < claim.until),
            _ => None,
        }
    }

    /// From this moment on, the record says no more than an absent one.
    pub fn expires(&self) -> Time {
        match self {
            Self::Done { until, .. } => *until,
            Self::DoneAndClaimed { until, claim, .. } => claim.until.max(*until),
            Self::Open { claim, nacks_until, .. } => {
                claim.map_or(Time::ZERO, |claim| claim.until).max(*nacks_until)
            }
        }
    }

    pub fn apply(&mut self, op: &RecordOp, now: Time) -> RecordReply {
        if self.expires() <= now {
            *self = Self::default();
        }
        let (claim, nacked, nacks_until) = match self {
            Self::Done { token, body, .. } => {
                return RecordReply::Done {
                    mine: *token == op.token,
                    same_body: *body == op.fingerprint.body,
                };
            }
            Self::DoneAndClaimed { token, body, until, claim } => {
                let (token, body, until, claim) = (*token, *body, *until, *claim);
                let (reply, claim) = claim.after_late_ack(op, now);
                *self = match claim {
                    Some(claim) => Self::DoneAndClaimed { token, body, until, claim },
                    None => Self::Done { token, body, until },
                };
                let (mine, same_body) = (token == op.token, body == op.fingerprint.body);
                return reply.unwrap_or(RecordReply::Done { mine, same_body });
            }
            Self::Open { claim, nacked, nacks_until } => (claim, nacked, nacks_until),
        };
        claim.take_if(|claim| claim.until <= now);
        let mine = claim.is_some_and(|claim| claim.token == op.token);
        let was_nacked = nacked.contains(&op.token);

        match op.action {
            RecordAction::Claim { .. }
            | RecordAction::Ack { .. }
            | RecordAction::AckInOrder { .. }
                if was_nacked =>
            {
                RecordReply::Gone
            }
            RecordAction::Claim { .. } | RecordAction::ClaimAndAck { .. }
                if claim.is_some() && !mine =>
            {
                RecordReply::Busy
            }
            RecordAction::Claim { ttl, length, hold, pin } => {
                let (token, hold_until) = (op.token, now + hold);
                let fresh = Claim { token, until: now, pinned_until: now, length, hold_until };
                claim.get_or_insert(fresh).lengthen(now + ttl, pin);
                match mine {
                    true => RecordReply::Ok,
                    false => RecordReply::Granted { fence: 0, checkpoint_bytes: 0 },
                }
            }
            RecordAction::AckInOrder { window } if claim.is_some() && !mine => {
                let claim = claim.expect("the guard checks it");
                let (token, body, until) = (op.token, op.fingerprint.body, now + window);
                *self = Self::DoneAndClaimed { token, body, until, claim };
                RecordReply::Late
            }
            RecordAction::ClaimAndAck { window }
            | RecordAction::Ack { window }
            | RecordAction::AckInOrder { window } => {
                *self =
                    Self::Done { token: op.token, body: op.fingerprint.body, until: now + window };
                let in_time = mine || matches!(op.action, RecordAction::ClaimAndAck { .. });
                if in_time { RecordReply::Ok } else { RecordReply::Late }
            }
            RecordAction::Extend { by } => match claim {
                Some(claim) if mine => {
                    claim.lengthen(now + by.unwrap_or(claim.length), true);
                    // The whole of what the reply promises must survive a drop.
                    claim.pinned_until = claim.until;
                    RecordReply::Left(claim.until - now)
                }
                _ => RecordReply::Gone,
            },
            RecordAction::Nack { remember } => {
                claim.take_if(|_| mine);
                if !was_nacked {
                    nacked.push(op.token);
                    nacked.drain(..nacked.len().saturating_sub(MAX_NACKS));
                }
                *nacks_until = (*nacks_until).max(now + remember);
                RecordReply::Ok
            }
            RecordAction::Look => match claim {
                Some(claim) if mine => RecordReply::Left(claim.until - now),
                _ => RecordReply::Gone,
            },
            RecordAction::Release => match claim {
                Some(claim) if mine && claim.pinned_until > now => {
                    RecordReply::Left(claim.pinned_until - now)
                }
                _ => {
                    claim.take_if(|_| mine);
                    RecordReply::Ok
                }
            },
        }
    }
}

impl Claim {
    /// The reply, unless that is "done", and the claim if it still stands.
    fn after_late_ack(self, op: &RecordOp, now: Time) -> (Option<RecordReply>, Option<Self>) {
        use RecordAction::{Claim, ClaimAndAck, Extend, Look, Release};
        match (op.action, self.token == op.token) {
            _ if self.until <= now => (None, None),
            (Claim { .. } | ClaimAndAck { .. }, false) => (Some(RecordReply::Busy), Some(self)),
            (_, false) => (None, Some(self)),
            (Claim { .. } | Extend { .. } | Release | Look, true) => {
                let (claim, nacked, nacks_until) = (Some(self), Vec::new(), Time::ZERO);
                let mut open = Record::Open { claim, nacked, nacks_until };
                let reply = open.apply(op, now);
                match open {
                    Record::Open { claim: Some(claim), .. } => (Some(reply), Some(claim)),
                    _ => (None, None),
                }
            }
            (_, true) => (None, None),
        }
    }

    fn lengthen(&mut self, until: Time, pin: bool) {
        let until = until.min(self.hold_until);
        self.until = self.until.max(until);
        if pin {
            self.pinned_until = self.pinned_until.max(until);
        }
    }
}
