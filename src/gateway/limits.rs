//! Limits on what runs at once. Each refuses at once instead of queueing.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{config::Config, error::Error};

pub struct Limits {
    /// Unary calls other than `Lease`.
    pub requests: Limit,
    pub publish_bytes: Limit,
    pub admin_calls: Limit,
    pub scrapes: Limit,
    pub(super) streams: Limit,
    pub(super) polls: Limit,
    pub(super) polled_queues: Limit,
    pub(super) readers: Limit,
}

impl Limits {
    pub(super) fn new(Config { limits, memory_limit, .. }: &Config) -> Self {
        let publish_bytes = (memory_limit / 2).min(u32::MAX.into()) as u32;
        Self {
            requests: Limit::new(limits.requests, "pending requests (limits.requests)"),
            publish_bytes: Limit::new(publish_bytes, "bytes being published (memory_limit / 2)"),
            admin_calls: Limit::new(64, "admin calls at once"),
            scrapes: Limit::new(8, "scrapes at once"),
            streams: Limit::new(limits.streams, "streams (limits.streams)"),
            polls: Limit::new(limits.polls, "pending Lease calls (limits.polls)"),
            polled_queues: Limit::new(limits.streams, "queues in use by Lease (limits.streams)"),
            readers: Limit::new(limits.streams, "ordered queues to read (limits.streams)"),
        }
    }
}

pub struct Limit {
    free: Arc<Semaphore>,
    size: u32,
    what: &'static str,
}

impl Limit {
    pub fn new(size: u32, what: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(size as usize)), size, what }
    }

    /// Anything larger than the whole limit fits when it is alone.
    pub fn take(&self, amount: usize) -> Result<OwnedSemaphorePermit, Error> {
        let Self { free, size, what } = self;
        free.clone()
            .try_acquire_many_owned(amount.min(*size as usize) as u32)
            .map_err(|_| Error::Exhausted(format!("this gateway is at its limit of {size} {what}")))
    }
}
