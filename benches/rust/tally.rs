//! The handler that every consumer runs, and the clock.

use std::{
    cell::{Cell, OnceCell, RefCell},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::job::{self, Job};

pub struct Tally<'a> {
    job: &'a Job,
    started: OnceCell<Instant>,
    elapsed: OnceCell<Duration>,
    acked: Cell<u64>,
    latencies: RefCell<Vec<Duration>>,
}

impl<'a> Tally<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            started: OnceCell::new(),
            elapsed: OnceCell::new(),
            acked: Cell::new(0),
            latencies: RefCell::default(),
        }
    }

    pub fn start(&self) {
        self.started.get_or_init(|| {
            mark();
            Instant::now()
        });
    }

    /// Returns whether the work succeeded.
    pub fn handle(&self, body: &[u8], first_attempt: bool) -> bool {
        self.start();
        let number = job::number(body);
        // The first twentieth finds every path cold.
        if self.job.rate > 0 && number >= self.job.count / 20 {
            self.latencies.borrow_mut().push(job::age(body));
        }
        let every = self.job.fail_every;
        !(first_attempt && every > 0 && number.is_multiple_of(every))
    }

    pub fn add_acks(&self, count: usize) {
        self.acked.set(self.acked.get() + count as u64);
        if let Some(started) = self.started.get()
            && self.acked.get() >= self.job.timed
            && self.elapsed.set(started.elapsed()).is_ok()
        {
            mark();
        }
    }

    pub fn left(&self) -> u64 {
        self.job.count.saturating_sub(self.acked.get())
    }

    pub fn report(self) -> Value {
        let mut latencies = self.latencies.into_inner();
        latencies.sort();
        let percentile = |n| latencies.get(latencies.len() * n / 100).map(Duration::as_secs_f64);
        json!({
            "acked": self.acked.get(),
            "seconds": self.elapsed.get().map(Duration::as_secs_f64),
            "p50": percentile(50),
            "p99": percentile(99),
        })
    }
}

/// Has the runner read the servers' CPU time and memory now.
pub fn mark() {
    println!("{}", json!({ "mark": true }));
}
