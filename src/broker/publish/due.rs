//! Returns retries to a *bounded* queue: one that rejects messages when it is full.
//!
//! The broker offers a rejected retry again only after three minutes, and AMQP cannot count it
//! meanwhile. So such a queue's retries fall due into `Q.retry.due`, from which the gateway returns
//! them. What it does not take from there in time, the broker returns as usual.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use lapin::{Channel, Consumer, options::BasicRejectOptions, types::FieldTable};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    broker::{
        Broker, CALL_TIMEOUT, Declaration,
        consume::open::OpenedChannel,
        errors,
        message::received::Received,
        publish::faults::Fault,
        topology::{
            destinations::{DUE_FOR, Target},
            names,
        },
        ttl_map::TtlMap,
        wire::tap::Arrival,
    },
    error::Error,
    lease::{Destination, Republish},
    proto::{DeclareQueueRequest, HeaderValue, header_value::Kind},
};

const OFFER_AGAIN: Duration = Duration::from_secs(1);
const SEEMS_FULL_FOR: Duration = Duration::from_secs(5);
const UNBOUNDED_FOR: Duration = Duration::from_secs(600);
const AFTER_FAILURE: Duration = Duration::from_secs(60);

pub struct DueQueues {
    /// By queue: until when this replica reads its due retries.
    consumers: Mutex<HashMap<String, Instant>>,
    /// Queues whose retries take the usual way.
    usual: TtlMap<()>,
    /// Queues that one session is looking at, while the others wait.
    starting: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    stop: CancellationToken,
}

impl DueQueues {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            consumers: Mutex::default(),
            usual: TtlMap::default(),
            starting: Mutex::default(),
            stop,
        }
    }

    /// Whether its due retries are being read. If so, that goes on for a retry of this delay.
    fn extend(&self, queue: &str, delay: Duration) -> bool {
        let mut consumers = self.consumers.lock();
        let Some(until) = consumers.get_mut(queue) else { return false };
        *until = (*until).max(Instant::now() + delay + DUE_FOR);
        true
    }

    fn time_left(&self, queue: &str) -> Option<Instant> {
        self.consumers.lock().get(queue).copied().filter(|until| Instant::now() < *until)
    }
}

impl Broker {
    /// Whether the queue is bounded, and this replica will return a retry that is due after `delay`.
    pub(in crate::broker) async fn returns_retries(&self, queue: &str, delay: Duration) -> bool {
        let known = || match self.due.extend(queue, delay) {
            true => Some(true),
            false => self.due.usual.get(queue).map(|()| false),
        };
        if let Some(known) = known() {
            return known;
        }
        let turn = self.due.starting.lock().entry(queue.to_owned()).or_default().clone();
        let _turn = turn.lock().await;
        if known().is_none() {
            match errors::within(CALL_TIMEOUT, self.start_if_bounded(queue)).await {
                Ok(true) => {}
                Ok(false) => self.due.usual.keep(queue, (), UNBOUNDED_FOR),
                Err(_) => self.due.usual.keep(queue, (), AFTER_FAILURE),
            }
        }
        self.due.starting.lock().remove(queue);
        known() == Some(true)
    }

    /// No retry goes this way before the consumer stands, which proves that the due queue works.
    async fn start_if_bounded(&self, queue: &str) -> Result<bool, Error> {
        let name = names::due_queue(queue);
        // AMQP does not show a policy, so an operator who sets one declares the due queue.
        let is_bounded = match self.count(&name).await {
            Err(Error::NotFound(_)) => self.rejects_by_argument(queue).await?,
            found => found.map(|_| true)?,
        };
        let Some(broker) = self.itself.upgrade().filter(|_| is_bounded) else { return Ok(false) };
        let (opened, consumer) = self.read_due(queue).await.inspect_err(|why| {
            let cause = why.to_string();
            tracing::warn!(queue, cause, "cannot read '{name}', so the broker returns retries");
        })?;
        self.due.consumers.lock().insert(queue.to_owned(), Instant::now() + DUE_FOR);
        let returning = broker.return_due(queue.to_owned(), opened, consumer);
        tokio::spawn(self.due.stop.clone().run_until_cancelled_owned(returning));
        Ok(true)
    }

    async fn rejects_by_argument(&self, queue: &str) -> Result<bool, Error> {
        // No queue can be created with this argument, should it have been deleted just now.
        let invalid = HeaderValue { kind: Some(Kind::StringValue("never".to_owned())) };
        let request = DeclareQueueRequest {
            queue: queue.to_owned(),
            arguments: [("x-max-age".to_owned(), invalid)].into(),
            ..Default::default()
        };
        let found = self.declare(Declaration::from_api(request)?).await?;
        let signs = ["has x-overflow 'reject-publish", "has another x-overflow"];
        Ok(found.differences.iter().any(|text| signs.iter().any(|sign| text.contains(sign))))
    }

    /// One message at a time, so that it holds one body, and a closing channel drops no ack.
    async fn read_due(&self, queue: &str) -> Result<(OpenedChannel, Consumer), Error> {
        let name = names::due_queue(queue);
        // This also refuses one with other arguments, which could drop what is rejected below.
        self.declare_target(queue, Target::Due).await?;
        let opened = self.consumer_channel(&name).await?;
        let consumed = async {
            opened.channel.basic_qos(1, Default::default()).await?;
            let (options, arguments) = (Default::default(), FieldTable::default());
            opened.channel.basic_consume(name.as_str().into(), "".into(), options, arguments).await
        };
        let consumed =
            consumed.await.map_err(|error| errors::to_error(&error, &name, self.vhost()));
        Ok((opened, consumed?))
    }

    /// After a lost channel, the next retry starts another consumer.
    async fn return_due(
        self: Arc<Self>,
        queue: String,
        opened: OpenedChannel,
        mut consumer: Consumer,
    ) {
        let decoder = self.decoder(queue.clone(), None);
        while let Some(until) = self.due.time_left(&queue) {
            let Ok(arrival) = timeout_at(until, consumer.next()).await else { continue };
            let Some(Ok(arrival)) = arrival else { break };
            let tag = arrival.delivery_tag;
            // Only a worker's delivery makes it a redelivery.
            let message = decoder.read(Arrival { redelivered: false, ..arrival.into() });
            if self.return_one(&queue, &opened.channel, tag, message).await.is_err() {
                break;
            }
        }
        self.due.consumers.lock().remove(&queue);
        opened.close().await;
    }

    async fn return_one(
        &self,
        queue: &str,
        channel: &Channel,
        tag: u64,
        message: Received,
    ) -> lapin::Result<()> {
        let meta = message.meta;
        let plan = Republish {
            to: Destination::Retry(OFFER_AGAIN),
            failures: meta.failures,
            failure: None,
            redelivered: meta.redelivered,
            suspect: meta.suspect,
            isolated: meta.isolated,
        };
        let one = [(plan, Arc::new(message))];
        let mut copied = self.copy_one(queue, Target::Source, &one).await;
        if copied == Err(Some(Fault::Declines)) {
            if self.faults.get(queue).is_none() {
                tracing::warn!(queue, "the queue is full, so retries that are due wait for room");
            }
            self.faults.keep(queue, Fault::Declines, SEEMS_FULL_FOR);
            self.due.extend(queue, OFFER_AGAIN);
            copied = self.copy_one(queue, Target::Bounded(OFFER_AGAIN), &one).await;
        }
        match copied {
            Ok(()) => channel.basic_ack(tag, Default::default()).await,
            // The broker then dead-letters it into its queue, and keeps it until that takes it.
            Err(_) => channel.basic_reject(tag, BasicRejectOptions { requeue: false }).await,
        }
    }
}
