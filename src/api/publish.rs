//! `Publish`.

use std::sync::atomic::Ordering;

use super::{access::Caller, validate::batch_size};
use crate::{
    broker::{Outgoing, Sent},
    error::Error,
    gateway::Gateway,
    proto::{PublishOutcome, PublishRequest, PublishResponse, PublishResult},
};

pub(super) async fn publish(
    gateway: &Gateway,
    caller: &Caller,
    request: PublishRequest,
) -> Result<PublishResponse, Error> {
    batch_size("publications", request.publications.len())?;
    let messages = request.publications.into_iter().enumerate().map(|(index, publication)| {
        let message = Outgoing::from_api(publication)
            .map_err(|error| error.within(format!("publications[{index}]")))?;
        caller.may_publish(&message).map(|()| message)
    });
    let messages: Vec<_> = messages.collect::<Result<_, _>>()?;
    let _request = gateway.limits.requests.take(1)?;
    let _bytes =
        gateway.limits.publish_bytes.take(messages.iter().map(Outgoing::held_bytes).sum())?;
    let sent = match request.ordered {
        true => gateway.broker.publish_in_order(&messages, !request.allow_unroutable).await?,
        false => gateway.broker.publish(&messages, !request.allow_unroutable).await?,
    };
    let none_failed = sent.iter().all(|sent| *sent == Sent::Confirmed);
    let all_confirmed = none_failed && sent.len() == messages.len();
    let why_unsent = match none_failed {
        true => "the call ended before its turn came",
        false => "an earlier message was not confirmed",
    };
    let mut sent = sent.into_iter();
    let results = messages.iter().map(|message| {
        let (outcome, detail) = match sent.next() {
            Some(Sent::Confirmed) => (PublishOutcome::Confirmed, String::new()),
            Some(Sent::Unroutable) => (PublishOutcome::Unroutable, unroutable(message)),
            Some(Sent::Refused(why)) => (PublishOutcome::Refused, why),
            Some(Sent::Unknown(why)) => (PublishOutcome::Unknown, why),
            None => (PublishOutcome::NotSent, why_unsent.to_owned()),
        };
        gateway.metrics.published[outcome as usize].fetch_add(1, Ordering::Relaxed);
        PublishResult {
            message_id: message.message_id().to_owned(),
            outcome: outcome.into(),
            detail,
        }
    });
    Ok(PublishResponse { results: results.collect(), all_confirmed })
}

fn unroutable(Outgoing { exchange, routing_key, .. }: &Outgoing) -> String {
    match exchange.as_str() {
        "" => format!("there is no queue '{routing_key}'"),
        _ => format!("no queue is bound to exchange '{exchange}' for the key '{routing_key}'"),
    }
}
