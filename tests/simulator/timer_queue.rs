//! A model of the timer queues, and each gateway's reader of them.

use std::collections::{BTreeMap, VecDeque};

use ackgate::lease::{
    BrokerAck, Destination, Event, MessageMeta, Parking, Republish, RepublishResult, Time,
    stored::Timer,
    timers::{self, Arrival, Held, Move, Moved},
};

use crate::{
    simulation::{Simulation, millis},
    tasks::Reply,
};

#[derive(Clone, Debug)]
pub struct Timed {
    timer: Option<Timer>,
    meta: MessageMeta,
    content: Content,
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    /// A copy of this delivery.
    Work(usize),
    /// An index into `History::outgoing`.
    Outgoing(usize),
}

#[derive(Default)]
pub struct TimerQueue {
    in_steps: usize,
    ready: VecDeque<Timed>,
    /// By the number of its channel.
    readers: BTreeMap<usize, Reader>,
    channels: usize,
}

#[derive(Default)]
struct Reader {
    gateway: usize,
    held: Held<Arrival<Timed>>,
    unacked: BTreeMap<u64, Timed>,
    last_tag: u64,
    wake: Option<Time>,
}

impl Timed {
    pub fn new(content: Content) -> Self {
        Self { timer: None, meta: MessageMeta::default(), content }
    }
}

impl TimerQueue {
    pub fn is_empty(&self) -> bool {
        let holds_none = self.readers.values().all(|reader| reader.unacked.is_empty());
        self.in_steps == 0 && self.ready.is_empty() && holds_none
    }
}

impl Simulation {
    pub fn park(&mut self, driver: usize, copy: Parking<usize>) {
        let (serial, has_ended) = (copy.lease.serial, copy.has_ended);
        let copy = copy.map(|delivery| self.copy_of(delivery));
        let park = async move |io: &_| timers::park(io, "queue", vec![copy]).await;
        self.spawn(self.drivers[driver].gateway, "park", park, move |sim, moved| {
            if !has_ended {
                sim.tell(driver, Event::Parked { serial, confirmed: moved == [Moved::Confirmed] });
            }
        });
    }

    pub fn retry_exactly(&mut self, driver: usize, serial: u64, plan: Republish, delivery: usize) {
        let copies = vec![(plan, self.copy_of(delivery))];
        let retry = async move |io: &_| timers::retry_exactly(io, "queue", copies).await.remove(0);
        self.spawn(self.drivers[driver].gateway, "retry", retry, move |sim, plan| match plan {
            Some(plan) => {
                let at = sim.arrival_time();
                sim.at(at, move |sim| sim.republish(driver, serial, plan, delivery));
            }
            None => {
                sim.tell(driver, Event::Republished { serial, result: RepublishResult::Confirmed })
            }
        });
    }

    fn copy_of(&self, delivery: usize) -> Timed {
        let meta = self.broker.deliveries[delivery].queued.meta;
        Timed { meta, ..Timed::new(Content::Work(delivery)) }
    }

    pub fn send_moves(&mut self, moves: Vec<(Move, Timed)>, reply: Reply<Vec<Moved>>) {
        let there = self.arrival_time();
        self.at(there, move |sim| {
            let moved = moves.into_iter().map(|(to, message)| sim.carry_move(to, message));
            let (moved, back) = (moved.collect(), sim.arrival_time());
            sim.at(back, move |sim| reply(sim, moved));
        });
    }

    fn carry_move(&mut self, to: Move, mut message: Timed) -> Moved {
        self.trace(format_args!("move {:?}: {to:?}", message.content));
        let refused = self.now < self.broker.down_until.max(self.broker.blocked_until);
        if refused || self.fault_one_in(40) {
            return Moved::Failed("refused".to_owned());
        }
        match (to, message.content) {
            (Move::Wait { timer, plan }, content) => {
                let Destination::Retry(step) = plan.to else { panic!("{plan:?} names no step") };
                let is_known = step.is_zero() || timers::steps().any(|known| known == step);
                self.check(is_known, "the number of queues is not bounded");
                if let Content::Work(delivery) = content {
                    self.broker.deliveries[delivery].may_be_removed = true;
                }
                message.timer = timer.or(message.timer);
                message.meta = crate::broker::with_counters(message.meta, &plan);
                self.timer_queue.in_steps += 1;
                self.after(step, move |sim| {
                    sim.timer_queue.in_steps -= 1;
                    sim.timer_queue.ready.push_back(message);
                    sim.dispatch_timers();
                });
            }
            (Move::Return { plan, .. }, Content::Work(delivery)) => self.copy(delivery, plan),
            (Move::Publish { .. }, Content::Outgoing(index)) => {
                if !self.history.outgoing[index].is_routable {
                    return Moved::Refused("no queue took it".to_owned());
                }
                self.arrives(index);
            }
            (Move::DeadLetter(_), Content::Outgoing(index)) => {
                self.check(!self.history.outgoing[index].is_routable, "a needless dead letter");
                self.reach("Undeliverable");
                self.arrives(index);
            }
            (to, content) => panic!("{content:?} was sent to {to:?}"),
        }
        match self.fault_one_in(40) {
            true => Moved::Failed("the confirm was lost".to_owned()),
            false => Moved::Confirmed,
        }
    }

    /// The broker takes back what these gateways have not acked.
    pub fn close_timer_channels(&mut self, chosen: impl Fn(usize) -> bool) {
        let TimerQueue { readers, ready, .. } = &mut self.timer_queue;
        for (_, reader) in readers.extract_if(.., |_, reader| chosen(reader.gateway)) {
            ready.extend(reader.unacked.into_values());
        }
    }

    pub fn dispatch_timers(&mut self) {
        while self.now >= self.broker.down_until
            && !self.timer_queue.ready.is_empty()
            && let Some(gateway) = self.any_gateway()
        {
            let TimerQueue { readers, ready, channels, .. } = &mut self.timer_queue;
            let open = readers.iter().find(|(_, reader)| reader.gateway == gateway);
            *channels += 1;
            let channel = open.map_or(*channels, |(channel, _)| *channel);
            let reader = readers.entry(channel).or_insert(Reader { gateway, ..Reader::default() });
            let message = ready.pop_front().unwrap();
            reader.last_tag += 1;
            reader.unacked.insert(reader.last_tag, message.clone());
            let (timer, meta) = (message.timer.clone(), message.meta);
            let due = timer.as_ref().map_or(Time::ZERO, Timer::due);
            reader.held.arrived(reader.last_tag, due, Arrival { timer, meta, message }, self.now);
            self.wake_timer_reader(channel);
        }
    }

    fn wake_timer_reader(&mut self, channel: usize) {
        let Some(reader) = self.timer_queue.readers.get_mut(&channel) else { return };
        let Some(at) = reader.held.next_wake().map(|at| at.max(self.now + millis(1))) else {
            return;
        };
        if reader.wake.is_none_or(|planned| at < planned) {
            reader.wake = Some(at);
            self.at(at, move |sim| sim.start_batch(channel, at));
        }
    }

    fn start_batch(&mut self, channel: usize, planned: Time) {
        let reader = self.timer_queue.readers.get_mut(&channel);
        let Some(reader) = reader.filter(|reader| reader.wake == Some(planned)) else { return };
        reader.wake = None;
        if let (Some(batch), gateway) = (reader.held.next_batch(self.now), reader.gateway) {
            let arrivals: Vec<_> = batch.iter().map(|(_, arrival)| arrival.clone()).collect();
            let advance = async move |io: &_| timers::advance(io, &arrivals).await;
            self.spawn(gateway, "due", advance, move |sim, done| {
                let Some(reader) = sim.timer_queue.readers.get_mut(&channel) else { return };
                reader.held.finished(batch, done, sim.now);
                for ack in reader.held.take_acks() {
                    let BrokerAck::Ack { tag, multiple } = ack else { panic!("{ack:?}") };
                    assert!(reader.unacked.remove(&tag).is_some(), "promise 5: {ack:?}");
                    reader.unacked.retain(|earlier, _| !multiple || *earlier > tag);
                }
                sim.wake_timer_reader(channel);
            });
        }
        self.wake_timer_reader(channel);
    }
}
