//! Acks that have follow-ups, from a unary call or from a stream.

use std::sync::Arc;

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::sync::mpsc;

use super::{Io, notes, prepare};
use crate::{
    error::Error,
    gateway::{
        Gateway, Queue, Ticket,
        outbox::Outbox,
        settle::{result, settle_leases},
    },
    lease::{
        Unpublished,
        stored::FollowUps,
        timers::{self, Acking},
    },
    proto::{LeaseResult, Outcome, ResultBatch, consume_response::Kind},
};

const BATCH_SIZE: usize = 500;

type Started = BoxFuture<'static, Acking>;

/// Once this returns, the lease's session has the first step, so later requests follow it.
pub async fn start_ack(
    gateway: &Arc<Gateway>,
    queue: &Arc<Queue>,
    mut follow_ups: FollowUps,
    own_stream: Option<u32>,
) -> Result<Started, Error> {
    let io = Io(gateway.clone());
    match get_ready(&io, queue, &mut follow_ups).await {
        Ok(()) => {}
        Err(Error::Unavailable(_)) => {
            let first_outcome = Outcome::Unavailable.into();
            return Ok(std::future::ready(Acking { follow_ups, first_outcome }).boxed());
        }
        Err(refused) => return Err(refused),
    }
    let (action, lease) = (follow_ups.first_step(&io), follow_ups.lease.as_ref().map(|it| it.id()));
    let first = settle_leases(gateway, queue, action, vec![lease], own_stream);
    let acking = first.map(move |outcomes| {
        // A repeat finds its follow-ups in the store, or finds them published.
        let is_new = outcomes[0].unpublished == Some(Unpublished::InRequest)
            || outcomes[0].time_left.is_some();
        io.0.metrics.follow_ups.inc_by(if is_new { follow_ups.messages.len() as u64 } else { 0 });
        Acking { follow_ups, first_outcome: outcomes[0] }
    });
    Ok(acking.boxed())
}

async fn get_ready(io: &Io, queue: &Queue, follow_ups: &mut FollowUps) -> Result<(), Error> {
    let is_keyed = follow_ups.lease.as_ref().is_some_and(|lease| !lease.key_digest.is_empty());
    let scheduled = follow_ups.messages.iter_mut().filter_map(|it| it.timer.as_mut());
    let scheduled: Vec<_> = scheduled.collect();
    if !scheduled.is_empty() {
        prepare(&io.0).await?;
        timers::with_versions(io, scheduled).await?;
    }
    match is_keyed {
        true => notes::announce(&io.0, &queue.name)
            .await
            .or_else(|why| if queue.policy.needs_the_store() { Err(why) } else { Ok(()) }),
        false => Ok(()),
    }
}

/// It goes on if its caller leaves. `held` is dropped when it ends.
pub async fn ack_with_follow_ups(
    gateway: &Arc<Gateway>,
    queue: &Arc<Queue>,
    lease_id: String,
    follow_ups: FollowUps,
    held: impl Send + 'static,
) -> Result<LeaseResult, Error> {
    let (started, io) = (start_ack(gateway, queue, follow_ups, None).await?, Io(gateway.clone()));
    let finishing = gateway.lifecycle.tasks.spawn(async move {
        let _held = held;
        timers::finish_acks(&io, vec![started.await]).await[0]
    });
    Ok(result(lease_id, finishing.await.unwrap_or(Outcome::Unavailable).into()))
}

/// Publishes the follow-ups of one stream's acks, as many at a time as are waiting. Each ack's ticket
/// bounds them.
pub struct StreamAcks(mpsc::UnboundedSender<(Started, (Ticket, String))>);

impl StreamAcks {
    pub(in crate::gateway) fn new(gateway: Arc<Gateway>, outbox: Outbox) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel::<(Started, (Ticket, String))>();
        tokio::spawn(async move {
            let (io, mut waiting) = (Io(gateway), Vec::new());
            while receiver.recv_many(&mut waiting, BATCH_SIZE).await > 0 {
                let _draining_waits = io.0.lifecycle.tasks.token();
                let (started, askers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                let outcomes = timers::finish_acks(&io, join_all(started).await).await;
                for ((ticket, lease_id), outcome) in askers.into_iter().zip(outcomes) {
                    let results = vec![result(lease_id, outcome.into())];
                    outbox.answer(ticket, Kind::Answer(ResultBatch { results }));
                }
            }
        });
        Self(sender)
    }

    pub(in crate::gateway) fn push(&self, started: Started, ticket: Ticket, lease_id: String) {
        self.0.send((started, (ticket, lease_id))).ok();
    }
}
