//! Random syncs get the same replies from each store as from `SharedLimits`, which the simulator runs.

use std::{collections::BTreeSet, time::Duration};

use ackgate::{
    lease::{
        Scope, Time,
        limits::{Limits, Listing, Rate, Request, SharedLimits, Step, Sync},
    },
    store::SyncLimits,
};
use fastrand::Rng;

use crate::{Records, on_both_stores};

on_both_stores!(it_answers_as_the_rules_do);

/// Their order as bytes is not their order in every locale.
const ISSUERS: [u64; 3] = [0, 0x61 << 56, u64::MAX];

fn any_sync(rng: &mut Rng, number: u64) -> Sync {
    use Step::*;
    let listing = |rng: &mut Rng| {
        let serial = rng.u64(..4);
        Listing {
            name: (ISSUERS[rng.usize(..3)], 7, serial),
            step: [Ask, Ask, Queue, Keep, Lease, Extend, End, End, End][rng.usize(..9)],
            tenant: serial % 2,
            ttl: Duration::from_millis(rng.u64(..1500)),
        }
    };
    let slots_in_use = rng.u32(..3);
    let request = Request {
        issuer: ISSUERS[rng.usize(..3)],
        number: if rng.u32(..30) == 0 { 0 } else { number },
        waiting: rng.u32(..6),
        was_served: rng.bool(),
        kept_tokens: rng.u32(..2),
        returned_tokens: rng.u32(..5) / 4,
        spare_tokens: rng.u32(..4),
        slots_in_use,
        kept_slots: slots_in_use + rng.u32(..2),
        listed: rng.u32(..2),
        lease_length: Duration::from_millis(rng.u64(..500)),
        successes: rng.u32(..12) / 10,
        failures: (0..rng.u32(..9).saturating_sub(6)).map(|_| rng.u64(..9)).collect(),
        returned_probes: rng.u32(..5) / 4,
    };
    Sync {
        request: (rng.u32(..8) > 0).then_some(request),
        listings: (0..rng.u32(..3)).map(|_| listing(rng)).collect(),
        closes_breaker: rng.u32(..200) == 0,
    }
}

async fn it_answers_as_the_rules_do(records: Records) {
    let (mut rng, mut kinds) = (Rng::with_seed(1), BTreeSet::new());
    let queues = ["orders", "refunds"].map(|name| Scope::new("/", name));
    for round in 0..16 {
        let limits = &Limits {
            rate: (round & 1 > 0).then_some(Rate { count: 23, period: Duration::from_secs(1) }),
            burst: 3,
            max_in_flight: (round & 2 > 0).then_some(12),
            has_own_cap: round % 3 == 0,
            per_tenant: (round & 4 > 0).then_some(2),
            breaker_failures: (round & 8 > 0).then_some(3),
            breaker_pause: Duration::from_millis(400),
            breaker_max_open: Duration::from_secs(5),
            waits_for_store: true,
        };
        let (group, mut model) = (&Scope::new("/", &round.to_string()), SharedLimits::default());
        let mut now = Time::from_secs(1_900_000_000);
        for number in 1..500 {
            now += Duration::from_millis([0, 0, 7, 30, 90, 400][rng.usize(..6)]);
            let (queue, mut sync) = (&queues[rng.usize(..2)], any_sync(&mut rng, number));
            for request in sync.request.iter_mut().filter(|_| limits.max_in_flight.is_none()) {
                (request.slots_in_use, request.kept_slots) = (0, 0);
            }
            let (before, op) =
                (model.clone(), SyncLimits { group, queue, limits, sync: &sync, at: Some(now) });
            let expected = model.apply(
                u64::from_be_bytes(queue.id[..8].try_into().unwrap()),
                limits,
                &sync,
                now,
            );
            assert_eq!(
                records.store.run(op).await.unwrap(),
                expected,
                "{sync:?} at {now:?} on {before:?}"
            );
            kinds.extend([
                format!("{:?}", expected.held_by),
                format!("{:?}", expected.breaker.state),
            ]);
        }
    }
    assert_eq!(kinds.len(), 8, "every limit and state was reached: {kinds:?}");
}
