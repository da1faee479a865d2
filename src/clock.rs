//! The wall clock, for times that must mean the same at every replica.

use std::time::{Duration, SystemTime};

pub fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
