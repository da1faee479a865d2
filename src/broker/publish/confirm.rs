//! Publishes one batch on one channel, and finds what became of each message.

use std::collections::HashMap;

use futures::future::join_all;
use lapin::{
    BasicProperties, Confirmation, message::BasicReturnMessage, options::BasicPublishOptions,
};

use crate::broker::{
    connection::{
        pool::{BorrowedChannel, PooledChannel},
        size_limit,
    },
    errors,
    message::outgoing::Outgoing,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sent {
    Confirmed,
    Unroutable,
    Refused(String),
    /// The broker never saw it.
    NotSent(String),
    Unknown(String),
}

/// The channel must carry nothing else meanwhile. If the broker closes it, the messages that it
/// had not confirmed are unknown, unless `alike`: then what it refused of one, it refused of all.
///
/// A body over the broker's limit closes the channel too. So each body that is larger than all that
/// the broker has taken waits for the confirms before it, and is the first of a new run. If it is
/// refused, the broker has seen none of that run, and the rest go on another channel.
pub async fn send(
    channel: &PooledChannel<'_>,
    batch: &[&Outgoing],
    mandatory: bool,
    alike: bool,
) -> Vec<Sent> {
    let sizes = channel.sizes();
    let mut results = Vec::with_capacity(batch.len());
    let mut replacement: Option<BorrowedChannel> = None;
    while let [first, rest @ ..] = &batch[results.len()..] {
        if let Some(why) = sizes.objection(first.body.len()) {
            results.push(Sent::Refused(why));
            continue;
        }
        let current = replacement.as_ref().map_or(channel, |borrowed| &borrowed.channel);
        if !current.status().connected() && !results.is_empty() {
            match current.replacement().await {
                Ok(borrowed) => replacement = Some(borrowed),
                Err(why) => {
                    results.resize(batch.len(), Sent::NotSent(format!("it was not sent: {why}")));
                }
            }
            continue;
        }
        let bound = sizes.fits().max(first.body.len());
        let followers = rest.iter().take_while(|next| next.body.len() <= bound).count();
        let run = &batch[results.len()..][..=followers];
        results.extend(send_run(current, run, mandatory, alike).await);
    }
    if let Some(borrowed) = replacement {
        borrowed.give_back();
    }
    results
}

/// If the first message is too large, it returns only that one's result.
async fn send_run(
    channel: &PooledChannel<'_>,
    batch: &[&Outgoing],
    mandatory: bool,
    alike: bool,
) -> Vec<Sent> {
    let options = BasicPublishOptions { mandatory, immediate: false };
    let sends = batch.iter().map(|Outgoing { exchange, routing_key, properties, body }| {
        channel.basic_publish(
            exchange.clone(),
            routing_key.clone(),
            options,
            body,
            properties.clone(),
        )
    });
    let mut confirmations = Vec::with_capacity(batch.len());
    for sent in join_all(sends).await {
        confirmations.push(async { sent?.await }.await);
    }

    let errors = confirmations.iter().filter_map(|confirmation| confirmation.as_ref().err());
    let error = errors.min_by_key(|error| errors::reply(error).is_none());
    let (sizes, first_bytes) = (channel.sizes(), batch[0].body.len());
    if let Some(limit) = error.and_then(|error| sizes.learn(error))
        && first_bytes > limit
    {
        return vec![Sent::Refused(size_limit::too_large(first_bytes, limit))];
    }
    if confirmations[0].is_ok() {
        sizes.accepted(first_bytes);
    }
    let failure = error.map(|error| {
        let refused = match errors::reply(error) {
            Some((errors::ACCESS_REFUSED | errors::NOT_FOUND, _)) => true,
            Some((errors::PRECONDITION_FAILED, text)) => {
                batch.len() == 1 || text.contains("user_id")
            }
            _ => false,
        };
        match refused && alike && confirmations.iter().all(Result::is_err) {
            true => Sent::Refused(errors::cause(error)),
            false => Sent::Unknown(format!("no confirm came: {}", errors::cause(error))),
        }
    });
    let mut returns = Vec::new();
    let results = confirmations.into_iter().map(|confirmation| match confirmation {
        Ok(Confirmation::Ack(returned)) => {
            returns.extend(returned);
            Sent::Confirmed
        }
        Ok(Confirmation::Nack(returned)) => {
            returns.extend(returned);
            Sent::Refused("the broker declined it, as it does when a queue is full".to_owned())
        }
        _ => failure.clone().unwrap_or(Sent::Unknown("no confirm came".to_owned())),
    });
    let mut results: Vec<_> = results.collect();
    if let Some(failure) = failure.filter(|_| mandatory) {
        // A return may have been waiting for a confirm that never came, so none can be trusted.
        results
            .iter_mut()
            .filter(|result| **result == Sent::Confirmed)
            .for_each(|result| *result = failure.clone());
    }
    mark_unroutable(batch, &returns, &mut results);
    results
}

/// lapin gives a returned message to whichever confirm comes next, so returns are pooled and matched
/// by what they hold. Messages that are the same in every way are routed the same.
fn mark_unroutable(batch: &[&Outgoing], returns: &[BasicReturnMessage], results: &mut [Sent]) {
    if returns.is_empty() {
        return;
    }
    let mut twins = HashMap::<_, (Vec<usize>, usize)>::new();
    for (index, sent) in batch.iter().enumerate() {
        let identity = identity(
            sent.exchange.as_str(),
            sent.routing_key.as_str(),
            &sent.properties,
            &sent.body,
        );
        twins.entry(identity).or_default().0.push(index);
    }
    for returned in returns {
        let identity = identity(
            returned.exchange.as_str(),
            returned.routing_key.as_str(),
            &returned.properties,
            &returned.data,
        );
        match twins.get_mut(&identity) {
            Some((_, times_returned)) => *times_returned += 1,
            None => {
                return results.fill(Sent::Unknown(
                    "the broker returned a message that matches none sent".to_owned(),
                ));
            }
        }
    }
    for (indexes, times_returned) in twins.into_values().filter(|(_, times)| *times > 0) {
        let result = match times_returned == indexes.len() {
            true => Sent::Unroutable,
            false => {
                Sent::Unknown("the broker returned some of several identical messages".to_owned())
            }
        };
        indexes.into_iter().for_each(|index| results[index] = result.clone());
    }
}

fn identity<'a>(
    exchange: &'a str,
    key: &'a str,
    properties: &'a BasicProperties,
    body: &'a [u8],
) -> impl std::hash::Hash + Eq + use<'a> {
    // The broker may strip the first from what it returns, and its interceptors set the others.
    const CHANGED: [&str; 3] = ["BCC", "timestamp_in_ms", "x-routed-by"];
    let headers = properties
        .headers()
        .iter()
        .flat_map(|table| table.inner())
        .filter(|(name, _)| !CHANGED.contains(&name.as_str()));
    let headers: Vec<_> =
        headers.map(|(name, value)| (name.as_str(), format!("{value:?}"))).collect();
    (exchange, key, properties.message_id().as_ref().map(|id| id.as_str()), headers, body)
}
