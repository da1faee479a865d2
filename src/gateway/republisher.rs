//! Copies one session's or one reader's messages to retry and dead-letter queues, a batch at a time.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::{
    Gateway, Queue,
    timers::{self, Io, Item},
};
use crate::{
    broker::held::HeldMessage,
    lease::{Destination, Republish, RepublishResult, timers::retry_exactly},
    telemetry::LogLimit,
};

static ROUNDED_LOG: LogLimit = LogLimit::new();

const BATCH_SIZE: usize = 1000;
/// A message that needs more memory than this to copy goes alone.
const BATCH_BYTES: u64 = 4 << 20;
/// The stream hears of a copy that takes longer.
const SLOW: Duration = Duration::from_secs(4);

/// By each task's `serial`.
type Results = Vec<(u64, RepublishResult)>;

pub(super) struct RepublishTask {
    pub serial: u64,
    pub plan: Republish,
    /// A message that its session has let go of is back at the broker, and needs no copy.
    pub message: Weak<HeldMessage>,
}

/// Bounds the memory of all sessions' copies. Large ones wait apart, so that they hold up no others.
pub(super) struct CopyBudget {
    kibibytes: Semaphore,
    large: Semaphore,
}

impl CopyBudget {
    pub fn new(bytes: u64) -> Self {
        let kibibytes = (bytes.max(2 * BATCH_BYTES) >> 10) as usize;
        Self { kibibytes: Semaphore::new(kibibytes), large: Semaphore::new(1) }
    }

    pub async fn enter(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        match bytes {
            ..=BATCH_BYTES => self.kibibytes.acquire_many((bytes >> 10) as u32).await.ok(),
            _ => self.large.acquire().await.ok(),
        }
    }
}

/// `client` is the stream's, and empty for `Lease` calls, which share a session.
pub(super) fn start(
    gateway: Arc<Gateway>,
    queue: Arc<Queue>,
    client: String,
    report: impl Fn(Results) + Send + Sync + 'static,
) -> mpsc::UnboundedSender<RepublishTask> {
    let (sender, mut receiver) = mpsc::unbounded_channel::<RepublishTask>();
    tokio::spawn(async move {
        let mut tasks = Vec::new();
        while receiver.recv_many(&mut tasks, BATCH_SIZE).await > 0 {
            while !tasks.is_empty() {
                let size_of =
                    |task: &RepublishTask| task.message.upgrade().map(|it| it.meta.wire_bytes);
                let (size, bytes) = next_batch(tasks.iter().map(|task| size_of(task).unwrap_or(0)));
                let batch: Vec<_> = tasks.drain(..size).collect();
                let mut copying = pin!(async {
                    let (mut results, rest) = send_to_timers(&gateway, &queue, &batch).await;
                    let _turn = gateway.memory.copies.enter(bytes).await;
                    results.extend(copy(&gateway, &queue, &client, &rest).await);
                    results
                });
                let results = match tokio::time::timeout(SLOW, &mut copying).await {
                    Ok(results) => results,
                    Err(_) => {
                        report(delayed(&batch));
                        await_slow(copying, &report, &mut tasks, &mut receiver).await
                    }
                };
                report(results);
            }
        }
    });
    sender
}

/// How many messages of these sizes fit one batch, and their memory: each may be loaded, and is then
/// copied.
pub(super) fn next_batch(sizes: impl Iterator<Item = u64>) -> (usize, u64) {
    let (mut size, mut bytes) = (0, 0);
    for more in sizes.take(BATCH_SIZE).map(|bytes| 2 * bytes + 2048) {
        if size > 0 && bytes + more > BATCH_BYTES {
            break;
        }
        (size, bytes) = (size + 1, bytes + more);
    }
    (size, bytes)
}

/// Each task that waits behind a slow batch is reported too, so that it does not fill the window.
async fn await_slow<T>(
    mut copying: impl Future<Output = T> + Unpin,
    report: &impl Fn(Results),
    waiting: &mut Vec<RepublishTask>,
    receiver: &mut mpsc::UnboundedReceiver<RepublishTask>,
) -> T {
    let mut reported = 0;
    loop {
        report(delayed(&waiting[reported..]));
        reported = waiting.len();
        tokio::select! {
            results = &mut copying => return results,
            1.. = receiver.recv_many(waiting, BATCH_SIZE) => {}
        }
    }
}

fn delayed(tasks: &[RepublishTask]) -> Results {
    let why = "the broker has not confirmed a retry or a dead letter; it may be blocking \
               publishers, as it does in a memory or disk alarm";
    tasks.iter().map(|task| (task.serial, RepublishResult::Delayed(why.to_owned()))).collect()
}

/// Returns the results of the retries that the timer queues took, and the tasks that are left.
async fn send_to_timers(
    gateway: &Arc<Gateway>,
    queue: &Queue,
    tasks: &[RepublishTask],
) -> (Results, Vec<RepublishTask>) {
    let held = tasks.iter().filter_map(|task| Some((task, task.message.upgrade()?)));
    let (tasks, copies): (Vec<_>, Vec<_>) =
        held.map(|(task, message)| (task, (task.plan.clone(), Item::Held(message)))).unzip();
    let plans = retry_exactly(&Io(gateway.clone()), &queue.name, copies).await;
    let (mut results, mut rest) = (Vec::new(), Vec::new());
    for (RepublishTask { serial, plan: asked, message }, plan) in tasks.into_iter().zip(plans) {
        let Some(plan) = plan else {
            results.push((*serial, RepublishResult::Confirmed));
            continue;
        };
        if let (Destination::Retry(asked), Destination::Retry(rounded)) = (asked.to, plan.to)
            && asked != rounded
            && queue.policy.step_for(asked).is_none()
            && ROUNDED_LOG.allows(&queue.name)
        {
            let cause = timers::prepare(gateway).await.err().map(|why| why.to_string());
            let what = "the timer queues did not take a retry, so its delay is rounded up";
            tracing::warn!(queue = queue.name, ?asked, ?rounded, cause, "{what}");
        }
        rest.push(RepublishTask { serial: *serial, plan, message: message.clone() });
    }
    (results, rest)
}

async fn copy(gateway: &Gateway, queue: &Queue, client: &str, tasks: &[RepublishTask]) -> Results {
    let (mut serials, mut copies, mut unread) = (Vec::new(), Vec::new(), Vec::new());
    for RepublishTask { serial, plan, message } in tasks {
        let Some(message) = message.upgrade() else { continue };
        match message.load().await {
            Ok(message) => {
                serials.push(*serial);
                copies.push((plan.clone(), message));
            }
            Err(error) => {
                let why = format!("cannot read a message from the temporary file: {error}");
                unread.push((*serial, RepublishResult::Failed(why)));
            }
        }
    }
    if copies.is_empty() {
        return unread;
    }
    let results = gateway.broker.republish(&queue.name, &queue.policy.dead_letter, &copies).await;
    // One line for a batch, which is tried again every second.
    let failed = results.iter().zip(&copies).find_map(|(result, (_, message))| match result {
        RepublishResult::Failed(cause) => Some((cause, message)),
        _ => None,
    });
    if let Some((cause, message)) = failed {
        tracing::warn!(
            queue = queue.name,
            message_id = message.message().message_id,
            attempt = message.delivery.attempt,
            client,
            cause,
            "cannot move a message; it stays unacked"
        );
    }
    serials.into_iter().zip(results).chain(unread).collect()
}
