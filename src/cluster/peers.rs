//! Calls between replicas, through the store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use dashmap::DashMap;
use prost::Message;
use tokio::sync::oneshot;

use super::{
    operations::SendToReplica,
    wire::{Body, Envelope, Inquiry, LinkCall, Question, Report, Settle},
};
use crate::{
    proto::{LeaseResult, ResultBatch},
    store::{Store, StoreError},
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(3);
const LINK_TIMEOUT: Duration = Duration::from_secs(3);
/// A replica does not listen while it connects to the store again, which takes up to this long.
const RECONNECT_TIME: Duration = Duration::from_millis(500);
/// The call number of a request that wants no answer.
const NO_ANSWER: u64 = 0;

pub struct Peers {
    this_replica: u64,
    store: Arc<Store>,
    last_call: AtomicU64,
    waiting: DashMap<u64, oneshot::Sender<Body>>,
}

pub enum PeerReply<T> {
    Answer(T),
    /// Nothing listens under its ID.
    Dead,
    Silent,
}

/// A request from another replica.
pub enum Incoming {
    Settle(Settle),
    Question(Question),
    Link(LinkCall),
}

#[derive(Clone, Copy)]
pub struct ReplyTo {
    pub replica: u64,
    call: u64,
}

/// Forgets a call, however its wait ends.
struct PendingCall<'a>(&'a Peers, u64);

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.0.waiting.remove(&self.1);
    }
}

impl Peers {
    pub(super) fn new(this_replica: u64, store: Arc<Store>) -> Self {
        Self { this_replica, store, last_call: AtomicU64::new(NO_ANSWER), waiting: DashMap::new() }
    }

    /// An answer has one result for each lease.
    pub async fn settle(&self, issuer: u64, request: Settle) -> PeerReply<Vec<LeaseResult>> {
        let call = || self.call(issuer, Body::Settle(request.clone()), SETTLE_TIMEOUT);
        let mut reply = call().await;
        if matches!(reply, PeerReply::Dead) {
            tokio::time::sleep(RECONNECT_TIME).await;
            reply = call().await;
        }
        match reply {
            PeerReply::Answer(Body::Settled(ResultBatch { results }))
                if results.len() == request.lease_ids.len() =>
            {
                PeerReply::Answer(results)
            }
            PeerReply::Dead => PeerReply::Dead,
            PeerReply::Answer(_) | PeerReply::Silent => PeerReply::Silent,
        }
    }

    /// An issuer that misses this finds the change when it next reads the record.
    pub async fn notify(&self, issuer: u64, request: Settle) {
        self.send(issuer, NO_ANSWER, Body::Settle(request)).await.ok();
    }

    /// Says whether the other side took the call, and the link is open.
    pub async fn call_link(&self, replica: u64, call: LinkCall) -> bool {
        let reply = self.call(replica, Body::Link(call), LINK_TIMEOUT).await;
        matches!(reply, PeerReply::Answer(Body::LinkIsOpen(true)))
    }

    pub async fn answer_link(&self, to: ReplyTo, is_open: bool) {
        self.send(to.replica, to.call, Body::LinkIsOpen(is_open)).await.ok();
    }

    pub async fn inquire(&self, replica: u64, question: &Question) -> PeerReply<Report> {
        let inquiry = Body::Inquiry(Inquiry { question: Some(question.clone()) });
        match self.call(replica, inquiry, INQUIRY_TIMEOUT).await {
            PeerReply::Answer(Body::Report(report)) => PeerReply::Answer(report),
            PeerReply::Dead => PeerReply::Dead,
            PeerReply::Answer(_) | PeerReply::Silent => PeerReply::Silent,
        }
    }

    /// Takes one message from this replica's inbox. An answer goes to the call that waits for it,
    /// and a request is returned.
    pub fn receive(&self, bytes: &[u8]) -> Option<(Incoming, ReplyTo)> {
        let Envelope { from: replica, call, body } = Envelope::decode(bytes).ok()?;
        let request = match body? {
            Body::Settle(settle) => Incoming::Settle(settle),
            Body::Inquiry(inquiry) => Incoming::Question(inquiry.question?),
            Body::Link(call) => Incoming::Link(call),
            answer => {
                self.waiting.remove(&call)?.1.send(answer).ok();
                return None;
            }
        };
        Some((request, ReplyTo { replica, call }))
    }

    pub async fn send_results(&self, to: ReplyTo, results: Vec<LeaseResult>) {
        if to.call != NO_ANSWER {
            self.send(to.replica, to.call, Body::Settled(ResultBatch { results })).await.ok();
        }
    }

    pub async fn send_report(&self, to: ReplyTo, report: Report) {
        self.send(to.replica, to.call, Body::Report(report)).await.ok();
    }

    async fn call(&self, replica: u64, body: Body, timeout: Duration) -> PeerReply<Body> {
        let call = PendingCall(self, self.last_call.fetch_add(1, Ordering::Relaxed) + 1);
        let (sender, answer) = oneshot::channel();
        self.waiting.insert(call.1, sender);
        let calling = async {
            match self.send(replica, call.1, body).await {
                Ok(true) => answer.await.map_or(PeerReply::Silent, PeerReply::Answer),
                Ok(false) => PeerReply::Dead,
                Err(_) => PeerReply::Silent,
            }
        };
        tokio::time::timeout(timeout, calling).await.unwrap_or(PeerReply::Silent)
    }

    async fn send(&self, replica: u64, call: u64, body: Body) -> Result<bool, StoreError> {
        let message = Envelope { from: self.this_replica, call, body: Some(body) }.encode_to_vec();
        self.store.run(SendToReplica { replica, message: &message }).await
    }
}
