//! What the in-process store gives up when it is full.

use ackgate::lease::{RecordAction, RecordReply};

use crate::{ACK, HOUR, MOMENT, NACK, Records, TAKE, claim, op, pause};

const LIMIT: u32 = 100;
const MANY: u32 = 5000;

async fn small_store() -> Records {
    Records::open(&[("LIMITS_LOCAL_RECORDS", &LIMIT.to_string())]).await
}

async fn on_each(
    records: &Records,
    keys: impl Iterator<Item = u32>,
    token: u64,
    action: RecordAction,
) -> Vec<RecordReply> {
    records.apply(&keys.map(|key| op(key, token, action)).collect::<Vec<_>>()).await
}

#[tokio::test]
async fn the_oldest_done_records_make_room() {
    let records = small_store().await;
    on_each(&records, 0..MANY, 1, TAKE).await;

    let replies = on_each(&records, 0..MANY, 2, RecordAction::Release).await;

    let (forgotten, kept) = replies.split_at((MANY - LIMIT) as usize);
    assert!(forgotten.iter().all(|reply| *reply == RecordReply::Ok));
    assert!(kept.iter().all(|reply| matches!(reply, RecordReply::Done { .. })));
}

#[tokio::test]
async fn a_key_that_is_done_again_is_not_forgotten_with_its_first_record() {
    let records = small_store().await;
    records.apply(&[op(1, 1, TAKE), op(0, 1, RecordAction::ClaimAndAck { window: MOMENT })]).await;
    pause().await;
    records.expect(&[(2, TAKE, RecordReply::Ok)]).await;

    on_each(&records, 2..=LIMIT, 1, TAKE).await;

    records.expect(&[(2, ACK, RecordReply::Done { mine: true, same_body: true })]).await;
}

#[tokio::test]
async fn expired_records_make_room_before_an_older_one_that_is_still_needed() {
    let records = small_store().await;
    records.expect(&[(1, TAKE, RecordReply::Ok)]).await;
    on_each(&records, 1..LIMIT, 1, RecordAction::ClaimAndAck { window: MOMENT }).await;
    pause().await;

    on_each(&records, LIMIT..LIMIT + 10, 1, TAKE).await;

    records.expect(&[(1, ACK, RecordReply::Done { mine: true, same_body: true })]).await;
}

#[tokio::test]
async fn claims_are_never_given_up() {
    let records = small_store().await;
    on_each(&records, 0..MANY, 1, claim(HOUR)).await;
    on_each(&records, MANY..2 * MANY, 1, TAKE).await;

    let replies = on_each(&records, 0..MANY, 2, claim(HOUR)).await;

    assert!(replies.iter().all(|reply| *reply == RecordReply::Busy));
}

#[tokio::test]
async fn nacks_do_not_pile_up() {
    let records = small_store().await;
    for key in 0..MANY {
        records.apply(&[op(key, 1, NACK)]).await;
    }

    let replies = on_each(&records, 0..MANY, 1, ACK).await;

    // They are swept out in bulk, so up to a sweep's worth stay.
    let remembered = replies.iter().filter(|reply| **reply == RecordReply::Gone).count();
    assert!((1..=1024).contains(&remembered), "{remembered} nacks are remembered");
}
