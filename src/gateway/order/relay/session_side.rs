//! The session's end of a link to another replica.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::timeout};

use super::{Calls, End, answer};
use crate::{
    broker::held::RelayedParts,
    cluster::{
        LinkCall,
        order::wire::{Arrival, EventKind, decode_event, encode_request},
    },
    gateway::{Event, Gateway, order::Report},
    lease::order::{LinkId, LinkRequest},
};

/// With nothing to ask, it still calls this often. So each side soon notices that the other is gone.
pub(super) const CALL_INTERVAL: Duration = Duration::from_secs(1);
const REQUESTS_PER_CALL: usize = 256;

pub(in crate::gateway::order) struct Relay {
    end: End,
    calls: Calls,
}

impl Relay {
    /// `None` unless that replica reads the queue.
    pub async fn open(
        gateway: &Arc<Gateway>,
        replica: u64,
        link: LinkId,
        queue: &str,
    ) -> Option<Self> {
        let (end, calls) = End::new(gateway.clone(), link, replica);
        let opened = end.call(LinkCall { opens: queue.to_owned(), ..LinkCall::default() }).await;
        opened.then_some(Self { end, calls })
    }

    pub async fn run(self, requests: mpsc::UnboundedReceiver<LinkRequest>, report: Report) {
        let Self { end, calls } = self;
        let last = tokio::select! {
            biased;
            last = receive(&end, calls, &report) => last,
            () = send(&end, requests) => Event::Moved,
        };
        report(vec![last]);
    }
}

/// Ends when the session has no more to ask, or the reader takes no more.
async fn send(end: &End, mut requests: mpsc::UnboundedReceiver<LinkRequest>) {
    let mut batch = Vec::new();
    loop {
        let taken = timeout(CALL_INTERVAL, requests.recv_many(&mut batch, REQUESTS_PER_CALL)).await;
        let mut call = LinkCall { closes: taken == Ok(0), ..LinkCall::default() };
        batch.drain(..).for_each(|request| encode_request(request, &mut call.requests));
        if !end.call(call).await || taken == Ok(0) {
            return;
        }
    }
}

/// Returns the link's last event.
async fn receive(end: &End, mut calls: Calls, report: &Report) -> Event {
    let mut arriving: Option<(Arrival, RelayedParts)> = None;
    while let Some((call, from)) = calls.recv().await {
        answer(&end.gateway, from, true);
        let mut events = Vec::with_capacity(call.events.len());
        for kind in call.events.into_iter().filter_map(|event| event.kind) {
            let part = match kind {
                EventKind::Arrived(mut arrival) => {
                    let (storage, part) = (
                        end.gateway.memory.messages.clone(),
                        std::mem::take(&mut arrival.delivery),
                    );
                    let parts = RelayedParts::new(storage, arrival.delivery_bytes);
                    arriving = Some((arrival, parts));
                    part
                }
                EventKind::More(part) => part,
                other => {
                    events.extend(decode_event(other));
                    continue;
                }
            };
            events.extend(arriving.take_if(|(_, parts)| parts.add(&part)).map(arrived));
        }
        let last = events.pop_if(|event| matches!(event, Event::Moved | Event::Lost(_)));
        report(events);
        if let Some(last) = last {
            return last;
        }
    }
    Event::Moved
}

fn arrived((arrival, parts): (Arrival, RelayedParts)) -> Event {
    let message = Arc::new(parts.finish(arrival.meta(), arrival.message_id, arrival.dedup_key));
    Event::Arrived { tag: arrival.tag, consumer: arrival.consumer, meta: message.meta, message }
}
