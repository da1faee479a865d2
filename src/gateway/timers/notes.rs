//! Tells the store what waits in the timer queues, for counts and for operators, and tells the other
//! replicas which queues they must look after.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use prost::Message;
use tokio::time::Instant;

use super::Item;
use crate::{
    clock,
    error::Error,
    gateway::{Gateway, Queue},
    lease::{
        Scope, Time,
        stored::{Detached, Timer, timer::Kind},
        timers::Move,
    },
    store::{CountNotes, Note, NoteKind, ReadNotes, UpdateNotes},
};

/// A detached lease's note holds for this long after its copy should have been looked at.
const DETACHED_SLACK: Duration = Duration::from_secs(10);
const MAX_DETACHED_READ: usize = 10_000;
/// A queue is swept for this long after it was last announced.
const ANNOUNCED_FOR: Duration = Duration::from_secs(3600);
/// The store may have lost an announcement, so one is trusted for only this long.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(5);

/// When this replica last announced each queue.
#[derive(Default)]
pub(super) struct Announced(Mutex<HashMap<String, Instant>>);

/// Has every replica read the timer queue, or sweep another queue's follow-ups.
pub(super) async fn announce(gateway: &Gateway, queue: &str) -> Result<(), Error> {
    let Announced(announced) = &gateway.timers.announced;
    if announced.lock().get(queue).is_some_and(|at| at.elapsed() < ANNOUNCE_INTERVAL) {
        return Ok(());
    }
    let (scope, kind) = (&gateway.timers.queue.scope, NoteKind::InUse);
    let changes = vec![(queue.into(), clock::since_1970() + ANNOUNCED_FOR)];
    gateway.store.run(UpdateNotes { scope, kind, changes, forget_through: Time::ZERO }).await?;
    let mut announced = announced.lock();
    announced.retain(|_, at| at.elapsed() < ANNOUNCE_INTERVAL);
    announced.insert(queue.to_owned(), Instant::now());
    Ok(())
}

/// Takes moves that the broker has confirmed.
pub(super) async fn note_waits(gateway: &Gateway, moves: Vec<&(Move, Item)>) {
    let (mut retrying, mut detached) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for sent in moves {
        let (Move::Wait { timer: Some(timer), .. }, Item::Held(message)) = sent else { continue };
        match timer {
            Timer { kind: Some(Kind::Retry(queue)), .. } => {
                let name = rand::random::<[u8; 8]>().to_vec();
                retrying.entry(queue).or_default().push((name, timer.due()));
            }
            Timer { kind: Some(Kind::Parked(parked)), .. } => {
                let Some(lease) = &parked.lease else { continue };
                let note = Detached {
                    lease: Some(lease.clone()),
                    client: parked.client.clone(),
                    since: parked.since,
                    message_id: message.message_id().to_owned(),
                    attempt: message.attempt(),
                };
                let until = timer.due() + DETACHED_SLACK;
                detached.entry(&lease.queue).or_default().push((note.encode_to_vec(), until));
            }
            _ => {}
        }
    }
    // Under the timer queue's own name, the notes are the names of the queues that have some.
    let names = detached.iter().map(|(queue, notes)| {
        (queue.as_bytes().to_vec(), notes.iter().map(|(_, until)| *until).max().unwrap_or_default())
    });
    let names: Vec<_> = names.collect();
    detached.extend((!names.is_empty()).then_some((&gateway.timers.queue.name, names)));
    for (kind, by_queue) in [(NoteKind::Retrying, retrying), (NoteKind::Detached, detached)] {
        for (queue, changes) in by_queue {
            write(gateway, queue, kind, changes).await;
        }
    }
}

pub(super) async fn write(gateway: &Gateway, queue: &str, kind: NoteKind, changes: Vec<Note>) {
    let (scope, forget_through) = (&Scope::new(gateway.config.vhost(), queue), clock::since_1970());
    gateway.store.run(UpdateNotes { scope, kind, changes, forget_through }).await.ok();
}

/// 0 while the store is down.
pub async fn count_notes(gateway: &Gateway, queue: &str, kind: NoteKind) -> u64 {
    let (scope, now) = (&Scope::new(gateway.config.vhost(), queue), clock::since_1970());
    gateway.store.run(CountNotes { scope, kind, now }).await.unwrap_or(0)
}

pub async fn queues_with_detached_leases(gateway: &Gateway) -> Vec<String> {
    let notes = read_detached(gateway, &gateway.timers.queue).await;
    notes.into_iter().filter_map(|name| String::from_utf8(name).ok()).collect()
}

/// Some of them may have ended in the last minute.
pub async fn detached_leases(gateway: &Gateway, queue: &Queue) -> Vec<Detached> {
    let notes = read_detached(gateway, queue).await;
    notes.iter().filter_map(|note| Detached::decode(&note[..]).ok()).collect()
}

async fn read_detached(gateway: &Gateway, queue: &Queue) -> Vec<Vec<u8>> {
    let (scope, kind, after) = (&queue.scope, NoteKind::Detached, clock::since_1970());
    let read = ReadNotes { scope, kind, after, limit: MAX_DETACHED_READ };
    gateway.store.run(read).await.unwrap_or_default()
}
