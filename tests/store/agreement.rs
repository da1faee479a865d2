//! Random steps get the same replies from each store as from `Record`, which the simulator runs.

use std::{
    collections::{HashMap, HashSet},
    mem::discriminant,
    time::Duration,
};

use ackgate::lease::{Record, RecordAction, RecordOp, Time};
use fastrand::Rng;

use crate::{HOUR, MOMENT, Records, in_whole_hours, on_both_stores, op, pause};

on_both_stores!(it_answers_as_the_record_does);

fn any_op(rng: &mut Rng, round: u32) -> RecordOp {
    // Tokens are compared as bytes in Lua, so these overlap each other when set end to end.
    let token = [1, 1 << 56, 1 << 8, u64::MAX][rng.usize(..4)];
    let (kind, key, pin) = (rng.u32(..23), round * 2 + rng.u32(..12), rng.bool());
    let mut time = || [Duration::ZERO, MOMENT, HOUR, HOUR, 2 * HOUR, 3 * HOUR][rng.usize(..6)];
    let action = match kind {
        0..7 => RecordAction::Claim { ttl: time(), length: time(), hold: time(), pin },
        7..11 => RecordAction::Extend { by: pin.then(time) },
        11..15 => RecordAction::Release,
        15..18 => RecordAction::Nack { remember: time() },
        18 => RecordAction::Ack { window: time() },
        19..22 => RecordAction::AckInOrder { window: time() },
        _ => RecordAction::ClaimAndAck { window: time() },
    };
    let mut op = op(key, token, action);
    op.fingerprint.body = rng.u64(..2);
    op
}

/// A batch happens at one moment. A short time has passed by the next, and a long one never does.
async fn it_answers_as_the_record_does(records: Records) {
    let (mut rng, mut model) = (Rng::with_seed(1), HashMap::<_, Record>::new());
    let mut kinds = HashSet::new();
    for round in 0..400 {
        let mut ops: Vec<_> = (0..rng.usize(1..100)).map(|_| any_op(&mut rng, round)).collect();
        // A gateway's batches are mostly runs of one action, for which the script has short cuts.
        for index in 1..ops.len() {
            if rng.bool() {
                ops[index].action = ops[index - 1].action;
            }
        }
        let now: Time = 3 * MOMENT * round;
        for (op, reply) in ops.iter().zip(records.apply_exactly(&ops).await) {
            let record = model.entry(op.fingerprint.key).or_default();
            let before = record.clone();
            let expected = in_whole_hours(record.apply(op, now));
            assert_eq!(
                in_whole_hours(reply).with_fence(0),
                expected,
                "{op:?} at {now:?} on {before:?}"
            );
            kinds.insert(discriminant(&reply));
        }
        pause().await;
    }
    assert_eq!(kinds.len(), 7, "every kind of reply was reached");
}
