//! What a message is de-duplicated and ordered by. Records are found by these keys, so they must not change.

use std::{borrow::Cow, collections::HashMap};

use percent_encoding::percent_encode_byte;
use serde_json::value::RawValue;

use super::id::{Fingerprint, KeyDigest, prefix};
use crate::proto::{AmqpMessage, Delivery, header_value::Kind};

/// Starts the key of bytes that are not text. Text that starts so is escaped too, so none clash.
const ESCAPED: &str = "%:";
/// A longer key is replaced by its digest.
const MAX_KEY_BYTES: usize = 512;
/// .NET starts UTF-8 text with it.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DedupKey {
    MessageId,
    Header(String),
    /// The steps of a JSON pointer into the body.
    Json(Vec<String>),
    Body,
    MessageIdAndBody,
    None,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderKey {
    Header(String),
    Json(Vec<String>),
    RoutingKey,
    CorrelationId,
    /// All of a queue's messages have one key.
    Queue,
    None,
}

/// A key as workers see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub String);

impl Key {
    /// `None` for empty text.
    fn new(text: String) -> Option<Self> {
        match text.len() {
            0 => None,
            1..=MAX_KEY_BYTES => Some(Self(text)),
            _ => Some(Self(hex_digest(&[text.as_bytes()]))),
        }
    }

    pub fn digest(&self) -> KeyDigest {
        prefix(blake3::hash(self.0.as_bytes()))
    }

    pub fn tenant(&self) -> u64 {
        u64::from_be_bytes(prefix(blake3::hash(self.0.as_bytes())))
    }

    pub fn fingerprint(&self, body: &[u8]) -> Fingerprint {
        Fingerprint { key: self.digest(), body: u64::from_be_bytes(prefix(blake3::hash(body))) }
    }
}

impl DedupKey {
    /// `id_is_escaped` tells a `message_id` that stands for other bytes from one that reads the same.
    pub fn of(&self, message: &AmqpMessage, id_is_escaped: bool) -> Option<Key> {
        let id = || match id_is_escaped {
            true => format!("{ESCAPED}{}", message.message_id),
            false => key_text(message.message_id.as_bytes()),
        };
        Key::new(match self {
            Self::None => return None,
            Self::MessageId => id(),
            Self::Header(name) => header_key(message.headers.get(name)?.kind.as_ref()?)?,
            Self::Json(steps) => json_key(&message.body, steps)?,
            Self::Body => hex_digest(&[&message.body]),
            Self::MessageIdAndBody if message.message_id.is_empty() => return None,
            Self::MessageIdAndBody => hex_digest(&[id().as_bytes(), &[0], &message.body]),
        })
    }
}

impl OrderKey {
    pub fn of(&self, queue: &str, delivery: &Delivery) -> Option<Key> {
        let message = delivery.message.as_ref()?;
        Key::new(match self {
            Self::None => return None,
            Self::Header(name) => header_key(message.headers.get(name)?.kind.as_ref()?)?,
            Self::Json(steps) => json_key(&message.body, steps)?,
            Self::RoutingKey => delivery.routing_key.clone(),
            Self::CorrelationId => message.correlation_id.clone(),
            Self::Queue => queue.to_owned(),
        })
    }
}

/// See [`MessageMeta::identity`](super::MessageMeta::identity). This is a stored format.
pub fn identity(delivery: &Delivery) -> u64 {
    let body = delivery.message.as_ref().map_or(&[][..], |message| &message.body);
    let mut hasher = blake3::Hasher::new();
    hasher.update(delivery.order_key.as_bytes()).update(&[0]);
    hasher.update(delivery.dedup_key.as_bytes()).update(&[0]).update(body);
    u64::from_be_bytes(prefix(hasher.finalize()))
}

/// Percent-escapes NUL, `%`, and whatever is not UTF-8. No two inputs give the same text.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('%', "%25").replace('\0', "%00"));
        text.extend(chunk.invalid().iter().copied().map(percent_encode_byte));
    }
    text
}

fn key_text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.starts_with(ESCAPED) && !text.contains('\0') => text.to_owned(),
        _ => format!("{ESCAPED}{}", escape(bytes)),
    }
}

fn hex_digest(parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().to_hex().to_string()
}

fn header_key(value: &Kind) -> Option<String> {
    match value {
        Kind::StringValue(text) | Kind::DecimalValue(text) => Some(key_text(text.as_bytes())),
        Kind::BytesValue(bytes) => Some(key_text(bytes)),
        Kind::IntValue(number) => Some(number.to_string()),
        Kind::TimestampValue(number) => Some(number.to_string()),
        Kind::DoubleValue(number) => Some(number.to_string()),
        Kind::BoolValue(_) | Kind::ListValue(_) | Kind::TableValue(_) => None,
    }
}

/// Walks raw values, so that a number keeps every digit.
fn json_key(body: &[u8], steps: &[String]) -> Option<String> {
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let mut value = serde_json::from_slice::<&RawValue>(body).ok()?.get();
    for step in steps {
        value = if value.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(value).ok()?;
            items.get(step.parse::<usize>().ok()?)?.get()
        } else {
            let fields: HashMap<Cow<str>, &RawValue> = serde_json::from_str(value).ok()?;
            fields.get(step.as_str())?.get()
        };
    }
    match value.as_bytes().first()? {
        b'"' => Some(key_text(serde_json::from_str::<String>(value).ok()?.as_bytes())),
        b'-' | b'0'..=b'9' => Some(value.to_owned()),
        _ => None,
    }
}
