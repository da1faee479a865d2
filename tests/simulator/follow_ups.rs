//! Acks with follow-ups: those of the ack that wins are all published, and no other run's are.

use ackgate::{
    lease::{
        LeaseAction, LeaseId, LeaseOutcome, Record, Time,
        stored::{FollowUp, FollowUps, Lease},
        timers::{self, Acking, Io},
    },
    proto::{Outcome, Publication},
};
use prost::Message;

use crate::{
    scenario::pick,
    simulation::{Simulation, millis},
    tasks::TaskIo,
};

impl Simulation {
    /// Carries out a call that has reached this gateway. Each repeat has the same follow-ups.
    pub fn ack_with_follow_ups(&mut self, gateway: usize, call: usize) {
        let lease = self.calls[call].lease;
        if self.follow_ups_of(lease).next().is_none() {
            for _ in 0..self.rng.u32(1..4) {
                let delay = pick(&mut self.rng, &[None, None, None, Some(millis(2300))]);
                self.new_outgoing(delay, Some(lease));
            }
        }
        let messages = self.follow_ups_of(lease).map(|index| FollowUp {
            publication: Some(Publication { routing_key: index.to_string(), ..Default::default() }),
            timer: self.timer_of(index, &format!("follow-up {index}")),
        });
        let id = self.history.leases[lease].id;
        let mut follow_ups =
            FollowUps { lease: Some(Lease::new("queue", id)), messages: messages.collect() };
        let ack = async move |io: &TaskIo| {
            let scheduled = follow_ups.messages.iter_mut().filter_map(|it| it.timer.as_mut());
            if timers::with_versions(io, scheduled.collect()).await.is_err() {
                return Outcome::Unavailable;
            }
            let first_outcome = io.settle("queue", id, follow_ups.first_step(io)).await;
            timers::finish_acks(io, vec![Acking { follow_ups, first_outcome }]).await[0]
        };
        self.spawn(gateway, "ack", ack, move |sim, code| {
            sim.answered(call, vec![(id, LeaseOutcome::from(code))])
        });
    }

    pub fn sweep_follow_ups(&mut self) {
        let has_some = self.store.jobs.values().any(|job| job.follow_ups().is_some());
        let Some(gateway) = has_some.then(|| self.any_gateway()).flatten() else { return };
        let take = |sim: &mut Self| {
            let (jobs, again_after) = (sim.store.jobs.values_mut(), sim.scenario.timers.publish);
            let found = jobs.filter_map(|job| job.sweep(again_after, sim.now));
            found.map(|encoded| FollowUps::decode(encoded).unwrap()).collect::<Vec<_>>()
        };
        self.use_store(gateway, take, move |sim, found| {
            let sweep = async move |io: &_| timers::sweep(io, found.unwrap_or_default()).await;
            sim.spawn(gateway, "sweep", sweep, |_, _| {});
        });
    }

    fn follow_ups_of(&self, lease: usize) -> impl Iterator<Item = usize> {
        let outgoing = &self.history.outgoing;
        (0..outgoing.len()).filter(move |index| outgoing[*index].follows == Some(lease))
    }

    /// A gateway takes a step for an ack. Only after the last may the message be removed.
    pub fn record_step(&mut self, id: LeaseId, action: &LeaseAction) {
        let lease = self.history.by_token[&id.token];
        if matches!(action, LeaseAction::Published | LeaseAction::Ack) {
            self.history.leases[lease].has_published = true;
            self.record_ack(lease);
        }
    }

    /// One of this lease's follow-ups has been published.
    pub fn check_follow_up(&self, lease: usize) {
        let LeaseId { fingerprint, token, .. } = self.history.leases[lease].id;
        let Some(key) = fingerprint.map(|it| it.key) else { return };
        let winner = match self.store.records.get(&key) {
            Some(Record::Done { token, .. } | Record::DoneAndClaimed { token, .. }) => Some(*token),
            _ => {
                self.store.jobs.get(&key).and_then(|job| {
                    Some(FollowUps::decode(job.follow_ups()?).unwrap().lease?.token)
                })
            }
        };
        let is_right = winner == Some(token) || !self.history.remembers(Time::ZERO);
        self.check(is_right, format_args!("lease {lease} lost, and its follow-up was published"));
    }

    pub fn check_follow_ups_at_end(&self) {
        for (index, lease) in self.history.leases.iter().enumerate() {
            let has_won = lease.id.fingerprint.is_some_and(|it| {
                matches!(self.store.records.get(&it.key), Some(Record::Done { token, .. }) if *token == lease.id.token)
            });
            let lost =
                self.follow_ups_of(index).find(|it| self.history.outgoing[*it].arrivals == 0);
            let is_right = lost.is_none() || !(has_won || lease.has_published);
            self.check(is_right, format_args!("follow-up {lost:?} of lease {index} was lost"));
        }
    }
}
