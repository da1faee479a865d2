//! An ack with follow-ups, after its first step.
//!
//! That step, [`LeaseAction::Commit`], decides whether the ack wins, and stores the follow-ups if it
//! does. They are then published, and only after that is the key done and the message acked. If
//! the gateway dies in between, a repeat of the ack or any replica's sweep carries on.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use prost::Message;

use super::{Io, Move, Moved, schedule};
use crate::{
    lease::{
        JobChange, LeaseAction, LeaseOutcome, RecordOp, Unpublished,
        stored::{FollowUp, FollowUps},
    },
    proto::Outcome,
};

pub struct Acking {
    pub follow_ups: FollowUps,
    /// The answer to [`FollowUps::first_step`].
    pub first_outcome: LeaseOutcome,
}

impl FollowUps {
    /// A lease with no key has no record to commit to, so this only asks whether it still lasts.
    pub fn first_step(&self, io: &impl Io) -> LeaseAction {
        match self.lease.as_ref().and_then(|lease| lease.id().fingerprint) {
            Some(_) => LeaseAction::Commit {
                follow_ups: self.encode_to_vec().into(),
                sweep_after: io.timers().publish,
            },
            None => LeaseAction::Extend(Default::default()),
        }
    }
}

/// Has one outcome for each ack.
pub async fn finish_acks(io: &impl Io, acks: Vec<Acking>) -> Vec<Outcome> {
    let codes: Vec<_> = acks.iter().map(|ack| ack.first_outcome.code).collect();
    let to_publish = join_all(acks.into_iter().map(|ack| to_publish(io, ack))).await;
    let mut finished = finish(io, to_publish.iter().flatten().cloned().collect()).await.into_iter();
    let outcomes = to_publish.into_iter().zip(codes).map(|(to_publish, code)| match to_publish {
        Err(decided) => decided,
        Ok(_) => finished.next().flatten().unwrap_or(code),
    });
    outcomes.collect()
}

/// Publishes follow-ups that were found in the store. Says of each ack whether that is finished.
pub async fn sweep(io: &impl Io, found: Vec<FollowUps>) -> Vec<bool> {
    finish(io, found).await.into_iter().map(|it| it != Some(Outcome::Unavailable)).collect()
}

/// The error is the ack's outcome, if there is nothing to publish.
async fn to_publish(io: &impl Io, ack: Acking) -> Result<FollowUps, Outcome> {
    let lease = ack.follow_ups.lease.clone().unwrap_or_default();
    match (ack.first_outcome.unpublished, ack.first_outcome.code) {
        (Some(Unpublished::InRequest), _) => Ok(ack.follow_ups),
        (Some(Unpublished::InStore), _) => {
            let encoded = io.load_follow_ups(&lease.queue, lease.id()).await.unwrap_or_default();
            // If they have gone meanwhile, only a repeat of the ack can tell why.
            let stored = FollowUps::decode(encoded).ok();
            stored.filter(|it| it.lease.as_ref() == Some(&lease)).ok_or(Outcome::Unavailable)
        }
        (None, Outcome::Ok) if lease.id().fingerprint.is_none() => Ok(ack.follow_ups),
        (None, decided) => Err(decided),
    }
}

/// For each ack, the outcome that replaces that of its first step, if any does.
async fn finish(io: &impl Io, acks: Vec<FollowUps>) -> Vec<Option<Outcome>> {
    let all: Vec<_> = acks.iter().flat_map(|ack| &ack.messages).collect();
    let mut is_safe = publish(io, &all).await.into_iter();
    let ending = acks.into_iter().map(|mut ack| {
        let count = ack.messages.len();
        ack.messages.retain(|_| is_safe.next() != Some(true));
        end(io, ack, count)
    });
    join_all(ending.collect::<Vec<_>>()).await
}

/// `remaining` has those of an ack's `count` follow-ups that the broker has not taken.
async fn end(io: &impl Io, remaining: FollowUps, count: usize) -> Option<Outcome> {
    let lease = remaining.lease.clone().unwrap_or_default();
    let (queue, id) = (&lease.queue, lease.id());
    if remaining.messages.is_empty() {
        return match id.fingerprint {
            Some(_) => Some(io.settle(queue, id, LeaseAction::Published).await.code)
                .filter(|code| *code == Outcome::Unavailable),
            None => Some(io.settle(queue, id, LeaseAction::Ack).await.code),
        };
    }
    // The next try must not publish the others again.
    if remaining.messages.len() < count
        && let Some(op) = LeaseAction::Published.op(&id, &io.policy(queue))
    {
        let change = JobChange::Published { remaining: Bytes::from(remaining.encode_to_vec()) };
        io.update_record(queue, RecordOp { job: Some(Arc::new(change)), ..op }).await.ok();
    }
    Some(Outcome::Unavailable)
}

/// Says of each whether the broker has it: in a queue, in the timer queues, or as a dead letter.
async fn publish<I: Io>(io: &I, follow_ups: &[&FollowUp]) -> Vec<bool> {
    let messages: Vec<_> =
        follow_ups.iter().map(|it| io.message(it.publication.as_ref()?)).collect();
    let (mut at_once, mut scheduled) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
    for (place, (follow_up, message)) in follow_ups.iter().zip(&messages).enumerate() {
        match (follow_up.timer.clone(), message.clone()) {
            (Some(timer), Some(message)) => scheduled.extend([(place, (timer, message))]),
            (None, Some(message)) => {
                at_once.extend([(place, (Move::Publish { mandatory: true }, message))]);
            }
            (_, None) => {}
        }
    }
    let (published, waiting) = futures::join!(io.send(at_once.1), schedule(io, scheduled.1));
    let (mut is_safe, mut refused) = (vec![false; follow_ups.len()], (Vec::new(), Vec::new()));
    let places = at_once.0.into_iter().chain(scheduled.0);
    for (place, moved) in places.zip(published.into_iter().chain(waiting)) {
        match (moved, messages[place].clone()) {
            (Moved::Confirmed, _) => is_safe[place] = true,
            (Moved::Refused(why), Some(message)) => {
                refused.extend([(place, (Move::DeadLetter(why), message))]);
            }
            _ => {}
        }
    }
    for (place, moved) in refused.0.into_iter().zip(io.send(refused.1).await) {
        is_safe[place] = moved == Moved::Confirmed;
    }
    is_safe
}
