//! Key names, and the packing of ops and replies for `records.lua`.

use std::{sync::LazyLock, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::{Buf, BufMut};

use crate::lease::{Action, KeyDigest, Op, Reply, Scope};

pub(super) static RECORDS: LazyLock<redis::Script> =
    LazyLock::new(|| redis::Script::new(include_str!("records.lua")));

/// A queue's records fall into this many Redis Cluster slots: enough to spread a busy queue, and
/// few enough that a batch stays a few scripts.
pub(super) const BUCKETS: u8 = 4;
const MILLIS_BYTES: usize = 6;

pub(super) fn bucket(key: &KeyDigest) -> u8 {
    key[0] % BUCKETS
}

/// The digest is taken again under the queue's scope, so that no lease ID, however made, reaches
/// another queue's record.
pub(super) fn key_name(namespace: &str, scope: &Scope, key: &KeyDigest) -> String {
    let mut name = String::with_capacity(namespace.len() + 24);
    name.push_str(namespace);
    name.push_str(":{");
    URL_SAFE_NO_PAD.encode_string([scope.0[0], scope.0[1] & 0xC0 | bucket(key) << 4], &mut name);
    name.pop();
    name.push('}');
    URL_SAFE_NO_PAD.encode_string(scope.digest::<12>(key), &mut name);
    name
}

pub(super) fn pack(op: &Op, packed: &mut Vec<u8>) {
    // Rounded up, so that no claim is shorter than asked for.
    let millis = |time: Duration| time.as_micros().div_ceil(1000) as u64;
    let (code, numbers) = match op.action {
        Action::Claim { ttl, length, hold, pin } => {
            (if pin { b'P' } else { b'C' }, [ttl, length, hold].map(millis))
        }
        Action::Take { window } => (b'T', [millis(window), 0, 0]),
        Action::Ack { window } => (b'A', [millis(window), 0, 0]),
        Action::Extend { by } => (b'E', [by.map_or(0, millis), by.is_some().into(), 0]),
        Action::Nack { remember } => (b'N', [millis(remember), 0, 0]),
        Action::Release => (b'R', [0; 3]),
    };
    packed.put_u8(code);
    packed.put_u64(op.token);
    packed.put_u64(op.print.body);
    for number in numbers {
        packed.put_uint(number, MILLIS_BYTES);
    }
}

pub(super) fn unpack(packed: &[u8]) -> impl Iterator<Item = Reply> {
    packed.chunks_exact(1 + MILLIS_BYTES).map(|mut reply| {
        match (reply.get_u8(), reply.get_uint(MILLIS_BYTES)) {
            (b'O', _) => Reply::Ok,
            (b'S', millis) => Reply::Left(Duration::from_millis(millis)),
            (b'L', _) => Reply::Late,
            (b'B', _) => Reply::Busy,
            (b'D', bits) => Reply::Done { mine: bits & 1 != 0, same_body: bits & 2 != 0 },
            _ => Reply::Gone,
        }
    })
}
