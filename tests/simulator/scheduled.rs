//! Clients that schedule, replace and cancel messages. Each has one name, and one request at a time.

use ackgate::{
    error::Error,
    lease::{
        Time,
        timers::{self, Io, Moved, ScheduleAction, ScheduleOp, ScheduleReply},
    },
    proto::CancelOutcome,
};

use crate::{
    scenario::pick,
    simulation::{Simulation, millis},
    tasks::TaskIo,
    timer_queue::{Content, Timed},
};

/// What one client has been told.
#[derive(Default)]
pub struct Name {
    /// Its messages from the last confirmed one on. One of these must arrive.
    owed: Vec<usize>,
    /// When the last confirmed one was sent.
    confirmed_since: Option<Time>,
    /// All of its messages.
    sent: Vec<usize>,
    /// A request has no answer, and may yet take effect at any time.
    is_unsure: bool,
    awaits_answer: bool,
    was_cancelled: bool,
}

impl Simulation {
    pub fn plan_scheduled(&mut self) {
        for name in 0..self.scenario.scheduled_names {
            self.history.names.push(Name::default());
            for _ in 0..self.rng.u32(1..6) {
                let latest = self.scenario.last_publication().as_millis() as u64;
                self.within(0..latest, move |sim| sim.next_request(name));
            }
        }
    }

    fn next_request(&mut self, name: usize) {
        let Some(gateway) = self.any_gateway() else { return };
        let known = &mut self.history.names[name];
        known.is_unsure |= std::mem::replace(&mut known.awaits_answer, true);
        if self.one_in(3) { self.cancel(gateway, name) } else { self.schedule(gateway, name) }
    }

    fn schedule(&mut self, gateway: usize, name: usize) {
        let delay = millis(pick(&mut self.rng, &[0, 300, 1000, 2500, 7300]));
        let (index, sent) = (self.new_outgoing(Some(delay), None), self.now);
        self.trace(format_args!("name {name} schedules outgoing {index} in {delay:?}"));
        let mut timer = self.timer_of(index, &format!("name {name}")).unwrap();
        self.history.names[name].sent.push(index);
        self.history.names[name].owed.push(index);
        let schedule = async move |io: &TaskIo| {
            timers::with_versions(io, vec![&mut timer]).await.ok()?;
            timers::schedule(io, vec![(timer, Timed::new(Content::Outgoing(index)))]).await.pop()
        };
        self.spawn(gateway, "schedule", schedule, move |sim, moved| {
            let known = &mut sim.history.names[name];
            if moved != Some(Moved::Confirmed) {
                return;
            }
            known.awaits_answer = false;
            known.owed.retain(|other| known.is_unsure || *other >= index);
            known.confirmed_since = Some(sent);
            for earlier in known.sent.iter().filter(|other| **other < index && !known.is_unsure) {
                let earlier = &mut sim.history.outgoing[*earlier];
                if earlier.due > Some(sim.now) {
                    earlier.forbidden = Some(("it was replaced", Time::ZERO));
                    sim.reached.insert("replaced".to_owned());
                }
            }
        });
    }

    fn cancel(&mut self, gateway: usize, name: usize) {
        let op = ScheduleOp { name: format!("name {name}"), action: ScheduleAction::Cancel };
        let known = &mut self.history.names[name];
        let (last, owed, sent) = (known.sent.last().copied(), known.owed.split_off(0), self.now);
        let confirmed_since = known.confirmed_since.take();
        known.was_cancelled = true;
        let cancel = async move |io: &TaskIo| io.update_schedule(vec![op]).await;
        self.spawn(gateway, "cancel", cancel, move |sim, replies: Result<Vec<_>, Error>| {
            let Ok([ScheduleReply::Cancel(outcome)]) = replies.as_deref() else { return };
            sim.trace(format_args!("name {name}: {outcome:?}"));
            sim.reach(outcome);
            let known = &mut sim.history.names[name];
            known.awaits_answer = false;
            match outcome {
                _ if known.is_unsure => {}
                CancelOutcome::Cancelled => {
                    let last = &mut sim.history.outgoing[last.expect("something was scheduled")];
                    last.forbidden = Some(("it was cancelled", sent));
                    let has_arrived = last.arrivals > 0 && sim.history.remembers(Time::ZERO);
                    sim.check(!has_arrived, "a message that was published is CANCELLED");
                }
                _ => {
                    (known.owed, known.confirmed_since) = (owed, confirmed_since);
                    let is_known = confirmed_since.is_some_and(|at| sim.history.remembers(at));
                    let is_wrong = *outcome == CancelOutcome::NotFound && is_known;
                    sim.check(!is_wrong, "a confirmed message is NOT_FOUND");
                }
            }
        });
    }

    /// A cancel that had no answer may have stopped any later message.
    pub fn check_scheduled_at_end(&self) {
        for (index, name) in self.history.names.iter().enumerate() {
            let has_arrived = name.owed.iter().any(|it| self.history.outgoing[*it].arrivals > 0);
            let is_owed = name.confirmed_since.is_some() && !(name.is_unsure && name.was_cancelled);
            self.check(has_arrived || !is_owed, format_args!("name {index} was never published"));
        }
    }
}
