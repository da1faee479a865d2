//! Makes sure that a quorum queue has taken a channel's acks before that closes.
//!
//! The broker's channel passes on only so many settlements at once. It keeps the rest until the
//! queue has answered for those, and drops them if it is closed first. A consume, a cancel or a get
//! waits for the queue, so afterwards no settlement is still buffered.

use std::time::{Duration, Instant};

use lapin::Channel;

use crate::broker::{consume::channel::low_priority, wire::tap::consumer_tag};

/// Under the broker's default `quorum_commands_soft_limit` of 32.
const PASSED_ON_AT_ONCE: usize = 24;
/// A queue that is working has answered long before this.
const LONG_AGO: Duration = Duration::from_secs(20);

/// The settlements that a channel has sent since it last waited for its queue.
#[derive(Default)]
pub struct Barrier {
    sent: usize,
    /// When it last sent one that the broker may have kept, and that closing would undo.
    at_risk: Option<Instant>,
}

impl Barrier {
    pub fn sent(&mut self, settlements: usize, any_removes: bool) {
        self.sent += settlements;
        if any_removes && self.sent > PASSED_ON_AT_ONCE {
            self.at_risk = Some(Instant::now());
        }
    }

    pub fn is_needed(&self) -> bool {
        self.at_risk.is_some_and(|at| at.elapsed() < LONG_AGO)
    }
}

/// For a channel with no consumer to cancel. It may take one message, which goes back at the close.
pub async fn wait_for_queue(channel: &Channel, queue: &str) -> lapin::Result<()> {
    let arguments = low_priority();
    channel.basic_qos(1, Default::default()).await?;
    let consumer =
        channel.basic_consume(queue.into(), consumer_tag(0), Default::default(), arguments);
    channel.basic_cancel(consumer.await?.tag(), Default::default()).await
}
