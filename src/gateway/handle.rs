//! How other tasks reach a session.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::{Event, HandOut, Queue, SessionView};
use crate::{
    lease::{LeaseId, Nack, Poll, Refusal, Request, Verb, Verdict},
    proto::NackAction,
};

pub(super) type Polled = Result<Vec<HandOut>, Refusal>;

#[derive(Clone)]
pub(super) struct Handle {
    pub number: u32,
    pub queue: Arc<Queue>,
    /// Unbounded, as each sender has a bound of its own: a prefetch window, or a permit.
    /// Heartbeats have none, but cost the session less than they cost their reader.
    pub inbox: mpsc::UnboundedSender<Input>,
}

pub(super) enum Input {
    Event(Event),
    Events(Vec<Event>),
    Request(Request, Asker),
    Flow {
        prefetch: Option<u32>,
        paused: Option<bool>,
        ticket: Ticket,
    },
    Poll {
        id: u64,
        poll: Poll,
        answer: oneshot::Sender<Polled>,
    },
    Inspect {
        leases: usize,
        message: Option<String>,
        answer: oneshot::Sender<SessionView>,
    },
    /// Something that all sessions share has changed.
    Refresh,
}

/// Who gets a request's answer.
pub(super) enum Asker {
    /// The session's own stream, which named these lease IDs.
    Stream(Ticket, Vec<String>),
    Call(oneshot::Sender<Vec<(LeaseId, Verdict)>>),
    Nobody,
}

/// A request on a stream. It counts against the stream's limit until its answer is read.
pub(super) struct Ticket {
    pub request_id: u32,
    pub permit: OwnedSemaphorePermit,
}

impl Handle {
    /// If the session has ended, the input is dropped, and with it any channel for an answer.
    pub fn send(&self, input: Input) {
        self.inbox.send(input).ok();
    }

    /// For leases whose `Lease` call is no longer there to take them.
    pub fn give_back(&self, polled: Polled) {
        let leases = polled.iter().flatten().filter_map(|hand_out| hand_out.lease).collect();
        let nack = Nack { action: NackAction::Requeue, delay: None, reason: String::new() };
        let request =
            Request { verb: Verb::Nack(nack), leases, multiple: false, on_own_stream: false };
        self.send(Input::Request(request, Asker::Nobody));
    }
}
