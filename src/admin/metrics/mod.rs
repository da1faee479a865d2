//! Gathers what one scrape shows: the counters, and gauges that are read only now.

mod text;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use prometheus_client::{
    metrics::{counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
    registry::Registry,
};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    depth::{Depth, depths},
    detached, limits,
};
use crate::{
    error::Error,
    gateway::{Gateway, SessionView, order, timers::count_notes},
    proto::{LimitStatus, OrderStatus},
    store::{NoteKind, ReadSchedule},
    telemetry::{Meter, OTHER_QUEUES, log_queue},
};

pub(super) struct Scrape {
    pub queues: BTreeMap<String, QueueScrape>,
    pub published: Vec<u64>,
    pub broker_up: bool,
    pub store_up: bool,
    pub store_round_trips: Histogram,
}

#[derive(Default)]
pub(super) struct QueueScrape {
    pub meter: Arc<Meter>,
    pub sessions: Vec<SessionView>,
    pub depth: Option<Depth>,
    pub paused: bool,
    /// Of all replicas, also those that have stopped.
    pub oldest_detached: Duration,
    pub unpublished_follow_ups: u64,
    /// Only at the replica that reads an ordered queue.
    pub order: Option<OrderStatus>,
    pub limits: Option<LimitStatus>,
    /// By label, the messages that wait.
    pub tenants: BTreeMap<String, u64>,
    pub set_aside: Option<u64>,
}

impl QueueScrape {
    pub fn oldest_lease(&self) -> Duration {
        let leases = self.sessions.iter().flat_map(|session| &session.oldest);
        leases.map(|lease| lease.held_for).fold(self.oldest_detached, Duration::max)
    }
}

/// It counts among the scrapes in progress until it has been sent and dropped.
struct Text {
    text: String,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// This replica's metrics, as OpenMetrics text.
pub async fn scrape(gateway: &Gateway) -> Result<impl AsRef<[u8]> + Send + use<>, Error> {
    let permit = gateway.limits.scrapes.take(1)?;
    for queue in detached::queues(gateway, None).await {
        gateway.metrics.meter(&queue);
    }
    let meters = gateway.metrics.meters();
    let named = meters.iter().filter(|(name, _)| *name != OTHER_QUEUES);
    let wanted = named.map(|(name, meter)| (name.clone(), meter.dead_letters() > 0));
    let mut depths = depths(gateway, wanted.collect()).await;
    let mut readers = BTreeMap::from_iter(order::own_status(gateway, None).await);
    let sessions = gateway.sessions.inspect(None, 1, None).await;
    let mut dispatchers = limits::own_tenants(gateway, None, &sessions).await;
    let mut held_back = BTreeMap::<_, u64>::new();
    for session in &sessions {
        *held_back.entry(&session.queue).or_default() += session.held_back.values().sum::<u64>();
    }
    let scrapes = gateway.metrics.meters().into_iter().map(|(name, meter)| {
        let (depth, order) = (depths.remove(&name).and_then(Result::ok), readers.remove(&name));
        let set_aside = depth.map(|depth| depth.set_aside).unwrap_or_default();
        let fair = (gateway.config.policies.of(&name).is_fair())
            .then(|| limits::tenants(dispatchers.remove(&name), &set_aside));
        let (mut tenants, held_back) = (BTreeMap::new(), held_back.remove(&name).unwrap_or(0));
        for tenant in fair.iter().flat_map(|fair| &fair.tenants) {
            *tenants.entry(meter.tenant_label(&tenant.key, tenant.waiting)).or_default() +=
                tenant.waiting;
        }
        async move {
            let scrape = QueueScrape {
                meter,
                sessions: Vec::new(),
                depth: depth.map(|it| {
                    it.with_reader(order.as_ref()).with_held_back(fair.as_ref(), held_back)
                }),
                oldest_detached: detached::longest_held(gateway, &name).await,
                paused: gateway.cluster.is_paused(&name),
                unpublished_follow_ups: count_notes(gateway, &name, NoteKind::Unpublished).await,
                order,
                limits: limits::status(gateway, &name, fair.as_ref()).await,
                tenants,
                set_aside: fair.map(|fair| fair.set_aside),
            };
            (name, scrape)
        }
    });
    let mut queues = BTreeMap::from_iter(join_all(scrapes.collect::<Vec<_>>()).await);
    for session in sessions {
        let label = if queues.contains_key(&session.queue) { &session.queue } else { OTHER_QUEUES };
        queues.entry(label.to_owned()).or_default().sessions.push(session);
    }
    let mut registry = Registry::with_prefix("ackgate");
    let (held, refusals) =
        (gateway.metrics.request_bytes.clone(), gateway.metrics.request_refusals.clone());
    registry.register("request_memory_bytes", "Memory that connections and requests hold", held);
    registry.register("request_memory_refusals", "Refusals for want of that memory", refusals);
    let in_memory = ConstGauge::new(gateway.memory.messages.memory_used() as i64);
    registry.register("message_memory_bytes", "Memory that held messages take", in_memory);
    let in_file = ConstGauge::new(gateway.memory.messages.spill_used() as i64);
    registry.register("spilled_bytes", "Held messages in the temporary file", in_file);
    let counters = &gateway.metrics;
    for (name, help, counter) in [
        ("checkpoints", "Requests that carried a checkpoint", &counters.checkpoints),
        ("follow_ups", "Publications that acks carried", &counters.follow_ups),
        ("scheduled", "Scheduled messages that the broker confirmed", &counters.scheduled),
        ("scheduled_cancelled", "Cancels that were answered CANCELLED", &counters.cancelled),
        ("scheduled_published", "Scheduled messages published when due", &counters.fired),
    ] {
        registry.register(name, help, counter.clone());
    }
    let count = ReadSchedule { scope: &gateway.timers.queue.scope, skip: 0, take: 0 };
    if let Ok((pending, _)) = gateway.store.run(count).await {
        let pending = ConstGauge::new(pending as i64);
        registry.register("scheduled_pending", "Scheduled messages of all replicas", pending);
    }
    let dropped = ConstCounter::new(log_queue::dropped_lines());
    registry.register("log_lines_dropped", "Log lines that standard error did not take", dropped);
    registry.register_collector(Box::new(Scrape {
        queues,
        published: gateway.metrics.published.iter().map(|count| count.load(Relaxed)).collect(),
        broker_up: gateway.broker.health().borrow().is_ok(),
        store_up: gateway.store.health().borrow().is_ok(),
        store_round_trips: gateway.store.round_trips.clone(),
    }));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("writing to a string cannot fail");
    Ok(Text { text, _permit: permit })
}
