//! What a replica tells the store of a queue's limits, and what it is told.

use std::time::Duration;

use crate::{
    lease::{LeaseAction, LeaseId, LeaseOutcome},
    proto::{BreakerState, Limit, Outcome},
};

/// The issuer, the session and the serial of a lease, or of a message that waits for one.
pub type LeaseName = (u64, u32, u64);

/// With no `request`, it is from an operator, or from a replica that has not issued these leases.
#[derive(Clone, Debug, Default)]
pub struct Sync {
    pub request: Option<Request>,
    pub listings: Vec<Listing>,
    pub closes_breaker: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub issuer: u64,
    /// It grows, so that a request which arrives late is ignored.
    pub number: u64,
    /// The permits that its sessions wait for.
    pub waiting: u32,
    /// It has handed something out since its last request.
    pub was_served: bool,
    pub kept_tokens: u32,
    pub returned_tokens: u32,
    /// Wanted beyond `waiting`, if no other replica waits.
    pub spare_tokens: u32,
    /// The slots of its permits, and of its leases that are too young to be listed.
    pub slots_in_use: u32,
    /// Those, and the free ones that it would like to keep.
    pub kept_slots: u32,
    pub listed: u32,
    /// How long those slots must stay taken if it dies.
    pub lease_length: Duration,
    pub successes: u32,
    /// The messages that have failed since the last success.
    pub failures: Vec<u64>,
    pub returned_probes: u32,
}

/// A change to the store's list of leases, and to the places that tenants have.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    pub name: LeaseName,
    pub step: Step,
    pub tenant: u64,
    pub ttl: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Takes one of the tenant's places, if one is free.
    Ask,
    /// The same, but otherwise it gets the next that comes free.
    Queue,
    /// Keeps a place that was granted.
    Keep,
    /// Lists a lease, and keeps its place.
    Lease,
    /// Another replica has extended it.
    Extend,
    End,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SyncReply {
    /// Beyond those that were kept.
    pub tokens: u32,
    /// In place of those that were kept.
    pub slots: u32,
    /// How many messages a breaker that is not closed lets through.
    pub probes: u32,
    /// The limit that kept it from getting all that it waits for. With no request, the limit that
    /// some replica waits for.
    pub held_by: Limit,
    pub ask_again_after: Duration,
    /// For each listing, whether it has one of its tenant's places.
    pub placed: Vec<bool>,
    /// The store had no record of this replica, so it may have lost its listings.
    pub was_unknown: bool,
    /// The slots that are taken in the whole group.
    pub in_flight: u32,
    pub breaker: BreakerView,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BreakerView {
    pub state: BreakerState,
    pub failures_in_a_row: u32,
    pub open_for: Duration,
}

impl BreakerView {
    pub fn is_closed(&self) -> bool {
        matches!(self.state, BreakerState::Unspecified | BreakerState::Closed)
    }

    /// No probe has succeeded yet.
    pub fn is_open(&self) -> bool {
        matches!(self.state, BreakerState::Open | BreakerState::Probing)
    }
}

impl Sync {
    /// For requests that were decided on the record, since their issuer may be dead.
    pub fn after(action: &LeaseAction, leases: &[LeaseId], outcomes: &[LeaseOutcome]) -> Self {
        let listings = leases.iter().zip(outcomes).filter_map(|(lease, outcome)| {
            let step = match outcome.time_left {
                Some(_) => Step::Extend,
                None if action.keeps_the_lease() || outcome.code == Outcome::Unavailable => {
                    return None;
                }
                None => Step::End,
            };
            let (name, ttl) = ((lease.issuer, lease.session, lease.serial), outcome.time_left);
            Some(Listing { name, step, tenant: 0, ttl: ttl.unwrap_or_default() })
        });
        Self { listings: listings.collect(), ..Self::default() }
    }
}
