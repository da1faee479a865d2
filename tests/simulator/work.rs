//! What a worker does with a lease. During the faults it is also slow, forgets leases and repeats requests.

use std::time::Duration;

use ackgate::{
    lease::{Extend, LeaseAction, Nack},
    proto::NackAction,
};

use crate::{
    calls::Route,
    history::Message,
    scenario::{Behaviour, pick},
    simulation::{Simulation, millis, seconds},
};

const CHECKPOINT_INTERVAL: u64 = 400;

fn nack(action: NackAction) -> LeaseAction {
    LeaseAction::Nack(Nack { reason: "it failed".to_owned(), ..Nack::new(action) })
}

impl Simulation {
    pub fn while_working(
        &mut self,
        lease: usize,
        delay: Duration,
        step: impl FnOnce(&mut Self) + 'static,
    ) {
        self.as_worker(self.history.leases[lease].worker, delay, step);
    }

    pub fn start_work(&mut self, lease: usize) {
        if self.fault_one_in(25) {
            return;
        }
        if self.scenario.long_jobs && self.one_in(3) {
            let parts = self.rng.u64(..18);
            return self.work_in_parts(lease, parts);
        }
        let longest =
            if self.fault_one_in(3) { pick(&mut self.rng, &[1500, 6000, 25_000]) } else { 300 };
        let takes = self.rng.u64(..longest);
        self.while_working(lease, millis(takes), move |sim| sim.finish_work(lease));
        while self.fault_one_in(if takes > 300 { 2 } else { 10 }) {
            let delay = millis(self.rng.u64(..=takes));
            self.while_working(lease, delay, move |sim| sim.extend(lease));
        }
    }

    fn work_in_parts(&mut self, lease: usize, parts: u64) {
        self.while_working(lease, millis(CHECKPOINT_INTERVAL), move |sim| {
            if parts == 0 {
                return sim.finish_work(lease);
            }
            let (checkpoint, route) = (sim.new_checkpoint(lease), sim.choose_route());
            sim.send(lease, LeaseAction::Extend(Extend { by: None, checkpoint }), route, false);
            sim.work_in_parts(lease, parts - 1);
        });
    }

    fn snooze(&mut self, lease: usize, message: usize) -> LeaseAction {
        let delay = millis(pick(&mut self.rng, &[150, 1000, 1400, 4700]));
        self.history.messages[message].snoozes += 1;
        let (delay, checkpoint) = (Some(delay), self.new_checkpoint(lease));
        LeaseAction::Nack(Nack { delay, checkpoint, ..Nack::new(NackAction::Snooze) })
    }

    fn choose_route(&mut self) -> Route {
        if self.one_in(4) { Route::Unary } else { Route::OwnStream }
    }

    fn extend(&mut self, lease: usize) {
        let by = pick(&mut self.rng, &[None, None, Some(millis(100)), Some(seconds(15))]);
        let route = self.choose_route();
        let checkpoint = self.new_checkpoint(lease);
        self.send(lease, LeaseAction::Extend(Extend { by, checkpoint }), route, false);
        if self.one_in(4) {
            self.extend(lease);
        }
    }

    fn finish_work(&mut self, lease: usize) {
        let queued = self.broker.deliveries[self.history.leases[lease].delivery].queued;
        let Message { behaviour, snoozes, .. } = self.history.messages[queued.message];
        let action = match behaviour {
            _ if self.fault_one_in(12) => nack(NackAction::Requeue),
            Behaviour::KillsItsWorker => {
                return self.kill_worker(self.history.leases[lease].worker);
            }
            Behaviour::FailsOnce if queued.meta.failures == 0 => nack(NackAction::Retry),
            Behaviour::FailsAlways => nack(NackAction::Retry),
            Behaviour::Snoozes if snoozes < self.scenario.policy.retry.max_attempts => {
                self.snooze(lease, queued.message)
            }
            Behaviour::Rejected => nack(NackAction::Reject),
            Behaviour::Discarded => nack(NackAction::Discard),
            _ => LeaseAction::Ack,
        };
        let route = self.choose_route();
        self.send_until_decided(lease, action.clone(), route);
        if self.fault_one_in(10) {
            let route = self.choose_route();
            self.send(lease, action, route, false);
        }
    }
}
