//! The operation on a queue's limits.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use ::redis::Script;
use bytes::BufMut;

use super::{MemoryStore, Operation, RedisStore, StoreError};
use crate::{
    clock,
    lease::{
        Scope, Time,
        limits::{BreakerView, Limits, Listing, Request, SharedLimits, Step, Sync, SyncReply},
    },
};

static LIMITS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("redis/limits.lua")));

pub struct SyncLimits<'a> {
    /// The queue's own scope, unless it has a `limit_group`.
    pub group: &'a Scope,
    pub queue: &'a Scope,
    pub limits: &'a Limits,
    pub sync: &'a Sync,
    /// In place of the store's clock, so that a test can compare the stores.
    pub at: Option<Time>,
}

/// By scope, each with when it is forgotten.
pub(super) type Groups = HashMap<[u8; 32], (SharedLimits, Time)>;

impl SyncLimits<'_> {
    fn queue_number(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.queue.id[index]))
    }

    fn settings(&self) -> Vec<u8> {
        let (limits, mut packed) = (self.limits, Vec::new());
        packed.put_u64(self.queue_number());
        put_millis(&mut packed, self.at.unwrap_or_default());
        put_millis(&mut packed, limits.kept_for());
        packed.put_u8(self.sync.closes_breaker.into());
        packed.put_u8(limits.has_own_cap.into());
        packed.put_f64(limits.rate.map_or(0.0, |rate| rate.per_millisecond()));
        for count in
            [Some(limits.burst), limits.max_in_flight, limits.per_tenant, limits.breaker_failures]
        {
            packed.put_u32(count.unwrap_or(0));
        }
        put_millis(&mut packed, limits.breaker_pause);
        packed
    }
}

fn put_millis(packed: &mut Vec<u8>, time: Duration) {
    packed.put_uint(time.as_millis() as u64, 6);
}

fn pack_request(request: &Request) -> Vec<u8> {
    let Request {
        kept_tokens,
        returned_tokens,
        spare_tokens,
        slots_in_use,
        kept_slots,
        listed,
        ..
    } = *request;
    let mut packed = Vec::new();
    packed.put_u64(request.issuer);
    packed.put_uint(request.number, 7);
    packed.put_u32(request.waiting);
    packed.put_u8(request.was_served.into());
    for count in [kept_tokens, returned_tokens, spare_tokens, slots_in_use, kept_slots, listed] {
        packed.put_u32(count);
    }
    put_millis(&mut packed, request.lease_length);
    packed.put_u32(request.successes);
    packed.put_u32(request.returned_probes);
    packed
}

fn pack_listings(listings: &[Listing]) -> Vec<u8> {
    let mut packed = Vec::new();
    for &Listing { name: (issuer, session, serial), step, tenant, ttl } in listings {
        packed.put_u64(issuer);
        packed.put_u32(session);
        packed.put_u64(serial);
        packed.put_u8(match step {
            Step::Ask => b'A',
            Step::Queue => b'Q',
            Step::Keep => b'K',
            Step::Lease => b'L',
            Step::Extend => b'X',
            Step::End => b'E',
        });
        packed.put_u64(tenant);
        put_millis(&mut packed, ttl);
    }
    packed
}

impl Operation for SyncLimits<'_> {
    type Output = SyncReply;

    fn in_memory(self, store: &MemoryStore) -> SyncReply {
        let (mut groups, now) =
            (store.limit_groups.lock(), self.at.unwrap_or_else(clock::since_1970));
        if !groups.contains_key(&self.group.id) {
            groups.retain(|_, (_, until)| now < *until);
        }
        let (shared, until) = groups.entry(self.group.id).or_default();
        *until = now + self.limits.kept_for();
        shared.apply(self.queue_number(), self.limits, self.sync, now)
    }

    async fn in_redis(self, store: &RedisStore) -> Result<SyncReply, StoreError> {
        let request = self.sync.request.as_ref();
        let failures = request.iter().flat_map(|it| &it.failures).flat_map(|it| it.to_be_bytes());
        let mut call = LIMITS.key(store.scope_key(self.group, "limits"));
        let leases = match self.limits.has_own_cap {
            true => &format!("in-flight:{:016x}", self.queue_number()),
            false => "in-flight",
        };
        call.key(store.scope_key(self.group, leases));
        call.key(store.scope_key(self.group, &format!("places:{:016x}", self.queue_number())));
        call.arg(self.settings()).arg(request.map(pack_request).unwrap_or_default());
        call.arg(failures.collect::<Vec<_>>()).arg(pack_listings(&self.sync.listings));
        type Reply = (u32, u32, u32, i32, u64, bool, u32, i32, u32, u64, Vec<u8>);
        let (
            tokens,
            slots,
            probes,
            held_by,
            wait,
            was_unknown,
            in_flight,
            state,
            failures_in_a_row,
            open_for,
            placed,
        ): Reply = store.invoke(call).await?;
        Ok(SyncReply {
            tokens,
            slots,
            probes,
            held_by: held_by.try_into().unwrap_or_default(),
            ask_again_after: Duration::from_millis(wait),
            placed: placed.into_iter().map(|digit| digit == b'1').collect(),
            was_unknown,
            in_flight,
            breaker: BreakerView {
                state: state.try_into().unwrap_or_default(),
                failures_in_a_row,
                open_for: Duration::from_millis(open_for),
            },
        })
    }
}
