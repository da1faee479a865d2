//! One pass through a dead-letter queue, a page at a time. The letters that stay are left unacked
//! until the pass ends, so the broker holds them, and they return if the gateway dies.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use futures::{StreamExt, TryFutureExt, future::try_join_all};
use lapin::{
    Channel,
    options::{BasicNackOptions, ConfirmSelectOptions, QueueDeclareOptions},
    types::FieldTable,
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Broker, CALL_TIMEOUT,
    confirm::{self, Sent},
    errors,
    letter::Letter,
    link::Link,
    names,
    outgoing::{Outgoing, is_large},
    received::Reader,
};
use crate::lease::{DedupKey, Refusal};

const FIRST_PAGE: u64 = 8;
const MAX_PAGE: u64 = 200;
const PAGE_BYTES: u64 = 16 << 20;
const MAX_KEPT_IN_ORDER: u64 = 10_000;
/// The broker searches past all that a channel holds for each ack, so a channel holds about this many.
const KEPT_PER_CHANNEL: u64 = 1000;
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// After this much silence, it checks whether another consumer has taken the rest.
const QUIET: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_millis(50);

pub struct Pass {
    broker: Arc<Broker>,
    /// Its own, since the lock lasts as long as the connection.
    link: Arc<Link>,
    channel: Channel,
    queue: String,
    reader: Reader,
    /// Counted at the start, so that letters which come back are not met again.
    pub total: u64,
    unread: u64,
    page_size: u64,
    /// The last tag of each page that has letters to put back.
    marks: BTreeSet<u64>,
    /// Earlier channels, which only hold letters now, and their marks.
    full: Vec<(Channel, BTreeSet<u64>)>,
    kept: u64,
    /// When the oldest letter that stays was read.
    pub keeping_since: Option<Instant>,
}

/// What becomes of a page's chosen letters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Redrive,
    Purge,
}

impl Pass {
    pub async fn begin(broker: Arc<Broker>, queue: &str, key: DedupKey) -> Result<Self, Refusal> {
        let name = names::dead_letter_queue(queue);
        errors::within(CALL_TIMEOUT, broker.vet(&name)).await?;
        let link = broker.dialer.dial("dead letters").await?;
        let channel = errors::within(STEP_TIMEOUT, take_turn(&link, queue, broker.vhost())).await?;
        let (total, _) = broker.count(&name).await?;
        Ok(Self {
            broker,
            link,
            channel,
            queue: queue.to_owned(),
            reader: Reader { queue: name, dedup_key: key, own_users: Vec::new() },
            total,
            unread: total,
            page_size: FIRST_PAGE,
            marks: BTreeSet::new(),
            full: Vec::new(),
            kept: 0,
            keeping_since: None,
        })
    }

    /// Empty at the end. Each letter must be removed or kept before the next page is read.
    pub async fn read(&mut self) -> Result<Vec<Letter>, Refusal> {
        let wanted = self.page_size.min(self.unread);
        if wanted == 0 {
            return Ok(Vec::new());
        }
        if self.kept / KEPT_PER_CHANNEL > self.full.len() as u64
            && self.full.len() < self.link.channel_max() / 2
        {
            errors::within(STEP_TIMEOUT, self.change_channel()).await?;
        }
        let page = errors::within(STEP_TIMEOUT, self.consume(wanted)).await?;
        self.unread = self.unread.saturating_sub(page.len() as u64);
        let largest = page.iter().map(|letter| letter.received.facts.wire_bytes).max();
        let fitting = PAGE_BYTES / largest.unwrap_or(1);
        self.page_size = fitting.min(self.page_size * 4).clamp(1, MAX_PAGE);
        Ok(page)
    }

    async fn change_channel(&mut self) -> Result<(), Refusal> {
        let channel = self.link.channel().await?;
        channel.confirm_select(Default::default()).await.map_err(|error| self.refusal(&error))?;
        self.full.push((mem::replace(&mut self.channel, channel), mem::take(&mut self.marks)));
        Ok(())
    }

    /// A new consumer for each page, since what a cancelled one holds counts against no prefetch.
    async fn consume(&self, wanted: u64) -> Result<Vec<Letter>, Refusal> {
        let (name, refusal) = (self.reader.queue.as_str(), |error| self.refusal(&error));
        self.channel.basic_qos(wanted as u16, Default::default()).await.map_err(refusal)?;
        let (options, arguments) = (Default::default(), FieldTable::default());
        let consumed = self.channel.basic_consume(name.into(), "".into(), options, arguments);
        let mut consumer = consumed.await.map_err(refusal)?;
        let mut arrivals = Vec::new();
        let mut bytes = 0;
        while (arrivals.len() as u64) < wanted && bytes < PAGE_BYTES {
            match timeout(QUIET, consumer.next()).await {
                Ok(Some(arrival)) => {
                    bytes += arrival.as_ref().map_or(0, |arrival| arrival.data.len() as u64);
                    arrivals.push(arrival);
                }
                Ok(None) => return Err(errors::unavailable("it cancelled the consumer")),
                Err(_) if self.broker.count(name).await?.0 == 0 => break,
                Err(_) => {}
            }
        }
        self.channel.basic_cancel(consumer.tag(), Default::default()).await.map_err(refusal)?;
        arrivals.extend(consumer.collect::<Vec<_>>().await);
        let letters = arrivals.into_iter().map(|arrival| {
            let arrival = arrival.map_err(refusal)?;
            Ok(Letter::new(arrival.delivery_tag, self.reader.read(arrival.into())))
        });
        letters.collect()
    }

    /// Adds those that left to `count`. Any that their queue does not confirm stay, and fail it.
    pub async fn remove(
        &self,
        letters: &[Letter],
        removal: Removal,
        count: &mut u64,
    ) -> Result<(), Refusal> {
        match removal {
            Removal::Redrive => {
                self.replace(letters, count, |letter| letter.redriven(&self.queue)).await
            }
            Removal::Purge => self.ack(letters.iter().collect(), count).await,
        }
    }

    /// Takes the rest of a page. Each reading counts against the queue's delivery limit, which a
    /// policy may have set low, so a worn letter is replaced by a new copy.
    pub async fn keep(&mut self, letters: Vec<Letter>) -> Result<(), Refusal> {
        self.kept += letters.len() as u64;
        let (worn, sound): (Vec<_>, Vec<_>) =
            letters.into_iter().partition(|letter| letter.received.facts.is_worn());
        if let Some(last) = sound.iter().map(|letter| letter.tag).max() {
            self.marks.insert(last);
            self.keeping_since.get_or_insert_with(Instant::now);
        }
        self.replace(&worn, &mut 0, |letter| letter.renewed(&self.reader.queue)).await
    }

    /// A quorum queue puts what comes back behind what has come back before, so a pass that stops
    /// early would rotate the letters. Keeping the rest too leaves them in their order.
    pub async fn keep_order(&mut self) -> Result<(), Refusal> {
        while self.kept > 0 && (1..=MAX_KEPT_IN_ORDER).contains(&self.unread) {
            let letters = self.read().await?;
            if letters.is_empty() {
                break;
            }
            self.keep(letters).await?;
        }
        Ok(())
    }

    async fn replace(
        &self,
        letters: &[Letter],
        count: &mut u64,
        copy: impl Fn(&Letter) -> Outgoing,
    ) -> Result<(), Refusal> {
        let is_small = |letter: &Letter| !is_large(&letter.received.message().body);
        for batch in letters.chunk_by(|one, next| is_small(one) && is_small(next)) {
            self.replace_batch(batch, count, &copy).await?;
        }
        Ok(())
    }

    async fn replace_batch(
        &self,
        letters: &[Letter],
        count: &mut u64,
        copy: &impl Fn(&Letter) -> Outgoing,
    ) -> Result<(), Refusal> {
        let copies = letters.iter().map(|letter| (letter, copy(letter)));
        let (fitting, unfit): (Vec<_>, Vec<_>) =
            copies.partition(|(_, copy)| copy.header_frame_bytes() <= self.link.frame_max());
        let batch: Vec<_> = fitting.iter().map(|(_, copy)| copy).collect();
        let send = async { Ok(confirm::send(&self.channel, &batch, true, true).await) };
        let mut sent = errors::within(STEP_TIMEOUT, send).await?;
        sent.resize(letters.len(), Sent::Refused("its headers are over frame_max".to_owned()));
        let results = || fitting.iter().chain(&unfit).zip(&sent);
        let confirmed = results().filter(|(_, sent)| **sent == Sent::Confirmed);
        self.ack(confirmed.map(|((letter, _), _)| *letter).collect(), count).await?;
        results().try_for_each(|((letter, copy), sent)| {
            let why = match sent {
                Sent::Confirmed => return Ok(()),
                Sent::Unroutable => "there is no such queue",
                Sent::Refused(why) | Sent::Unknown(why) => why,
            };
            Err(Refusal::Unsuitable(format!(
                "queue '{}' did not take '{}', which is still a dead letter: {why}",
                copy.routing_key, letter.entry.id
            )))
        })
    }

    async fn ack(&self, letters: Vec<&Letter>, count: &mut u64) -> Result<(), Refusal> {
        let acks = letters.iter().map(|one| self.channel.basic_ack(one.tag, Default::default()));
        let acks = try_join_all(acks).map_err(|error| self.refusal(&error));
        *count += errors::within(STEP_TIMEOUT, acks).await?.len() as u64;
        Ok(())
    }

    /// Puts back the letters that stay, and gives up the turn once the next pass would find them.
    /// After an error, letters that were removed may be back too.
    pub async fn end(mut self) -> Result<(), Refusal> {
        self.full.push((self.channel.clone(), mem::take(&mut self.marks)));
        let put_back = async {
            for (channel, marks) in &self.full {
                for mark in marks {
                    let all_before = BasicNackOptions { multiple: true, requeue: true };
                    channel.basic_nack(*mark, all_before).await?;
                }
                // The full handshake makes sure that the broker has taken the last acks.
                channel.close(200, "OK".into()).await?;
            }
            Ok(())
        };
        let ended =
            errors::within(STEP_TIMEOUT, put_back.map_err(|error| self.refusal(&error))).await;
        let all_back = async {
            let expected = self.kept + self.unread;
            while self
                .broker
                .count(&self.reader.queue)
                .await
                .is_ok_and(|(ready, _)| ready < expected)
            {
                sleep(RECHECK).await;
            }
        };
        if ended.is_ok() {
            timeout(CALL_TIMEOUT, all_back).await.ok();
        }
        timeout(CALL_TIMEOUT, self.link.close()).await.ok();
        ended
    }

    fn refusal(&self, error: &lapin::Error) -> Refusal {
        errors::refusal(error, &self.reader.queue, self.broker.vhost())
    }
}

/// Two passes at once would each miss what the other holds. An exclusive queue is a lock that
/// every replica sees, and that ends with its holder.
async fn take_turn(link: &Link, queue: &str, vhost: &str) -> Result<Channel, Refusal> {
    let (lock, deadline) = (names::lock_queue(queue), Instant::now() + CALL_TIMEOUT);
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    loop {
        let channel = link.channel().await?;
        let taken = async {
            channel.queue_declare(lock.as_str().into(), exclusive, FieldTable::default()).await?;
            channel.confirm_select(ConfirmSelectOptions::default()).await
        };
        let Err(error) = taken.await else { return Ok(channel) };
        if !matches!(errors::reply(&error), Some((errors::RESOURCE_LOCKED, _))) {
            return Err(errors::refusal(&error, &lock, vhost));
        }
        if Instant::now() > deadline {
            return Err(Refusal::Exhausted(format!(
                "another command is going through the dead letters of '{queue}'; try again when it ends"
            )));
        }
        sleep(RECHECK * 5).await;
    }
}
