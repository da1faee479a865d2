//! Runs an isolated message alone, so that a death of its worker can have no other cause.
//!
//! The session holds the worker back in every session of every replica, and waits until it holds
//! nothing. If it is busy for too long, the session lets it go on, and waits longer the next time.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::{
    context::Context,
    entry::{Entry, Serial},
    stream::NOTICE_DELAY,
    table::Table,
};
use crate::lease::{Effect, Time, WorkerId};

const FIRST_WAIT: Duration = Duration::from_secs(2);
/// After a wait that failed, the worker goes on for this many times as long.
const REST_FACTOR: u32 = 4;
/// How often a worker that is being waited for is asked what it holds.
const ASK_INTERVAL: Duration = Duration::from_millis(100);
/// How often a hold-back is refreshed, and how soon a worker that may be idle is tried again.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// With a deadline that is already past, it only looks whether the worker is idle.
    Waiting {
        since: Time,
        until: Time,
    },
    /// The worker holds nothing, and may be offered an isolated message until then.
    Idle {
        until: Time,
    },
    Running {
        serial: Serial,
        alone: bool,
    },
    Releasing,
}

pub(super) struct Isolation {
    /// The worker that this session holds back.
    current: Option<(WorkerId, Step)>,
    /// Whether the outstanding question holds the worker back, or releases it.
    asked: Option<bool>,
    next_ask: Time,
    longest_wait: Duration,
    rest_until: Time,
    /// Those that any session holds back, and from when until when.
    held_back: BTreeMap<WorkerId, Range<Time>>,
}

impl Default for Isolation {
    fn default() -> Self {
        Self {
            current: None,
            asked: None,
            next_ask: Time::ZERO,
            longest_wait: FIRST_WAIT,
            rest_until: Time::ZERO,
            held_back: BTreeMap::new(),
        }
    }
}

impl Isolation {
    pub fn is_active(&self) -> bool {
        self.current.is_some()
    }

    pub fn set_held_back(&mut self, worker_id: WorkerId, until: Time, now: Time) {
        self.held_back
            .insert(worker_id, self.held_back_since(worker_id, now).unwrap_or(now)..until);
        self.held_back.retain(|_, time| now < time.end);
    }

    pub fn held_back_since(&self, worker_id: WorkerId, now: Time) -> Option<Time> {
        self.held_back.get(&worker_id).filter(|time| now < time.end).map(|time| time.start)
    }

    fn step_of(&self, worker_id: WorkerId) -> Option<Step> {
        self.current.filter(|(current, _)| *current == worker_id).map(|(_, step)| step)
    }

    pub fn may_run(&self, worker_id: WorkerId) -> bool {
        matches!(self.step_of(worker_id), Some(Step::Idle { .. }))
    }

    /// Whether an isolated message may be about to go to this worker.
    pub fn is_about_to_offer(&self, worker_id: WorkerId) -> bool {
        self.step_of(worker_id).is_some_and(|step| match step {
            Step::Waiting { .. } => self.asked.is_some(),
            Step::Idle { .. } => true,
            Step::Running { .. } | Step::Releasing => false,
        })
    }

    pub fn offered(&mut self, serial: Serial) {
        self.go_to(Step::Running { serial, alone: true });
    }

    pub fn ran_alone(&self, serial: Serial) -> bool {
        self.current.is_some_and(|(_, step)| step == Step::Running { serial, alone: true })
    }

    fn go_to(&mut self, step: Step) {
        self.current = self.current.map(|(worker_id, _)| (worker_id, step));
    }

    /// Lets the worker go on for a while, if the step that ends was a wait.
    fn rest(&mut self, ended: Step, longest: Duration, now: Time) {
        if let Step::Waiting { since, until } = ended
            && since < until
        {
            self.rest_until = now + (now - since) * REST_FACTOR;
            self.longest_wait = self.longest_wait.max((now - since) * 2).min(longest);
        }
    }

    pub fn answered(&mut self, holds: Option<u32>, longest: Duration, now: Time) {
        let (Some(hold), Some((_, step))) = (self.asked.take(), self.current) else { return };
        self.next_ask = now + INTERVAL;
        match (step, holds) {
            _ if !hold => {
                self.current = None;
                // The worker's other queues get a turn before the next isolated message does.
                self.next_ask = now + if now < self.rest_until { INTERVAL } else { ASK_INTERVAL };
            }
            (Step::Waiting { since, .. }, Some(0)) => {
                (self.longest_wait, self.rest_until) = (FIRST_WAIT.max((now - since) * 2), now);
                self.go_to(Step::Idle { until: now + INTERVAL });
            }
            (Step::Waiting { until, .. }, Some(_)) if now < until => {
                self.next_ask = now + ASK_INTERVAL;
            }
            (Step::Waiting { .. }, _) => {
                if holds.is_some() {
                    self.rest(step, longest, now);
                }
                self.go_to(Step::Releasing);
            }
            // The hold-back had lapsed somewhere.
            (Step::Running { serial, .. }, None | Some(2..)) => {
                self.go_to(Step::Running { serial, alone: false });
            }
            (Step::Idle { .. } | Step::Running { .. } | Step::Releasing, _) => {}
        }
    }

    pub fn next_wake(&self, now: Time) -> Option<Time> {
        let idle_until = self.current.and_then(|(_, step)| match step {
            Step::Idle { until } => Some(until),
            _ => None,
        });
        let times = self
            .held_back
            .values()
            .flat_map(|time| [time.start + NOTICE_DELAY, time.end])
            .chain(idle_until);
        times.chain([self.next_ask, self.rest_until]).filter(|at| *at > now).min()
    }

    pub fn is_held_back(&self, worker: WorkerId, now: Time) -> bool {
        self.step_of(worker).is_some() || self.held_back_since(worker, now).is_some()
    }

    /// `candidates` are the workers that could be given a message now. `stream_wants_messages` is
    /// `None` in a session of `Lease` calls.
    pub fn advance<M: Clone>(
        &mut self,
        candidates: impl Iterator<Item = WorkerId>,
        stream_wants_messages: Option<bool>,
        table: &Table<M>,
        cx: &mut Context<M>,
    ) {
        let has_work = !table.waiting.isolated.is_empty();
        if !self.is_active() && has_work && self.next_ask <= cx.now {
            self.choose_worker(candidates, table, cx.now);
        }
        let Some((worker_id, step)) = self.current else { return };
        let is_over = match (step, stream_wants_messages) {
            // Between two `Lease` calls, the message may be back in its queue for a moment.
            (Step::Waiting { .. }, None) => !cx.may_hand_out(),
            (Step::Waiting { .. }, Some(wants)) => !has_work || !wants,
            (Step::Idle { until }, _) => until <= cx.now || !has_work,
            (Step::Running { serial, .. }, _) => !table.get(serial).is_some_and(Entry::has_slot),
            (Step::Releasing, _) => true,
        };
        if is_over {
            self.rest(step, cx.policy.max_hold, cx.now);
            self.go_to(Step::Releasing);
        }
        if self.asked.is_none() && (is_over || self.next_ask <= cx.now) {
            self.asked = Some(!is_over);
            cx.emit(Effect::HoldBack { worker_id, hold: !is_over });
        }
    }

    fn choose_worker<M>(
        &mut self,
        candidates: impl Iterator<Item = WorkerId>,
        table: &Table<M>,
        now: Time,
    ) {
        let (is_resting, leases) = (now < self.rest_until, |one: &_| table.slots.of(*one).leases);
        let chosen = candidates
            .filter(|worker| !self.is_held_back(*worker, now))
            .min_by_key(leases)
            .filter(|worker| !is_resting || leases(worker) == 0);
        let until = if is_resting { now } else { now + self.longest_wait };
        self.current = chosen.map(|worker| (worker, Step::Waiting { since: now, until }));
    }
}
