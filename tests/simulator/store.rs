//! The real records, behind a network that is slow, goes down, and loses requests and replies.

use std::collections::BTreeMap;

use ackgate::{
    error::Error,
    lease::{Event, KeyDigest, OnOutage, Record, RecordOp, RecordReply, Time, order::Progress},
};

use crate::simulation::{Simulation, millis};

#[derive(Default)]
pub struct Store {
    pub records: BTreeMap<KeyDigest, Record>,
    /// Of an ordered queue: its last reader, and what that has saved and when.
    pub reader: Option<usize>,
    pub window: u16,
    pub failed_takeovers: u32,
    pub progress: BTreeMap<u64, (Progress, Time)>,
}

impl Simulation {
    pub fn ask_store(
        &mut self,
        gateway: usize,
        ops: Vec<RecordOp>,
        then: impl FnOnce(&mut Self, Result<Vec<RecordReply>, Error>) + 'static,
    ) {
        if self.now < self.gateways[gateway].cut_off_until {
            return self
                .at(self.now, move |sim| then(sim, Err(Error::Unavailable("down".to_owned()))));
        }
        if self.fault_one_in(60) {
            // It times out, and lands in time, or after the next try, or never.
            if !self.one_in(3) {
                self.within(0..2000, move |sim| drop(sim.apply(gateway, &ops)));
            }
            return self.after(self.scenario.timers.store, move |sim| {
                let redial = millis(sim.rng.u64(100..400));
                sim.cut_off(gateway, redial);
                then(sim, Err(Error::Unavailable("no answer".to_owned())));
            });
        }
        let there = self.store_arrival_time();
        self.at(there, move |sim| {
            let replies = sim.apply(gateway, &ops);
            let back = sim.store_arrival_time();
            sim.at(back, move |sim| then(sim, Ok(replies)));
        });
    }

    fn store_arrival_time(&mut self) -> Time {
        if self.fault_one_in(25) {
            self.now + millis(self.rng.u64(..500))
        } else {
            self.arrival_time()
        }
    }

    fn apply(&mut self, gateway: usize, ops: &[RecordOp]) -> Vec<RecordReply> {
        let apply = |op: &RecordOp| {
            let reply =
                self.store.records.entry(op.fingerprint.key).or_default().apply(op, self.now);
            self.trace(format_args!("store {:?} {} -> {reply:?}", op.action, op.token));
            self.record_op(gateway, op, reply);
            reply
        };
        ops.iter().map(apply).collect()
    }

    /// Takes the store away from one gateway for a while.
    pub fn cut_off(&mut self, gateway: usize, length: std::time::Duration) {
        self.trace(format_args!("gateway {gateway} loses the store for {length:?}"));
        self.history.waived |= self.scenario.policy.on_outage == OnOutage::Deliver;
        self.record_outage(|driver| driver.gateway == gateway);
        let until = &mut self.gateways[gateway].cut_off_until;
        *until = (self.now + length).max(*until);
        // Health is a watched value, so a short outage may show only as its end.
        if length > millis(400) || self.rng.bool() {
            self.broadcast(gateway, Event::StoreHealth(Err(Error::Unavailable("down".to_owned()))));
        }
        self.after(length, move |sim| {
            if sim.now >= sim.gateways[gateway].cut_off_until {
                sim.broadcast(gateway, Event::StoreHealth(Ok(())));
            }
        });
    }
}
