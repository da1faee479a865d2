//! Scheduled messages: their times, and `CancelScheduled`.

use std::{sync::Arc, time::Duration};

use super::{
    access::Caller,
    validate::{at_most, batch_size, invalid},
};
use crate::{
    broker::{Outgoing, names::MAX_NAME_BYTES},
    clock,
    error::Error,
    gateway::{Gateway, timers::Io},
    lease::{
        Time,
        stored::{Scheduled, Timer, timer::Kind},
        timers::{Io as _, ScheduleAction, ScheduleOp, ScheduleReply, schedule_name},
    },
    proto::*,
};

const MAX_AHEAD: Duration = Duration::from_hours(366 * 24);

/// When it is due, as the time since 1970. `None` if it is not scheduled. `field` names it in errors.
pub(super) fn due(field: &str, publication: &Publication) -> Result<Option<Time>, Error> {
    match (publication.delay, publication.deliver_at) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => invalid(format!("{field} has both delay and deliver_at")),
        (delay, None) => {
            let delay = at_most(&format!("{field}.delay"), delay, MAX_AHEAD)?;
            Ok(delay.map(|delay| clock::since_1970() + delay))
        }
        (None, Some(prost_types::Timestamp { seconds, nanos })) => {
            let (due, now) =
                (Duration::new(seconds.max(0) as u64, nanos.max(0) as u32), clock::since_1970());
            match due <= now + MAX_AHEAD {
                true => Ok(Some(due.max(now))),
                false => invalid(format!("{field}.deliver_at is more than 366 days ahead")),
            }
        }
    }
}

/// Its version is still to be set.
pub(super) fn timer(due: Time, message: &Outgoing, allow_unroutable: bool) -> Timer {
    let name = schedule_name(
        message.exchange.as_str(),
        message.routing_key.as_str(),
        message.message_id(),
    );
    Timer::new(due, Kind::Scheduled(Scheduled { name, version: 0, allow_unroutable }))
}

pub(super) async fn cancel(
    gateway: &Arc<Gateway>,
    caller: &Caller,
    CancelScheduledRequest { exchange, routing_key, message_ids }: CancelScheduledRequest,
) -> Result<CancelScheduledResponse, Error> {
    batch_size("message_ids", message_ids.len())?;
    let ids = message_ids.iter().map(|id| ("an entry of message_ids", id));
    for (field, text) in
        [("exchange", &exchange), ("routing_key", &routing_key)].into_iter().chain(ids)
    {
        if text.len() > MAX_NAME_BYTES || text.contains('\0') {
            return invalid(format!("{field} has a NUL, or more than {MAX_NAME_BYTES} bytes"));
        }
    }
    caller.may_send(&exchange, Some(&routing_key))?;
    let _permit = gateway.limits.requests.take(1)?;
    let ops = message_ids.iter().map(|id| schedule_name(&exchange, &routing_key, id));
    let ops = ops.map(|name| ScheduleOp { name, action: ScheduleAction::Cancel }).collect();
    let replies = Io(gateway.clone()).update_schedule(ops).await?;
    let results = message_ids.into_iter().zip(replies).map(|(message_id, reply)| {
        let ScheduleReply::Cancel(outcome) = reply else { unreachable!("each op is a cancel") };
        gateway.metrics.cancelled.inc_by((outcome == CancelOutcome::Cancelled).into());
        CancelResult { message_id, outcome: outcome.into() }
    });
    Ok(CancelScheduledResponse { results: results.collect() })
}
