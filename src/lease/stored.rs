//! The messages of `proto/ackgate/stored/v1`, and their conversion to and from the rules' types.
#![allow(clippy::large_enum_variant)]

use super::{Fingerprint, LeaseId, Retry, Time};
use crate::proto::RetryPolicy;

include!(concat!(env!("OUT_DIR"), "/stored/ackgate.stored.v1.rs"));

impl Timer {
    /// `due` is the time since 1970.
    pub fn new(due: Time, kind: timer::Kind) -> Self {
        Self { due: due.as_micros() as u64, kind: Some(kind) }
    }

    pub fn due(&self) -> Time {
        Time::from_micros(self.due)
    }
}

impl Lease {
    pub fn new(queue: &str, id: LeaseId) -> Self {
        let LeaseId { issuer, session, serial, token, fingerprint } = id;
        let (key_digest, body_digest) =
            fingerprint.map(|it| (it.key.to_vec(), it.body)).unwrap_or_default();
        Self { queue: queue.to_owned(), issuer, session, serial, token, key_digest, body_digest }
    }

    pub fn id(&self) -> LeaseId {
        let Self { issuer, session, serial, token, body_digest: body, .. } = *self;
        let fingerprint = self.key_digest[..].try_into().ok().map(|key| Fingerprint { key, body });
        LeaseId { issuer, session, serial, token, fingerprint }
    }
}

impl Parked {
    pub fn set_retry(&mut self, Retry { max_attempts, delays }: &Retry) {
        let delays = delays.iter().filter_map(|delay| (*delay).try_into().ok()).collect();
        self.retry = Some(RetryPolicy { max_attempts: *max_attempts, delays });
    }

    /// `None` if the header has none.
    pub fn retry(&self) -> Option<Retry> {
        let RetryPolicy { max_attempts, delays } = self.retry.as_ref()?;
        let delays: Vec<_> = delays.iter().filter_map(|delay| (*delay).try_into().ok()).collect();
        (!delays.is_empty()).then_some(Retry { max_attempts: *max_attempts, delays })
    }
}
