//! Links between a session and a reader at another replica. They pass through the store's channels,
//! so replicas need no address, certificate or token for each other.

mod reader_side;
mod session_side;

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Semaphore, mpsc};

pub(super) use self::session_side::Relay;
use crate::{
    cluster::{LinkCall, ReplyTo},
    gateway::Gateway,
    lease::order::LinkId,
};

/// Redis drops a subscriber that has 8 MiB unread for long, so this replica sends less at a time.
const BYTES_IN_FLIGHT: usize = 2 << 20;

pub(super) struct Relays {
    /// This replica's ends of links. The other end has one call outstanding, which bounds each.
    ends: DashMap<LinkId, mpsc::UnboundedSender<(LinkCall, ReplyTo)>>,
    bytes_in_flight: Semaphore,
}

impl Default for Relays {
    fn default() -> Self {
        Self { ends: DashMap::new(), bytes_in_flight: Semaphore::new(BYTES_IN_FLIGHT) }
    }
}

/// This replica's end of one link.
struct End {
    gateway: Arc<Gateway>,
    link: LinkId,
    other_replica: u64,
}

type Calls = mpsc::UnboundedReceiver<(LinkCall, ReplyTo)>;

impl End {
    fn new(gateway: Arc<Gateway>, link: LinkId, other_replica: u64) -> (Self, Calls) {
        let (sender, calls) = mpsc::unbounded_channel();
        gateway.readers.relays.ends.insert(link, sender);
        (Self { gateway, link, other_replica }, calls)
    }

    /// Says whether the other end took it.
    async fn call(&self, call: LinkCall) -> bool {
        let call = LinkCall { link: self.link, ..call };
        self.gateway.cluster.peers.call_link(self.other_replica, call).await
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.gateway.readers.relays.ends.remove(&self.link);
    }
}

fn answer(gateway: &Arc<Gateway>, to: ReplyTo, is_open: bool) {
    let gateway = gateway.clone();
    tokio::spawn(async move { gateway.cluster.peers.answer_link(to, is_open).await });
}

/// Takes a call from another replica.
pub fn receive_link_call(gateway: &Arc<Gateway>, call: LinkCall, from: ReplyTo) {
    if !call.opens.is_empty() {
        let opened = reader_side::open(gateway, &call.opens, call.link, from.replica);
        return answer(gateway, from, opened);
    }
    let end = gateway.readers.relays.ends.get(&call.link).map(|end| end.clone());
    if end.is_none_or(|end| end.send((call, from)).is_err()) {
        answer(gateway, from, false);
    }
}
