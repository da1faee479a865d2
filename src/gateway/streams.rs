//! The request side of a stream.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::{Semaphore, mpsc};

use super::{
    Event, Gateway, Queue, Responses,
    driver::{Driver, Subscriber},
    handle::{Asker, Handle, Input, Ticket},
    outbox::Outbox,
};
use crate::{
    lease::{LeaseId, Refusal, Request, Terms, Verb},
    proto::{ResultBatch, Subscribed, consume_response::Kind},
};

/// With this many lease IDs unanswered, a stream's requests are left unread. An answer repeats its
/// IDs, so one that is too long to be real counts as several.
const IDS_IN_FLIGHT: u32 = 100_000;

/// Dropping it drops the stream, after the requests that it has taken.
pub struct Stream {
    gateway: Arc<Gateway>,
    session: Handle,
    outbox: Outbox,
    in_flight: Arc<Semaphore>,
    /// Runs requests for other sessions' leases, one after another.
    lane: Option<mpsc::UnboundedSender<BoxFuture<'static, ()>>>,
}

impl Gateway {
    pub async fn subscribe(
        self: &Arc<Self>,
        queue: Arc<Queue>,
        terms: Terms,
        prefetch: u32,
        request_id: u32,
    ) -> Result<(Stream, Responses), Refusal> {
        self.check_serving()?;
        let timers = self.config.timers;
        let settings = Subscribed {
            prefetch,
            paused: false,
            lease_duration: terms.length.and_then(|length| length.try_into().ok()),
            max_hold: queue.policy.max_hold.try_into().ok(),
            max_attempts: terms.retry.max_attempts,
            heartbeat_interval: timers.heartbeat.try_into().ok(),
            grace: timers.grace.max(terms.linger).try_into().ok(),
        };
        let mut driver = Driver::new(self, queue, self.streams.take(1)?);
        let session = driver.handle.clone();
        let (outbox, responses) = Outbox::new(session.clone());
        let in_flight = Arc::new(Semaphore::new(IDS_IN_FLIGHT as usize));
        let stream = Stream {
            gateway: self.clone(),
            session,
            outbox: outbox.clone(),
            in_flight,
            lane: None,
        };
        let ticket = Some(stream.ticket(request_id, 1).await);
        driver.subscribe(Subscriber { outbox, ticket, settings }, terms);
        driver.spawn();
        Ok((stream, responses))
    }
}

impl Stream {
    pub fn queue(&self) -> &Queue {
        &self.session.queue
    }

    pub async fn settle(&mut self, request_id: u32, verb: Verb, ids: Vec<String>, multiple: bool) {
        let weight: usize = ids.iter().map(|id| id.len().div_ceil(LeaseId::MAX_CHARS).max(1)).sum();
        let ticket = self.ticket(request_id, weight.min(IDS_IN_FLIGHT as usize)).await;
        let Handle { number, queue, .. } = &self.session;
        let is_own =
            |lease: &LeaseId| (lease.issuer, lease.session) == (self.gateway.issuer, *number);
        let own = ids.iter().map(|id| LeaseId::decode(id, &queue.scope).filter(is_own));
        if let Some(leases) = own.collect() {
            let request = Request { verb, leases, multiple, on_own_stream: true };
            return self.session.send(Input::Request(request, Asker::Stream(ticket, ids)));
        }
        self.heard();
        let (settling, outbox) =
            (self.gateway.route(queue, verb, ids, Some(*number)), self.outbox.clone());
        let answering = settling
            .map(move |results| outbox.answer(ticket, Kind::Answer(ResultBatch { results })));
        self.lane.get_or_insert_with(start_lane).send(answering.boxed()).ok();
    }

    pub async fn flow(&self, request_id: u32, prefetch: Option<u32>, paused: Option<bool>) {
        let ticket = self.ticket(request_id, 1).await;
        self.session.send(Input::Flow { prefetch, paused, ticket });
    }

    pub fn heard(&self) {
        self.session.send(Input::Event(Event::Heard));
    }

    /// Drops the stream now. The future waits until the client has read every answer that is due.
    pub fn finish(self) -> impl Future<Output = ()> {
        self.in_flight.clone().acquire_many_owned(IDS_IN_FLIGHT).map(drop)
    }

    async fn ticket(&self, request_id: u32, ids: usize) -> Ticket {
        let permit = self.in_flight.clone().acquire_many_owned(ids as u32).await;
        Ticket { request_id, permit: permit.expect("the semaphore is never closed") }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.session.send(Input::Event(Event::Dropped));
    }
}

fn start_lane() -> mpsc::UnboundedSender<BoxFuture<'static, ()>> {
    let (sender, mut requests) = mpsc::unbounded_channel::<BoxFuture<()>>();
    tokio::spawn(async move {
        while let Some(request) = requests.recv().await {
            request.await;
        }
    });
    sender
}
