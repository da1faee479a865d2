//! Tries each thing that serving asks of the store, under names that no queue or vhost can have.

use std::time::Duration;

use crate::{
    cluster::{Heartbeat, Leave, Member, SendToReplica, order::FindReader},
    config::Config,
    lease::{Fingerprint, RecordAction, RecordOp, RecordReply, Scope},
    store::{ForgetFences, Store, StoreError, UpdateRecords},
};

/// Each has records in four slots, which is enough to reach every shard of a large cluster.
const QUEUES: u32 = 128;
const KEYS_PER_QUEUE: u8 = 8;
/// Whatever an interrupted trial leaves is gone after this.
const CLAIM: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(super) enum TrialError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("Redis did not keep a record (the reply was {0:?})")]
    RecordLost(RecordReply),
    #[error("Redis did not pass on a published message")]
    MessageLost,
}

/// Nothing that it writes stays.
pub(super) async fn open_and_try(config: &Config) -> Result<Store, TrialError> {
    let replica = rand::random();
    let (store, mut inbox) = Store::open(config, replica).await;
    store.health().borrow().clone()?;
    let vhost = &format!("\0trial {replica}");
    for queue in 0..QUEUES {
        try_records(&store, &Scope::new(vhost, &queue.to_string())).await?;
    }
    store.run(FindReader(&Scope::new(vhost, "ordered"))).await?;
    let member = &Member { id: replica, name: "trial".to_owned() };
    store.run(Heartbeat { vhost, member }).await?;
    store.run(Leave { vhost, member }).await?;
    store.run(SendToReplica { replica, message: b"trial" }).await?;
    let received = tokio::time::timeout(config.timers.store, inbox.recv()).await.ok().flatten();
    received.map(|_| store).ok_or(TrialError::MessageLost)
}

async fn try_records(store: &Store, scope: &Scope) -> Result<(), TrialError> {
    let claim = RecordAction::Claim { ttl: CLAIM, length: CLAIM, hold: CLAIM, pin: false };
    let ack = RecordAction::Ack { window: Duration::from_millis(1) };
    let op = |key, action| {
        let fingerprint = Fingerprint { key: [key; 12], body: 0 };
        RecordOp::new(fingerprint, 1, action)
    };
    let keys = 0..KEYS_PER_QUEUE;
    let claims: Vec<_> = keys.clone().map(|key| op(key, claim)).collect();
    let endings: Vec<_> =
        keys.map(|key| op(key, if key == 0 { RecordAction::Release } else { ack })).collect();
    for ops in [&claims, &endings] {
        let replies = store.run(UpdateRecords { scope, ops }).await?;
        let is_right = |reply: &_| matches!(reply, RecordReply::Ok | RecordReply::Granted { .. });
        if let Some(wrong) = replies.into_iter().find(|reply| !is_right(reply)) {
            return Err(TrialError::RecordLost(wrong));
        }
    }
    Ok(store.run(ForgetFences(scope)).await?)
}
