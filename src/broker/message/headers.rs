//! The `x-ackgate-` headers. They are a stored format; `docs/formats.md` describes each.

use std::collections::BTreeMap;

use lapin::types::{AMQPValue, ShortString};

pub const PREFIX: &str = "x-ackgate-";
pub const FORMAT_VERSION: i64 = 1;

// On every copy, or where there is something to keep.
pub const VERSION: &str = "x-ackgate-version";
pub const EXCHANGE: &str = "x-ackgate-exchange";
pub const ROUTING_KEY: &str = "x-ackgate-routing-key";
pub const USER_ID: &str = "x-ackgate-user-id";
pub const EXPIRATION: &str = "x-ackgate-expiration";
pub const REPLY_TO: &str = "x-ackgate-reply-to";
pub const KEPT: &str = "x-ackgate-kept";
pub const ESCAPED: &str = "x-ackgate-escaped";

// On retries.
pub const QUEUE: &str = "x-ackgate-queue";
pub const ATTEMPTS: &str = "x-ackgate-attempts";
pub const LAST_FAILURE: &str = "x-ackgate-last-failure";
pub const SUSPECT: &str = "x-ackgate-suspect";
pub const ISOLATED: &str = "x-ackgate-isolated";
pub const REDELIVERED: &str = "x-ackgate-redelivered";

// In the timer queues.
pub const TIMER: &str = "x-ackgate-timer";

// On dead letters.
pub const REASON: &str = "x-ackgate-reason";
pub const DEAD_QUEUE: &str = "x-ackgate-dead-queue";
pub const DEAD_ATTEMPTS: &str = "x-ackgate-dead-attempts";
pub const DEAD_FAILURE: &str = "x-ackgate-dead-failure";
pub const DEAD_AT: &str = "x-ackgate-dead-at";
pub const ALTERED: &str = "x-ackgate-altered";
pub const PASS: &str = "x-ackgate-pass";
pub const OF_DEATH: [&str; 7] =
    [REASON, DEAD_QUEUE, DEAD_ATTEMPTS, DEAD_FAILURE, DEAD_AT, ALTERED, PASS];

/// What each copy sets afresh, and a retried delivery does not show.
pub const COUNTERS: [&str; 14] = [
    VERSION,
    EXCHANGE,
    ROUTING_KEY,
    USER_ID,
    EXPIRATION,
    REPLY_TO,
    KEPT,
    QUEUE,
    ATTEMPTS,
    LAST_FAILURE,
    SUSPECT,
    ISOLATED,
    REDELIVERED,
    TIMER,
];

pub const DELIVERY_COUNT: &str = "x-delivery-count";
/// RabbitMQ 4.3 adds it to a redelivery.
pub const ACQUIRED_COUNT: &str = "x-acquired-count";
pub const MAX_FAILURE_BYTES: usize = 1024;

pub type Headers = BTreeMap<ShortString, AMQPValue>;

pub fn text<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_long_string()?.as_bytes()).ok()
}

pub fn number(headers: &Headers, name: &str) -> Option<i64> {
    super::values::integer(headers.get(name)?)
}

pub fn text_value(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn cut_failure(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_FAILURE_BYTES)]
}

pub fn describe_removal(names: &[impl AsRef<str>]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    format!("headers were removed to fit frame_max: {}", names.join(", "))
}
