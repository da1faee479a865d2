//! Runs the rules of `lease::timers` against the broker and the store. Nothing is declared or read
//! until some replica has used the timers.

mod acks;
mod io;
mod moves;
mod notes;
mod reader;
mod sweeper;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

pub use self::{
    acks::ack_with_follow_ups,
    io::{Io, Item},
    notes::{count_notes, detached_leases, queues_with_detached_leases},
};
pub(super) use self::{
    acks::{StreamAcks, start_ack},
    io::park,
};
use super::{Gateway, Queue};
use crate::{
    broker::names,
    config::Config,
    error::Error,
    lease::{DeadLetterMode, DedupKey, Policy, Scope, timers::steps},
};

/// After the broker has refused the timer queue, it is not asked again for this long.
const REFUSED_FOR: Duration = Duration::from_secs(5);

/// Once a replica has sent this many copies into the steps, it declares them all.
const BUSY_AFTER: usize = 500;

/// A little longer than the longest wait between two tries.
const FAILURE_SHOWN: Duration = Duration::from_secs(35);

pub struct Timers {
    /// The timer queue, with the policy that it is read by.
    pub queue: Queue,
    /// The last try at preparing that queue.
    prepared: Mutex<Option<(Result<(), Error>, Instant)>>,
    /// The queue exists, so this replica reads it.
    in_use: watch::Sender<bool>,
    copies_sent: AtomicUsize,
    announced: notes::Announced,
    last_failure: parking_lot::Mutex<Option<(String, Instant)>>,
}

impl Timers {
    pub(super) fn new(config: &Config) -> Self {
        let name = names::timer_queue(&config.namespace);
        let (dedup_key, dead_letter) = (DedupKey::None, DeadLetterMode::Queue);
        let policy = Arc::new(Policy { dedup_key, dead_letter, ..Policy::default() });
        Self {
            queue: Queue { scope: Scope::new(config.vhost(), &name), name, policy },
            prepared: Mutex::default(),
            in_use: watch::Sender::new(false),
            copies_sent: AtomicUsize::new(0),
            announced: notes::Announced::default(),
            last_failure: None.into(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        *self.in_use.borrow()
    }

    fn note_failure(&self, cause: &str) {
        *self.last_failure.lock() = Some((cause.to_owned(), Instant::now()));
    }

    /// Why a message has lately had to wait for another try.
    pub fn failure(&self) -> Option<String> {
        let (cause, _) =
            self.last_failure.lock().clone().filter(|(_, at)| at.elapsed() < FAILURE_SHOWN)?;
        Some(format!("messages that are due wait for another try: {cause}"))
    }

    fn start_reading(&self) {
        self.in_use.send_if_modified(|in_use| !std::mem::replace(in_use, true));
    }
}

pub(super) fn start(gateway: &Arc<Gateway>) {
    gateway.lifecycle.tasks.spawn(reader::run(gateway.clone()));
    gateway.lifecycle.spawn(sweeper::find_timer_queue(gateway.clone()));
    gateway.lifecycle.spawn(sweeper::run(gateway.clone()));
}

/// Makes sure that the timer queue exists, and that the replicas read it.
pub async fn prepare(gateway: &Gateway) -> Result<(), Error> {
    let (timers, name) = (&gateway.timers, &gateway.timers.queue.name);
    let mut prepared = timers.prepared.lock().await;
    match &*prepared {
        Some((Ok(()), _)) => return Ok(()),
        Some((Err(Error::Unavailable(_)), _)) | None => {}
        Some((refused, at)) if at.elapsed() < REFUSED_FOR => return refused.clone(),
        Some(_) => {}
    }
    let result = Box::pin(gateway.broker.prepare_timer_queue(name)).await.map_err(|why| match why {
        Error::Denied(why) => Error::Denied(format!(
            "timers need the configure and read permissions on '{name}' and on the queues whose \
             names start with it: {why}"
        )),
        other => other,
    });
    if result.is_ok() {
        timers.start_reading();
        notes::announce(gateway, name).await.ok();
    }
    prepared.insert((result, Instant::now())).0.clone()
}

/// Copies into a new queue are confirmed only after a wait. With many messages, those would fill the
/// reader's window, and make others late.
fn declare_steps_if_busy(gateway: &Gateway, copies: usize) {
    let before = gateway.timers.copies_sent.fetch_add(copies, Relaxed);
    if (before..before + copies).contains(&BUSY_AFTER) {
        let (broker, name) = (gateway.broker.clone(), gateway.timers.queue.name.clone());
        gateway.lifecycle.spawn(async move {
            for step in steps() {
                broker.prepare_retry_queue(&name, step).await;
            }
        });
    }
}

/// For a queue that is seen to have unpublished follow-ups, so that some replica sweeps it.
pub(super) async fn announce_follow_ups(gateway: &Gateway, queue: &str) {
    notes::announce(gateway, queue).await.ok();
}
