//! Where an ack, a nack or an extension is decided: in the session that holds the lease, at the
//! replica that issued it, or on its record in the store.

use std::collections::BTreeMap;

use super::{LeaseAction, LeaseId, LeaseOutcome, Policy, RecordOp, RecordReply};
use crate::proto::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    /// This replica issued them.
    Session(u32),
    /// The record alone can decide, and the issuer is told afterwards.
    Record {
        issuer: u64,
    },
    Issuer(u64),
}

/// Those of a request's leases that go the same way.
#[derive(Clone, Debug)]
pub struct Routed {
    route: Route,
    /// Where each lease stands in the request.
    pub places: Vec<usize>,
    pub leases: Vec<LeaseId>,
}

/// What the caller must do next. It gives the result of each but the last to [`Routed::next_step`].
#[derive(Debug, PartialEq, Eq)]
pub enum RouteStep {
    AskSession(u32),
    AskIssuer(u64),
    AskStore(Vec<RecordOp>),
    Done {
        outcomes: Vec<LeaseOutcome>,
        /// A replica to send [`LeaseAction::afterwards`] to, for these leases, with no wait for its
        /// answer.
        notify: Option<(u64, Vec<LeaseId>)>,
    },
}

pub enum RouteAnswer {
    /// From the session or the issuer, with one outcome for each lease.
    Decided(Vec<LeaseOutcome>),
    /// The session has ended, or the issuer is dead.
    Absent,
    /// The issuer is alive, but did not answer in time.
    Silent,
    /// `None` if the store is down.
    Stored(Option<Vec<RecordReply>>),
}

impl Routed {
    /// Groups a request's leases. `None` stands for an invalid ID, which goes nowhere.
    pub fn split(
        action: &LeaseAction,
        leases: impl IntoIterator<Item = Option<LeaseId>>,
        this_replica: u64,
    ) -> Vec<Self> {
        let mut groups = BTreeMap::new();
        for (place, lease) in leases.into_iter().enumerate() {
            let Some(lease @ LeaseId { issuer, .. }) = lease else { continue };
            let route = match action {
                _ if issuer == this_replica => Route::Session(lease.session),
                LeaseAction::Nack(_) | LeaseAction::Release => Route::Issuer(issuer),
                _ if lease.fingerprint.is_some() => Route::Record { issuer },
                _ => Route::Issuer(issuer),
            };
            let empty = || Self { route, places: Vec::new(), leases: Vec::new() };
            let group = groups.entry(route).or_insert_with(empty);
            group.places.push(place);
            group.leases.push(lease);
        }
        groups.into_values().collect()
    }

    pub fn first_step(&self, action: &LeaseAction, policy: &Policy) -> RouteStep {
        match self.route {
            Route::Session(number) => RouteStep::AskSession(number),
            Route::Issuer(issuer) => RouteStep::AskIssuer(issuer),
            Route::Record { .. } => self.next_step(RouteAnswer::Absent, action, policy),
        }
    }

    pub fn next_step(
        &self,
        answer: RouteAnswer,
        action: &LeaseAction,
        policy: &Policy,
    ) -> RouteStep {
        let done = |outcomes| RouteStep::Done { outcomes, notify: None };
        match answer {
            RouteAnswer::Decided(outcomes) => done(outcomes),
            RouteAnswer::Silent => done(vec![Outcome::Unavailable.into(); self.leases.len()]),
            RouteAnswer::Absent => {
                let ops = self.leases.iter().filter_map(|lease| action.op(lease, policy));
                RouteStep::AskStore(ops.collect())
            }
            RouteAnswer::Stored(replies) => self.decide(replies.unwrap_or_default(), action),
        }
    }

    fn decide(&self, replies: Vec<RecordReply>, action: &LeaseAction) -> RouteStep {
        let mut replies = replies.into_iter();
        let outcomes = self.leases.iter().map(|lease| match lease.fingerprint {
            Some(_) => replies.next().map_or(Outcome::Unavailable.into(), |it| action.outcome(it)),
            None => Outcome::Gone.into(),
        });
        let outcomes: Vec<_> = outcomes.collect();
        let changed = (self.leases.iter().zip(&outcomes))
            .filter(|(_, outcome)| matches!(outcome.code, Outcome::Ok | Outcome::Late));
        let changed: Vec<_> = changed.map(|(lease, _)| *lease).collect();
        let notify = match self.route {
            Route::Record { issuer } if !changed.is_empty() && action.afterwards().is_some() => {
                Some((issuer, changed))
            }
            _ => None,
        };
        RouteStep::Done { outcomes, notify }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lease::Fingerprint;

    const HERE: u64 = 1;

    fn lease(issuer: u64, keyed: bool) -> LeaseId {
        let fingerprint = keyed.then_some(Fingerprint { key: [0; 12], body: 0 });
        LeaseId { issuer, session: 7, serial: 1, token: 1, fingerprint }
    }

    fn routed(action: &LeaseAction, lease: LeaseId) -> Routed {
        Routed::split(action, [None, Some(lease)], HERE).remove(0)
    }

    #[test]
    fn only_a_keyed_ack_or_extension_needs_no_issuer() {
        for (action, lease, route) in [
            (LeaseAction::Ack, lease(HERE, true), Route::Session(7)),
            (LeaseAction::Ack, lease(2, true), Route::Record { issuer: 2 }),
            (LeaseAction::Extend(Default::default()), lease(2, true), Route::Record { issuer: 2 }),
            (LeaseAction::Ack, lease(2, false), Route::Issuer(2)),
            (LeaseAction::Release, lease(2, true), Route::Issuer(2)),
        ] {
            let routed = routed(&action, lease);
            assert_eq!((routed.route, routed.places), (route, vec![1]));
        }
    }

    #[test]
    fn the_issuer_is_told_only_of_what_took_effect() {
        for (keyed, answer, code, is_told) in [
            (true, RouteAnswer::Stored(Some(vec![RecordReply::Ok])), Outcome::Ok, true),
            (true, RouteAnswer::Stored(Some(vec![RecordReply::Late])), Outcome::Late, true),
            (true, RouteAnswer::Stored(Some(vec![RecordReply::Gone])), Outcome::Gone, false),
            (true, RouteAnswer::Stored(None), Outcome::Unavailable, false),
            (false, RouteAnswer::Stored(None), Outcome::Gone, false),
            (false, RouteAnswer::Silent, Outcome::Unavailable, false),
        ] {
            let (action, lease) = (&LeaseAction::Ack, lease(2, keyed));
            let notify = is_told.then(|| (2, vec![lease]));
            assert_eq!(
                routed(action, lease).next_step(answer, action, &Policy::default()),
                RouteStep::Done { outcomes: vec![code.into()], notify }
            );
        }
    }
}
