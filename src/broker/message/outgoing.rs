//! A message to publish, checked for everything that the gateway can know would close a channel.

use std::time::Duration;

use bytes::Bytes;
use lapin::{
    BasicProperties,
    protocol::basic::gen_properties,
    types::{AMQPValue, FieldTable, ShortString},
};

use crate::{
    broker::message::{
        headers,
        values::{self, FieldError, short_string},
    },
    proto::Publication,
};

pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
const LARGE_BODY: usize = 1 << 20;
/// RabbitMQ's own limit: ten years.
const MAX_TTL: Duration = Duration::from_secs(3650 * 24 * 3600);
/// A header frame's framing, class and body size.
const HEADER_FRAME_OVERHEAD: usize = 20;

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub properties: BasicProperties,
    pub body: Bytes,
}

impl Outgoing {
    pub fn from_api(publication: Publication) -> Result<Self, FieldError> {
        let mut message =
            publication.message.ok_or_else(|| FieldError::new("message", "is missing"))?;
        if message.message_id.is_empty() {
            message.message_id = uuid::Uuid::new_v4().to_string();
        }
        if message.reply_to == DIRECT_REPLY_TO {
            let problem =
                format!("cannot be {DIRECT_REPLY_TO}, which needs an AMQP channel of its own");
            return Err(FieldError::new("message.reply_to", problem));
        }
        let mut properties =
            BasicProperties::default().with_delivery_mode(if message.transient { 1 } else { 2 });
        type Setter = fn(BasicProperties, ShortString) -> BasicProperties;
        let texts: [(&str, String, Setter); 8] = [
            ("message.message_id", message.message_id, BasicProperties::with_message_id),
            (
                "message.correlation_id",
                message.correlation_id,
                BasicProperties::with_correlation_id,
            ),
            ("message.content_type", message.content_type, BasicProperties::with_content_type),
            (
                "message.content_encoding",
                message.content_encoding,
                BasicProperties::with_content_encoding,
            ),
            ("message.type", message.r#type, BasicProperties::with_type),
            ("message.reply_to", message.reply_to, BasicProperties::with_reply_to),
            ("message.app_id", message.app_id, BasicProperties::with_app_id),
            ("message.user_id", message.user_id, BasicProperties::with_user_id),
        ];
        for (field, text, set) in texts.into_iter().filter(|(_, text, _)| !text.is_empty()) {
            properties = set(properties, short_string(field, text)?);
        }
        if let Some(priority) = message.priority {
            let priority = priority.try_into().map_err(|_| {
                FieldError::new("message.priority", format!("is {priority}, over the limit of 255"))
            })?;
            properties = properties.with_priority(priority);
        }
        if let Some(timestamp) = message.timestamp {
            properties = properties.with_timestamp(timestamp);
        }
        if let Some(ttl) = message.ttl {
            let ttl = Duration::try_from(ttl).ok().filter(|ttl| *ttl <= MAX_TTL);
            let millis = ttl
                .ok_or_else(|| FieldError::new("message.ttl", "must be from 0 to 3650 days"))?
                .as_nanos()
                .div_ceil(1_000_000);
            properties = properties.with_expiration(millis.to_string().into());
        }
        message.headers.retain(|name, _| !name.starts_with(headers::PREFIX));
        if !message.headers.is_empty() {
            let table = values::table_from_api("message.headers", message.headers)?;
            extra_routing_keys(&table)?;
            properties = properties.with_headers(table);
        }
        let exchange = short_string("exchange", publication.exchange)?;
        Ok(Self {
            exchange,
            routing_key: short_string("routing_key", publication.routing_key)?,
            properties,
            body: message.body,
        })
    }

    pub fn message_id(&self) -> &str {
        self.properties.message_id().as_ref().map_or("", ShortString::as_str)
    }

    /// Why the broker found no queue for it.
    pub fn unroutable(&self) -> String {
        let Self { exchange, routing_key, .. } = self;
        match exchange.as_str() {
            "" => format!("there is no queue '{routing_key}'"),
            _ => format!("no queue is bound to exchange '{exchange}' for the key '{routing_key}'"),
        }
    }

    pub(in crate::broker) fn user_id(&self) -> &str {
        self.properties.user_id().as_ref().map_or("", ShortString::as_str)
    }

    /// Its own, and those of its `CC` and `BCC` headers.
    pub fn routing_keys(&self) -> impl Iterator<Item = &str> {
        let extra =
            self.properties.headers().as_ref().and_then(|table| extra_routing_keys(table).ok());
        std::iter::once(self.routing_key.as_str()).chain(extra.into_iter().flatten())
    }

    /// Its body and headers. The other properties are short.
    pub fn held_bytes(&self) -> usize {
        let headers = self.properties.headers().as_ref().map_or(0, |_| self.header_frame_bytes());
        self.body.len().saturating_add(headers)
    }

    /// RabbitMQ 3.13 closes the connection over a malformed reply address.
    pub(in crate::broker) fn is_direct_reply(&self) -> bool {
        self.exchange.is_empty() && self.routing_keys().any(|key| key.starts_with(DIRECT_REPLY_TO))
    }

    pub(in crate::broker) fn header_frame_bytes(&self) -> usize {
        let properties = amq_protocol::frame::serialized_len(gen_properties(&self.properties));
        properties.map_or(usize::MAX, |bytes| bytes as usize + HEADER_FRAME_OVERHEAD)
    }
}

/// A large body is sent alone, since the AMQP library copies all the bodies of a batch at once.
pub fn is_large(body: &[u8]) -> bool {
    body.len() > LARGE_BODY
}

fn extra_routing_keys(table: &FieldTable) -> Result<Vec<&str>, FieldError> {
    let mut keys = Vec::new();
    for (name, value) in
        ["CC", "BCC"].into_iter().filter_map(|name| Some((name, table.inner().get(name)?)))
    {
        let fault =
            || FieldError::new(format!("message.headers[{name:?}]"), "must be a list of strings");
        let AMQPValue::FieldArray(items) = value else { return Err(fault()) };
        for item in items.as_slice() {
            keys.push(
                item.as_long_string()
                    .and_then(|key| str::from_utf8(key.as_bytes()).ok())
                    .ok_or_else(fault)?,
            );
        }
    }
    Ok(keys)
}
