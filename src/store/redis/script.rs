//! Key names, and the packing of ops and replies for `records.lua`.

use std::{sync::LazyLock, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::{Buf, BufMut};
use redis::ScriptInvocation;
use rustc_hash::FxHashMap;

use crate::lease::{Fingerprint, KeyDigest, RecordAction, RecordOp, RecordReply, Scope};

static RECORDS: LazyLock<redis::Script> =
    LazyLock::new(|| redis::Script::new(include_str!("records.lua")));

/// A queue's records fall into this many Redis Cluster slots: enough to spread a busy queue, and
/// few enough that a batch stays a few scripts.
pub(super) const BUCKETS: u8 = 4;
const MILLIS_BYTES: usize = 6;
const BODY_DIGEST_BYTES: usize = 6;

pub(super) fn bucket(key: &KeyDigest) -> u8 {
    key[0] % BUCKETS
}

/// The digest is taken again under the queue's scope, so that no lease ID, however made, reaches
/// another queue's record.
pub(super) fn key_name(namespace: &str, scope: &Scope, key: &KeyDigest) -> String {
    let mut name = String::with_capacity(namespace.len() + 24);
    name.push_str(namespace);
    name.push_str(":{");
    let [first, second, ..] = scope.id;
    URL_SAFE_NO_PAD.encode_string([first, second & 0xC0 | bucket(key) << 4], &mut name);
    name.pop();
    name.push('}');
    URL_SAFE_NO_PAD.encode_string(scope.digest::<12>(key), &mut name);
    name
}

pub(super) fn pack(namespace: &str, scope: &Scope, ops: &[&RecordOp]) -> ScriptInvocation<'static> {
    let mut call = RECORDS.prepare_invoke();
    let mut indexes = FxHashMap::with_capacity_and_hasher(ops.len(), Default::default());
    let mut likely_to_exist = 0;
    for run in ops.chunk_by(|one, next| one.action == next.action) {
        let mut packed = pack_action(run[0].action);
        for RecordOp { fingerprint, token, .. } in run {
            let next = indexes.len() as u16 + 1;
            packed.put_u16(*indexes.entry(fingerprint.key).or_insert_with(|| {
                call.key(key_name(namespace, scope, &fingerprint.key));
                next
            }));
            packed.put_u64(*token);
            packed.put_uint(fingerprint.body, BODY_DIGEST_BYTES);
        }
        call.arg(packed);
        if !matches!(run[0].action, RecordAction::Claim { .. } | RecordAction::ClaimAndAck { .. }) {
            likely_to_exist = indexes.len();
        }
    }
    call.arg(likely_to_exist);
    call
}

/// A batch with a key in each bucket. It only reads, since it extends a claim that nobody has.
pub(super) fn across_slots(namespace: &str) -> ScriptInvocation<'static> {
    let ops: [RecordOp; BUCKETS as usize] = std::array::from_fn(|bucket| RecordOp {
        fingerprint: Fingerprint { key: [bucket as u8; 12], body: 0 },
        token: 0,
        action: RecordAction::Extend { by: None },
    });
    pack(namespace, &Scope::new("", ""), &ops.each_ref())
}

fn pack_action(action: RecordAction) -> Vec<u8> {
    // Rounded up, so that no claim is shorter than asked for.
    let millis = |time: Duration| time.as_micros().div_ceil(1000) as u64;
    let (code, numbers) = match action {
        RecordAction::Claim { ttl, length, hold, pin } => {
            (if pin { b'P' } else { b'C' }, [ttl, length, hold].map(millis))
        }
        RecordAction::ClaimAndAck { window } => (b'T', [millis(window), 0, 0]),
        RecordAction::Ack { window } => (b'A', [millis(window), 0, 0]),
        RecordAction::AckInOrder { window } => (b'K', [millis(window), 0, 0]),
        RecordAction::Extend { by } => (b'E', [by.map_or(0, millis), by.is_some().into(), 0]),
        RecordAction::Nack { remember } => (b'N', [millis(remember), 0, 0]),
        RecordAction::Release => (b'R', [0; 3]),
    };
    let mut packed = vec![code];
    for number in numbers {
        packed.put_uint(number, MILLIS_BYTES);
    }
    packed
}

pub(super) fn unpack(packed: &[u8]) -> impl Iterator<Item = RecordReply> {
    packed.chunks_exact(1 + MILLIS_BYTES).map(|mut reply| {
        match (reply.get_u8(), reply.get_uint(MILLIS_BYTES)) {
            (b'O', _) => RecordReply::Ok,
            (b'S', millis) => RecordReply::Left(Duration::from_millis(millis)),
            (b'L', _) => RecordReply::Late,
            (b'B', _) => RecordReply::Busy,
            (b'D', bits) => RecordReply::Done { mine: bits & 1 != 0, same_body: bits & 2 != 0 },
            (b'U', _) => RecordReply::UnknownFormat,
            _ => RecordReply::Gone,
        }
    })
}
