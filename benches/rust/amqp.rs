//! lapin, straight to the broker. It sets `TCP_NODELAY` itself.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, PublisherConfirm,
    options::{BasicAckOptions, BasicNackOptions, BasicPublishOptions},
};

use crate::{job::Job, tally::Tally};

const PERSISTENT: u8 = 2;
const TAG: &str = "bench";

struct Link {
    connection: Connection,
    channel: Channel,
}

impl Link {
    async fn open(job: &Job) -> Result<Self> {
        let connection =
            Connection::connect(&job.amqp_url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        Ok(Self { connection, channel })
    }

    async fn send(&self, job: &Job, number: u64) -> lapin::Result<PublisherConfirm> {
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(job.message_id(number).into());
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let queue = job.queue.as_str().into();
        self.channel.basic_publish("".into(), queue, options, &job.body(number), properties).await
    }

    async fn close(self) -> Result<()> {
        self.channel.close(200, "done".into()).await?;
        Ok(self.connection.close(200, "done".into()).await?)
    }
}

/// Covers whatever has arrived with one multiple ack.
pub async fn consume(job: &Job, tally: &Tally<'_>) -> Result<()> {
    let link = Link::open(job).await?;
    let channel = &link.channel;
    channel.basic_qos(job.prefetch, Default::default()).await?;
    let queue = job.queue.as_str().into();
    let consumer = channel.basic_consume(queue, TAG.into(), Default::default(), Default::default());
    let mut batches = consumer.await?.ready_chunks(job.prefetch.into());
    let work = async {
        while tally.left() > 0 {
            let mut done = Vec::new();
            for delivery in batches.next().await.context("the consumer was cancelled")? {
                let delivery = delivery?;
                if tally.handle(&delivery.data, !delivery.redelivered) {
                    done.push(delivery.delivery_tag);
                } else {
                    let requeue = BasicNackOptions { requeue: true, multiple: false };
                    channel.basic_nack(delivery.delivery_tag, requeue).await?;
                }
            }
            if let Some(&last) = done.last() {
                channel.basic_ack(last, BasicAckOptions { multiple: true }).await?;
                tally.add_acks(done.len());
            }
        }
        Ok(())
    };
    tokio::try_join!(work, trickle(job))?;
    channel.basic_cancel(TAG.into(), Default::default()).await?;
    link.close().await
}

/// Publishes with pipelined confirms.
pub async fn publish(job: &Job, tally: &Tally<'_>) -> Result<()> {
    let link = Link::open(job).await?;
    link.channel.confirm_select(Default::default()).await?;
    let confirmed = async |number| {
        let confirmation = link.send(job, number).await?.await?;
        ensure!(matches!(confirmation, Confirmation::Ack(None)), "a message was not confirmed");
        tally.add_acks(1);
        Ok(())
    };
    tally.start();
    let sends = stream::iter(0..job.count).map(confirmed).buffer_unordered(job.prefetch.into());
    sends.try_collect::<()>().await?;
    link.close().await
}

/// Publishes at the job's rate, if it has one.
pub async fn trickle(job: &Job) -> Result<()> {
    if job.rate == 0 {
        return Ok(());
    }
    let link = Link::open(job).await?;
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / job.rate);
    for number in 0..job.count {
        ticks.tick().await;
        link.send(job, number).await?;
    }
    link.close().await
}
