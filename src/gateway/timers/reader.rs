//! The task that reads the timer queue. Every replica has one.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use prost::Message as _;
use tokio::{sync::mpsc, time::sleep};

use super::{Io, Item, notes};
use crate::{
    broker::{Command, ConsumerChannel},
    clock,
    error::Error,
    gateway::{Event, Gateway, Message, lifecycle::Phase},
    lease::{
        ConsumerCommand, Time,
        stored::{Scheduled, Timer, timer::Kind},
        timers::{self, Arrival, Held},
    },
    telemetry::LogLimit,
};

static FAILURE_LOG: LogLimit = LogLimit::new();

const OPEN_AGAIN_AFTER: Duration = Duration::from_secs(1);
const FIRST_WINDOW: u16 = 16;
const MAX_WINDOW: u64 = 4096;
/// The window's messages may take this part of `memory_limit`, each with this much beyond its size.
const MEMORY_DIVISOR: u64 = 16;
const MESSAGE_BYTES: u64 = 4096;

type Batch = Vec<(u64, Arrival<Item>)>;

pub(super) async fn run(gateway: Arc<Gateway>) {
    let (mut phases, mut in_use) = (gateway.lifecycle.phases(), gateway.timers.in_use.subscribe());
    let draining = async move { drop(phases.wait_for(|phase| *phase != Phase::Serving).await) };
    let draining = draining.boxed().shared();
    let stopped = gateway.lifecycle.stopped();
    let reading = async {
        tokio::select! {
            () = draining.clone() => return,
            _ = in_use.wait_for(|in_use| *in_use) => {}
        }
        while let Err(why) = read(&gateway, draining.clone()).await {
            let (queue, cause) = (&gateway.timers.queue.name, why.to_string());
            if FAILURE_LOG.allows(&cause) {
                tracing::warn!(queue, cause, "cannot read the timer queue, so timers may be late");
            }
            tokio::select! {
                () = draining.clone() => return,
                () = sleep(OPEN_AGAIN_AFTER) => {}
            }
        }
    };
    stopped.run_until_cancelled(reading).await;
}

/// Returns `Ok` once the gateway is draining, and what it had begun is finished.
async fn read(gateway: &Arc<Gateway>, draining: impl Future<Output = ()>) -> Result<(), Error> {
    let (broker, queue) = (gateway.broker.clone(), &gateway.timers.queue);
    let own = match broker.consumer_channel(&queue.name).await {
        Err(Error::NotFound(_)) => {
            Box::pin(broker.prepare_timer_queue(&queue.name)).await?;
            broker.consumer_channel(&queue.name).await?
        }
        opened => opened?,
    };
    gateway.metrics.meter(&queue.name);
    let ((commands, to_channel), (sender, events)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let (storage, of_queue) =
        (gateway.memory.messages.clone(), (queue.name.clone(), queue.policy.clone()));
    let report = move |events| drop(sender.send(events));
    let channel =
        tokio::spawn(ConsumerChannel::run(broker, storage, own, of_queue, to_channel, report));
    let reader = Reader {
        gateway: gateway.clone(),
        commands,
        held: Held::default(),
        batches: FuturesUnordered::new(),
        window: Window { consumer: 0, size: 0, arrivals: 0, largest: 0 },
    };
    let ended = reader.serve(events, draining).await;
    channel.await.ok();
    ended
}

struct Reader {
    gateway: Arc<Gateway>,
    commands: mpsc::UnboundedSender<Command>,
    held: Held<Arrival<Item>>,
    batches: FuturesUnordered<BoxFuture<'static, (Batch, Vec<bool>)>>,
    window: Window,
}

/// The consumer's prefetch, and the messages that have come since that was last judged.
struct Window {
    consumer: u32,
    size: u16,
    arrivals: u16,
    largest: u64,
}

impl Reader {
    async fn serve(
        mut self,
        mut events: mpsc::UnboundedReceiver<Vec<Event>>,
        draining: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let mut draining = std::pin::pin!(draining);
        let mut announcements = tokio::time::interval(Duration::from_secs(10));
        self.resize(FIRST_WINDOW);
        let ended = loop {
            self.start_batch();
            // The wall clock can be changed, so no sleep is long.
            let wait = self.held.next_wake().map(|at| at.saturating_sub(clock::since_1970()));
            tokio::select! {
                Some((batch, done)) = self.batches.next() => self.finished(batch, done),
                arrived = events.recv() => {
                    if let Err(why) = self.take(arrived).await {
                        break Err(why);
                    }
                }
                () = sleep(wait.unwrap_or_default().min(OPEN_AGAIN_AFTER)), if wait.is_some() => {}
                _ = announcements.tick() => {
                    let gateway = self.gateway.clone();
                    self.gateway.lifecycle.spawn(async move {
                        notes::announce(&gateway, &gateway.timers.queue.name).await.ok();
                    });
                }
                () = &mut draining => break Ok(()),
            }
        };
        self.commands.send(Command::Consumer(ConsumerCommand::Stop)).ok();
        while let Some((batch, done)) = self.batches.next().await {
            self.finished(batch, done);
        }
        ended
    }

    async fn take(&mut self, events: Option<Vec<Event>>) -> Result<(), Error> {
        let closed = || Error::Unavailable("its channel closed".to_owned());
        for event in events.ok_or_else(closed)? {
            match event {
                Event::Arrived { tag, message, .. } => self.arrived(tag, message).await,
                Event::Lost(why) => return Err(why),
                _ => {}
            }
        }
        Ok(())
    }

    async fn arrived(&mut self, tag: u64, message: Message) {
        let (meta, now) = (message.meta, clock::since_1970());
        self.fit_window(meta.wire_bytes);
        let Ok(loaded) = message.load().await else {
            return self.held.give_back(tag, now);
        };
        let timer = loaded.timer.as_deref().and_then(|timer| match timer {
            // It is a dead letter that an operator has redriven.
            [] => Some(Timer::new(now, Kind::Scheduled(Scheduled::default()))),
            _ => Timer::decode(timer).ok(),
        });
        let due = timer.as_ref().map_or(Time::ZERO, Timer::due);
        self.held.arrived(tag, due, Arrival { timer, meta, message: Item::Held(message) }, now);
    }

    fn start_batch(&mut self) {
        if let Some(batch) = self.held.next_batch(clock::since_1970()) {
            let io = Io(self.gateway.clone());
            let advancing = async move {
                let (tags, arrivals): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
                let done = timers::advance(&io, &arrivals).await;
                (tags.into_iter().zip(arrivals).collect(), done)
            };
            self.batches.push(advancing.boxed());
        }
        self.send_acks();
    }

    fn finished(&mut self, batch: Batch, done: Vec<bool>) {
        self.held.finished(batch, done, clock::since_1970());
        self.send_acks();
    }

    fn send_acks(&mut self) {
        let acks = self.held.take_acks();
        if !acks.is_empty() {
            self.commands.send(Command::Settle(acks)).ok();
        }
    }

    /// It narrows at once, and widens only after a whole window of smaller messages.
    fn fit_window(&mut self, bytes: u64) {
        let Window { size, arrivals, largest, .. } = &mut self.window;
        (*arrivals, *largest) = (*arrivals + 1, bytes.max(*largest));
        let budget = self.gateway.config.memory_limit / MEMORY_DIVISOR;
        let fitting = 1 << (budget / (*largest + MESSAGE_BYTES)).clamp(1, MAX_WINDOW).ilog2();
        if fitting < *size || *arrivals >= *size {
            (*arrivals, *largest) = (0, 0);
            self.resize(fitting);
        }
    }

    fn resize(&mut self, window: u16) {
        if std::mem::replace(&mut self.window.size, window) != window {
            self.window.consumer += 1;
            let (consumer, low_priority, replaces) = (self.window.consumer, false, true);
            let consume = ConsumerCommand::Consume { consumer, window, low_priority, replaces };
            self.commands.send(Command::Consumer(consume)).ok();
        }
    }
}
