//! `ackgate consume`.

mod command;
mod queue;
mod worker;

use std::time::{Duration, Instant};

use anyhow::ensure;
use base64::{Engine, engine::general_purpose::STANDARD};
use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use serde_json::json;

use self::{
    queue::{Queue, Settlement},
    worker::Worker,
};
use super::{output, target::Target};
use crate::proto::{Delivery, NackAction, Outcome};

#[derive(Args)]
pub(super) struct Consume {
    queue: String,
    /// Run this shell command for each message, with the body on standard input. Exit code 0 acks,
    /// 65 rejects, 75 requeues, and any other retries
    #[arg(long, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["then", "failure"])]
    exec: Option<String>,
    /// With --exec: how many commands run at once
    #[arg(long, value_name = "N", requires = "exec", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    concurrency: u32,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop when none has come for this long, such as 5s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// What to do with each message, once it is printed
    #[arg(long, value_name = "ACTION", default_value = "ack")]
    then: Then,
    /// The failure to give with a retry or a rejection
    #[arg(long, value_name = "TEXT", default_value = "from ackgate consume")]
    failure: String,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Then {
    Ack,
    Retry,
    Requeue,
    Reject,
}

impl Consume {
    pub async fn run(self) -> anyhow::Result<()> {
        let (gateway, name) = (self.target.worker().await?, self.queue.clone());
        let (count, wait) = (self.count.unwrap_or(u64::MAX), self.wait.unwrap_or(Duration::MAX));
        let Some(command) = self.exec else {
            let client_id = "ackgate consume".to_owned();
            return self.print(Queue { gateway, name, client_id }, count, wait).await;
        };
        let host = gethostname::gethostname();
        let client_id = format!("ackgate consume {}:{}", host.display(), std::process::id());
        let (queue, concurrency) = (Queue { gateway, name, client_id }, self.concurrency);
        Worker { queue, command, concurrency, count, wait }.run().await
    }

    async fn print(&self, queue: Queue, count: u64, wait: Duration) -> anyhow::Result<()> {
        let nack = |action| Settlement::Nack(action, self.failure.clone());
        let settlement = match self.then {
            Then::Ack => Settlement::Ack,
            Then::Retry => nack(NackAction::Retry),
            Then::Requeue => nack(NackAction::Requeue),
            Then::Reject => nack(NackAction::Reject),
        };
        for _ in 0..count {
            let Some(delivery) = next(&queue, wait).await? else { break };
            self.show(&delivery)?;
            let outcome = queue.settle(&delivery.lease_id, &settlement).await?;
            ensure!(
                matches!(outcome, Outcome::Ok | Outcome::Late),
                "the last message was not settled, and goes out again"
            );
        }
        Ok(())
    }

    fn show(&self, delivery: &Delivery) -> std::io::Result<()> {
        let Delivery { message, exchange, routing_key, attempt, last_failure, .. } = delivery;
        if self.target.json {
            return output::object(&json!({
                "exchange": exchange, "routing_key": routing_key, "attempt": attempt,
                "redelivered": delivery.redelivered, "last_failure": last_failure,
                "dedup_key": delivery.dedup_key, "order_key": delivery.order_key,
                "fence": delivery.fence, "checkpoint_base64": STANDARD.encode(&delivery.checkpoint),
                "message": message,
            }));
        }
        let meta = [
            ("exchange", exchange.clone()),
            ("routing_key", routing_key.clone()),
            ("attempt", attempt.to_string()),
            ("last_failure", last_failure.clone()),
            ("checkpoint", String::from_utf8_lossy(&delivery.checkpoint).into_owned()),
        ];
        output::message(&meta, &message.clone().unwrap_or_default())
    }
}

async fn next(queue: &Queue, wait: Duration) -> anyhow::Result<Option<Delivery>> {
    let started = Instant::now();
    loop {
        let left = wait.saturating_sub(started.elapsed());
        let delivery = queue.lease(1, left).await?.deliveries.pop();
        if delivery.is_some() || left <= queue::LONGEST_POLL {
            return Ok(delivery);
        }
    }
}
