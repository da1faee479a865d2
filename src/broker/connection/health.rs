//! Watches whether the broker is up, and keeps the channels that must always be open.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::{
    broker::{Broker, CALL_TIMEOUT, Health, connection::pool::Pool, errors},
    error::Error,
};

/// With jitter, which at most doubles it, a pause between tries stays under 5 s.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// How long a pool keeps a further channel that nobody borrows, unless channels are scarce.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

impl Broker {
    pub(in crate::broker) async fn stay_connected(self: Arc<Self>) {
        tokio::join!(self.watch(), self.trim_regularly(), self.reserve_regularly());
    }

    fn pools(&self) -> [&Pool; 3] {
        [&self.copies, &self.publishing, &self.management]
    }

    /// Opens the channels for retries, Publish and queue management that are not open.
    pub(in crate::broker) async fn reserve(&self) -> Result<(), Error> {
        for pool in self.pools() {
            errors::within(CALL_TIMEOUT, pool.reserve()).await?;
        }
        Ok(())
    }

    async fn watch(&self) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(MAX_BACKOFF)
            .with_jitter()
            .without_max_times();
        let mut pauses = backoff.build();
        loop {
            let was_up = self.health.borrow().is_ok();
            let standby =
                self.dialer.standby().await.map(|standby| standby.connection.closed_token());
            match standby {
                Ok(closed) => {
                    if !was_up {
                        if let Err(why) = self.reserve().await {
                            let cause = why.to_string();
                            tracing::warn!(cause, "no channels for retries and Publish yet");
                        }
                        tracing::info!(vhost = self.vhost(), "connected to RabbitMQ");
                        self.health.send_replace(Ok(())).ok();
                    }
                    closed.cancelled().await;
                    pauses = backoff.build();
                    // Under a connection quota it does other work, which can close it. The next dial
                    // then shows whether the broker is down.
                    if !self.dialer.quotas.ever_refused_connection() {
                        self.go_down(&errors::unavailable("the connection closed"));
                    }
                }
                // The broker answers, and the other connections stand.
                Err(Error::Exhausted(_)) if was_up => {}
                Err(why) => self.go_down(&why),
            }
            tokio::time::sleep(pauses.next().unwrap_or(MAX_BACKOFF)).await;
        }
    }

    fn go_down(&self, why: &Error) {
        if self.health.borrow().is_ok() {
            self.known_queues.clear();
            self.dialer.sizes.forget();
            self.pools().into_iter().for_each(Pool::reset);
        }
        let health: Health = Err(Error::Unavailable(why.to_string()));
        if *self.health.borrow() != health {
            tracing::warn!(cause = why.to_string(), "waiting for RabbitMQ");
            self.health.send_replace(health).ok();
        }
    }

    /// Replaces a channel that the broker has closed, before another replica takes its room.
    async fn reserve_regularly(&self) {
        loop {
            tokio::time::sleep(TRIM_INTERVAL).await;
            if self.check_health().is_ok() && self.reserve().await.is_err() {
                tokio::time::sleep(CALL_TIMEOUT).await;
            }
        }
    }

    /// Unused channels count against a quota, which other replicas may share.
    async fn trim_regularly(&self) {
        let quotas = &self.dialer.quotas;
        loop {
            let refused = tokio::time::timeout(TRIM_INTERVAL, quotas.out_of_channels.notified());
            let idle_for = match refused.await {
                Ok(()) => Duration::ZERO,
                Err(_) if quotas.channels_are_scarce() => TRIM_INTERVAL,
                Err(_) => IDLE_LIMIT,
            };
            self.pools().into_iter().for_each(|pool| pool.trim(idle_for));
            self.consumers.trim(quotas.channels_are_scarce());
        }
    }
}
