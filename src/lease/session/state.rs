//! Why a session hands nothing out. Where several reasons apply, the first in this file is given.

use super::{
    clients::Clients,
    context::Context,
    isolation::Isolation,
    leases::Leases,
    prefetch::Channel,
    stream::{NOTICE_DELAY, Stream},
};
use crate::proto::StreamState;

pub(super) fn of<'a, M: Clone>(
    clients: &Clients,
    leases: &'a Leases<M>,
    isolation: &Isolation,
    channel: &'a Channel,
    cx: &'a Context<M>,
) -> (StreamState, &'a str) {
    let (stream, now) = (clients.open_stream(), cx.now);
    let held_back_since =
        stream.and_then(|one| isolation.held_back_since(one.options.worker_id, now));
    let waits_for_memory = match &clients.stream {
        Some(_) => stream.and_then(Stream::memory_notice_due).is_some_and(|at| at <= now),
        None => !leases.table.waiting.missing.is_empty(),
    };
    // An ordered queue's reader cannot be found, or started, without the store.
    let store_is_the_cause = cx.policy.is_ordered() && leases.store.stall().is_some();
    let limits = cx.permits.as_ref().map(|permits| &permits.standing);
    if cx.is_draining() {
        (StreamState::Draining, "this gateway is stopping; open a new stream")
    } else if let Some(why) = channel.fault().filter(|_| !store_is_the_cause) {
        (StreamState::BrokerDown, why)
    } else if let Some(why) = leases.store.stall().or(limits.and_then(|it| it.outage.as_deref())) {
        (StreamState::StoreDown, why)
    } else if cx.queue_paused {
        (StreamState::Paused, "an operator has paused this queue")
    } else if stream.is_some_and(Stream::is_unresponsive) {
        // It comes before the breaker, which cannot probe until the client has acted on this.
        (StreamState::AwaitingClient, "leases keep expiring; send any request to resume")
    } else if limits.is_some_and(|it| it.breaker.is_open()) {
        let why = "the circuit breaker is open, since many messages failed in a row; one is tried \
                   after each breaker_pause";
        (StreamState::BreakerOpen, why)
    } else if held_back_since.is_some_and(|since| since + NOTICE_DELAY <= now) {
        (StreamState::Isolating, "a message that may be killing workers runs alone at this one")
    } else if let Some(why) = leases.table.blocked_reason() {
        (StreamState::Blocked, why)
    } else if let Some(stall) = &channel.stall {
        (stall.state, &stall.detail)
    } else if waits_for_memory {
        (StreamState::MemoryLimit, "the messages held have reached the gateway's memory_limit")
    } else {
        (StreamState::Flowing, "")
    }
}
