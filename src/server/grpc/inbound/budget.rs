//! The share of `memory_limit` for connections and requests.
//!
//! One count covers them all. Each kind of use may take the count only up to its own ceiling, so
//! that what is left always goes to the more urgent kinds.

use std::sync::Arc;

use bytesize::ByteSize;
use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::{config::Config, error::Error};

const MIN_SHARE: usize = 16 << 20;
const SMALL: usize = 256 << 10;
const LARGE: usize = 1 << 20;
/// Enough for the longest list of real lease IDs.
const LARGEST_SETTLEMENT: usize = 10 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    /// Acks, nacks, extensions and health checks.
    Settle,
    Connect,
    /// `Lease` calls and new streams.
    Receive,
    /// `Publish` and the rest.
    Other,
}

pub(super) struct RequestBudget {
    pub share: usize,
    /// How far one large request may go over its ceiling, when there is no other.
    excess: usize,
    usage: Mutex<Usage>,
    held: Gauge,
    refusals: Counter,
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    large_requests: usize,
}

/// Memory that something holds. Dropping it gives that back.
pub(super) struct RequestCharge {
    budget: Arc<RequestBudget>,
    pub priority: Priority,
    bytes: usize,
    /// Less than `bytes` only for the one request that is over its ceiling.
    counted: usize,
    is_large: bool,
}

pub(super) fn share(config: &Config) -> usize {
    MIN_SHARE.max((config.memory_limit / 8 * 3) as usize)
}

impl RequestBudget {
    pub fn new(config: &Config, (held, refusals): (Gauge, Counter)) -> Arc<Self> {
        Arc::new(Self {
            share: share(config),
            excess: 2 * config.max_request_size as usize,
            usage: Mutex::default(),
            held,
            refusals,
        })
    }

    pub fn empty_charge(self: &Arc<Self>, priority: Priority) -> RequestCharge {
        RequestCharge { budget: self.clone(), priority, bytes: 0, counted: 0, is_large: false }
    }

    fn ceiling(&self, priority: Priority, bytes: usize) -> usize {
        let sixteenths = match (priority, bytes) {
            (Priority::Settle, ..=SMALL) => 16,
            (Priority::Settle, ..=LARGEST_SETTLEMENT) | (Priority::Connect, _) => 15,
            (Priority::Receive, ..=SMALL) => 14,
            (_, ..=LARGE) => 13,
            _ => 12,
        };
        self.share / 16 * sixteenths
    }

    fn refuse(&self, bytes: usize, most: usize) -> Error {
        self.refusals.inc();
        let show = |bytes: usize| ByteSize(bytes as u64).display().iec();
        Error::Exhausted(match bytes > most {
            true => format!(
                "this request would take {} of memory, and memory_limit allows one {}; send \
                 fewer messages or headers at once",
                show(bytes),
                show(most)
            ),
            false => format!(
                "this gateway has no room for {} more in the {} of memory_limit that is for \
                 connections and requests; try again later",
                show(bytes),
                show(self.share)
            ),
        })
    }
}

impl RequestCharge {
    /// A large request that is refused loses its whole charge in the same step, so that of several
    /// that compete, one goes on.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Error> {
        if bytes <= self.bytes {
            self.shrink(bytes);
            return Ok(());
        }
        let budget = self.budget.clone();
        let mut usage = budget.usage.lock();
        let ceiling = budget.ceiling(self.priority, bytes);
        let room = ceiling.saturating_sub(usage.bytes - self.counted);
        let excess = if self.would_be_large(bytes) { budget.excess } else { 0 };
        let is_alone = usage.large_requests == usize::from(self.is_large);
        if bytes <= room || (is_alone && bytes <= room + excess) {
            self.record(&mut usage, bytes, bytes.min(room));
            return Ok(());
        }
        if self.is_large {
            self.record(&mut usage, 0, 0);
        }
        Err(budget.refuse(bytes, ceiling + excess))
    }

    /// Does nothing if the charge is no larger.
    pub fn shrink(&mut self, bytes: usize) {
        if bytes < self.bytes {
            let counted = if self.would_be_large(bytes) { bytes.min(self.counted) } else { bytes };
            let budget = self.budget.clone();
            self.record(&mut budget.usage.lock(), bytes, counted);
        }
    }

    /// Grows whether there is room or not.
    pub fn force_at_least(&mut self, bytes: usize) {
        if bytes > self.bytes {
            let budget = self.budget.clone();
            self.record(&mut budget.usage.lock(), bytes, bytes);
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_large(&self) -> bool {
        self.is_large
    }

    fn would_be_large(&self, bytes: usize) -> bool {
        self.priority == Priority::Other && bytes > LARGE
    }

    fn record(&mut self, usage: &mut Usage, bytes: usize, counted: usize) {
        let is_large = self.would_be_large(bytes);
        usage.bytes = usage.bytes - self.counted + counted;
        usage.large_requests += usize::from(is_large);
        usage.large_requests -= usize::from(self.is_large);
        self.budget.held.set(usage.bytes as i64);
        (self.bytes, self.counted, self.is_large) = (bytes, counted, is_large);
    }
}

impl Drop for RequestCharge {
    fn drop(&mut self) {
        self.shrink(0);
    }
}
