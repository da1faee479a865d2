//! Records in Redis are a stored format: `docs/formats.md`. A change here breaks running systems.

use ackgate::{
    cluster::{Heartbeat, Member, SetPaused},
    lease::{Key, RecordAction, RecordOp, RecordReply},
    store::{InspectKey, StoreError},
};
use bytes::Buf;
use redis::Commands;

use crate::{ACK, HOUR, NACK, Records, TAKE, claim, op, redis_url};

const HOUR_MILLIS: u64 = 3_600_000;
pub const TOKEN: u64 = 0x1112_1314_1516_1718;
const DONE: &[u8] = b"\x01D\x13\x14\x15\x16\x17\x18\x86\xcb\xc2\xe4\x8f\x11";

pub fn order(token: u64, action: RecordAction) -> RecordOp {
    RecordOp {
        fingerprint: Key("order-42".to_owned()).fingerprint(br#"{"total":7}"#),
        token,
        action,
        job: None,
    }
}

/// With a connection of the test's own, and the name of the order's record.
pub async fn open() -> (Records, redis::Connection, String) {
    let records = Records::in_redis().await;
    let name = format!("{}:{{fO}}hokebU3k5jukxJY4", records.namespace);
    (records, redis::Client::open(redis_url()).unwrap().get_connection().unwrap(), name)
}

pub fn hours(millis: u64) -> u64 {
    millis.div_ceil(HOUR_MILLIS)
}

#[tokio::test]
async fn a_done_record() {
    let (records, mut redis, name) = open().await;
    records.apply(&[order(TOKEN, ACK)]).await;

    assert_eq!(redis.get::<_, Vec<u8>>(&name).unwrap(), DONE);
    assert_eq!(hours(redis.pttl(&name).unwrap()), 1);
}

#[tokio::test]
async fn an_open_record() {
    let (records, mut redis, name) = open().await;
    let pin = RecordAction::Claim { ttl: 2 * HOUR, length: 7 * HOUR, hold: 5 * HOUR, pin: true };
    records.apply(&[order(9, NACK), order(TOKEN, pin), order(TOKEN, claim(3 * HOUR))]).await;

    let value: Vec<u8> = redis.get(&name).unwrap();
    let (seconds, micros): (u64, u64) = redis::cmd("TIME").query(&mut redis).unwrap();
    let (now, mut rest) = (seconds * 1000 + micros / 1000, &value[..]);
    assert_eq!((rest.get_u8(), rest.get_u8(), rest.get_u64()), (1, b'O', TOKEN));
    let [claimed, pinned, length, hold, nacks] = [6; 5].map(|bytes| rest.get_uint(bytes));
    assert_eq!([claimed, pinned, hold, nacks].map(|until| hours(until - now)), [3, 2, 5, 1]);
    assert_eq!((length, rest), (7 * HOUR_MILLIS, &9u64.to_be_bytes()[..]));
    assert_eq!(hours(redis.pttl(&name).unwrap()), 3);
}

#[tokio::test]
async fn a_released_claim_leaves_nothing() {
    let (records, mut redis, name) = open().await;
    records.apply(&[order(TOKEN, claim(HOUR))]).await;
    assert!(redis.exists::<_, bool>(&name).unwrap());

    records.apply(&[order(TOKEN, RecordAction::Release)]).await;
    assert!(!redis.exists::<_, bool>(&name).unwrap());
}

#[tokio::test]
async fn a_record_from_an_earlier_process_is_read() {
    let (records, mut redis, name) = open().await;
    redis.set::<_, _, ()>(&name, DONE).unwrap();

    let replies = records.apply(&[order(TOKEN, claim(HOUR))]).await;
    assert_eq!(replies, [RecordReply::Done { mine: true, same_body: true }]);
}

#[tokio::test]
async fn a_record_in_an_unknown_format_is_kept_and_affects_no_other() {
    let actions =
        [claim(HOUR), TAKE, ACK, NACK, RecordAction::Extend { by: None }, RecordAction::Release];
    let later_version = [b"\x02O".as_slice(), &[0; 38]].concat();
    let values: [&[u8]; 5] = [b"", b"\x02D", b"\x01D", b"\x01O", &later_version];
    let writes = values.map(|value| ("SET", value)).into_iter().chain([("RPUSH", DONE)]);
    for (command, value) in writes {
        let (records, mut redis, name) = open().await;
        redis::cmd(command).arg(&name).arg(value).exec(&mut redis).unwrap();
        let mut dump = || redis::cmd("DUMP").arg(&name).query::<Vec<u8>>(&mut redis).unwrap();
        let before = dump();

        for (key, action) in (0..).step_by(2).zip(actions) {
            let ops = [op(key, 1, claim(HOUR)), order(TOKEN, action), op(key + 1, 1, claim(HOUR))];
            assert_eq!(
                records.apply(&ops).await,
                [RecordReply::Ok, RecordReply::UnknownFormat, RecordReply::Ok]
            );
            let ops = [op(key, 1, ACK), order(TOKEN, action), op(key + 1, 2, claim(HOUR))];
            assert_eq!(
                records.apply(&ops).await,
                [RecordReply::Ok, RecordReply::UnknownFormat, RecordReply::Busy]
            );
        }
        let (scope, key) = (&records.scope, order(0, ACK).fingerprint.key);
        let forgotten = records.store.run(InspectKey { scope, key, forget: true }).await;

        assert!(matches!(forgotten, Err(StoreError::UnknownFormat { key }) if key == name));
        assert_eq!(dump(), before);
    }
}

#[tokio::test]
async fn the_members_and_the_pauses() {
    let (records, mut redis, _) = open().await;
    let name = |what| format!("{}:{{329f85ac6e6310f8}}:v1:{what}", records.namespace);
    let me = Member { id: 0xAB, name: "gateway-1:50051".to_owned() };
    let () = redis.sadd(name("paused"), "orders").unwrap();

    records.store.run(SetPaused { vhost: "/", queue: "refunds", paused: true }).await.unwrap();
    let state = records.store.run(Heartbeat { vhost: "/", member: &me }).await.unwrap().unwrap();

    assert_eq!(Vec::from_iter(state.paused), ["orders", "refunds"]);
    let replicas: Vec<String> = redis.zrange(name("replicas"), 0, -1).unwrap();
    assert_eq!(replicas, ["00000000000000ab gateway-1:50051"]);
}
