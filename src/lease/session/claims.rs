//! The timing of claims: how long each is written for, and when it is refreshed.
//!
//! A claim is a lease's hold on its key in the store. It must last at least as long as the lease,
//! or a second worker could be given a copy.
//!
//! A lease with a duration is claimed until its deadline. One with none is claimed for the longer of
//! `grace` and its linger, plus half of `grace`, and is refreshed every quarter of `grace`.

use std::time::Duration;

use super::entry::Lease;
use crate::lease::{ConsumerOptions, RecordAction, Time};

/// A claim outlasts its lease by this much, since it is written a round trip before the hand-out.
pub(super) const SLACK: Duration = Duration::from_millis(250);

pub(super) struct Claims {
    /// `timers.grace`.
    grace: Duration,
    /// Only leases with no duration need refreshing, and one timer serves them all.
    next_refresh: Option<Time>,
}

/// What an Extend is granted.
pub(super) struct Extension {
    pub deadline: Time,
    pub claim: RecordAction,
}

impl Claims {
    pub fn new(grace: Duration) -> Self {
        Self { grace, next_refresh: None }
    }

    /// How long a lease lasts. For one with no duration, how long it outlives the gateway.
    fn length(&self, options: &ConsumerOptions) -> Duration {
        options.length.unwrap_or(self.grace.max(options.linger))
    }

    /// How long a lease that starts now can last if the gateway dies, unless it is extended.
    pub fn outlives(&self, options: &ConsumerOptions) -> Duration {
        self.length(options) + options.length.map_or(self.grace / 2, |_| SLACK)
    }

    /// A claim that covers the lease as it stands. It also plans the next refresh.
    pub fn cover(&mut self, lease: &Lease, now: Time) -> RecordAction {
        self.claim(lease, lease.deadline, Duration::ZERO, false, now)
    }

    fn claim(
        &mut self,
        lease: &Lease,
        deadline: Time,
        at_least: Duration,
        pin: bool,
        now: Time,
    ) -> RecordAction {
        let length = self.length(&lease.options);
        let ttl = match lease.options.length {
            Some(_) => deadline.saturating_sub(now) + SLACK,
            None => {
                self.next_refresh.get_or_insert(now + self.grace / 4);
                if pin { at_least } else { at_least.max(length + self.grace / 2) }
            }
        };
        RecordAction::Claim { ttl, length, hold: lease.hold_until.saturating_sub(now), pin }
    }

    /// Writes a full `Claim` and not an `Extend`, in case the store has lost the old claim.
    pub fn extend(
        &mut self,
        lease: &mut Lease,
        by: Option<Duration>,
        on_own_stream: bool,
        stream_is_open: bool,
        now: Time,
    ) -> Extension {
        let mut until = now + by.unwrap_or(self.length(&lease.options));
        let deadline = lease.deadline.max(until);
        if !on_own_stream {
            // The caller may have lost its stream, whose refreshes then stop. So pin the claim.
            let can_expire = lease.options.length.is_some() || !stream_is_open;
            until = lease.pinned_until.max(if can_expire { deadline } else { until });
            lease.pinned_until = until;
        }
        let deadline = deadline.min(lease.hold_until);
        Extension { deadline, claim: self.claim(lease, deadline, until - now, !on_own_stream, now) }
    }

    /// Until when a claim that went to the store at `sent` surely lasts. `None` if refreshes keep it.
    pub fn lasts_until(lease: &Lease, claim: RecordAction, sent: Time) -> Option<Time> {
        match claim {
            RecordAction::Claim { ttl, pin, .. } if pin || lease.options.length.is_some() => {
                Some(sent + ttl)
            }
            _ => None,
        }
    }

    /// False if a long wait for the store has used up most of the claim, or all of `max_hold`.
    pub fn allows_hand_out(&self, offer: &Lease, sent: Time, now: Time) -> bool {
        now - sent <= SLACK + self.length(&offer.options) / 2 && now < offer.hold_until
    }

    /// Whether a lease that starts now would outlast a claim that went to the store at `sent`.
    pub fn falls_short(sent: Time, now: Time) -> bool {
        now > sent + SLACK
    }

    pub fn take_due_refresh(&mut self, now: Time) -> bool {
        self.next_refresh.take_if(|at| *at <= now).is_some()
    }

    pub fn stop_refreshing(&mut self) {
        self.next_refresh = None;
    }

    pub fn next_wake(&self) -> Option<Time> {
        self.next_refresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::session::fixtures::{lease, seconds};

    fn ttl(claim: RecordAction) -> Duration {
        let RecordAction::Claim { ttl, .. } = claim else { panic!("{claim:?} is no claim") };
        ttl
    }

    #[test]
    fn a_claim_outlasts_its_lease() {
        // The lease's length, its linger, the claim's length, and the first refresh.
        for (length, linger, expected, refresh) in [
            (Some(30), 0, seconds(30) + SLACK, None),
            (None, 0, seconds(30), Some(seconds(5))),
            (None, 60, seconds(70), Some(seconds(5))),
        ] {
            let mut claims = Claims::new(seconds(20));
            assert_eq!(ttl(claims.cover(&lease(length, linger), Time::ZERO)), expected);
            assert_eq!(claims.next_wake(), refresh);
        }
    }

    #[test]
    fn an_extension_never_shortens_a_lease_nor_passes_max_hold() {
        for (by, deadline) in [(Some(1), 30), (Some(60), 70), (None, 40), (Some(9999), 1500)] {
            let (mut claims, mut lease) = (Claims::new(seconds(20)), lease(Some(30), 0));
            let granted = claims.extend(&mut lease, by.map(seconds), true, true, seconds(10));
            assert_eq!(granted.deadline, seconds(deadline));
            assert_eq!(ttl(granted.claim), seconds(deadline - 10) + SLACK);
            assert_eq!(lease.pinned_until, Time::ZERO);
        }
    }

    #[test]
    fn an_extension_from_outside_the_stream_is_pinned() {
        let (mut claims, mut lease) = (Claims::new(seconds(20)), lease(None, 0));
        let granted = claims.extend(&mut lease, Some(seconds(7)), false, true, seconds(10));
        assert_eq!(lease.pinned_until, seconds(17));
        assert_eq!(Claims::lasts_until(&lease, granted.claim, seconds(10)), Some(seconds(17)));
    }

    #[test]
    fn an_offer_is_withdrawn_once_half_its_claim_is_used() {
        let (claims, offer) = (Claims::new(seconds(20)), lease(Some(30), 0));
        assert!(claims.allows_hand_out(&offer, Time::ZERO, seconds(15)));
        assert!(!claims.allows_hand_out(&offer, Time::ZERO, seconds(16)));
    }
}
