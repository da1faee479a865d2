//! Runs the [`Dispatcher`] of each fair queue, for as long as a session has a link to it.

mod set_aside;
mod task;

use std::sync::Arc;

use dashmap::DashMap;
use futures::future::join_all;
use tokio::sync::{mpsc, oneshot};

use super::{Event, Gateway, Message, Queue};
use crate::{
    lease::{
        LinkId, LinkRequest,
        fair::{self, TenantView},
    },
    proto::{FairStatus, Tenant},
};

pub const MAX_TENANTS: usize = 10;

type Report = Box<dyn Fn(Vec<Event>) + Send>;

/// By queue.
#[derive(Default)]
pub struct Dispatchers(DashMap<String, mpsc::UnboundedSender<Input>>);

enum Input {
    Attach(LinkId, Report),
    Events(Vec<fair::Event<Message>>),
    Request(LinkId, LinkRequest),
    Detach(LinkId),
    Inspect(oneshot::Sender<FairStatus>),
}

/// A session's stand-in for a channel to the broker.
pub(super) struct Link {
    id: LinkId,
    inbox: mpsc::UnboundedSender<Input>,
}

impl Link {
    /// Reports `Opened`, what the dispatcher sends, and at last perhaps `Lost`.
    pub fn open(gateway: &Arc<Gateway>, queue: &Arc<Queue>, report: Report) -> Self {
        // The entry stays locked, so that the task cannot end in between.
        let inbox = gateway.dispatchers.0.entry(queue.name.clone()).or_insert_with(|| {
            let (sender, inbox) = mpsc::unbounded_channel();
            gateway.lifecycle.tasks.spawn(task::run(
                gateway.clone(),
                queue.clone(),
                sender.clone(),
                inbox,
            ));
            sender
        });
        let id = rand::random::<LinkId>() >> 1;
        inbox.send(Input::Attach(id, report)).ok();
        Self { id, inbox: inbox.clone() }
    }

    pub fn send(&self, request: LinkRequest) {
        self.inbox.send(Input::Request(self.id, request)).ok();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.inbox.send(Input::Detach(self.id)).ok();
    }
}

pub(super) fn tenant(view: TenantView<Message>, aside_queue: Option<usize>) -> Tenant {
    let (key, aside_queue) = (view.message.fair_key().to_owned(), aside_queue.unwrap_or(0) as u32);
    Tenant { key, waiting: view.waiting, in_flight: view.out, aside_queue }
}

/// Of each fair queue that this replica reads, or of that one alone. It leaves out the aside queues.
pub async fn own_status(gateway: &Gateway, only: Option<&str>) -> Vec<(String, FairStatus)> {
    let wanted =
        gateway.dispatchers.0.iter().filter(|one| only.is_none_or(|only| only == one.key()));
    let asked = wanted.map(|one| {
        let (queue, (sender, answer)) = (one.key().clone(), oneshot::channel());
        one.send(Input::Inspect(sender)).ok();
        async move { Some((queue, answer.await.ok()?)) }
    });
    let asked: Vec<_> = asked.collect();
    let (dispatched, read) =
        tokio::join!(join_all(asked), super::order::own_tenants(gateway, only));
    dispatched.into_iter().flatten().chain(read).collect()
}
