//! Random steps on jobs get the same replies from each store as from `Job`, which the simulator runs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use ackgate::{
    lease::{
        Job, JobChange, ParkedCheck, ParkedState, Record, RecordAction, RecordOp, RecordReply,
    },
    store::{CheckParked, LoadCheckpoint, LoadFollowUps, SweepFollowUps},
};
use bytes::Bytes;
use fastrand::Rng;

use crate::{ACK, HOUR, MOMENT, NACK, Records, claim, in_whole_hours, on_both_stores, op, pause};

on_both_stores!(
    it_answers_as_the_job_does,
    a_fence_grows_with_each_claim,
    one_sweep_gets_overdue_follow_ups,
);

const TOKENS: [u64; 4] = [1, 1 << 56, 1 << 8, u64::MAX];

pub fn with(op: RecordOp, change: JobChange) -> RecordOp {
    RecordOp { job: Some(Arc::new(change)), ..op }
}

pub fn commit(op: RecordOp, follow_ups: &'static str, sweep_after: Duration) -> RecordOp {
    with(op, JobChange::Commit { follow_ups: follow_ups.into(), sweep_after })
}

fn any_op(rng: &mut Rng, key: u32) -> RecordOp {
    let ttl = [MOMENT, HOUR, HOUR][rng.usize(..3)];
    let action = match rng.u32(..30) {
        0..10 => claim(ttl),
        10..15 => RecordAction::Extend { by: Some(ttl) },
        15..20 => RecordAction::Release,
        20..24 => NACK,
        24..26 => RecordAction::Look,
        26..29 => ACK,
        _ => RecordAction::AckInOrder { window: HOUR },
    };
    let mut op = op(key, TOKENS[rng.usize(..4)], action);
    op.fingerprint.body = (rng.u32(..8) == 0).into();
    let (kind, is_parked) = (rng.u32(..6), rng.u32(..3) == 0);
    let mut text = || Bytes::from(["", "a", "b\0b"][rng.usize(..3)]);
    match (action, kind) {
        (RecordAction::Release | RecordAction::Look, _) | (_, 0) => op,
        (RecordAction::Ack { .. } | RecordAction::AckInOrder { .. }, 1..4) => {
            commit(op, "ship", HOUR)
        }
        (RecordAction::Ack { .. } | RecordAction::AckInOrder { .. }, _) => {
            with(op, JobChange::Published { remaining: text() })
        }
        _ => {
            let checkpoint = (kind > 2).then(&mut text);
            let outcome = if action == NACK { text() } else { Bytes::new() };
            with(op, JobChange::Progress { checkpoint, outcome, is_parked })
        }
    }
}

fn kind(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").split(['(', ' ']).next().unwrap().to_owned()
}

fn without_age(state: ParkedState) -> ParkedState {
    match state {
        ParkedState::Nacked { outcome, .. } => ParkedState::Nacked { outcome, age: Duration::ZERO },
        other => other,
    }
}

async fn it_answers_as_the_job_does(records: Records) {
    let (mut rng, mut model) = (Rng::with_seed(1), HashMap::<_, (Record, Job)>::new());
    let (mut kinds, scope) = (HashSet::new(), &records.scope);
    for round in 0..300 {
        let (now, keys) = (3 * MOMENT * round, round..round + 8);
        let any_op = |_| {
            let key = rng.u32(keys.clone());
            any_op(&mut rng, key)
        };
        let ops: Vec<_> = (0..25).map(any_op).collect();
        for (op, reply) in ops.iter().zip(records.apply_exactly(&ops).await) {
            let (record, job) = model.entry(op.fingerprint.key).or_default();
            let before = (record.clone(), job.clone());
            let expected = in_whole_hours(job.apply(record, op, now));
            assert_eq!(in_whole_hours(reply).with_fence(0), expected, "{op:?} on {before:?}");
            kinds.insert(kind(reply));
        }
        pause().await;
        for RecordOp { fingerprint, token, .. } in ops.into_iter().take(3) {
            let ((record, job), key) = (model.get_mut(&fingerprint.key).unwrap(), fingerprint.key);
            let (before, store) = ((record.clone(), job.clone()), &records.store);
            assert_eq!(store.run(LoadCheckpoint { scope, key }).await.unwrap(), job.checkpoint());
            let follow_ups = store.run(LoadFollowUps { scope, key }).await.unwrap();
            assert_eq!(follow_ups, job.follow_ups().unwrap_or_default());
            let check = ParkedCheck { fingerprint, token, copy: rng.u64(1..3) };
            let state = without_age(store.run(CheckParked { scope, check }).await.unwrap());
            let expected = without_age(job.check_parked(record, check, now + 2 * MOMENT));
            assert_eq!(state, expected, "{check:?} on {before:?}");
            kinds.insert(kind(state));
        }
    }
    assert_eq!(kinds.len(), 14, "every kind of reply and state was reached: {kinds:?}");
}

async fn a_fence_grows_with_each_claim(records: Records) {
    let mut fences = Vec::new();
    for token in 1..200 {
        let ops = [op(0, token, claim(HOUR)), op(0, token, RecordAction::Release)];
        let RecordReply::Granted { fence, .. } = records.apply_exactly(&ops).await[0] else {
            panic!("the key is free")
        };
        fences.push(fence);
    }
    assert!(fences.is_sorted_by(|one, next| one < next) && fences[198] < 1 << 53, "{fences:?}");
}

async fn one_sweep_gets_overdue_follow_ups(records: Records) {
    let ops = [commit(op(0, 1, ACK), "overdue", MOMENT), commit(op(1, 1, ACK), "new", HOUR)];
    records.apply(&ops).await;
    pause().await;

    let sweep = || records.store.run(SweepFollowUps { scope: &records.scope, again_after: HOUR });
    assert_eq!(sweep().await.unwrap(), ["overdue"]);
    assert_eq!(sweep().await.unwrap(), [""; 0]);
}
