//! What the store keeps for one limit group, and how it shares the limits among replicas.
//! `store/redis/limits.lua` is the same rules for Redis. Times are in milliseconds.
//!
//! A *holder* is one replica's limiter for one queue. Holders that wait for a limit are served in
//! turn, so none is starved.

use std::{collections::BTreeMap, time::Duration};

use super::{
    LeaseName, Limits, Request, Step, Sync, SyncReply, VALID_FOR, breaker::Breaker,
    tenants::Tenants,
};
use crate::{lease::Time, proto::Limit};

/// While a holder waits for tokens, none is lost if it asks this much too late.
const LATENESS: f64 = 100.0;
/// A holder loses its turn if it asks this much too late.
const TURN_KEPT: u64 = 250;
const SOONEST: u64 = 20;
const USUAL: u64 = 100;
const LATEST: u64 = 1000;

/// What one cap counts: that queue, or with `None`, the whole group.
type Pool = Option<u64>;

#[derive(Clone, Debug, Default)]
pub struct SharedLimits {
    /// The tokens, and when they were counted.
    bucket: Option<(f64, u64)>,
    /// By issuer and queue.
    holders: BTreeMap<(u64, u64), Holder>,
    /// When each listed lease ends.
    leases: BTreeMap<Pool, BTreeMap<LeaseName, u64>>,
    queues: BTreeMap<u64, (Breaker, Tenants)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Holder {
    number: u64,
    slots: u32,
    listed: u32,
    waiting: u32,
    held_by: Limit,
    /// Its place in the line.
    since: u64,
    waits_until: u64,
    /// It counts as alive until then.
    valid_until: u64,
    expires: u64,
}

impl SharedLimits {
    pub fn apply(&mut self, queue: u64, limits: &Limits, sync: &Sync, now: Time) -> SyncReply {
        let now = now.as_millis() as u64;
        self.holders.retain(|_, holder| now < holder.expires);
        let known = sync.request.as_ref().and_then(|it| self.holders.get(&(it.issuer, queue)));
        if known.zip(sync.request.as_ref()).is_some_and(|(old, new)| new.number <= old.number) {
            return SyncReply::default();
        }
        let (mut breaker, mut tenants) = self.queues.remove(&queue).unwrap_or_default();
        if sync.closes_breaker {
            breaker = Breaker::default();
        }
        breaker.advance(sync.request.as_ref(), limits, now);
        tenants.expire(now);
        let placed = sync
            .listings
            .iter()
            .map(|listing| limits.per_tenant.is_some_and(|most| tenants.apply(listing, most, now)));
        let placed = placed.collect();
        let pool = limits.has_own_cap.then_some(queue);
        if limits.max_in_flight.is_some() {
            self.list(queue, pool, sync, now);
        }
        let reply = match &sync.request {
            Some(request) => self.share(queue, limits, request, &mut breaker, now),
            None => {
                let own = self.holders.iter().filter(|((_, of), it)| *of == queue && it.waits(now));
                let held_by = own.map(|(_, holder)| holder.held_by).max().unwrap_or_default();
                SyncReply { held_by, ..SyncReply::default() }
            }
        };
        let reply =
            SyncReply { placed, in_flight: self.taken(pool), breaker: breaker.view(now), ..reply };
        self.queues.insert(queue, (breaker, tenants));
        reply
    }

    fn list(&mut self, queue: u64, pool: Pool, sync: &Sync, now: u64) {
        let leases = self.leases.entry(pool).or_default();
        leases.retain(|_, until| now < *until);
        for listing in &sync.listings {
            let (name, until) = (listing.name, now + listing.ttl.as_millis() as u64);
            let is_alive =
                self.holders.get(&(name.0, queue)).is_some_and(|it| now < it.valid_until);
            match (listing.step, leases.get(&name)) {
                (Step::End, _) => drop(leases.remove(&name)),
                (Step::Extend, Some(listed)) => drop(leases.insert(name, until.max(*listed))),
                // An issuer that is alive counts its young leases itself.
                (Step::Extend, None) if is_alive => {}
                (Step::Extend | Step::Lease, _) => drop(leases.insert(name, until)),
                (Step::Ask | Step::Queue | Step::Keep, _) => {}
            }
        }
    }

    fn holders_in(&self, pool: Pool) -> impl Iterator<Item = &Holder> {
        let shares = move |queue: u64| pool.is_none_or(|own| own == queue);
        self.holders.iter().filter(move |((_, queue), _)| shares(*queue)).map(|(_, holder)| holder)
    }

    fn taken(&self, pool: Pool) -> u32 {
        let listed = self.leases.get(&pool).map_or(0, BTreeMap::len) as u32;
        listed + self.holders_in(pool).map(|holder| holder.slots).sum::<u32>()
    }

    /// Each limit in turn lowers the number of permits, and only that many are taken from any.
    fn share(
        &mut self,
        queue: u64,
        limits: &Limits,
        request: &Request,
        breaker: &mut Breaker,
        now: u64,
    ) -> SyncReply {
        let known = self.holders.remove(&(request.issuer, queue));
        // A slot is used again without asking, which is a turn too.
        let had_a_turn = |it: &Holder| request.was_served && it.held_by == Limit::MaxInFlight;
        let since = known.filter(|it| it.waits(now) && !had_a_turn(it)).map_or(now, |it| it.since);
        let (me, pool) = ((since, (request.issuer, queue)), limits.has_own_cap.then_some(queue));
        // Each with whether it is ahead in the line.
        let rivals = |limit| {
            let is_shared =
                limit == Limit::RateLimit || (limit == Limit::MaxInFlight && pool.is_none());
            let waiting = self.holders.iter().filter(move |(key, holder)| {
                holder.waits(now) && holder.held_by == limit && (is_shared || key.1 == queue)
            });
            waiting.map(move |(key, holder)| (*holder, (holder.since, *key) < me))
        };
        let ahead = |limit| rivals(limit).filter(|(_, is_ahead)| *is_ahead).count() as u32;
        let mut reply = SyncReply { was_unknown: known.is_none(), ..SyncReply::default() };
        let (mut permits, mut wait) = (request.waiting, USUAL);
        let mut lower = |most: u32, limit, until_more: u64| {
            if most < permits {
                (permits, reply.held_by, wait) = (most, limit, until_more.clamp(SOONEST, LATEST));
            }
        };

        if !breaker.is_closed() {
            let pause_left = if breaker.width == 0 { breaker.next_step - now } else { USUAL };
            lower(breaker.probes.saturating_sub(ahead(Limit::Breaker)), Limit::Breaker, pause_left);
        }
        let most_slots = limits.max_in_flight.map_or(0, |cap| {
            let (taken, busy) = (self.taken(pool), self.busy(pool, now));
            let most = most_slots(cap, taken, request, rivals(Limit::MaxInFlight), busy);
            let backed_off = (now.saturating_sub(since) / 10).min(TURN_KEPT);
            lower(most.saturating_sub(request.slots_in_use), Limit::MaxInFlight, backed_off);
            most
        });
        if let Some(rate) = limits.rate.map(|rate| rate.per_millisecond()) {
            let (others, ahead) =
                (rivals(Limit::RateLimit).count() as u32, ahead(Limit::RateLimit));
            let was_waiting =
                known.is_some_and(|it| it.waits(now) && it.held_by == Limit::RateLimit);
            let slack = if others > 0 || was_waiting { rate * LATENESS } else { 0.0 };
            let (burst, returned) = (f64::from(limits.burst), f64::from(request.returned_tokens));
            let (level, counted) = self.bucket.unwrap_or((burst, now));
            let level =
                (level + now.saturating_sub(counted) as f64 * rate + returned).min(burst + slack);
            let unclaimed = (level as u32).saturating_sub(ahead);
            // Without this, holders that ask one just after another would get less and less.
            let earned = now.saturating_sub(since) as f64 * rate / f64::from(others + 1);
            let part = unclaimed.div_ceil(others - ahead + 1).max(unclaimed.min(earned as u32));
            let until_more = (f64::from(ahead + part + 1) - level) / rate;
            lower(request.kept_tokens + part, Limit::RateLimit, until_more.ceil() as u64);
            let spare = if others == 0 { request.spare_tokens } else { 0 };
            reply.tokens = (permits + spare).saturating_sub(request.kept_tokens).min(part);
            self.bucket = Some((level - f64::from(reply.tokens), now));
        }
        if !breaker.is_closed() {
            breaker.take(permits, limits, now);
            reply.probes = permits;
        }
        reply.slots = request.kept_slots.max(request.slots_in_use + permits).min(most_slots);
        reply.ask_again_after = Duration::from_millis(wait);

        // It may use the slots that it kept until it has this reply.
        let slots = reply.slots.max(request.kept_slots);
        let valid_until = now + VALID_FOR.as_millis() as u64;
        let holder = Holder {
            number: request.number,
            slots,
            listed: request.listed,
            waiting: request.waiting - permits,
            held_by: reply.held_by,
            since: if permits > 0 { now } else { since },
            waits_until: now + wait + TURN_KEPT,
            valid_until,
            expires: valid_until + request.lease_length.as_millis() as u64,
        };
        self.holders.insert((request.issuer, queue), holder);
        reply
    }

    /// The holders that have slots, or wait for one.
    fn busy(&self, pool: Pool, now: u64) -> u32 {
        let is_busy = |it: &&Holder| {
            now < it.valid_until && (it.slots + it.listed > 0 || it.held_by == Limit::MaxInFlight)
        };
        self.holders_in(pool).filter(is_busy).count() as u32
    }
}

impl Holder {
    fn waits(&self, now: u64) -> bool {
        self.held_by != Limit::Unspecified && now < self.waits_until
    }
}

/// A holder may have all the slots that no rival is owed. A rival is owed an equal share, but if
/// there are too few, those ahead in the line get theirs first.
fn most_slots(
    cap: u32,
    taken: u32,
    request: &Request,
    rivals: impl Iterator<Item = (Holder, bool)>,
    other_holders: u32,
) -> u32 {
    let (free, share) = (cap.saturating_sub(taken), cap.div_ceil(other_holders + 1));
    let (mut owed, mut owed_ahead) = (0, 0);
    for (rival, is_ahead) in rivals {
        let short = share.saturating_sub(rival.slots + rival.listed).min(rival.waiting);
        (owed, owed_ahead) = (owed + short, owed_ahead + if is_ahead { short } else { 0 });
    }
    let own = free.saturating_sub(owed_ahead).min(share.saturating_sub(request.listed));
    free.saturating_sub(owed).max(own)
}
