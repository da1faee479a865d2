//! `ackgate scheduled`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::ensure;
use clap::{Args, Subcommand};
use serde_json::json;

use super::{
    output::{self, either, line, or_dash, remark, seconds, table},
    target::Target,
};
use crate::{clock, json::word, proto::*};

#[derive(Args)]
pub(super) struct Scheduled {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Say how many messages are scheduled
    Count(Filter),
    /// Print a line for each, the soonest first; this is the default
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most to show, up to 1000
        #[arg(long, value_name = "N", default_value = "100")]
        limit: u32,
    },
    /// Call messages off; it fails unless all are cancelled
    Cancel {
        /// The queue or, with --exchange, the routing key
        queue: String,
        #[arg(required = true)]
        id: Vec<String>,
        /// The exchange that they were published to
        #[arg(long, value_name = "NAME")]
        exchange: Option<String>,
    },
}

#[derive(Args, Default)]
struct Filter {
    /// Only those for this queue or routing key
    queue: Option<String>,
    /// Only those for this exchange
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// Only those with this ID
    #[arg(long)]
    id: Option<String>,
}

impl Scheduled {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { command, target } = self;
        match command.unwrap_or(Command::List { filter: Filter::default(), limit: 0 }) {
            Command::Count(filter) => {
                let count = find(&target, filter, 1).await?.count;
                Ok(either(target.json, &json!({ "count": count }), count.to_string())?)
            }
            Command::List { filter, limit } => list(&target, filter, limit).await,
            Command::Cancel { queue, id, exchange } => {
                let exchange = exchange.unwrap_or_default();
                cancel(
                    &target,
                    CancelScheduledRequest { exchange, routing_key: queue, message_ids: id },
                )
                .await
            }
        }
    }
}

async fn find(
    target: &Target,
    filter: Filter,
    limit: u32,
) -> anyhow::Result<ListScheduledResponse> {
    let Filter { queue: routing_key, exchange, id } = filter;
    let request =
        ListScheduledRequest { exchange, routing_key, message_id: id.unwrap_or_default(), limit };
    let found = target.admin().await?.list_scheduled(request).await?.into_inner();
    if found.incomplete {
        remark("warning: the search ran out of time, so more may match");
    }
    Ok(found)
}

async fn list(target: &Target, filter: Filter, limit: u32) -> anyhow::Result<()> {
    let ListScheduledResponse { messages, count, .. } = find(target, filter, limit).await?;
    if target.json {
        messages.iter().try_for_each(output::object)?;
    } else if messages.is_empty() {
        line("No scheduled messages.")?;
    } else {
        table(["DUE", "IN", "EXCHANGE", "ROUTING KEY", "ID"], messages.iter().map(row))?;
    }
    if count > messages.len() as u64 {
        remark(format!("These are the first {} of {count}; see --limit.", messages.len()));
    }
    Ok(())
}

fn row(message: &ScheduledMessage) -> [String; 5] {
    let due = Duration::from_secs(message.due_at as u64);
    let time_left = message.due_at - clock::since_1970().as_secs_f64();
    [
        humantime::format_rfc3339(UNIX_EPOCH + due).to_string(),
        if time_left < -1.0 { "overdue".to_owned() } else { seconds(time_left) },
        or_dash(&message.exchange),
        message.routing_key.clone(),
        message.message_id.clone(),
    ]
}

async fn cancel(target: &Target, request: CancelScheduledRequest) -> anyhow::Result<()> {
    let results = target.worker().await?.cancel_scheduled(request).await?.into_inner().results;
    for result @ CancelResult { message_id, outcome } in &results {
        let words = match result.outcome() {
            CancelOutcome::Cancelled => format!("Cancelled {message_id}"),
            CancelOutcome::TooLate => format!("Too late: {message_id} has been published"),
            _ => {
                format!("Not found: {message_id} is not scheduled on that exchange and routing key")
            }
        };
        let outcome = word::<CancelOutcome>(*outcome);
        either(target.json, &json!({ "message_id": message_id, "outcome": outcome }), words)?;
    }
    let missed = results.iter().filter(|it| it.outcome() != CancelOutcome::Cancelled).count();
    ensure!(missed == 0, "{missed} of {} not cancelled", results.len());
    Ok(())
}
