//! What goes into the reader of an ordered queue, and what comes out.

use std::sync::Arc;

use super::{Position, Progress};
use crate::{
    error::Error,
    lease::{
        self, BrokerAck, FreeSpace, LinkId, LinkRequest, MessageEvent, MessageMeta, QueueCount,
        Republish, RepublishResult,
    },
};

#[derive(Clone, Debug)]
pub enum Event<M> {
    Arrived {
        tag: u64,
        key: Option<Arc<str>>,
        meta: MessageMeta,
        message: M,
    },
    /// Answers [`Effect::Count`], after the messages that the broker sent before it counted.
    Counted(QueueCount),
    /// The channel is gone. The reader stops.
    Lost(Error),
    /// Answers [`Effect::Save`].
    Saved(SaveResult),
    Republished {
        position: Position,
        result: RepublishResult,
    },

    /// What the gateway could take in now. Only needed while [`super::Reader::awaits_space`].
    FreeSpace(FreeSpace),

    Attach(LinkId),
    Request(LinkId, LinkRequest),
    /// The link is gone, and its messages go out again.
    Detach(LinkId),

    Drain,
    /// Draining is out of time.
    Abort,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SaveResult {
    Saved,
    /// It is saved, but the store had lost all that came before.
    Forgotten,
    /// Nothing was saved, because another reader has taken over.
    Replaced,
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Save {
    /// The prefetch that the next reader needs to see every message that this one returns.
    pub window: u16,
    /// How many readers in a row have begun to read the returned messages, and not got them all.
    pub failed_takeovers: u32,
    /// By a message's identity. `None` deletes.
    pub changes: Vec<(u64, Option<Progress>)>,
}

/// To be carried out in order.
#[derive(Clone, Debug)]
pub enum Effect<M> {
    /// Asks for the queue's counts, on the reader's channel. One is outstanding at a time.
    Count,
    /// Starts the one consumer. It is never resized, and nothing that it brings is requeued.
    Consume {
        window: u16,
    },
    Settle(Vec<BrokerAck>),
    /// One is outstanding at a time.
    Save(Save),
    Republish {
        position: Position,
        plan: Republish,
        message: M,
    },
    /// A link ends with `Moved` or `Lost`.
    Tell {
        link: LinkId,
        events: Vec<lease::Event<M>>,
    },
    Observe {
        event: MessageEvent,
        message: M,
    },
    /// The order may not hold, for this reason.
    Warn(String),
}
