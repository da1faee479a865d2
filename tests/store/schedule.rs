//! Random steps on scheduled messages get the same replies from each store as from `Schedule`.

use std::collections::{BTreeSet, HashMap};

use ackgate::{
    lease::{
        Time,
        timers::{Schedule, ScheduleAction, ScheduleOp, ScheduleReply},
    },
    store::{ReadSchedule, UpdateSchedule},
};
use fastrand::Rng;

use crate::{HOUR, Records, on_both_stores};

on_both_stores!(it_answers_as_the_schedule_does);

/// The year 2096. Versions from here on are ahead of the store's clock, which so plays no part.
const FUTURE: Time = Time::from_secs(4_000_000_000);

async fn it_answers_as_the_schedule_does(records: Records) {
    let (mut rng, mut model) = (Rng::with_seed(1), HashMap::<_, Schedule>::new());
    let (mut kinds, scope) = (BTreeSet::new(), &records.scope);
    for round in 0..200 {
        let any_op = |_| {
            let version = FUTURE.as_micros() as u64 + rng.u64(..6);
            let (due, fire) = (FUTURE + HOUR * rng.u32(..3), rng.bool());
            let action = match rng.u32(..7) {
                0 => ScheduleAction::NextVersion,
                1 | 2 => ScheduleAction::Record { version, due },
                3 | 4 => ScheduleAction::Check { version, due, fire },
                _ => ScheduleAction::Cancel,
            };
            ScheduleOp { name: format!("\0é\0{}", round + rng.u32(..5)), action }
        };
        let ops: Vec<_> = (0..10).map(any_op).collect();
        let replies =
            records.store.run(UpdateSchedule { scope, ops: &ops }).await.unwrap().unwrap();
        for (op, reply) in ops.iter().zip(replies) {
            let record = model.entry(op.name.clone()).or_default();
            let before = *record;
            match record.apply(op.action, Time::ZERO) {
                ScheduleReply::Version(1) => assert!(matches!(reply, ScheduleReply::Version(2..))),
                expected => assert_eq!(reply, expected, "{op:?} on {before:?}"),
            }
            kinds.insert(format!("{reply:?}").replace(char::is_numeric, ""));
        }
    }
    assert_eq!(kinds.len(), 6, "every kind of reply was reached: {kinds:?}");

    let pending = model.iter().filter_map(|(name, record)| Some((record.pending()?, name.clone())));
    let pending: Vec<_> = BTreeSet::from_iter(pending).into_iter().map(|it| (it.1, it.0)).collect();
    let listed = records.store.run(ReadSchedule { scope, skip: 0, take: 1000 }).await.unwrap();
    assert_eq!(listed, (pending.len() as u64, pending));
}
