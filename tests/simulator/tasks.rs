//! Runs the real `async` rules of `lease::timers`. Each request that they make is one step of the
//! simulation, and their gateway can crash before or after any of them.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use ackgate::{
    error::Error,
    lease::{
        LeaseAction, LeaseId, LeaseOutcome, ParkedCheck, ParkedState, Policy, RecordOp, Time,
        Timers,
        timers::{Io, Move, Moved, ScheduleOp, ScheduleReply},
    },
    proto::Publication,
};
use bytes::Bytes;
use fastrand::Rng;
use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};

use crate::{
    simulation::{Simulation, Step, millis},
    timer_queue::{Content, Timed},
};

/// Hands a request's result back to its task.
pub type Reply<T> = Box<dyn FnOnce(&mut Simulation, T)>;
type Request = Box<dyn FnOnce(&mut Simulation, usize)>;

pub struct Task {
    gateway: usize,
    name: &'static str,
    io: TaskIo,
    /// `None` once it has ended.
    future: Option<LocalBoxFuture<'static, Step>>,
}

#[derive(Clone)]
pub struct TaskIo(Rc<Shared>);

struct Shared {
    now: Cell<Time>,
    rng: RefCell<Rng>,
    policy: Arc<Policy>,
    timers: Timers,
    requests: RefCell<Vec<Request>>,
}

impl TaskIo {
    /// `start` gets the task's gateway.
    async fn request<T: 'static>(
        &self,
        step: &'static str,
        start: impl FnOnce(&mut Simulation, usize, Reply<T>) + 'static,
    ) -> T {
        let (sender, receiver) = oneshot::channel();
        self.0.requests.borrow_mut().push(Box::new(move |sim, task| {
            if sim.survives(task, "before", step) {
                let reply = move |sim: &mut Simulation, result| {
                    if sim.survives(task, "after", step) {
                        drop(sender.send(result));
                        sim.resume(task);
                    }
                };
                start(sim, sim.tasks[task].gateway, Box::new(reply));
            }
        }));
        match receiver.await {
            Ok(result) => result,
            // Its gateway died, or the answer was lost.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Io for TaskIo {
    type Message = Timed;

    fn now(&self) -> Time {
        self.0.now.get()
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }

    fn timers(&self) -> Timers {
        self.0.timers
    }

    fn policy(&self, _: &str) -> Arc<Policy> {
        self.0.policy.clone()
    }

    fn message(&self, publication: &Publication) -> Option<Timed> {
        publication.routing_key.parse().ok().map(|index| Timed::new(Content::Outgoing(index)))
    }

    async fn send(&self, moves: Vec<(Move, Timed)>) -> Vec<Moved> {
        if moves.is_empty() {
            return Vec::new();
        }
        self.request("send", |sim, _, reply| sim.send_moves(moves, reply)).await
    }

    async fn update_schedule(&self, ops: Vec<ScheduleOp>) -> Result<Vec<ScheduleReply>, Error> {
        if ops.is_empty() {
            return Ok(Vec::new());
        }
        self.request("schedule", |sim, gateway, reply| {
            sim.use_store(gateway, move |sim| sim.apply_to_schedules(&ops), reply)
        })
        .await
    }

    async fn check_parked(&self, _: &str, check: ParkedCheck) -> Result<ParkedState, Error> {
        self.request("check", move |sim, gateway, reply| {
            sim.use_store(gateway, move |sim| sim.apply_parked_check(check), reply)
        })
        .await
    }

    async fn update_record(&self, _: &str, op: RecordOp) -> Result<(), Error> {
        let update = |sim: &mut Simulation, gateway, reply| sim.ask_store(gateway, vec![op], reply);
        self.request("record", update).await.map(drop)
    }

    async fn load_follow_ups(&self, _: &str, lease: LeaseId) -> Result<Bytes, Error> {
        let key = lease.fingerprint.expect("only a keyed lease has stored follow-ups").key;
        self.request("load", move |sim, gateway, reply| {
            let load = move |sim: &mut Simulation| sim.store.jobs.get(&key)?.follow_ups();
            sim.use_store(gateway, move |sim| load(sim).unwrap_or_default(), reply)
        })
        .await
    }

    async fn settle(&self, _: &str, lease: LeaseId, action: LeaseAction) -> LeaseOutcome {
        let step = if matches!(action, LeaseAction::Commit { .. }) { "commit" } else { "settle" };
        self.request(step, move |sim, gateway, reply| {
            sim.settle_for_task(gateway, lease, action, reply)
        })
        .await
    }
}

impl Simulation {
    pub fn spawn<T: 'static>(
        &mut self,
        gateway: usize,
        name: &'static str,
        work: impl AsyncFnOnce(&TaskIo) -> T + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        let io = TaskIo(Rc::new(Shared {
            now: Cell::new(self.now),
            rng: RefCell::new(self.rng.fork()),
            policy: self.scenario.policy.clone(),
            timers: self.scenario.timers,
            requests: RefCell::default(),
        }));
        let own_io = io.clone();
        let future = async move {
            let result = work(&own_io).await;
            Box::new(move |sim: &mut Self| then(sim, result)) as Step
        };
        self.tasks.push(Task { gateway, name, io, future: Some(future.boxed_local()) });
        self.resume(self.tasks.len() - 1);
    }

    /// A task whose answer was lost never ends, so only recent ones count.
    pub fn has_running_tasks(&self) -> bool {
        self.tasks.iter().filter(|task| task.future.is_some()).any(|task| {
            let gateway = &self.gateways[task.gateway];
            !gateway.dead && self.now < task.io.now().max(gateway.frozen_until) + millis(3000)
        })
    }

    fn resume(&mut self, index: usize) {
        let task = &mut self.tasks[index];
        let gateway = &self.gateways[task.gateway];
        if gateway.dead {
            return;
        } else if self.now < gateway.frozen_until {
            return self.at(gateway.frozen_until, move |sim| sim.resume(index));
        }
        let Some(future) = &mut task.future else { return };
        task.io.0.now.set(self.now);
        // A large `join_all` yields once without waiting for anything.
        let mut poll = || future.poll_unpin(&mut Context::from_waker(Waker::noop()));
        if let Some(Poll::Ready(then)) = (0..3).map(|_| poll()).find(Poll::is_ready) {
            task.future = None;
            return then(self);
        }
        for request in task.io.0.requests.take() {
            self.at(self.now, move |sim| request(sim, index));
        }
    }

    fn survives(&mut self, task: usize, when: &str, step: &str) -> bool {
        let Task { gateway, name, .. } = self.tasks[task];
        // Few acks come as far as that step.
        let odds = if step == "record" { 3 } else { 25 };
        if self.scenario.crashes_in_tasks && !self.gateways[gateway].dead && self.fault_one_in(odds)
        {
            self.reach(format_args!("crash-{when}:{name}:{step}"));
            self.history.faults_end = self.history.faults_end.max(self.now + millis(1000));
            self.crash(gateway, millis(250));
        }
        !self.gateways[gateway].dead
    }
}
