//! What a worker does with a lease. During the faults it is also slow, forgets leases and repeats requests.

use std::time::Duration;

use ackgate::{
    lease::{LeaseAction, Nack},
    proto::NackAction,
};

use crate::{
    calls::Route,
    scenario::{Behaviour, pick},
    simulation::{Simulation, millis, seconds},
};

fn nack(action: NackAction) -> LeaseAction {
    LeaseAction::Nack(Nack { action, delay: None, reason: "it failed".to_owned() })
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
        let longest =
            if self.fault_one_in(3) { pick(&mut self.rng, &[1500, 6000, 25_000]) } else { 300 };
        let takes = self.rng.u64(..longest);
        self.while_working(lease, millis(takes), move |sim| sim.finish_work(lease));
        while self.fault_one_in(if takes > 300 { 2 } else { 10 }) {
            let delay = millis(self.rng.u64(..=takes));
            self.while_working(lease, delay, move |sim| sim.extend(lease));
        }
    }

    fn choose_route(&mut self) -> Route {
        if self.one_in(4) { Route::Unary } else { Route::OwnStream }
    }

    fn extend(&mut self, lease: usize) {
        let by = pick(&mut self.rng, &[None, None, Some(millis(100)), Some(seconds(15))]);
        let route = self.choose_route();
        self.send(lease, LeaseAction::Extend(by), route, false);
        if self.one_in(4) {
            self.extend(lease);
        }
    }

    fn finish_work(&mut self, lease: usize) {
        let queued = self.broker.deliveries[self.history.leases[lease].delivery].queued;
        let behaviour = self.history.messages[queued.message].behaviour;
        let action = match behaviour {
            _ if self.fault_one_in(12) => nack(NackAction::Requeue),
            Behaviour::KillsItsWorker => {
                return self.kill_worker(self.history.leases[lease].worker);
            }
            Behaviour::FailsOnce if queued.meta.failures == 0 => nack(NackAction::Retry),
            Behaviour::FailsAlways => nack(NackAction::Retry),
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
