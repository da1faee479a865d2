//! RabbitMQ: consuming, confirmed publishing, retry and dead-letter queues.
//!
//! Consumers, moves, Publish and queue management each have their own connections, because a
//! memory alarm blocks a whole connection at its next publish, acks included.

mod confirm;
mod copy;
mod declare;
mod errors;
pub mod filter;
pub mod headers;
mod intake;
mod letter;
mod letters;
mod link;
mod moves;
pub mod names;
mod outgoing;
mod pool;
mod publish;
mod queues;
mod received;
mod rights;
mod socket;
mod values;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::{
    confirm::Sent,
    declare::Declaration,
    intake::{Command, Intake},
    letter::Letter,
    letters::{Pass, Removal},
    outgoing::Outgoing,
    received::Received,
};
use self::{
    link::{Dialer, Link},
    pool::Pool,
};
use crate::{config::Config, lease::Refusal};

/// With jitter, which at most doubles it, a pause between tries stays under 5 s.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// For anything but a publish or a consumer's own orders.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// `Err` says why the broker is down.
pub type Health = Result<(), String>;

pub struct Broker {
    dialer: Arc<Dialer>,
    health: watch::Sender<Health>,
    /// Each consumer holds its connection, so one that nobody uses closes. The first is kept open.
    consumer_links: tokio::sync::Mutex<Vec<Weak<Link>>>,
    channels_per_connection: usize,
    management: Pool,
    moves: Pool,
    publishing: Pool,
    publish_timeout: Duration,
    /// When each queue was last found not to be a stream.
    vetted: Mutex<HashMap<String, Instant>>,
}

impl Broker {
    /// Returns after the first try at connecting, and keeps trying.
    pub async fn start(config: &Config) -> Arc<Self> {
        let dialer = Arc::new(Dialer::new(config.amqp_urls.clone(), config.amqp_ca.clone()));
        let (health, mut first_try) = watch::channel(Err(String::new()));
        let broker = Arc::new(Self {
            health,
            consumer_links: Vec::new().into(),
            channels_per_connection: config.limits.channels_per_connection as usize,
            management: Pool::new("management", dialer.clone()),
            moves: Pool::new("retries", dialer.clone()),
            publishing: Pool::new("publishing", dialer.clone()),
            publish_timeout: config.timers.publish,
            vetted: Mutex::default(),
            dialer,
        });
        tokio::spawn(broker.clone().stay_connected());
        first_try.changed().await.ok();
        broker
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    fn vhost(&self) -> &str {
        &self.dialer.urls[0].vhost
    }

    fn check_health(&self) -> Result<(), Refusal> {
        self.health.borrow().clone().map_err(Refusal::Unavailable)
    }

    async fn stay_connected(self: Arc<Self>) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(MAX_BACKOFF)
            .with_jitter()
            .without_max_times();
        let mut pauses = backoff.build();
        loop {
            let why = match self.dialer.dial("consumers").await {
                Err(why) => why,
                Ok(link) => {
                    tracing::info!(vhost = self.vhost(), "connected to RabbitMQ");
                    self.consumer_links.lock().await.insert(0, Arc::downgrade(&link));
                    self.health.send_replace(Ok(())).ok();
                    link.closed().await;
                    pauses = backoff.build();
                    self.vetted.lock().clear();
                    [&self.management, &self.moves, &self.publishing]
                        .into_iter()
                        .for_each(Pool::reset);
                    errors::unavailable("the connection closed")
                }
            };
            let health = Err(why.to_string());
            if *self.health.borrow() != health {
                tracing::warn!(cause = why.to_string(), "waiting for RabbitMQ");
                self.health.send_replace(health).ok();
            }
            tokio::time::sleep(pauses.next().unwrap_or(MAX_BACKOFF)).await;
        }
    }

    /// A connection with room for another channel. Its holders count its channels.
    async fn consumer_link(&self) -> Result<Arc<Link>, Refusal> {
        let mut links = self.consumer_links.lock().await;
        links.retain(|link| link.upgrade().is_some_and(|link| link.is_open()));
        let roomy = links.iter().filter_map(Weak::upgrade).find(|link| {
            // Some are still closing after their holders have let go.
            Arc::strong_count(link) <= self.channels_per_connection.min(link.channel_max() * 3 / 4)
        });
        match roomy {
            Some(link) => Ok(link),
            None => {
                self.dialer.dial("consumers").await.inspect(|link| links.push(Arc::downgrade(link)))
            }
        }
    }

    /// Closes the consumers' connections in good order.
    pub async fn close(&self) {
        let links: Vec<_> =
            self.consumer_links.lock().await.iter().filter_map(Weak::upgrade).collect();
        futures::future::join_all(links.iter().map(|link| link.close())).await;
    }
}
