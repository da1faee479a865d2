//! The reader's end of a link to another replica.

use std::{collections::VecDeque, io, ops::Range, sync::Arc};

use tokio::{sync::mpsc, time::timeout};

use super::{Calls, End, answer, session_side::CALL_INTERVAL};
use crate::{
    broker::held::Form,
    cluster::{
        LinkCall,
        order::wire::{Arrival, EventKind, LinkEvent, decode_request, encode_event},
    },
    gateway::{Event, Gateway, Message, order::reader::ReaderHandle},
    lease::order::{self, LinkId},
};

/// A session that has missed this many calls is gone.
const MISSED_CALLS: u32 = 4;
const BYTES_PER_CALL: u64 = 256 << 10;
/// What an event takes, apart from a message's delivery.
const EVENT_BYTES: u64 = 128;

/// Says whether this replica reads the queue, and has opened the link.
pub(super) fn open(gateway: &Arc<Gateway>, queue: &str, link: LinkId, replica: u64) -> bool {
    let (sender, events) = mpsc::unbounded_channel();
    let report = Arc::new(move |events| drop(sender.send(events)));
    let Some(reader) = gateway.readers.get(queue).filter(|it| it.attach(link, report)) else {
        return false;
    };
    let (end, calls) = End::new(gateway.clone(), link, replica);
    gateway.lifecycle.tasks.spawn(async move {
        let _attached = reader.detach_on_drop(link);
        tokio::select! {
            () = receive(&end, calls, &reader) => {}
            _ = send(&end, events) => {}
        }
    });
    true
}

async fn receive(end: &End, mut calls: Calls, reader: &ReaderHandle) {
    while let Ok(Some((call, from))) = timeout(CALL_INTERVAL * MISSED_CALLS, calls.recv()).await {
        answer(&end.gateway, from, true);
        for request in call.requests {
            let Some(request) = decode_request(request) else { return };
            reader.send(order::Event::Request(end.link, request));
        }
        if call.closes {
            return;
        }
    }
}

enum Unsent {
    Event(Event),
    /// What is left of a message that takes several calls.
    Rest(Message, Range<u64>),
}

/// Ends when the reader has no more to say, or the session takes no more.
async fn send(end: &End, mut events: mpsc::UnboundedReceiver<Vec<Event>>) -> io::Result<()> {
    let mut unsent = VecDeque::new();
    loop {
        if unsent.is_empty() {
            let Some(first) = events.recv().await else { return Ok(()) };
            unsent.extend(first.into_iter().map(Unsent::Event));
        }
        unsent.extend(std::iter::from_fn(|| events.try_recv().ok()).flatten().map(Unsent::Event));
        let bytes = expected_bytes(&unsent);
        let _turn = end.gateway.readers.relays.bytes_in_flight.acquire_many(bytes as u32).await;
        if !end.call(next_call(&mut unsent).await?).await {
            return Ok(());
        }
    }
}

fn expected_bytes(unsent: &VecDeque<Unsent>) -> u64 {
    let sizes = unsent.iter().map(|one| match one {
        Unsent::Event(Event::Arrived { meta, .. }) => meta.wire_bytes + EVENT_BYTES,
        Unsent::Event(_) => EVENT_BYTES,
        Unsent::Rest(_, rest) => rest.end - rest.start,
    });
    sizes.take((BYTES_PER_CALL / EVENT_BYTES) as usize).sum::<u64>().min(BYTES_PER_CALL)
}

async fn next_call(unsent: &mut VecDeque<Unsent>) -> io::Result<LinkCall> {
    let (mut call, mut room) = (LinkCall::default(), BYTES_PER_CALL);
    while room > 0
        && let Some(next) = unsent.pop_front()
    {
        let mut read = async |message: Message, all: Range<u64>| {
            let part = all.start..all.end.min(all.start + room);
            room -= part.end - part.start;
            if part.end < all.end {
                unsent.push_front(Unsent::Rest(message.clone(), part.end..all.end));
            }
            match message.form {
                Form::InMemory(_) => message.read_encoded(part),
                _ => tokio::task::spawn_blocking(move || message.read_encoded(part)).await?,
            }
        };
        let kind = match next {
            Unsent::Event(Event::Arrived { tag, consumer, meta, message }) => {
                let delivery_bytes = message.encoded_bytes();
                let arrival = Arrival {
                    tag,
                    consumer,
                    message_id: message.message_id().to_owned(),
                    dedup_key: message.dedup_key().to_owned(),
                    delivery_bytes,
                    delivery: read(message, 0..delivery_bytes).await?,
                    ..Arrival::default()
                };
                Some(EventKind::Arrived(arrival.with_meta(meta)))
            }
            Unsent::Event(event) => encode_event(event),
            Unsent::Rest(message, rest) => Some(EventKind::More(read(message, rest).await?)),
        };
        room = room.saturating_sub(EVENT_BYTES);
        call.events.push(LinkEvent { kind });
    }
    Ok(call)
}
