//! Finds how a queue that exists differs from what was asked for. AMQP does not show a queue's
//! arguments, but the broker refuses a declaration by naming the first that differs.

use std::collections::BTreeSet;

use lapin::types::{AMQPValue, FieldTable};

use super::{Declaration, Declarer, QUEUE_TYPE, durable};
use crate::{
    broker::{
        errors,
        message::{
            headers::{self, Headers},
            values,
        },
    },
    error::Error,
};

/// More than the broker compares.
const MAX_MISMATCHES: usize = 32;

/// The first property in which a declaration differed from what exists.
pub(in crate::broker) struct Mismatch<'a> {
    pub name: &'a str,
    current: Current<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Current<'a> {
    Value {
        text: &'a str,
        is_string: Option<bool>,
    },
    Absent,
    /// The broker cuts its text at 255 bytes, which a long name fills.
    CutOff,
}

impl<'a> Mismatch<'a> {
    pub fn of(error: &'a lapin::Error) -> Option<Self> {
        let (_, text) = errors::reply(error)?;
        let rest = text.strip_prefix("PRECONDITION_FAILED - inequivalent arg '")?;
        let (name, rest) = rest.split_once('\'')?;
        let current = rest.rsplit_once(" but current is ").and_then(|(_, current)| {
            if current == "none" {
                return Some(Current::Absent);
            }
            let quoted = current.strip_prefix("the value ").unwrap_or(current);
            let inner = quoted.strip_prefix('\'')?.strip_suffix('\'')?;
            Some(match inner.rsplit_once("' of type '") {
                Some((text, kind)) => Current::Value { text, is_string: Some(kind == "longstr") },
                None => Current::Value { text: inner, is_string: None },
            })
        });
        Some(Self { name, current: current.unwrap_or(Current::CutOff) })
    }

    pub(super) fn describe(&self, subject: &str, asked: Option<&str>) -> String {
        let name = self.name;
        let has = match self.current {
            Current::Value { text, .. } => format!("{name} '{text}'"),
            Current::Absent => format!("no {name}"),
            Current::CutOff => format!("another {name}"),
        };
        let asked = asked.map_or("none".to_owned(), |value| format!("'{value}'"));
        format!("{subject} has {has}, but {asked} was asked for")
    }

    /// The argument as the queue has it. Where the broker gave no type, `asked` is of its type.
    fn value(&self, asked: Option<&AMQPValue>) -> Option<AMQPValue> {
        let Current::Value { text, is_string } = self.current else { return None };
        if is_string.unwrap_or(matches!(asked, Some(AMQPValue::LongString(_)))) {
            return Some(headers::text_value(text));
        }
        let number = text.parse().map(AMQPValue::LongLongInt).ok();
        number.or_else(|| text.parse().map(AMQPValue::Boolean).ok())
    }
}

impl Declarer<'_> {
    /// Declares the queue again and again, each time taking over the value that the broker named.
    /// Returns the differences, and the queue's arguments as far as the broker showed them.
    pub(super) async fn compare_queue(&mut self) -> Result<(Vec<String>, Headers), Error> {
        let Declaration { queue, arguments: asked, type_is_implied, added, .. } = self.declaration;
        let subject = format!("queue '{queue}'");
        let (mut options, mut arguments) = (durable(), asked.inner().clone());
        let (mut differences, mut named) = (Vec::new(), BTreeSet::new());
        for _ in 0..MAX_MISMATCHES {
            let (channel, table) = (self.channel().await?, FieldTable::from(arguments.clone()));
            let Err(error) = channel.queue_declare(queue.as_str().into(), options, table).await
            else {
                break;
            };
            let Some(mut mismatch) = Mismatch::of(&error) else {
                if errors::code(&error).is_none() {
                    return Err(self.to_error(&error));
                }
                if asked.inner().len() > usize::from(*type_is_implied) + added.len() {
                    differences.push(not_compared(&subject, &error));
                }
                break;
            };
            let name = mismatch.name;
            if !named.insert(name.to_owned()) {
                break;
            }
            let mut wanted = asked.inner().get(name).map(show);
            let as_text = |text| Current::Value { text, is_string: Some(true) };
            match name {
                "durable" => {
                    (options.durable, wanted) = (false, Some("true".to_owned()));
                    mismatch.current = as_text("false");
                }
                "auto_delete" => {
                    (options.auto_delete, wanted) = (true, Some("false".to_owned()));
                    mismatch.current = as_text("true");
                }
                _ => {
                    let other_type = match wanted.as_deref() {
                        Some("quorum") => "classic",
                        _ => "quorum",
                    };
                    let value = match mismatch.current {
                        Current::CutOff if name == QUEUE_TYPE => {
                            Some(headers::text_value(other_type))
                        }
                        _ => mismatch.value(asked.inner().get(name)),
                    };
                    match value {
                        Some(value) => arguments.insert(name.into(), value),
                        None => arguments.remove(name),
                    };
                }
            }
            if name == QUEUE_TYPE {
                if mismatch.current == Current::Absent {
                    mismatch.current = as_text("classic");
                }
                // Any type that can be consumed will do for a caller who named none.
                let is = |kind| matches!(mismatch.current, Current::Value { text, .. } if Some(text) == kind);
                if is(wanted.as_deref()) || (*type_is_implied && !is(Some("stream"))) {
                    continue;
                }
            }
            if !added.contains(&name) {
                differences.push(mismatch.describe(&subject, wanted.as_deref()));
            }
        }
        Ok((differences, arguments))
    }
}

pub(super) fn not_compared(subject: &str, error: &lapin::Error) -> String {
    let why = match errors::code(error) {
        Some(errors::ACCESS_REFUSED) => {
            "comparing needs the configure permission, which the gateway's user lacks".to_owned()
        }
        _ => format!("the broker did not compare it: {}", errors::cause(error)),
    };
    format!("{subject} may differ from what was asked for; {why}")
}

fn show(value: &AMQPValue) -> String {
    match value {
        AMQPValue::LongString(text) => text.to_string(),
        AMQPValue::Boolean(flag) => flag.to_string(),
        other => values::integer(other).map_or_else(|| format!("{other:?}"), |it| it.to_string()),
    }
}
