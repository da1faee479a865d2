//! A number of bytes that is shared out, and comes back when each share is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

pub struct Budget {
    limit: u64,
    used: AtomicU64,
}

pub struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicU64::new(0) })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Takes the bytes if no more than `ceiling` are then in use.
    pub fn try_charge(self: &Arc<Self>, bytes: u64, ceiling: u64) -> Option<Charge> {
        let add = |used: u64| used.checked_add(bytes).filter(|sum| *sum <= ceiling);
        self.used.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { budget: self.clone(), bytes })
    }

    /// For memory that is in use already.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
    }
}

impl Charge {
    /// From the same budget, for memory that is in use already.
    pub fn another(&self, bytes: u64) -> Self {
        self.budget.charge(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
