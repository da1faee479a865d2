//! What jobs and scheduled messages keep in Redis is a stored format too: `docs/formats.md`.

use ackgate::{
    lease::{
        JobChange, Time, checkpoint_digest,
        timers::{ScheduleAction, ScheduleOp, schedule_name},
    },
    store::UpdateSchedule,
};
use redis::Commands;

use crate::{
    ACK, HOUR, NACK, claim,
    format::{TOKEN, hours, open, order},
    jobs::{commit, with},
};

fn progress(checkpoint: &'static str, outcome: &'static str) -> JobChange {
    JobChange::Progress {
        checkpoint: Some(checkpoint.into()),
        outcome: outcome.into(),
        is_parked: true,
    }
}

#[tokio::test]
async fn a_checkpoint_and_a_detached_lease() {
    let (records, mut redis, name) = open().await;
    let steps = [(claim(HOUR), progress("1", "")), (NACK, progress("22", "nack"))];
    records.apply(&steps.map(|(action, change)| with(order(TOKEN, action), change))).await;

    let mut get = |suffix| redis.get::<_, Vec<u8>>(format!("{name}{suffix}")).unwrap();
    let (token, digest) = (TOKEN.to_be_bytes(), checkpoint_digest(b"22").to_be_bytes());
    assert_eq!(get("")[40..], [b"HAS\0JOB\0", &token[..]].concat());
    let checkpoint = [b"\x86\xcb\xc2\xe4\x8f\x11", &token[..], &[0; 8], &digest, b"22"].concat();
    assert_eq!(get(":checkpoint"), checkpoint);
    let parked = get(":parked:1112131415161718");
    assert_eq!((&parked[..9], &parked[15..]), (&b"N\0\0\0\0\0\0\0\0"[..], &b"nack"[..]));
    assert_eq!(hours(redis.pttl(name + ":checkpoint").unwrap()), 35 * 24);
}

#[tokio::test]
async fn follow_ups_leave_nothing_once_they_are_published() {
    let (records, mut redis, name) = open().await;
    let mut keys = move || {
        redis.keys::<_, Vec<String>>(name.replace("hokebU3k5jukxJY4", "*follow-ups*")).unwrap()
    };
    records.apply(&[commit(order(TOKEN, ACK), "ship", HOUR)]).await;
    assert_eq!(keys().len(), 2);
    let (_, mut redis, _) = open().await;
    let body = keys().into_iter().find(|key| key.ends_with("JY4:follow-ups")).unwrap();
    assert_eq!(
        redis.get::<_, Vec<u8>>(body).unwrap(),
        [&TOKEN.to_be_bytes()[..], b"ship"].concat()
    );

    let published = JobChange::Published { remaining: "".into() };
    records.apply(&[with(order(TOKEN, ACK), published)]).await;
    assert_eq!(keys(), [""; 0]);
}

#[tokio::test]
async fn a_scheduled_message() {
    let (records, mut redis, _) = open().await;
    let (name, due) = (schedule_name("shop", "expire", "7"), Time::from_millis(0x0400_0000_0001));
    let ops = &[ScheduleOp { name, action: ScheduleAction::Record { version: 5, due } }];
    records.store.run(UpdateSchedule { scope: &records.scope, ops }).await.unwrap();

    let mut keys: Vec<String> =
        redis.keys(format!("{}:*:v1:scheduled*", records.namespace)).unwrap();
    keys.sort();
    let index: Vec<(String, u64)> = redis.zrange_withscores(&keys[0], 0, -1).unwrap();
    assert_eq!(index, [("shop\0expire\u{0}7".to_owned(), 0x0400_0000_0001)]);
    let record = b"\x01\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\0\0\x04\0\0\0\0\x01";
    assert_eq!(redis.get::<_, Vec<u8>>(&keys[1]).unwrap(), record);
}
