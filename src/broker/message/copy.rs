//! The copy of a message that goes to a retry queue or becomes a dead letter.

use lapin::{
    BasicProperties,
    types::{AMQPValue, FieldTable, ShortString, generation::gen_value},
};

use crate::{
    broker::{
        message::{
            deaths,
            headers::{self, Headers, text_value},
            outgoing::{DIRECT_REPLY_TO, Outgoing},
            received::Received,
        },
        topology::{destinations::Target, names},
    },
    clock,
    lease::{DeadLetterMode, DeadReason, Destination, Republish},
};

/// Room for the headers that the broker adds when it delivers a message or dead-letters it.
const BROKER_HEADERS_BYTES: usize = 768;
/// How often a retry queue's dead-lettering writes the queue's name into the headers.
const NAME_MENTIONS: usize = 6;

/// What a copy depends on, beyond its message.
pub struct Copier<'a> {
    pub queue: &'a str,
    pub dead_letter: &'a DeadLetterMode,
    pub frame_max: usize,
    /// The broker user that publishes it, if that is known.
    pub user: Option<&'a str>,
}

impl<'a> Copier<'a> {
    pub fn target(&self, original: &Received, plan: &Republish) -> Target<'a> {
        match (plan.to, self.dead_letter) {
            (Destination::Retry(delay), _) if delay.is_zero() => Target::Source,
            (Destination::Retry(delay), _) => Target::Retry(delay),
            (_, DeadLetterMode::Exchange(name)) => Target::DeadLetterExchange(name),
            (_, DeadLetterMode::Broker) if self.can_be_rejected(original, plan) => {
                Target::Rejection
            }
            _ => Target::DeadLetterQueue,
        }
    }

    /// An escaped routing key is not the one that the dead-letter exchange's bindings expect.
    fn can_be_rejected(&self, original: &Received, plan: &Republish) -> bool {
        let escaped = headers::text(&original.headers, headers::ESCAPED).unwrap_or_default();
        !escaped.contains("routing_key") && self.copy(original, plan, Target::Rejection).is_some()
    }

    /// `None` if a retry would not fit a header frame. A dead letter is made to fit.
    pub fn copy(&self, original: &Received, plan: &Republish, target: Target) -> Option<Outgoing> {
        let (mut properties, mut headers) = carry_over(original);
        let mut set = |name: &str, value| headers.insert(name.into(), value);
        let failure =
            text_value(plan.failure.as_deref().unwrap_or(&original.delivery.last_failure));
        let attempts = AMQPValue::LongLongInt(plan.failures.into());
        let body = original.message().body.clone();
        let (exchange, routing_key) = match target.is_exchange() {
            true => (target.name(self.queue).into(), original.delivery.routing_key.as_str().into()),
            false => ("".into(), target.name(self.queue).into()),
        };
        match plan.to {
            Destination::Dead(reason) if target != Target::Rejection => {
                set(headers::REASON, text_value(reason.name()));
                set(headers::DEAD_QUEUE, text_value(self.queue));
                set(headers::DEAD_ATTEMPTS, attempts);
                set(headers::DEAD_FAILURE, failure);
                set(headers::DEAD_AT, AMQPValue::Timestamp(clock::since_1970().as_secs()));
                headers.remove(headers::ALTERED);
                let copy = Outgoing { exchange, routing_key, properties, body };
                let no_room = reason == DeadReason::Unreadable && original.altered.is_none();
                Some(self.made_to_fit(copy, headers, original.altered.clone(), no_room))
            }
            _ => {
                set(headers::QUEUE, text_value(self.queue));
                set(headers::ATTEMPTS, attempts);
                set(headers::LAST_FAILURE, failure);
                set(headers::SUSPECT, AMQPValue::Boolean(plan.suspect));
                if plan.isolated {
                    set(headers::ISOLATED, AMQPValue::Boolean(true));
                }
                set(headers::REDELIVERED, AMQPValue::Boolean(plan.redelivered));
                if let Some(timer) = original.timer.as_ref().filter(|timer| !timer.is_empty()) {
                    set(headers::TIMER, AMQPValue::ByteArray(timer.clone().into()));
                }
                // The broker dead-letters under these keys too, and a fanout exchange ignores them.
                if let Some(keys @ AMQPValue::FieldArray(_)) = original.headers.get("CC")
                    && target == Target::Rejection
                {
                    set("CC", keys.clone());
                }
                if let Some(user) = self.user.filter(|_| !original.message().user_id.is_empty()) {
                    properties = properties.with_user_id(ShortString::truncated(user));
                }
                let properties = properties.with_headers(headers.into());
                let copy = Outgoing { exchange, routing_key, properties, body };
                let room = self
                    .frame_max
                    .saturating_sub(BROKER_HEADERS_BYTES + NAME_MENTIONS * self.queue.len());
                (copy.header_frame_bytes() <= room).then_some(copy)
            }
        }
    }

    /// Leaves out the largest headers until it fits, and says so in a header.
    fn made_to_fit(
        &self,
        mut copy: Outgoing,
        mut headers: Headers,
        altered: Option<String>,
        no_room: bool,
    ) -> Outgoing {
        let size = |name: &ShortString, value: &AMQPValue| {
            1 + name.len()
                + amq_protocol::frame::serialized_len(gen_value(value)).unwrap_or(0) as usize
        };
        let mut sizes: Vec<_> =
            headers.iter().map(|(name, value)| (size(name, value), name.clone())).collect();
        sizes.sort();
        let mut total =
            copy.header_frame_bytes() + sizes.iter().map(|(size, _)| size).sum::<usize>();
        let mut removed = Vec::new();
        while total + BROKER_HEADERS_BYTES > self.frame_max
            && let Some((size, name)) = sizes.pop()
        {
            total -= size;
            headers.remove(&name);
            removed.push(String::from(name));
        }
        let mut notes = Vec::from_iter(altered);
        notes.extend(
            (!removed.is_empty()).then(|| names::fit(&headers::describe_removal(&removed), "")),
        );
        if notes.is_empty() && no_room {
            notes.push(
                "nothing was altered, but the headers leave no room in frame_max for a retry"
                    .to_owned(),
            );
        }
        if !notes.is_empty() {
            headers.insert(headers::ALTERED.into(), text_value(&notes.join("; ")));
        }
        copy.properties = copy.properties.with_headers(headers.into());
        copy
    }
}

/// The message as its publisher sent it, with no trace of the gateway's copies.
pub fn as_published(original: &Received) -> Outgoing {
    let (mut properties, message) = (unchanging(&original.properties), original.message());
    let given = |text: &str| (!text.is_empty()).then(|| ShortString::truncated(text));
    if let Some(user) = given(&message.user_id) {
        properties = properties.with_user_id(user);
    }
    if let Some(reply_to) = given(&message.reply_to) {
        properties = properties.with_reply_to(reply_to);
    }
    if let Some(expiration) = original.expiration.clone() {
        properties = properties.with_expiration(expiration);
    }
    if !original.headers.is_empty() {
        properties = properties.with_headers(original.headers.clone().into());
    }
    Outgoing {
        exchange: ShortString::truncated(&original.delivery.exchange),
        routing_key: ShortString::truncated(&original.delivery.routing_key),
        properties,
        body: message.body.clone(),
    }
}

/// The properties that every copy has as they are.
fn unchanging(from: &BasicProperties) -> BasicProperties {
    let mut properties = BasicProperties::default();
    macro_rules! carry {
        ($($get:ident => $set:ident),*) => {$(
            if let Some(value) = from.$get() {
                properties = properties.$set(value.to_owned());
            }
        )*};
    }
    carry!(
        content_type => with_content_type, content_encoding => with_content_encoding,
        delivery_mode => with_delivery_mode, priority => with_priority,
        correlation_id => with_correlation_id, message_id => with_message_id,
        timestamp => with_timestamp, kind => with_type, app_id => with_app_id,
        cluster_id => with_cluster_id
    );
    properties
}

/// The original's properties and headers, with those that the broker would act on set aside.
pub fn carry_over(original: &Received) -> (BasicProperties, Headers) {
    let (from, message) = (&original.properties, original.message());
    let mut properties = unchanging(from);
    let mut headers = original.headers.clone();
    headers.retain(|name, _| !headers::COUNTERS.contains(&name.as_str()));
    let acted_on = |name: &str| name == "CC" || name == "BCC" || deaths::is_record(name);
    let kept: Headers = headers.extract_if(.., |name, _| acted_on(name.as_str())).collect();
    let mut set = |name: &str, value| drop(headers.insert(name.into(), value));
    set(headers::VERSION, AMQPValue::LongLongInt(headers::FORMAT_VERSION));
    set(headers::EXCHANGE, text_value(&original.delivery.exchange));
    set(headers::ROUTING_KEY, text_value(&original.delivery.routing_key));
    if !kept.is_empty() {
        set(headers::KEPT, AMQPValue::FieldTable(FieldTable::from(kept)));
    }
    if !message.user_id.is_empty() {
        set(headers::USER_ID, text_value(&message.user_id));
    }
    if let Some(expiration) = &original.expiration {
        set(headers::EXPIRATION, text_value(expiration.as_str()));
    }
    if message.reply_to.starts_with(DIRECT_REPLY_TO) {
        set(headers::REPLY_TO, text_value(&message.reply_to));
    } else if let Some(reply_to) = from.reply_to() {
        properties = properties.with_reply_to(reply_to.clone());
    }
    (properties, headers)
}
