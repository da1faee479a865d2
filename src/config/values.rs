//! Parsers for single values. Each takes text too, since that is all a variable can hold, and its
//! error finishes a sentence that starts with the setting's name.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use bytesize::ByteSize;
use toml::Value;

type Parsed<T> = Result<T, String>;

pub(super) fn text(value: Value) -> Parsed<String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Ok(value.to_string()),
        other => {
            Err(format!("must be a single value, not {} {}", article(&other), other.type_str()))
        }
    }
}

fn article(value: &Value) -> &'static str {
    if value.is_array() { "an" } else { "a" }
}

pub(super) fn flag(value: Value) -> Parsed<bool> {
    choice([("true", true), ("false", false), ("1", true), ("0", false)])(value)
}

pub(super) fn choice<T, const N: usize>(
    options: [(&str, T); N],
) -> impl FnOnce(Value) -> Parsed<T> {
    move |value| {
        let text = text(value)?;
        let names = options.each_ref().map(|(name, _)| format!("{name:?}")).join(", ");
        let chosen = options.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        chosen.map(|(_, option)| option).ok_or(format!("must be one of {names}, not {text:?}"))
    }
}

pub(super) fn count(least: u32, most: u32) -> impl Fn(Value) -> Parsed<u32> {
    move |value| {
        let text = text(value)?;
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or(format!("must be a whole number from {least} to {most}, not {text:?}"))
    }
}

pub(super) fn duration(least: &str, most: &str) -> impl Fn(Value) -> Parsed<Duration> {
    move |value| {
        let text = text(value)?;
        let [least_time, time, most_time] =
            [least, &text.to_lowercase(), most].map(|text| humantime::parse_duration(text).ok());
        // The store and the names of retry queues count in milliseconds.
        let whole = time
            .filter(|_| least_time <= time && time <= most_time)
            .map(|time| time.as_millis() as u64);
        whole.map(Duration::from_millis).ok_or(format!(
            "must be a duration with a unit, such as \"30s\", from {least} to {most}, not {text:?}"
        ))
    }
}

pub(super) fn size(least: u64, most: u64) -> impl Fn(Value) -> Parsed<u64> {
    move |value| {
        let text = text(value)?;
        let bytes = text.parse::<ByteSize>().ok().map(|size| size.0);
        bytes.filter(|bytes| (least..=most).contains(bytes)).ok_or(format!(
            "must be a size, such as \"64MiB\", from {} to {}, not {text:?}",
            ByteSize(least),
            ByteSize(most)
        ))
    }
}

/// An array, or one text with commas in it.
pub(super) fn list<T>(item: impl Fn(Value) -> Parsed<T>) -> impl Fn(Value) -> Parsed<Vec<T>> {
    move |value| match value {
        Value::Array(items) => items.into_iter().map(&item).collect(),
        other => text(other)?.split(',').map(|part| item(part.into())).collect(),
    }
}

pub(super) fn address(value: Value) -> Parsed<SocketAddr> {
    let text = text(value)?;
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or(format!("must be a host and a port, such as \"127.0.0.1:50051\", not {text:?}"))
}

pub(super) fn namespace(value: Value) -> Parsed<String> {
    let text = text(value)?;
    // Braces would change which node of a Redis Cluster holds a key.
    let valid = (1..=64).contains(&text.len()) && !text.contains(['{', '}']);
    valid.then_some(text).ok_or("must be 1 to 64 bytes, with no braces".to_owned())
}

pub(super) fn log_level(value: Value) -> Parsed<tracing::Level> {
    use tracing::Level;
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    let [error, warn, info, debug, trace] = levels;
    choice([("error", error), ("warn", warn), ("info", info), ("debug", debug), ("trace", trace)])(
        value,
    )
}
