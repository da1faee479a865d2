//! What happens to messages, as log lines.

use super::Queue;
use crate::{
    broker::Received,
    lease::{Happening, Terms},
};

pub(super) fn record(queue: &Queue, what: Happening, message: &Received, terms: Option<&Terms>) {
    macro_rules! log {
        ($level:ident, $($rest:tt)+) => {
            tracing::$level!(
                queue = queue.name,
                message_id = message.message().message_id,
                attempt = message.delivery.attempt,
                client = terms.map_or("", |terms| &terms.client),
                $($rest)+
            )
        };
    }
    match what {
        Happening::Delivered { .. } => log!(debug, "handed out"),
        Happening::Acked { .. } => log!(debug, "acked"),
        Happening::Nacked(action) => log!(debug, action = action.as_str_name(), "nacked"),
        Happening::Duplicate => log!(debug, "dropped a duplicate"),
        Happening::Deferred => log!(debug, "deferred"),
        Happening::Retried(delay) => log!(info, ?delay, "will be retried"),
        Happening::Expired => log!(info, "the lease expired"),
        Happening::Abandoned => log!(info, "abandoned by a dropped stream"),
        Happening::DeadLettered(reason) => log!(warn, reason = reason.name(), "dead-lettered"),
    }
}
