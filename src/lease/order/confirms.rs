//! Tells a session when its nacks would outlast this reader, so that it can answer its client.

use super::{LinkId, Links, progress::SavedProgress};
use crate::lease::Event;

/// Each list has a link once for each `Confirm` that it has sent.
#[derive(Default)]
pub(super) struct Confirms {
    asked: Vec<LinkId>,
    /// To be answered when the save in progress returns. That save holds all their nacks.
    saving: Vec<LinkId>,
}

impl Confirms {
    pub fn asked(&mut self, link: LinkId) {
        self.asked.push(link);
    }

    /// While the store is down, it is enough that the reader has them.
    pub fn advance<M: Clone>(&mut self, saved: &SavedProgress, links: &mut Links<M>) {
        if saved.is_all_sent() || saved.failure.is_some() {
            self.saving.append(&mut self.asked);
        }
        if saved.is_all_saved() || saved.failure.is_some() {
            self.saved(links);
        }
    }

    pub fn saved<M: Clone>(&mut self, links: &mut Links<M>) {
        self.saving.drain(..).for_each(|link| links.tell(link, Event::Confirmed));
    }
}
