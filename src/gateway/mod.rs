//! The tasks that run the lease rules against the broker and the store.

mod driver;
pub mod fair;
mod handle;
mod inspect;
mod lifecycle;
pub mod limiter;
mod limits;
mod memory;
pub mod order;
mod outbox;
mod polls;
mod queue;
mod republisher;
mod sessions;
mod settle;
mod stream;
pub mod timers;

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

pub use self::{
    handle::Ticket,
    inspect::SessionView,
    lifecycle::Lifecycle,
    limits::{Limit, Limits},
    memory::Memory,
    outbox::{Response, Responses, Sending},
    polls::{Leased, lease},
    queue::{Queue, check_name},
    sessions::Sessions,
    settle::settle,
    stream::Stream,
};
use crate::{
    broker::{Broker, held::HeldMessage},
    cluster::Cluster,
    config::Config,
    store::{Inbox, Store},
    telemetry::Metrics,
};

/// How often a replica sends its heartbeat, samples its rates, and looks at its memory.
const TICK: Duration = Duration::from_secs(1);

type Message = Arc<HeldMessage>;
type Event = crate::lease::Event<Message>;
type HandOut = crate::lease::HandOut<Message>;

/// One replica's parts. Each owns its state, and none knows the others.
pub struct Gateway {
    pub config: Config,
    pub broker: Arc<Broker>,
    pub store: Arc<Store>,
    pub cluster: Cluster,
    pub sessions: Arc<Sessions>,
    pub readers: order::Readers,
    pub dispatchers: fair::Dispatchers,
    pub limiters: limiter::Limiters,
    pub timers: timers::Timers,
    pub lifecycle: Lifecycle,
    pub limits: Limits,
    pub memory: Memory,
    pub metrics: Metrics,
}

impl Gateway {
    /// Returns after the first try at reaching the broker and the store. Its tasks end at `stop`.
    pub async fn start(config: Config, stop: CancellationToken) -> (Arc<Self>, Inbox) {
        let id = rand::random();
        let (broker, (store, inbox)) =
            tokio::join!(Broker::start(&config, stop.clone()), Store::open(&config, id));
        let (store, sessions) = (Arc::new(store), Arc::<Sessions>::default());
        let to_refresh = sessions.clone();
        let gateway = Arc::new(Self {
            cluster: Cluster::new(id, &config, store.clone(), move || to_refresh.refresh()),
            readers: order::Readers::default(),
            dispatchers: fair::Dispatchers::default(),
            limiters: limiter::Limiters::default(),
            timers: timers::Timers::new(&config),
            lifecycle: Lifecycle::new(stop),
            limits: Limits::new(&config),
            memory: Memory::new(&config),
            metrics: Metrics::default(),
            broker,
            store,
            sessions,
            config,
        });
        gateway.cluster.heartbeat().await;
        gateway.update_readiness();
        gateway.lifecycle.spawn(gateway.clone().send_heartbeats());
        gateway.lifecycle.spawn(gateway.clone().watch_conditions());
        timers::start(&gateway);
        (gateway, inbox)
    }

    async fn send_heartbeats(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            self.metrics.sample_rates();
            self.cluster.heartbeat().await;
        }
    }

    async fn watch_conditions(self: Arc<Self>) {
        let (mut broker, mut store) = (self.broker.health(), self.store.health());
        let mut ticks = tokio::time::interval(TICK);
        let mut was_short = false;
        loop {
            self.update_readiness();
            tokio::select! {
                _ = broker.changed() => {}
                _ = store.changed() => {
                    // A queue may have been paused during the outage.
                    self.cluster.heartbeat().await;
                    self.sessions.refresh();
                }
                // While memory is short, idle sessions must see their shares change.
                _ = ticks.tick() => {
                    let is_short = self.memory.shares.are_contended();
                    if std::mem::replace(&mut was_short, is_short) || is_short {
                        self.sessions.refresh();
                    }
                }
            }
        }
    }

    fn update_readiness(&self) {
        let store_down = self.config.policies.all_need_the_store() && self.store.fault().is_some();
        self.lifecycle.set_outages(self.broker.health().borrow().is_err(), store_down);
    }
}
