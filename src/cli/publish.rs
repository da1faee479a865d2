//! `ackgate publish`.

use std::{
    io::{BufRead, BufReader, Read, stdin},
    time::SystemTime,
};

use anyhow::ensure;
use clap::Args;
use serde_json::json;

use super::{
    output::{either, remark},
    target::{Link, Target},
};
use crate::{
    json::word,
    proto::{gateway_service_client::GatewayServiceClient, header_value::Kind, *},
};

const MAX_BODY_BYTES: u64 = 512 << 20;
const MAX_BATCH: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

#[derive(Args)]
pub(super) struct Publish {
    /// The queue or, with --exchange, the routing key
    queue: String,
    /// Without it, standard input is the body
    body: Option<String>,
    /// Publish each line of standard input as a message
    #[arg(long, conflicts_with_all = ["body", "id"])]
    lines: bool,
    /// With --lines: send each only once the one before it is confirmed
    #[arg(long, requires = "lines")]
    ordered: bool,
    /// Schedule it for this long from now, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = delay, conflicts_with = "ordered")]
    delay: Option<prost_types::Duration>,
    /// Schedule it for this time in UTC, as YYYY-MM-DDTHH:MM:SSZ
    #[arg(long, value_name = "TIME", value_parser = time)]
    #[arg(conflicts_with_all = ["ordered", "delay"])]
    at: Option<SystemTime>,
    /// Publish to this exchange
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// The message ID, which makes sending it again safe [default: a new UUID]
    #[arg(long)]
    id: Option<String>,
    /// A text header; repeat it for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    header: Vec<(String, HeaderValue)>,
    /// Such as application/json
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// First declare the queue, if it is missing
    #[arg(long, conflicts_with = "exchange")]
    declare: bool,
    #[command(flatten)]
    target: Target,
}

fn delay(text: &str) -> anyhow::Result<prost_types::Duration> {
    // As in the settings, "M" is minutes and not months.
    Ok(humantime::parse_duration(&text.to_lowercase())?.try_into()?)
}

fn time(text: &str) -> anyhow::Result<SystemTime> {
    let expected = |_| anyhow::anyhow!("it must be in UTC, as YYYY-MM-DDTHH:MM:SSZ");
    humantime::parse_rfc3339_weak(text).map_err(expected)
}

fn header(text: &str) -> Result<(String, HeaderValue), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it has no '='")?;
    Ok((name.to_owned(), HeaderValue { kind: Some(Kind::StringValue(value.to_owned())) }))
}

impl Publish {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut gateway = self.target.worker().await?;
        if self.declare {
            gateway
                .declare_queue(DeclareQueueRequest {
                    queue: self.queue.clone(),
                    ..Default::default()
                })
                .await?;
        }
        if let Some(body) = &self.body {
            return self.send(&mut gateway, vec![body.clone().into()], &mut 0).await;
        }
        // A batch is what has already come, so that a slow pipe's lines are not kept waiting.
        let (mut input, mut batch) = (BufReader::with_capacity(BATCH_BYTES, stdin()), Vec::new());
        let mut sent = 0;
        loop {
            let (mut body, mut bounded) = (Vec::new(), (&mut input).take(MAX_BODY_BYTES));
            let read = if self.lines {
                bounded.read_until(b'\n', &mut body)
            } else {
                bounded.read_to_end(&mut body)
            }?;
            ensure!(bounded.limit() > 0, "the body is over the limit of {MAX_BODY_BYTES} bytes");
            if !self.lines {
                return self.send(&mut gateway, vec![body], &mut 0).await;
            } else if read == 0 {
                return Ok(());
            }
            body.pop_if(|last| *last == b'\n');
            batch.push(body);
            if self.ordered || batch.len() == MAX_BATCH || !input.buffer().contains(&b'\n') {
                self.send(&mut gateway, std::mem::take(&mut batch), &mut sent).await?;
            }
        }
    }

    async fn send(
        &self,
        gateway: &mut GatewayServiceClient<Link>,
        bodies: Vec<Vec<u8>>,
        sent: &mut usize,
    ) -> anyhow::Result<()> {
        let publications = bodies.into_iter().map(|body| Publication {
            exchange: self.exchange.clone().unwrap_or_default(),
            routing_key: self.queue.clone(),
            delay: self.delay,
            deliver_at: self.at.map(Into::into),
            message: Some(AmqpMessage {
                body: body.into(),
                message_id: self.id.clone().unwrap_or_default(),
                content_type: self.content_type.clone().unwrap_or_default(),
                headers: self.header.iter().cloned().collect(),
                ..Default::default()
            }),
        });
        let request = PublishRequest { publications: publications.collect(), ..Default::default() };
        let results = gateway.publish(request).await?.into_inner().results;
        let verb =
            if self.delay.is_some() || self.at.is_some() { "Scheduled" } else { "Published" };
        let mut failed = 0;
        for (number, result) in (*sent + 1..).zip(&results) {
            let PublishResult { message_id, detail, .. } = result;
            if result.outcome() == PublishOutcome::Confirmed {
                either(
                    self.target.json,
                    &json!({ "message_id": message_id }),
                    format!("{verb} {message_id}"),
                )?;
            } else {
                failed += 1;
                let outcome = word::<PublishOutcome>(result.outcome);
                remark(format!(
                    "Message {number}, with the ID {message_id}, is {outcome}: {detail}"
                ));
            }
        }
        *sent += results.len();
        ensure!(failed == 0, "{failed} not confirmed; none was sent after message {sent}");
        Ok(())
    }
}
