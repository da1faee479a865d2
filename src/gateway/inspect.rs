//! What an operator sees of this replica's sessions.

use std::{collections::BTreeMap, time::Duration};

use super::{Message, Queue};
use crate::{
    lease::{LeaseInfo, Session, Time},
    proto::StreamState,
};

/// A stream, or all the `Lease` calls for one queue.
pub struct SessionView {
    pub queue: String,
    /// For a stream that is still open.
    pub stream: Option<StreamView>,
    pub state: StreamState,
    pub detail: String,
    pub held: usize,
    pub detached: usize,
    /// By tenant, the messages that it has read ahead. Empty unless the queue can hold them back.
    pub held_back: BTreeMap<String, u64>,
    /// Oldest first.
    pub oldest: Vec<LeaseView>,
}

#[derive(Default)]
pub struct StreamView {
    pub client: String,
    pub prefetch: u32,
    pub paused: bool,
}

pub struct LeaseView {
    pub lease_id: String,
    pub client: String,
    pub message_id: String,
    pub dedup_key: String,
    pub attempt: u32,
    pub held_for: Duration,
    pub time_left: Duration,
    pub is_detached: bool,
}

pub(super) fn view(
    queue: &Queue,
    session: &Session<Message>,
    leases: usize,
    message: Option<&str>,
    now: Time,
) -> SessionView {
    let mut held: Vec<_> = session.leases(now).collect();
    held.sort_unstable_by_key(|lease| std::cmp::Reverse(lease.held_for));
    let wanted = held.iter().filter(|LeaseInfo { message: held, .. }| {
        message.is_none_or(|id| held.message_id() == id || held.dedup_key() == id)
    });
    let oldest = wanted.take(leases).map(|lease| LeaseView {
        lease_id: lease.id.encode(&queue.scope),
        client: lease.options.client.clone(),
        message_id: lease.message.message_id().to_owned(),
        dedup_key: lease.message.dedup_key().to_owned(),
        attempt: lease.message.attempt(),
        held_for: lease.held_for,
        time_left: lease.time_left,
        is_detached: lease.is_detached,
    });
    let mut held_back = BTreeMap::new();
    if queue.policy.holds_back() {
        for message in session.waiting() {
            *held_back.entry(message.fair_key().to_owned()).or_default() += 1;
        }
    }
    let (state, detail) = session.state();
    SessionView {
        queue: queue.name.clone(),
        stream: session.window().map(|(options, prefetch, paused)| StreamView {
            client: options.client.clone(),
            prefetch,
            paused,
        }),
        state,
        detail: detail.to_owned(),
        held: held.len(),
        detached: held.iter().filter(|lease| lease.is_detached).count(),
        held_back,
        oldest: oldest.collect(),
    }
}
