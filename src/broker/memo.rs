//! Remembers, for a while, names of which the broker has said something. Asking again would put
//! another error in its log.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const MAX_NAMES: usize = 100_000;

#[derive(Default)]
pub(super) struct Memo(Mutex<HashMap<String, Instant>>);

impl Memo {
    pub fn has(&self, name: &str) -> bool {
        self.0.lock().get(name).is_some_and(|until| Instant::now() < *until)
    }

    pub fn keep(&self, name: &str, time: Duration) {
        let mut names = self.0.lock();
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        names.insert(name.to_owned(), Instant::now() + time);
    }

    pub fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
