//! Sends a session's batch to the store, and loads the checkpoints of its new claims.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;

use crate::{
    broker::held::Charge,
    error::Error,
    gateway::{Event, Gateway, Queue, timers},
    lease::{RecordOp, RecordReply},
    store::{LoadCheckpoint, UpdateRecords},
};

/// A checkpoint, which counts against `memory_limit` until its worker has been sent it.
struct Charged(Bytes, #[expect(dead_code)] Charge);

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) async fn update(
    gateway: Arc<Gateway>,
    queue: Arc<Queue>,
    ops: Vec<RecordOp>,
) -> Vec<Event> {
    let replies = gateway.store.run(UpdateRecords { scope: &queue.scope, ops: &ops }).await;
    let (mut loading, mut is_publishing) = (Vec::new(), false);
    for (op, reply) in ops.iter().zip(replies.iter().flatten()) {
        match reply {
            RecordReply::Granted { checkpoint_bytes: bytes @ 1.., .. } => {
                loading.push(load_checkpoint(&gateway, &queue, op, (*bytes).into()));
            }
            RecordReply::Publishing { .. } => is_publishing = true,
            _ => {}
        }
    }
    if is_publishing {
        timers::announce_follow_ups(&gateway, &queue.name).await;
    }
    let loaded: Vec<_> = join_all(loading).await.into_iter().flatten().collect();
    let loaded = (!loaded.is_empty()).then_some(Event::Checkpoints(loaded));
    loaded.into_iter().chain([Event::Stored(replies.map_err(Error::from))]).collect()
}

async fn load_checkpoint(
    gateway: &Gateway,
    queue: &Queue,
    op: &RecordOp,
    bytes: u64,
) -> Option<(u64, Bytes)> {
    // It is copied once, into its response.
    let budget = &gateway.memory.sessions;
    let charge = budget.try_charge(2 * bytes, budget.limit() / 8 * 7)?;
    let load = LoadCheckpoint { scope: &queue.scope, key: op.fingerprint.key };
    let checkpoint = gateway.store.run(load).await.ok()?;
    Some((op.token, Bytes::from_owner(Charged(checkpoint, charge))))
}
