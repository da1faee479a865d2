//! Takes up what another replica has left: the timer queue, and follow-ups that it did not publish.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use prost::Message;

use super::{Io, notes};
use crate::{
    clock,
    error::Error,
    gateway::Gateway,
    lease::{Scope, Time, stored::FollowUps, timers},
    store::{NoteKind, ReadNotes, SweepFollowUps, UpdateNotes},
};

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_QUEUES: usize = 100_000;
/// The most rounds for one queue, before the others have their turn.
const ROUNDS: usize = 20;

/// The store may have forgotten that the timers are in use, so the broker is asked after each outage.
pub(super) async fn find_timer_queue(gateway: Arc<Gateway>) {
    let (mut broker, mut store) = (gateway.broker.health(), gateway.store.health());
    let name = &gateway.timers.queue.name;
    while !gateway.timers.is_in_use() {
        let is_up = broker.borrow_and_update().is_ok();
        match OptionFuture::from(is_up.then(|| gateway.broker.find(name))).await {
            Some(Ok(())) => return gateway.timers.start_reading(),
            Some(Err(Error::Unavailable(_) | Error::Exhausted(_))) => {
                tokio::time::sleep(5 * INTERVAL).await;
            }
            _ => {
                tokio::select! {
                    _ = broker.changed() => {}
                    _ = store.changed() => {}
                }
            }
        }
    }
}

pub(super) async fn run(gateway: Arc<Gateway>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if gateway.lifecycle.check_serving().is_ok() {
            sweep_all(&gateway).await.ok();
        }
    }
}

async fn sweep_all(gateway: &Arc<Gateway>) -> Result<(), Error> {
    let (timer_queue, kind, started) =
        (&gateway.timers.queue, NoteKind::InUse, clock::since_1970());
    let (scope, after, limit) = (&timer_queue.scope, Time::ZERO, MAX_QUEUES);
    let queues = gateway.store.run(ReadNotes { scope, kind, after, limit }).await?;
    for queue in queues.iter().filter_map(|name| str::from_utf8(name).ok()) {
        match queue == timer_queue.name {
            true => gateway.timers.start_reading(),
            false => sweep(gateway, queue).await?,
        }
    }
    // An old announcement is removed only now that its queue has been swept once more.
    if !queues.is_empty() {
        let forget = UpdateNotes { scope, kind, changes: Vec::new(), forget_through: started };
        gateway.store.run(forget).await?;
    }
    Ok(())
}

async fn sweep(gateway: &Arc<Gateway>, queue: &str) -> Result<(), Error> {
    let (scope, again_after) =
        (&Scope::new(gateway.config.vhost(), queue), gateway.config.timers.publish);
    for _ in 0..ROUNDS {
        let found = gateway.store.run(SweepFollowUps { scope, again_after }).await?;
        if found.is_empty() {
            break;
        }
        notes::announce(gateway, queue).await?;
        let found: Vec<_> = found.into_iter().filter_map(|it| FollowUps::decode(it).ok()).collect();
        let leases: Vec<_> = found.iter().map(|it| it.lease.clone().unwrap_or_default()).collect();
        let finished = timers::sweep(&Io(gateway.clone()), found).await;
        let next_sweep = clock::since_1970() + 2 * (again_after + INTERVAL);
        for (lease, is_finished) in leases.iter().zip(&finished) {
            let note =
                (lease.key_digest.clone(), if *is_finished { Time::ZERO } else { next_sweep });
            notes::write(gateway, &lease.queue, NoteKind::Unpublished, vec![note]).await;
        }
        let count = finished.iter().filter(|is_finished| !**is_finished).count();
        if count > 0 {
            tracing::warn!(queue, count, "acks have follow-ups that the broker has not taken");
        }
    }
    Ok(())
}
