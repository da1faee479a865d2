//! A model of RabbitMQ: one queue, its channels, and its retry and dead-letter queues.

use std::collections::BTreeMap;

use ackgate::lease::{
    DeadReason, Destination, Event, Facts, Move, MoveResult, Order, Refusal, Settlement, Time,
};

use crate::world::{Wire, World, seconds};

/// Past this, a quorum queue drops a message.
const DELIVERY_LIMIT: u32 = 20;

/// One copy of a published message.
#[derive(Clone, Copy, Debug)]
pub struct Letter {
    pub message: usize,
    pub facts: Facts,
}

/// One trip of a letter to a gateway. Its index is the message that sessions carry.
pub struct Delivery {
    pub letter: Letter,
    place: u64,
    pub since: Time,
    /// It was handed out, or a move began.
    pub taken_up: bool,
    /// A worker let it go, or a copy of it is safe.
    pub expendable: bool,
}

#[derive(Default)]
pub struct Channel {
    pub host: usize,
    pub closed: bool,
    /// By tag: the delivery, and whether it counts against the present consumer's window.
    pub unacked: BTreeMap<u64, (usize, bool)>,
    last_tag: u64,
    window: usize,
    pub to_broker: Wire,
    to_gateway: Wire,
}

#[derive(Default)]
pub struct Broker {
    /// By place in the queue, each with the time that it became ready.
    pub ready: BTreeMap<u64, (Letter, Time)>,
    last_place: u64,
    pub retrying: usize,
    pub deliveries: Vec<Delivery>,
    pub channels: Vec<Channel>,
    consumers: Vec<usize>,
    pub down_until: Time,
    pub blocked_until: Time,
}

impl World {
    pub fn enqueue(&mut self, letter: Letter) {
        self.broker.last_place += 1;
        self.broker.ready.insert(self.broker.last_place, (letter, self.now));
        self.dispatch();
    }

    pub fn open_channel(&mut self, host: usize) -> usize {
        self.broker.channels.push(Channel { host, ..Channel::default() });
        let channel = self.broker.channels.len() - 1;
        match self.now < self.broker.down_until {
            true => self.close_channel(channel),
            false => self.report(channel, vec![Event::Opened]),
        }
        channel
    }

    pub fn close_channel(&mut self, channel: usize) {
        if std::mem::replace(&mut self.broker.channels[channel].closed, true) {
            return;
        }
        self.broker.consumers.retain(|consumer| *consumer != channel);
        self.referee.channel_closed(channel);
        for (delivery, _) in
            std::mem::take(&mut self.broker.channels[channel].unacked).into_values()
        {
            self.requeue(delivery);
        }
        self.report(channel, vec![Event::Lost(Refusal::Unavailable("closed".to_owned()))]);
        self.dispatch();
    }

    fn report(&mut self, channel: usize, events: Vec<Event<usize>>) {
        let hop = self.hop();
        let at = self.broker.channels[channel].to_gateway.carry(hop);
        self.at(at, move |world| world.hear_channel(channel, events));
    }

    fn requeue(&mut self, delivery: usize) {
        let Delivery { mut letter, place, .. } = self.broker.deliveries[delivery];
        letter.facts.redelivered = true;
        letter.facts.delivery_count += 1;
        let within_limit = letter.facts.delivery_count <= DELIVERY_LIMIT;
        self.check(within_limit, "promise 1: the broker's delivery limit dropped a message");
        self.broker.ready.insert(place, (letter, self.now));
    }

    fn take(&mut self, channel: usize, by_consumer: bool) -> Option<Event<usize>> {
        let (place, (letter, _)) = self.broker.ready.pop_first()?;
        let (message, channel) = (self.broker.deliveries.len(), &mut self.broker.channels[channel]);
        let delivery =
            Delivery { letter, place, since: self.now, taken_up: false, expendable: false };
        self.broker.deliveries.push(delivery);
        channel.last_tag += 1;
        channel.unacked.insert(channel.last_tag, (message, by_consumer));
        Some(Event::Arrived { tag: channel.last_tag, facts: letter.facts, message })
    }

    fn dispatch(&mut self) {
        let mut batches = BTreeMap::<usize, Vec<_>>::new();
        while !self.broker.ready.is_empty() {
            let Some(turn) = self.broker.consumers.iter().position(|consumer| {
                let Channel { unacked, window, .. } = &self.broker.channels[*consumer];
                unacked.values().filter(|(_, counts)| *counts).count() < *window
            }) else {
                break;
            };
            let channel = self.broker.consumers.remove(turn);
            self.broker.consumers.push(channel);
            batches.entry(channel).or_default().extend(self.take(channel, true));
        }
        batches.into_iter().for_each(|(channel, arrivals)| self.report(channel, arrivals));
    }

    pub fn obey(&mut self, channel: usize, order: Order) {
        let consuming = self.broker.consumers.contains(&channel);
        let (mut events, mut queue_is_empty) = (Vec::new(), false);
        match order {
            Order::Consume { window } => {
                self.check(!consuming && window > 0, "a second consumer, or one with no limit");
                self.broker.consumers.push(channel);
                let channel = &mut self.broker.channels[channel];
                channel.window = window.into();
                channel.unacked.values_mut().for_each(|(_, counts)| *counts = false);
            }
            Order::Stop => self.broker.consumers.retain(|consumer| *consumer != channel),
            Order::Fetch { messages, bytes } => {
                let mut fetched = 0;
                while events.is_empty() || (events.len() < messages && fetched < bytes) {
                    let Some(arrival @ Event::Arrived { facts, .. }) = self.take(channel, false)
                    else {
                        queue_is_empty = true;
                        break;
                    };
                    fetched += facts.body_bytes;
                    events.push(arrival);
                }
            }
        }
        events.push(Event::Supplied { queue_is_empty });
        if matches!(order, Order::Fetch { .. }) && !queue_is_empty {
            // It can overtake the consumer's deliveries, which leaves a gap in the tags.
            let at = self.hop();
            return self.at(at, move |world| world.hear_channel(channel, events));
        }
        self.report(channel, events);
        self.dispatch();
    }

    pub fn settle(&mut self, channel: usize, settlements: Vec<Settlement>) {
        for settlement in settlements {
            let (Settlement::Ack { tag, .. } | Settlement::Nack { tag, .. }) = settlement;
            let known = self.broker.channels[channel].unacked.contains_key(&tag);
            self.check(known, format_args!("promise 5: {settlement:?} is of no unsettled tag"));
            let multiple = matches!(settlement, Settlement::Ack { multiple: true, .. });
            let covered = if multiple { 0..=tag } else { tag..=tag };
            let unacked = &mut self.broker.channels[channel].unacked;
            for (_, (delivery, _)) in unacked.extract_if(covered, |_, _| true).collect::<Vec<_>>() {
                match settlement {
                    Settlement::Ack { .. } => self.judge_removal(delivery),
                    Settlement::Nack { requeue: true, .. } => self.requeue(delivery),
                    Settlement::Nack { requeue: false, .. } => self.judge_rejection(delivery),
                }
            }
            if multiple {
                self.saw("multiple-ack");
            }
        }
        self.dispatch();
    }

    /// Publishes a copy, on a connection of its own, and tells the session how that went.
    pub fn relocate(&mut self, host: usize, serial: u64, plan: Move, delivery: usize) {
        let moved = move |result| Event::Moved { serial, result };
        let refused = self.now < self.broker.down_until.max(self.broker.blocked_until);
        if refused || self.mishap(40) {
            return self.post(host, moved(MoveResult::Failed("refused".to_owned())));
        }
        if self.mishap(25) {
            self.post(host, moved(MoveResult::Delayed("no confirm yet".to_owned())));
            return self
                .after(seconds(2), move |world| world.relocate(host, serial, plan, delivery));
        }
        if plan.to != Destination::Dead(DeadReason::Unreadable) && self.mishap(200) {
            return self.post(host, moved(MoveResult::Unfit));
        }
        self.judge_copy(delivery, &plan);
        self.broker.deliveries[delivery].expendable = true;
        if let Destination::Retry(delay) = plan.to {
            let Move { failures, redelivered, suspect, .. } = plan;
            let mut letter = self.broker.deliveries[delivery].letter;
            letter.facts =
                Facts { failures, redelivered, suspect, delivery_count: 0, ..letter.facts };
            self.broker.retrying += 1;
            self.after(delay, move |world| {
                world.broker.retrying -= 1;
                world.enqueue(letter);
            });
        }
        let lost = self.mishap(40).then(|| MoveResult::Failed("the confirm was lost".to_owned()));
        self.post(host, moved(lost.unwrap_or(MoveResult::Confirmed)));
    }
}
