//! The consumers' connections. The broker closes a whole connection over one queue's trouble, such
//! as a get from a quorum queue that is being deleted, so each queue has its own while they last.

use std::sync::{Arc, Weak};

use tokio::sync::Mutex;

use super::{
    link::{Dialer, Link},
    names,
};
use crate::{config::Limits, lease::Refusal};

pub(super) struct ConsumerLinks {
    dialer: Arc<Dialer>,
    limits: Limits,
    /// With the queue that each was dialled for. Consumers hold them, so one that nobody uses
    /// closes. The lock is held across a dial, so that a crowd of streams makes one connection.
    links: Mutex<Vec<(String, Weak<Link>)>>,
}

impl ConsumerLinks {
    pub fn new(dialer: Arc<Dialer>, limits: Limits) -> Self {
        Self { dialer, limits, links: Mutex::default() }
    }

    /// A connection with room for another channel. Its holders count its channels.
    pub async fn link_for(&self, queue: &str) -> Result<Arc<Link>, Refusal> {
        let mut links = self.links.lock().await;
        links.retain(|(_, link)| link.upgrade().is_some_and(|link| link.is_open()));
        let crowded = links.len() >= self.limits.queue_connections as usize;
        let may_share = |owner: &str| {
            crowded && !names::is_hazardous(&[owner]) && !names::is_hazardous(&[queue])
        };
        let usable = links.iter().filter(|(owner, _)| owner == queue || may_share(owner));
        let roomy = usable.filter_map(|(owner, link)| Some((owner, link.upgrade()?))).filter(
            |(_, link)| {
                // Some channels are still closing after their holders have let go.
                let room =
                    (self.limits.channels_per_connection as usize).min(link.channel_max() * 3 / 4);
                Arc::strong_count(link) <= room && !link.is_spent()
            },
        );
        let link =
            match roomy.min_by_key(|(owner, link)| (*owner != queue, Arc::strong_count(link))) {
                Some((_, link)) => link,
                None => {
                    let link = self.dialer.dial("consumers").await?;
                    links.push((queue.to_owned(), Arc::downgrade(&link)));
                    link
                }
            };
        link.promise_channel();
        Ok(link)
    }

    pub async fn close(&self) {
        let links: Vec<_> =
            self.links.lock().await.iter().filter_map(|(_, link)| link.upgrade()).collect();
        futures::future::join_all(links.iter().map(|link| link.close())).await;
    }
}
