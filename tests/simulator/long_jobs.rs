//! What is promised to a job that runs again: its checkpoint, a higher fence, and an exact wait.

use ackgate::{
    lease::{Extend, HandOut, LeaseAction, Nack, Time},
    proto::{NackAction, Outcome},
};
use bytes::{Buf, Bytes};

use crate::{
    scenario::Behaviour,
    simulation::{Simulation, seconds},
};

impl Simulation {
    /// It is the time of saving, so a later one is larger. Progress would excuse a killer for ever.
    pub fn new_checkpoint(&mut self, lease: usize) -> Bytes {
        let behaviour = self.history.messages[self.message_of(lease)].behaviour;
        let is_first_body =
            self.history.leases[lease].id.fingerprint.is_some_and(|it| it.body == 0);
        let saves = !matches!(behaviour, Behaviour::KillsItsWorker | Behaviour::Discarded);
        match self.scenario.long_jobs && saves && is_first_body {
            true => Bytes::copy_from_slice(&(self.now.as_nanos() as u64).to_be_bytes()),
            false => Bytes::new(),
        }
    }

    pub fn record_job_outcome(&mut self, call: usize, outcome: Outcome) {
        let (call, message) = (&self.calls[call], self.message_of(self.calls[call].lease));
        let fingerprint = self.history.leases[call.lease].id.fingerprint;
        if outcome != Outcome::Ok {
            return;
        }
        if let LeaseAction::Extend(Extend { checkpoint, .. }) = &call.action
            && let Ok(saved) = checkpoint.clone().try_get_u64()
        {
            let last = self.history.checkpoints.entry(fingerprint.unwrap().key).or_default();
            *last = saved.max(*last);
        }
        let known = &mut self.history.messages[message];
        match call.action {
            LeaseAction::Nack(Nack {
                action: NackAction::Discard | NackAction::Reject, ..
            }) => {
                known.not_before = Time::MAX;
            }
            LeaseAction::Nack(Nack { delay: Some(delay), .. }) => {
                (known.not_before, known.snoozed_until) =
                    (call.sent + delay, Some(call.sent + delay));
            }
            _ => {}
        }
    }

    pub fn check_job_hand_out(&mut self, hand_out: &HandOut<usize>, granted: Option<Time>) {
        let queued = self.broker.deliveries[hand_out.message].queued;
        let is_early = self.now < self.history.messages[queued.message].not_before;
        let broken = format_args!("message {} came back early, or after its end", queued.message);
        self.check(!is_early || !self.scenario.has_no_faults(), broken);
        let (Some(fingerprint), Some(granted)) = (queued.meta.fingerprint, granted) else { return };
        let has_checkpoint = !hand_out.checkpoint.is_empty();
        self.check(!has_checkpoint || fingerprint.body == 0, "a checkpoint is another body's");
        if has_checkpoint {
            self.reach("resumed");
        }
        if !self.history.remembers(Time::ZERO) {
            return;
        }
        // Requests that take different routes, or time out, can overtake each other.
        let saved = self.history.checkpoints.get(&fingerprint.key).copied().unwrap_or(0);
        let least = if self.scenario.has_no_faults() { saved } else { saved.min(1) };
        let got = hand_out.checkpoint.clone().try_get_u64().unwrap_or(0);
        let was_saved_since = u128::from(saved) + seconds(1).as_nanos() > granted.as_nanos()
            && !self.scenario.has_no_faults();
        // A late ack, between the claim and the loading of the checkpoint, deletes that.
        let was_acked = self.history.acks.iter().any(|(key, ..)| *key == fingerprint.key);
        self.check(
            got >= least || fingerprint.body != 0 || was_saved_since || was_acked,
            "a checkpoint was lost",
        );

        let fences = self.history.fences.entry(fingerprint.key).or_default();
        fences.insert(granted, hand_out.fence);
        let grows = hand_out.fence > 0 && fences.values().is_sorted_by(|one, next| one < next);
        self.check(grows, "a fence did not grow");
    }

    /// A copy is back in the queue.
    pub fn check_wait(&mut self, message: usize) {
        let due = self.history.messages[message].snoozed_until.take();
        let is_late = due.is_some_and(|due| self.now > due + seconds(1));
        self.check(!is_late || !self.scenario.has_no_faults(), "a snooze ended late");
    }
}
