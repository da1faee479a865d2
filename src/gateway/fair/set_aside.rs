//! Copies a dispatcher's messages to the aside queues, as many at a time as are waiting.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::join_all;
use tokio::sync::mpsc;

use super::Input;
use crate::{
    broker::held::HeldMessage,
    gateway::{Gateway, Queue, republisher::next_batch},
    lease::{
        Destination, RepublishResult,
        fair::{Event, Source},
        order::Position,
    },
    telemetry::{Count, LogLimit},
};

static FAILURE_LOG: LogLimit = LogLimit::new();

/// The message is gone once its dispatcher has stopped.
pub(super) type Move = (Source, Position, Weak<HeldMessage>);

pub(super) fn start(
    gateway: Arc<Gateway>,
    queue: Arc<Queue>,
    dispatcher: mpsc::UnboundedSender<Input>,
) -> mpsc::UnboundedSender<Move> {
    let (sender, mut receiver) = mpsc::unbounded_channel::<Move>();
    tokio::spawn(async move {
        let mut waiting = Vec::new();
        while receiver.recv_many(&mut waiting, usize::MAX).await > 0 {
            waiting.sort_by_key(|(to, position, _)| (*to, *position));
            let by_queue = waiting.chunk_by(|one, next| one.0 == next.0);
            join_all(by_queue.map(|moves| copy(&gateway, &queue, moves, &dispatcher))).await;
            waiting.clear();
        }
    });
    sender
}

async fn copy(
    gateway: &Gateway,
    queue: &Queue,
    mut moves: &[Move],
    dispatcher: &mpsc::UnboundedSender<Input>,
) {
    while let [(to, ..), ..] = moves {
        let sizes = moves.iter().map(|(.., it)| it.upgrade().map_or(0, |it| it.meta.wire_bytes));
        let (size, bytes) = next_batch(sizes);
        let (batch, rest) = moves.split_at(size);
        let _turn = gateway.memory.copies.enter(bytes).await;
        let (mut positions, mut copies, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for (_, position, message) in batch {
            let Some(message) = message.upgrade() else { return };
            match message.load().await {
                Ok(loaded) => {
                    positions.push(*position);
                    copies.push((loaded.meta.copy(Destination::Retry(Duration::ZERO)), loaded));
                }
                Err(error) => results.push((*position, RepublishResult::Failed(error.to_string()))),
            }
        }
        results.extend(
            positions.into_iter().zip(gateway.broker.set_aside(&queue.name, *to, &copies).await),
        );
        let meter = gateway.metrics.meter(&queue.name);
        for (_, result) in &results {
            match result {
                RepublishResult::Confirmed => meter.add(Count::SetAside),
                RepublishResult::Failed(cause) if FAILURE_LOG.allows(&queue.name) => {
                    let what = "cannot set a flood aside, so other tenants wait behind it";
                    tracing::warn!(queue = queue.name, cause, "{what}");
                }
                _ => {}
            }
        }
        let events =
            results.into_iter().map(|(position, result)| Event::SetAside { position, result });
        dispatcher.send(Input::Events(events.collect())).ok();
        moves = rest;
    }
}
