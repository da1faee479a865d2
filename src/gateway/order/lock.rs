//! Takes an ordered queue's lock, and runs its reader: one, or several in turn for a large backlog.

use std::sync::Arc;

use tokio::time::Instant;

use super::reader::{self, QueueKind, Running};
use crate::{
    broker::ReaderLock,
    error::Error,
    gateway::{Gateway, Queue},
    lease::{DeadLetterMode, order::Pass},
};

/// Says whether this replica now has a reader for the queue.
pub(super) async fn start_reader(
    gateway: &Arc<Gateway>,
    queue: &Arc<Queue>,
) -> Result<bool, Error> {
    let (readers, asked) = (&gateway.readers, Instant::now());
    readers.starting.retain(|_, turn| Arc::strong_count(turn) > 1);
    let turn = readers.starting.entry(queue.name.clone()).or_default().clone();
    let mut found_locked = turn.lock().await;
    if readers.running.contains_key(&queue.name) {
        return Ok(true);
    }
    if found_locked.is_some_and(|at| asked <= at) {
        return Ok(false);
    }
    gateway.lifecycle.check_serving()?;
    let started = lock_and_start(gateway, queue).await?;
    *found_locked = (!started).then(Instant::now);
    Ok(started)
}

/// False if the queue has a reader already.
async fn lock_and_start(gateway: &Arc<Gateway>, queue: &Arc<Queue>) -> Result<bool, Error> {
    let Queue { name, policy, .. } = &**queue;
    if let Some(fault) = gateway.store.fault().filter(|_| policy.needs_the_store()) {
        return Err(fault.into());
    }
    let permit = gateway.limits.readers.take(1)?;
    let Some((lock, own)) = gateway.broker.reader_channel(name).await? else { return Ok(false) };
    let is_classic = lock.is_classic();
    let delivery_limit = gateway.broker.delivery_limit(name, is_classic, policy).await?;
    let kind = QueueKind { is_classic, delivery_limit };
    let first = reader::start(gateway, queue, own, kind, Pass::Whole).await?;
    tracing::info!(queue = name, "this replica now reads an ordered queue");
    if policy.dead_letter == DeadLetterMode::Queue {
        // A key waits for its dead letter, and a queue that is declared only then is slow to take it.
        let (broker, name) = (gateway.broker.clone(), name.clone());
        gateway.lifecycle.spawn(async move { broker.prepare_dead_letter_queue(&name).await });
    }
    let (own_gateway, queue) = (gateway.clone(), queue.clone());
    gateway.lifecycle.tasks.spawn(async move {
        // After a failure, the sessions start a new reader, and report the cause if that fails too.
        run_passes(&own_gateway, &queue, &lock, kind, first).await.ok();
        lock.release().await;
        drop(permit);
    });
    Ok(true)
}

async fn run_passes(
    gateway: &Arc<Gateway>,
    queue: &Arc<Queue>,
    lock: &ReaderLock,
    kind: QueueKind,
    mut running: Running,
) -> Result<(), Error> {
    while let Some(pass) = running.ended().await {
        gateway.lifecycle.check_serving()?;
        if let Pass::Narrow(narrow) = pass {
            tracing::warn!(
                queue = queue.name,
                window = narrow.window,
                "look_ahead messages do not fit memory_limit and spill_limit, so fewer are read ahead"
            );
        }
        running = reader::start(gateway, queue, lock.another_channel().await?, kind, pass).await?;
    }
    Ok(())
}
