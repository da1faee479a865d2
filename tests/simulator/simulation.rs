//! All that exists in one run, its virtual clock, and its one random generator.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{Debug, Display},
    ops::Range,
    time::Duration,
};

use ackgate::lease::{LeaseOutcome, Time};
use fastrand::Rng;

use crate::{
    broker::Broker,
    calls::Call,
    dispatchers::DispatcherTask,
    gateway::{Driver, Gateway},
    history::History,
    readers::ReaderTask,
    scenario::Scenario,
    store::Store,
    tasks::{Reply, Task},
    timer_queue::TimerQueue,
    workers::{PollCall, Worker},
};

/// No run that makes progress takes this many steps.
const MAX_STEPS: u64 = 300_000;

pub type Step = Box<dyn FnOnce(&mut Simulation)>;

pub struct Simulation {
    pub seed: u64,
    pub rng: Rng,
    pub now: Time,
    pub steps: u64,
    pub verbose: bool,
    pub reached: BTreeSet<String>,
    schedule: BTreeMap<(Time, u64), Step>,

    pub scenario: Scenario,
    pub broker: Broker,
    pub timer_queue: TimerQueue,
    pub store: Store,
    /// By call, for those that a task has made.
    pub replies: BTreeMap<usize, Reply<LeaseOutcome>>,
    pub history: History,
    // These only grow, so an index names one for good.
    pub gateways: Vec<Gateway>,
    pub drivers: Vec<Driver>,
    pub workers: Vec<Worker>,
    pub calls: Vec<Call>,
    pub polls: Vec<PollCall>,
    pub readers: Vec<ReaderTask>,
    pub tasks: Vec<Task>,
    pub dispatchers: Vec<DispatcherTask>,
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// One direction of a connection: nothing overtakes.
#[derive(Default)]
pub struct Wire(Time);

impl Wire {
    pub fn carry(&mut self, earliest: Time) -> Time {
        self.0 = self.0.max(earliest);
        self.0
    }
}

impl Simulation {
    pub fn run(seed: u64, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut sim = Self {
            scenario: Scenario::new(&mut rng),
            seed,
            rng,
            now: Time::ZERO,
            steps: 0,
            verbose,
            reached: BTreeSet::new(),
            schedule: BTreeMap::new(),
            broker: Broker::default(),
            timer_queue: TimerQueue::default(),
            store: Store::default(),
            replies: BTreeMap::new(),
            history: History::default(),
            gateways: Vec::new(),
            drivers: Vec::new(),
            workers: Vec::new(),
            calls: Vec::new(),
            polls: Vec::new(),
            readers: Vec::new(),
            tasks: Vec::new(),
            dispatchers: Vec::new(),
        };
        sim.trace(format_args!("{:#?}", sim.scenario));
        sim.begin();
        while !sim.history.finished {
            let ((at, _), step) = sim.schedule.pop_first().expect("an inspection is always due");
            sim.now = at;
            step(&mut sim);
        }
        sim
    }

    fn begin(&mut self) {
        for _ in 0..self.scenario.gateways {
            self.start_gateway();
        }
        for _ in 0..self.scenario.workers {
            self.start_worker();
        }
        self.plan_publications();
        self.plan_scheduled();
        self.plan_faults();
        self.inspect();
    }

    pub fn at(&mut self, at: Time, step: impl FnOnce(&mut Self) + 'static) {
        self.steps += 1;
        self.check(self.steps < MAX_STEPS, "promise 6: a hot loop");
        self.schedule.insert((at.max(self.now), self.steps), Box::new(step));
    }

    pub fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + delay, step);
    }

    pub fn within(&mut self, range: Range<u64>, step: impl FnOnce(&mut Self) + 'static) {
        let delay = millis(self.rng.u64(range));
        self.after(delay, step);
    }

    /// When something sent now crosses the network.
    pub fn arrival_time(&mut self) -> Time {
        let most = if self.fault_one_in(20) { 150_000 } else { 3000 };
        self.now + Duration::from_micros(self.rng.u64(100..most))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    /// As `one_in`, but never true after the fault period.
    pub fn fault_one_in(&mut self, odds: u32) -> bool {
        self.now < self.scenario.fault_period && self.one_in(odds)
    }

    #[track_caller]
    pub fn check(&self, holds: bool, broken: impl Display) {
        assert!(holds, "seed {} at {:?}: {broken}", self.seed, self.now);
    }

    pub fn trace(&self, line: impl Display) {
        if self.verbose {
            println!("{:10.4} {line}", self.now.as_secs_f64());
        }
    }

    /// Records that the run reached this, by its name less any fields.
    pub fn reach(&mut self, outcome: impl Debug) {
        let mut name = format!("{outcome:?}").replace('"', "");
        name.truncate(name.find(['(', ' ']).unwrap_or(name.len()));
        self.reached.insert(name);
    }
}
