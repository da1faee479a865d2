//! Getting messages from the broker: no more than there is room for, in slots and in memory.
//!
//! A consumer's window cannot change, so resizing is a stop and a new consumer. Deliveries left
//! over from the old one do not count against the new one.

use std::time::Duration;

use super::Session;
use crate::lease::{Effect, Order, Refusal, Time};

/// Until a message has been seen, this many are asked for, and taken to be this large.
const FIRST_WINDOW: usize = 16;
const FIRST_SIZE: u64 = 1 << 20;
/// The largest of the last one to two times this many messages stands for the next.
const SIZE_MEMORY: u32 = 256;
const READ_AHEAD_WINDOWS: usize = 3;
const READ_AHEAD_BYTES: u64 = 1 << 20;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Closed { retry_at: Time },
    Opening,
    Open,
}

#[derive(Clone, Copy)]
struct Consumer {
    window: usize,
    /// The number of unsettled messages that it was started for.
    target: usize,
}

pub(super) struct Supply {
    pub allowance: u64,
    link: Link,
    fault: Option<String>,
    backoff: Duration,
    /// The first consumer has started, or could not.
    answered: bool,
    order: Option<Order>,
    consumer: Option<Consumer>,
    /// Messages that have left since the window last shrank or proved too wide.
    turnover: usize,
    largest: [u64; 2],
    seen: u32,
}

impl Default for Supply {
    fn default() -> Self {
        Self {
            allowance: u64::MAX,
            link: Link::Closed { retry_at: Time::ZERO },
            fault: None,
            backoff: FIRST_BACKOFF,
            answered: false,
            order: None,
            consumer: None,
            turnover: 0,
            largest: [0; 2],
            seen: 0,
        }
    }
}

impl Supply {
    pub fn opened(&mut self) {
        self.link = Link::Open;
    }

    pub fn lost(&mut self, why: &Refusal, now: Time) {
        self.link = Link::Closed { retry_at: now + self.backoff };
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        self.fault = Some(why.to_string());
        (self.answered, self.order, self.consumer) = (true, None, None);
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn has_answered(&self) -> bool {
        self.answered
    }

    pub fn is_consuming(&self) -> bool {
        self.consumer.is_some()
    }

    pub fn next_wake(&self) -> Option<Time> {
        match self.link {
            Link::Closed { retry_at } => Some(retry_at),
            Link::Opening | Link::Open => None,
        }
    }

    pub fn saw(&mut self, bytes: u64) {
        self.fault = None;
        self.seen = (self.seen + 1) % SIZE_MEMORY;
        if self.seen == 0 {
            self.largest = [0, self.largest[0]];
        }
        self.largest[0] = self.largest[0].max(bytes.max(1));
    }

    pub fn gave_back(&mut self) {
        self.turnover = 0;
    }

    /// How many of `wanted` to ask for, and the size to expect of each.
    fn expect(&self, wanted: usize) -> (usize, u64) {
        match self.largest[0].max(self.largest[1]) {
            0 => (wanted.min(FIRST_WINDOW), FIRST_SIZE),
            size => (wanted, size),
        }
    }

    /// As many of `wanted` as memory allows. Powers of two keep a drifting share from resizing often.
    fn affordable(&self, wanted: usize) -> usize {
        let (wanted, size) = self.expect(wanted);
        match self.allowance / size {
            _ if self.allowance == 0 => 0,
            fit if fit >= wanted as u64 => wanted,
            fit => 1 << fit.max(1).ilog2(),
        }
    }
}

impl<M: Clone> Session<M> {
    pub(super) fn turned_over(&mut self) {
        self.supply.turnover = self.supply.turnover.saturating_add(1);
        if let Some(stream) = &self.stream {
            self.pace.count(self.policy.lap.max(2 * stream.window()), self.now);
        }
    }

    /// A racing stream has more windows of small messages waiting, so that the broker works while the
    /// client does, and each batch is full. A prefetch of 1 asks for strict order, which that
    /// would break on a requeue.
    fn read_ahead(&self, window: usize) -> usize {
        let (_, size) = self.supply.expect(window);
        let fitting = (READ_AHEAD_BYTES / size).checked_ilog2().map_or(0, |power| 1 << power);
        let wanted = if window > 1 && self.pace.is_racing(self.now) { window } else { 0 };
        (READ_AHEAD_WINDOWS * wanted).min(fitting)
    }

    /// The bytes that this session would hold if memory were no object.
    pub fn appetite(&self) -> u64 {
        let wanted = match &self.stream {
            Some(stream) if stream.wants_messages() => {
                let window = stream.window() as usize;
                window + self.read_ahead(window)
            }
            Some(_) => 0,
            None => self.supply.consumer.map_or(0, |consumer| consumer.window),
        };
        let (messages, size) = self.supply.expect(wanted);
        (messages as u64 * size).max(self.held_bytes)
    }

    pub(super) fn wants_messages(&self) -> bool {
        let wanted = self
            .stream
            .as_ref()
            .map_or_else(|| self.polls_want_messages(), |stream| stream.wants_messages());
        wanted && !self.draining && !self.suspended
    }

    /// Whether the stream has free slots that only memory keeps empty.
    pub(super) fn is_starved_of_memory(&self) -> bool {
        self.stream_taker().is_some_and(|taker| taker.room > 0)
            && self.live_stream().is_some_and(|stream| {
                let affordable = self.supply.affordable(stream.window() as usize);
                affordable < stream.window() as usize && self.ledger.unsettled() >= affordable
            })
    }

    pub(super) fn supplied(&mut self, queue_is_empty: bool) {
        self.supply.answered = true;
        match self.supply.order.take() {
            Some(Order::Stop) => self.supply.consumer = None,
            Some(Order::Fetch { .. }) => {
                self.polls.fetches_answered = self.polls.fetches_started;
                if queue_is_empty {
                    self.polls.last_empty_fetch = self.polls.fetches_started;
                }
            }
            Some(Order::Consume { .. }) | None => {}
        }
    }

    pub(super) fn plan_supply(&mut self) -> Option<Effect<M>> {
        match self.supply.link {
            Link::Closed { retry_at } => {
                let stream_is_due = self.live_stream().is_some() && retry_at <= self.now;
                let needed = !self.draining && (stream_is_due || !self.polls.is_empty());
                needed.then(|| self.supply.link = Link::Opening).map(|()| Effect::Open)
            }
            Link::Open if self.supply.order.is_none() => {
                self.supply.order = match self.stream {
                    _ if !self.wants_messages() => self.supply.consumer.map(|_| Order::Stop),
                    Some(_) => self.order_for_stream(),
                    None => self.order_for_polls(),
                };
                if self.supply.order.is_none() || self.ledger.unsettled() > 0 {
                    let supply = &mut self.supply;
                    (supply.fault, supply.backoff, supply.answered) = (None, FIRST_BACKOFF, true);
                }
                self.supply.order.map(Effect::Order)
            }
            Link::Opening | Link::Open => None,
        }
    }

    fn consume(&mut self, window: usize, target: usize) -> Option<Order> {
        let window = window.min(u16::MAX.into());
        (window > 0).then(|| {
            self.ledger.start_consumer();
            self.supply.consumer = Some(Consumer { window, target });
            Order::Consume { window: window as u16 }
        })
    }

    /// How many more the present consumer can bring.
    fn credit(&self, consumer: Consumer) -> usize {
        consumer.window.saturating_sub(self.ledger.unsettled() - self.ledger.leftovers())
    }

    fn order_for_stream(&mut self) -> Option<Order> {
        let stream = self.live_stream()?;
        let behind_a_suspect = self.load(stream.terms.holder).suspects > 0;
        let window = stream.window() as usize;
        let with_read_ahead = self.supply.affordable(window + self.read_ahead(window));
        let target = match self.supply.affordable(window).max(with_read_ahead) {
            0 => 0,
            window => window + if behind_a_suspect { self.suspects.len() } else { 0 },
        };
        let target = target.min(u16::MAX.into());
        let Some(consumer) = self.supply.consumer else {
            // A stream that gets through whole windows soon uses up what is read ahead. Any other
            // gets just what it has room for, and leaves the rest to other workers.
            let brisk = self.supply.turnover >= target && self.ledger.unsettled() < target;
            let window =
                if brisk { target } else { target.saturating_sub(self.ledger.unsettled()) };
            return self.consume(window, target);
        };
        if target < consumer.target {
            self.supply.turnover = 0;
            return Some(Order::Stop);
        }
        (self.credit(consumer) == 0 && self.ledger.unsettled() < target).then_some(Order::Stop)
    }

    fn order_for_polls(&mut self) -> Option<Order> {
        let demand = self.demand();
        let unserved = demand.calls.saturating_sub(self.ready.len());
        if self.supply.allowance == 0 || self.jam().is_some() {
            return self.supply.consumer.map(|_| Order::Stop);
        }
        // One batch is out, one is being acked, and one is ready for the next call.
        let bulk = self.supply.affordable(demand.read_ahead * 3);
        let consumer = self.supply.consumer;
        if bulk > 0 && consumer.is_none_or(|consumer| consumer.window * 3 < bulk * 2) {
            return consumer.map(|_| Order::Stop).or_else(|| self.consume(bulk, bulk));
        }
        let flowing = consumer.is_some_and(|consumer| self.credit(consumer) > 0);
        if unserved > 0 && demand.messages > 0 {
            self.polls.fetches_started += 1;
            // Beside a consumer, a fetch need only show whether the queue is empty.
            let messages =
                if flowing { 1 } else { demand.messages.saturating_sub(self.ready.len()).max(1) };
            return Some(Order::Fetch { messages, bytes: demand.bytes.min(self.supply.allowance) });
        }
        match consumer {
            None => self.consume(self.supply.affordable(unserved), unserved),
            Some(_) if unserved > 0 => (!flowing).then_some(Order::Stop),
            Some(_) => (bulk == 0).then_some(Order::Stop),
        }
    }
}
