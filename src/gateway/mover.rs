//! Copies one session's messages to retry and dead-letter queues, a batch at a time.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    Event,
    handle::{Handle, Input},
};
use crate::{
    broker::{Broker, Received},
    lease::{Move, MoveResult},
};

const BATCH_SIZE: usize = 1000;
/// The stream hears of a move that takes longer.
const SLOW: Duration = Duration::from_secs(2);

pub(super) struct Job {
    pub serial: u64,
    pub plan: Move,
    /// A message that its session has let go of is back at the broker, and needs no copy.
    pub message: Weak<Received>,
}

/// `client` is the stream's, and empty for `Lease` calls, which share a session.
pub(super) fn start(
    broker: Arc<Broker>,
    session: Handle,
    client: String,
) -> mpsc::UnboundedSender<Job> {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut jobs = Vec::new();
        while receiver.recv_many(&mut jobs, BATCH_SIZE).await > 0 {
            run(&broker, &session, &client, std::mem::take(&mut jobs)).await;
        }
    });
    sender
}

async fn run(broker: &Broker, session: &Handle, client: &str, jobs: Vec<Job>) {
    let wanted =
        jobs.into_iter().filter_map(|job| Some((job.serial, (job.plan, job.message.upgrade()?))));
    let (serials, moves): (Vec<_>, Vec<_>) = wanted.unzip();
    let report = |results: Vec<MoveResult>| {
        let events =
            serials.iter().zip(results).map(|(&serial, result)| Event::Moved { serial, result });
        session.send(Input::Events(events.collect()));
    };
    let queue = &session.queue;
    let mut moving = pin!(broker.relocate(&queue.name, &queue.policy.dead_letter, &moves));
    let results = match tokio::time::timeout(SLOW, &mut moving).await {
        Ok(results) => results,
        Err(_) => {
            let why = "the broker has not confirmed a retry or a dead letter; it may be blocking \
                       publishers, as it does in a memory or disk alarm";
            report(vec![MoveResult::Delayed(why.to_owned()); moves.len()]);
            moving.await
        }
    };
    // One line for a batch, which is tried again every second.
    let failed = results.iter().zip(&moves).find_map(|(result, (_, message))| match result {
        MoveResult::Failed(cause) => Some((cause, message)),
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
    report(results);
}
