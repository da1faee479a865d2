//! Where a session's messages come from: a channel to the broker, or a link to an ordered queue's
//! reader or a fair queue's dispatcher.

use std::sync::Arc;

use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    broker::{Command, ConsumerChannel},
    gateway::{
        Event, Gateway, fair,
        handle::{Handle, Input},
        order,
    },
    lease::order::LinkRequest,
};

pub(super) struct Source {
    requests: Requests,
    task: Option<JoinHandle<()>>,
}

enum Requests {
    Channel(mpsc::UnboundedSender<Command>),
    Link(mpsc::UnboundedSender<LinkRequest>),
    Dispatcher(fair::Link),
}

impl Source {
    pub fn open(gateway: &Arc<Gateway>, session: &Handle) -> Self {
        let (gateway, queue, session) = (gateway.clone(), session.queue.clone(), session.clone());
        let report = move |events| session.send(Input::Events(events));
        if queue.policy.is_ordered() {
            let (sender, requests) = mpsc::unbounded_channel();
            let task = tokio::spawn(order::run_link(gateway, queue, requests, Arc::new(report)));
            return Self { requests: Requests::Link(sender), task: Some(task) };
        } else if queue.policy.sets_aside() {
            let link = fair::Link::open(&gateway, &queue, Box::new(report));
            return Self { requests: Requests::Dispatcher(link), task: None };
        }
        let (sender, commands) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let (broker, storage) = (gateway.broker.clone(), gateway.memory.messages.clone());
            let of_queue = (queue.name.clone(), queue.policy.clone());
            match broker.consumer_channel(&queue.name).await {
                Ok(own) => {
                    ConsumerChannel::run(broker, storage, own, of_queue, commands, report).await;
                }
                Err(why) => report(vec![Event::Lost(why)]),
            }
        });
        Self { requests: Requests::Channel(sender), task: Some(task) }
    }

    /// A source that has failed takes none, and its `Lost` is on the way.
    pub fn send(&self, request: LinkRequest) {
        match (&self.requests, request) {
            (Requests::Link(link), request) => drop(link.send(request)),
            (Requests::Dispatcher(link), request) => link.send(request),
            (Requests::Channel(channel), LinkRequest::Settle(settlements)) => {
                drop(channel.send(Command::Settle(settlements)))
            }
            (Requests::Channel(channel), LinkRequest::Command(command)) => {
                drop(channel.send(Command::Consumer(command)))
            }
            (Requests::Channel(_), _) => {
                unreachable!("the other requests are only for a reader")
            }
        }
    }

    /// The task ends once it has carried out the last request.
    pub fn close(self) -> Option<JoinHandle<()>> {
        self.task
    }
}
