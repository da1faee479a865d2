//! `Publish`.

use std::sync::{Arc, atomic::Ordering};

use super::{
    access::Caller,
    schedule,
    validate::{batch_size, invalid},
};
use crate::{
    broker::{Outgoing, Sent},
    error::Error,
    gateway::{
        Gateway,
        timers::{self, Io, Item},
    },
    lease::{
        stored::Timer,
        timers::{Moved, schedule, with_versions},
    },
    proto::{PublishOutcome, PublishRequest, PublishResponse, PublishResult},
};

type Results = Vec<PublishResult>;

pub(super) async fn publish(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    PublishRequest { publications, allow_unroutable, ordered }: PublishRequest,
) -> Result<PublishResponse, Error> {
    batch_size("publications", publications.len())?;
    let (mut at_once, mut scheduled, mut places, mut bytes) =
        (Vec::new(), Vec::new(), Vec::new(), 0);
    for (index, publication) in publications.into_iter().enumerate() {
        let field = || format!("publications[{index}]");
        let is_scheduled = publication.delay.is_some() || publication.deliver_at.is_some();
        let due = if is_scheduled { schedule::due(&field(), &publication)? } else { None };
        let message = Outgoing::from_api(publication).map_err(|error| error.within(field()))?;
        caller.may_publish(&message)?;
        bytes += message.held_bytes();
        places.push(is_scheduled);
        match due {
            Some(_) if ordered => {
                return invalid(format!("{} is scheduled, so it cannot be ordered", field()));
            }
            Some(due) => {
                scheduled.push((schedule::timer(due, &message, allow_unroutable), message))
            }
            None => at_once.push(message),
        }
    }
    let _request = gateway.limits.requests.take(1)?;
    let _bytes = gateway.limits.publish_bytes.take(bytes)?;
    // An error means that nothing was sent, so all that can fail the call comes first.
    let io = Io(gateway.clone());
    if !scheduled.is_empty() {
        timers::prepare(gateway).await?;
        with_versions(&io, scheduled.iter_mut().map(|(timer, _)| timer).collect()).await?;
    }
    let mut published =
        publish_now(gateway, &at_once, !allow_unroutable, ordered).await?.into_iter();
    let mut scheduled = publish_later(io, scheduled).await.into_iter();
    let results = places.into_iter().filter_map(|is_scheduled| match is_scheduled {
        true => scheduled.next(),
        false => published.next(),
    });
    let results: Results = results.collect();
    for result in &results {
        gateway.metrics.published[result.outcome as usize].fetch_add(1, Ordering::Relaxed);
    }
    let all_confirmed = results.iter().all(|result| result.outcome() == PublishOutcome::Confirmed);
    Ok(PublishResponse { results, all_confirmed })
}

fn result(message_id: &str, (outcome, detail): (PublishOutcome, String)) -> PublishResult {
    PublishResult { message_id: message_id.to_owned(), outcome: outcome.into(), detail }
}

async fn publish_now(
    gateway: &Gateway,
    messages: &[Outgoing],
    mandatory: bool,
    ordered: bool,
) -> Result<Results, Error> {
    let sent = match ordered {
        _ if messages.is_empty() => Vec::new(),
        true => gateway.broker.publish_in_order(messages, mandatory).await?,
        false => gateway.broker.publish(messages, mandatory).await?,
    };
    let why_unsent = match sent.iter().all(|sent| *sent == Sent::Confirmed) {
        true => "the call ended before its turn came",
        false => "an earlier message was not confirmed",
    };
    let mut sent = sent.into_iter();
    let results = messages.iter().map(|message| {
        let outcome = match sent.next() {
            Some(Sent::Confirmed) => (PublishOutcome::Confirmed, String::new()),
            Some(Sent::Unroutable) => (PublishOutcome::Unroutable, message.unroutable()),
            Some(Sent::Refused(why) | Sent::NotSent(why)) => (PublishOutcome::Refused, why),
            Some(Sent::Unknown(why)) => (PublishOutcome::Unknown, why),
            None => (PublishOutcome::NotSent, why_unsent.to_owned()),
        };
        result(message.message_id(), outcome)
    });
    Ok(results.collect())
}

async fn publish_later(io: Io, messages: Vec<(Timer, Outgoing)>) -> Results {
    if messages.is_empty() {
        return Vec::new();
    }
    let ids: Vec<_> = messages.iter().map(|(_, message)| message.message_id().to_owned()).collect();
    let items = messages.into_iter().map(|(timer, message)| (timer, Item::New(message.into())));
    let sent =
        tokio::time::timeout(io.0.config.timers.publish, schedule(&io, items.collect())).await;
    let silence = |_| vec![Moved::Failed("no confirm came in time".to_owned()); ids.len()];
    let results = ids.iter().zip(sent.unwrap_or_else(silence)).map(|(id, moved)| match moved {
        Moved::Confirmed => result(id, (PublishOutcome::Confirmed, String::new())),
        Moved::Refused(why) => result(id, (PublishOutcome::Refused, why)),
        Moved::Failed(why) => result(id, (PublishOutcome::Unknown, why)),
    });
    results.collect()
}
