//! The rules of de-duplication, each as the contract states it.

use ackgate::lease::{
    Fingerprint,
    RecordAction::{self, Extend, Release},
    RecordOp,
    RecordReply::{self, Busy, Gone, Late, Left, Ok},
    Scope,
};

use crate::{ACK, HOUR, MOMENT, NACK, Records, TAKE, claim, on_both_stores, op, pause};

const MINE: RecordReply = RecordReply::Done { mine: true, same_body: true };
const ANOTHERS: RecordReply = RecordReply::Done { mine: false, same_body: true };

on_both_stores!(
    one_lease_claims_at_a_time,
    the_first_done_stands,
    a_late_ack_replaces_any_claim,
    done_is_forgotten_after_its_window,
    another_body_is_a_conflict,
    an_ack_after_its_own_nack_writes_nothing,
    only_the_latest_nacks_are_remembered,
    only_its_own_lease_frees_a_claim,
    an_extension_never_shortens_and_stops_at_max_hold,
    a_release_keeps_what_was_promised_elsewhere,
    auto_ack_waits_for_a_claim,
    queues_share_no_records,
    a_large_batch_keeps_its_order,
    one_of_many_racing_claims_wins,
);

async fn one_lease_claims_at_a_time(records: Records) {
    records.expect(&[(1, claim(MOMENT), Ok)]).await;
    pause().await;
    records.expect(&[(2, claim(HOUR), Ok), (2, claim(MOMENT), Ok)]).await;
    pause().await;
    records.expect(&[(1, claim(HOUR), Busy), (1, Extend { by: None }, Gone)]).await;
}

async fn the_first_done_stands(records: Records) {
    records.expect(&[(1, claim(HOUR), Ok), (1, ACK, Ok)]).await;
    for action in [ACK, NACK, Release, Extend { by: None }, claim(HOUR), TAKE] {
        records.expect(&[(2, action, ANOTHERS), (1, action, MINE)]).await;
    }
}

async fn a_late_ack_replaces_any_claim(records: Records) {
    records.expect(&[(2, claim(HOUR), Ok), (1, ACK, Late), (2, ACK, ANOTHERS)]).await;
}

async fn done_is_forgotten_after_its_window(records: Records) {
    records.expect(&[(1, claim(HOUR), Ok), (1, RecordAction::Ack { window: MOMENT }, Ok)]).await;
    pause().await;
    records.expect(&[(2, claim(HOUR), Ok)]).await;
}

async fn another_body_is_a_conflict(records: Records) {
    let copy = op(0, 2, claim(HOUR));
    let other =
        RecordOp { fingerprint: Fingerprint { body: 7, ..copy.fingerprint }, ..copy.clone() };
    let conflict = RecordReply::Done { mine: false, same_body: false };
    assert_eq!(records.apply(&[op(0, 1, TAKE), other, copy]).await, [Ok, conflict, ANOTHERS]);
}

async fn an_ack_after_its_own_nack_writes_nothing(records: Records) {
    records
        .expect(&[(1, claim(HOUR), Ok), (1, NACK, Ok), (1, ACK, Gone), (1, claim(HOUR), Gone)])
        .await;
    records.expect(&[(2, claim(HOUR), Ok), (1, ACK, Gone), (2, Release, Ok), (1, ACK, Gone)]).await;
}

async fn only_the_latest_nacks_are_remembered(records: Records) {
    let nacks: Vec<_> = (1..=257).map(|token| op(0, token, NACK)).collect();
    records.apply(&nacks).await;
    records.expect(&[(257, ACK, Gone), (2, ACK, Gone), (1, ACK, Late)]).await;
}

async fn only_its_own_lease_frees_a_claim(records: Records) {
    records
        .expect(&[(1, claim(HOUR), Ok), (2, NACK, Ok), (3, Release, Ok), (4, claim(HOUR), Busy)])
        .await;
    records.expect(&[(1, Release, Ok), (4, claim(HOUR), Ok)]).await;
}

async fn an_extension_never_shortens_and_stops_at_max_hold(records: Records) {
    records.expect(&[(1, claim(HOUR / 4), Ok), (1, Extend { by: None }, Left(HOUR))]).await;
    for (by, left) in [(3, 3), (2, 3), (9, 5)] {
        records.expect(&[(1, Extend { by: Some(by * HOUR) }, Left(left * HOUR))]).await;
    }
}

async fn a_release_keeps_what_was_promised_elsewhere(records: Records) {
    let pin = RecordAction::Claim { ttl: HOUR, length: HOUR, hold: 5 * HOUR, pin: true };
    records.expect(&[(1, claim(3 * HOUR), Ok), (1, pin, Ok), (1, Release, Left(HOUR))]).await;
    records.expect(&[(1, Extend { by: None }, Left(3 * HOUR)), (1, Release, Left(3 * HOUR))]).await;
    records
        .expect(&[(2, claim(HOUR), Busy), (1, NACK, Ok), (2, claim(HOUR), Ok), (2, Release, Ok)])
        .await;
}

async fn auto_ack_waits_for_a_claim(records: Records) {
    records.expect(&[(1, claim(HOUR), Ok), (2, TAKE, Busy), (1, Release, Ok), (2, TAKE, Ok)]).await;
}

async fn queues_share_no_records(mut records: Records) {
    for (vhost, queue) in [("/", "orders"), ("/", "mail"), ("a", "bc"), ("ab", "c")] {
        records.scope = Scope::new(vhost, queue);
        records.expect(&[(1, TAKE, Ok)]).await;
    }
}

async fn a_large_batch_keeps_its_order(records: Records) {
    let steps = [(1, claim(HOUR), Ok), (2, claim(HOUR), Busy), (1, ACK, Ok)];
    let each = |key| steps.map(|(token, action, reply)| (op(key, token, action), reply));
    let (ops, replies): (Vec<_>, Vec<_>) = (0..3500).flat_map(each).unzip();
    assert_eq!(records.apply(&ops).await, replies);
}

async fn one_of_many_racing_claims_wins(records: Records) {
    let claims = (1..=50).map(async |token| records.apply(&[op(0, token, claim(HOUR))]).await[0]);
    let replies = futures::future::join_all(claims).await;
    let count = |wanted| replies.iter().filter(|reply| **reply == wanted).count();
    assert_eq!((count(Ok), count(Busy)), (1, 49));
}
