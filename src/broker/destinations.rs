//! Declaring retry and dead-letter queues. Their arguments are a stored format.

use lapin::types::{AMQPValue, FieldTable};

use super::{
    Broker, CALL_TIMEOUT,
    declare::{QUEUE_TYPE, durable},
    errors,
    headers::text_value,
    names,
};
use crate::lease::{Destination, Refusal};

/// Browsing a queue counts against its limit, and RabbitMQ 3.13 takes -1 for 0.
const ENDLESS_DELIVERY_LIMIT: i64 = i32::MAX as i64;

impl Broker {
    /// Declares the queue that a copy from `queue` goes to.
    pub(super) async fn declare_destination(
        &self,
        queue: &str,
        to: Destination,
    ) -> Result<(), Refusal> {
        let mut arguments = FieldTable::default();
        let mut set = |name: &str, value| {
            arguments.insert(name.into(), value);
        };
        set(QUEUE_TYPE, text_value("quorum"));
        let name = match to {
            Destination::Retry(delay) => {
                set("x-message-ttl", AMQPValue::LongLongInt(delay.as_millis() as i64));
                set("x-dead-letter-exchange", text_value(""));
                set("x-dead-letter-routing-key", text_value(queue));
                // Without both, the broker drops a message that its queue cannot take back.
                set("x-dead-letter-strategy", text_value("at-least-once"));
                set("x-overflow", text_value("reject-publish"));
                names::retry_queue(queue, delay)
            }
            Destination::Dead(_) => {
                set("x-delivery-limit", AMQPValue::LongLongInt(ENDLESS_DELIVERY_LIMIT));
                names::dead_letter_queue(queue)
            }
        };
        errors::within(CALL_TIMEOUT, async {
            let loan = self.channel_for(&name).await?;
            let declared =
                loan.channel.queue_declare(name.as_str().into(), durable(), arguments).await;
            loan.give_back();
            declared.map(drop).map_err(|error| errors::refusal(&error, &name, self.vhost()))
        })
        .await
    }
}
