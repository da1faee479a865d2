//! One message in a session, and the lease on it.

use std::{sync::Arc, time::Duration};

use crate::lease::{
    ConsumerId, ConsumerOptions, LeaseId, MessageMeta, Republish, Time, request::Whereabouts,
};

/// Numbers a session's messages in order of arrival.
pub(super) type Serial = u64;

pub(super) struct Entry<M> {
    pub message: M,
    pub meta: MessageMeta,
    /// Its delivery tag. `None` once its channel is gone.
    pub tag: Option<u64>,
    pub consumer: Option<ConsumerId>,
    pub arrived: Time,
    pub timer: Option<Time>,
    pub phase: Phase,
    pub detachment: Detachment,
    /// The options of its last lease or offer, so that later log lines can name the client.
    pub last_options: Option<Arc<ConsumerOptions>>,
    /// The part of `meta.wire_bytes` that is its checkpoint, once a claim has shown that.
    pub checkpoint_bytes: u64,
    pub needs_a_place: bool,
}

pub(super) enum Phase {
    /// It waits for a slot, or to be requeued.
    Unleased,
    /// It has a slot, and waits for the store to confirm its claim.
    Offered(Lease),
    /// A worker has it.
    Leased(Lease),
    /// A copy of it is going to a retry queue or the dead-letter queue.
    Republishing { plan: Republish, in_flight: bool },
}

/// How far the lease on a message is from being detached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detachment {
    Attached,
    Copying,
    /// The last copy was not confirmed in time to be used, but may have arrived.
    CopyFailed,
    /// The original is acked. It keeps its lease's ID and start, for the copy that reports the end.
    Parked(LeaseId, Time),
    /// It is not keyed, and that has been reported.
    Impossible,
}

pub(super) struct Lease {
    /// Names the lease in the store, and cannot be guessed.
    pub token: u64,
    pub options: Arc<ConsumerOptions>,
    /// The `Lease` call that it goes to; `None` for the stream.
    pub poll: Option<u64>,
    /// Its place in the order of hand-outs.
    pub number: u64,
    pub since: Time,
    pub fence: u64,
    pub deadline: Time,
    /// The deadline granted by an Extend from outside this stream. Closing the stream does not
    /// shorten it.
    pub pinned_until: Time,
    /// When `max_hold` ends it, whatever is granted.
    pub hold_until: Time,
    /// An operation that may end it is on its way to the store.
    pub closing: bool,
}

/// A lease, as operators see it.
pub struct LeaseInfo<'a, M> {
    pub id: LeaseId,
    pub options: &'a ConsumerOptions,
    pub message: &'a M,
    pub held_for: Duration,
    pub time_left: Duration,
    pub is_detached: bool,
}

impl<M> Entry<M> {
    /// Its lease, once that has been handed out.
    pub fn leased(&self) -> Option<&Lease> {
        match &self.phase {
            Phase::Leased(lease) => Some(lease),
            _ => None,
        }
    }

    pub fn has_open_lease(&self) -> bool {
        self.leased().is_some_and(|lease| !lease.closing)
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.detachment, Detachment::Parked(..))
    }

    pub fn whereabouts(&self) -> Whereabouts {
        match self.detachment {
            Detachment::Attached | Detachment::Impossible => Whereabouts::Attached,
            Detachment::Copying | Detachment::CopyFailed => Whereabouts::AttachedAndCopied,
            Detachment::Parked(..) => Whereabouts::Parked,
        }
    }

    pub fn has_slot(&self) -> bool {
        matches!(self.phase, Phase::Offered(_) | Phase::Leased(_))
    }

    pub fn is_keyed(&self) -> bool {
        self.meta.fingerprint.is_some()
    }
}
