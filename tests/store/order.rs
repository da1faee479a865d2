//! What ordered queues keep in the store: a late ack's record, and what a reader saves.

use ackgate::{
    cluster::order::{FindReader, ReaderId, SaveProgress, TakeOver},
    lease::{
        Destination, RecordAction,
        RecordReply::*,
        Republish, identity,
        order::{Progress, Save, SaveResult},
    },
    proto::{AmqpMessage, Delivery},
};
use redis::Commands;

use crate::{HOUR, NACK, Records, claim, on_both_stores, op, redis_url};

on_both_stores!(a_late_ack_leaves_another_claim_standing, the_next_reader_loads_what_was_saved);

const ACK_IN_ORDER: RecordAction = RecordAction::AckInOrder { window: HOUR };

async fn a_late_ack_leaves_another_claim_standing(records: Records) {
    let steps = [(2, claim(HOUR)), (1, ACK_IN_ORDER), (3, claim(HOUR)), (2, claim(HOUR))];
    let ending = [(1, ACK_IN_ORDER), (2, NACK), (3, claim(HOUR))];
    let ops = steps.into_iter().chain(ending).map(|(token, action)| op(0, token, action));

    let replies = records.apply(&ops.collect::<Vec<_>>()).await;

    let done = |mine| Done { mine, same_body: true };
    assert_eq!(replies, [Ok, Late, Busy, Ok, done(true), done(false), done(false)]);
}

fn retry(delay: std::time::Duration) -> Progress {
    let (to, failure) = (Destination::Retry(delay), Some("no".to_owned()));
    let (redelivered, suspect, isolated) = (true, false, false);
    Progress::Republish(Republish { to, failures: 2, failure, redelivered, suspect, isolated })
}

async fn take_over(records: &Records, term: u64) -> Vec<(u64, Progress)> {
    let (scope, reader) = (&records.scope, ReaderId { replica: 0xAB, term });
    let mut loaded = records.store.run(TakeOver { scope, reader, look_ahead: 10 }).await.unwrap();
    loaded.messages.sort_by_key(|(identity, _)| *identity);
    loaded.messages
}

async fn save(records: &Records, term: u64, changes: Vec<(u64, Option<Progress>)>) -> SaveResult {
    let (scope, reader) = (&records.scope, ReaderId { replica: 0xAB, term });
    records
        .store
        .run(SaveProgress {
            scope,
            reader,
            save: Save { window: 10, failed_takeovers: 3, changes },
        })
        .await
        .unwrap()
}

async fn the_next_reader_loads_what_was_saved(records: Records) {
    assert_eq!(take_over(&records, 1).await, []);
    let saved = [(1, retry(HOUR)), (2, Progress::Discarded), (3, Progress::Rejected)];
    save(&records, 1, saved.map(|(identity, progress)| (identity, Some(progress))).into()).await;
    assert_eq!(save(&records, 1, vec![(3, None)]).await, SaveResult::Saved);
    crate::pause().await;

    let loaded = take_over(&records, 2).await;

    let [(1, Progress::Republish(plan)), (2, Progress::Discarded)] = &loaded[..] else {
        panic!("{loaded:?}")
    };
    assert!(matches!(plan.to, Destination::Retry(left) if HOUR / 2 < left && left < HOUR));
    assert_eq!((plan.failures, plan.failure.as_deref()), (2, Some("no")));
}

#[tokio::test]
async fn a_reader_that_was_replaced_saves_nothing() {
    let records = Records::in_redis().await;
    assert_eq!(save(&records, 1, Vec::new()).await, SaveResult::Forgotten);
    take_over(&records, 2).await;

    let result = save(&records, 1, vec![(1, Some(Progress::Discarded))]).await;

    assert_eq!((result, take_over(&records, 3).await), (SaveResult::Replaced, Vec::new()));
    assert_eq!(records.store.run(FindReader(&records.scope)).await.unwrap(), Some(0xAB));
}

#[tokio::test]
async fn the_stored_format() {
    let records = Records::in_redis().await;
    let mut redis = redis::Client::open(redis_url()).unwrap().get_connection().unwrap();
    let message = Some(AmqpMessage { body: "body".into(), ..AmqpMessage::default() });
    let (order_key, dedup_key) = ("a".to_owned(), "a0".to_owned());
    let identity = identity(&Delivery { order_key, dedup_key, message, ..Delivery::default() });

    save(&records, 1, vec![(identity, Some(retry(HOUR)))]).await;

    let name =
        format!("{}:{{{}}}:v1:order", records.namespace, hex::encode(&records.scope.id[..16]));
    let mut field = |field: &str| redis.hget::<_, _, Vec<u8>>(&name, field).unwrap();
    assert_eq!(field("reader"), b"00000000000000ab 0000000000000001");
    assert_eq!(field("window"), b"10");
    assert_eq!(field("failed"), b"3");
    let saved = field(&blake3::hash(b"a\0a0\0body").to_hex()[..16]);
    assert_eq!(hex::encode(&saved[6..]), "0a0d1080dddb01180222026e6f2801");
}
