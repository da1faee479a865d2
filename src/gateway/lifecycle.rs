//! Whether a replica is ready, and how it stops.

use std::{fmt, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::sessions::Sessions;
use crate::{error::Error, lease::Time};

/// The end of `drain_timeout` is kept for requeueing, and for closing connections.
const LAST_STEPS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Serving,
    Draining,
    /// Draining is out of time.
    Aborting,
}

/// Anyone may read it, so it names what is down but not the cause, which can name a host or a user.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Readiness {
    stopping: bool,
    broker_down: bool,
    store_down: bool,
}

pub struct Lifecycle {
    pub started: Instant,
    /// The tasks that draining waits for.
    pub tasks: TaskTracker,
    phase: watch::Sender<Phase>,
    readiness: watch::Sender<Readiness>,
    stop: CancellationToken,
}

impl Lifecycle {
    pub(super) fn new(stop: CancellationToken) -> Self {
        Self {
            started: Instant::now(),
            tasks: TaskTracker::new(),
            phase: watch::Sender::new(Phase::Serving),
            readiness: watch::Sender::default(),
            stop,
        }
    }

    /// The clock of the rules.
    pub fn now(&self) -> Time {
        self.started.elapsed()
    }

    /// Runs a task for as long as the gateway does. Draining does not wait for it.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Cancelled when the gateway has ended, whether or not it drained.
    pub(super) fn stopped(&self) -> CancellationToken {
        self.stop.clone()
    }

    pub fn readiness(&self) -> watch::Receiver<Readiness> {
        self.readiness.subscribe()
    }

    pub(super) fn set_outages(&self, broker_down: bool, store_down: bool) {
        self.readiness.send_modify(|now| *now = Readiness { broker_down, store_down, ..*now });
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub(super) fn phases(&self) -> watch::Receiver<Phase> {
        self.phase.subscribe()
    }

    pub fn check_serving(&self) -> Result<(), Error> {
        if self.phase() == Phase::Serving { Ok(()) } else { Err(Error::stopping()) }
    }

    /// Takes settlements until no lease is left or time is nearly up, then requeues the rest.
    pub async fn drain(&self, sessions: &Sessions, drain_timeout: Duration, deadline: Instant) {
        let last_steps = LAST_STEPS.min(drain_timeout / 4);
        let enter = |phase| {
            self.phase.send_replace(phase);
            self.readiness.send_modify(|readiness| readiness.stopping = true);
            sessions.refresh();
        };
        self.tasks.close();
        enter(Phase::Draining);
        if timeout_at(deadline - last_steps, self.tasks.wait()).await.is_err() {
            tracing::warn!("drain_timeout is nearly up; requeueing what is still held");
            enter(Phase::Aborting);
            timeout_at(deadline - last_steps / 2, self.tasks.wait()).await.ok();
        }
    }
}

impl Readiness {
    pub fn is_ready(self) -> bool {
        self == Self::default()
    }
}

impl fmt::Display for Readiness {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let states = [
            (self.is_ready(), "ready"),
            (self.stopping, "this gateway is stopping"),
            (self.broker_down, "the broker is unavailable"),
            (self.store_down, "the store is unavailable"),
        ];
        let texts: Vec<_> = states.iter().filter(|(is, _)| *is).map(|(_, text)| *text).collect();
        formatter.write_str(&texts.join("; "))
    }
}
