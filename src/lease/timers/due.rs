//! What becomes of the messages that are read from the timer queue.

use std::time::Duration;

use futures::future::join_all;
use prost::Message;

use super::{
    Io, Move, Moved, ScheduleAction, ScheduleOp, ScheduleReply,
    send::{counters, next_check, retry, wait},
    step_for, steps,
};
use crate::{
    lease::{
        Destination, MessageMeta, Nack, ParkedCheck, ParkedState, Republish, Time,
        disposition::{Blame, Disposition},
        stored::{Parked, Timer, timer::Kind},
    },
    proto::{NackAction, NackRequest},
};

/// The longest wait before a move that keeps failing is tried again.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Arrival<M> {
    /// `None` if something else than a gateway put it into the timer queue.
    pub timer: Option<Timer>,
    pub meta: MessageMeta,
    pub message: M,
}

/// Sends each message on, and says whether the original may now be acked.
pub async fn advance<I: Io>(io: &I, batch: &[Arrival<I::Message>]) -> Vec<bool> {
    let now = io.now();
    let (stands, parked) = futures::join!(
        check_schedules(io, batch, now),
        join_all(batch.iter().map(|arrival| check_parked(io, arrival, now)))
    );
    let decided = batch.iter().zip(stands).zip(parked);
    let mut moves: Vec<_> = decided
        .map(|((arrival, stands), parked)| decide(io, arrival, stands, parked, now))
        .collect();
    // A move that is refused becomes a dead letter, and one that fails waits for another step.
    for _ in 0..3 {
        let places: Vec<_> = (0..batch.len()).filter(|place| moves[*place].is_some()).collect();
        let copies =
            places.iter().filter_map(|&at| Some((moves[at].clone()?, batch[at].message.clone())));
        let results = io.send(copies.collect()).await;
        let mut has_more = false;
        for (place, moved) in places.into_iter().zip(results) {
            let has_waited = matches!(moves[place], Some(Move::Wait { .. }));
            let is_dead = matches!(moves[place], Some(Move::DeadLetter(_)));
            has_more |= moved != Moved::Confirmed && !has_waited;
            match moved {
                Moved::Confirmed => moves[place] = None,
                _ if has_waited => {}
                Moved::Refused(why) if !is_dead => moves[place] = Some(Move::DeadLetter(why)),
                _ => moves[place] = Some(later(&batch[place], now)),
            }
        }
        if !has_more {
            break;
        }
    }
    moves.iter().map(Option::is_none).collect()
}

/// For each scheduled message, whether it still stands. `None` if the store is down.
async fn check_schedules<I: Io>(
    io: &I,
    batch: &[Arrival<I::Message>],
    now: Time,
) -> Vec<Option<bool>> {
    let op = |arrival: &Arrival<_>| match arrival.timer.as_ref()? {
        timer @ Timer { kind: Some(Kind::Scheduled(it)), .. } if !it.name.is_empty() => {
            let (version, due) = (it.version, timer.due());
            let action = ScheduleAction::Check { version, due, fire: due <= now };
            Some(ScheduleOp { name: it.name.clone(), action })
        }
        _ => None,
    };
    let ops: Vec<_> = batch.iter().map(op).collect();
    let replies = io.update_schedule(ops.iter().flatten().cloned().collect()).await;
    let mut replies = replies.unwrap_or_default().into_iter();
    let stands = ops.iter().map(|op| match op {
        Some(_) => replies.next().map(|reply| reply == ScheduleReply::Stands(true)),
        None => Some(true),
    });
    stands.collect()
}

/// `None` for any but a parked copy that is due, and if the store is down.
async fn check_parked<I: Io>(
    io: &I,
    arrival: &Arrival<I::Message>,
    now: Time,
) -> Option<ParkedState> {
    let timer = arrival.timer.as_ref().filter(|timer| timer.due() <= now)?;
    let Some(Kind::Parked(Parked { lease: Some(lease), copy, .. })) = &timer.kind else {
        return None;
    };
    let check =
        ParkedCheck { fingerprint: lease.id().fingerprint?, token: lease.token, copy: *copy };
    io.check_parked(&lease.queue, check).await.ok()
}

/// `None` drops the message.
fn decide<I: Io>(
    io: &I,
    arrival: &Arrival<I::Message>,
    stands: Option<bool>,
    parked: Option<ParkedState>,
    now: Time,
) -> Option<Move> {
    let Some(timer) = &arrival.timer else {
        return Some(Move::DeadLetter("it was published straight to the timer queue".to_owned()));
    };
    let (meta, time_left) = (&arrival.meta, timer.due().saturating_sub(io.now()));
    Some(match (&timer.kind, stands, parked) {
        (_, Some(false), _) => return None,
        _ if now < timer.due() => {
            Move::Wait { timer: None, plan: meta.copy(Destination::Retry(step_for(time_left))) }
        }
        (Some(Kind::Retry(queue)), ..) => {
            Move::Return { queue: queue.clone(), plan: counters(meta) }
        }
        (Some(Kind::Scheduled(it)), Some(true), _) => {
            Move::Publish { mandatory: !it.allow_unroutable }
        }
        (Some(Kind::Parked(parked)), _, Some(ParkedState::Running)) => {
            // After a crash, both this copy and the next may exist. Only one must take the outcome.
            let next = Kind::Parked(Parked { copy: io.random().max(1), ..parked.clone() });
            wait(Timer::new(next_check(io), next), counters(meta), io.now())
        }
        (Some(Kind::Parked(parked)), _, Some(ended)) => end_of_lease(io, parked, ended, meta)?,
        // The store is down, or a later release wrote the timer.
        _ => later(arrival, now),
    })
}

/// The longer it is overdue, the longer it waits.
fn later<M>(arrival: &Arrival<M>, now: Time) -> Move {
    let overdue = arrival.timer.as_ref().map_or(now, |timer| now.saturating_sub(timer.due()));
    let shortest = steps().next().unwrap_or_default();
    let step = step_for((overdue / 4).clamp(shortest, LONGEST_BACK_OFF));
    Move::Wait { timer: None, plan: arrival.meta.copy(Destination::Retry(step)) }
}

/// Does what the lease's session would have done with the original.
fn end_of_lease(
    io: &impl Io,
    parked: &Parked,
    ended: ParkedState,
    meta: &MessageMeta,
) -> Option<Move> {
    let queue = &parked.lease.as_ref()?.queue;
    let policy = io.policy(queue);
    let own_retry = parked.retry().unwrap_or_else(|| policy.retry.clone());
    let meta = MessageMeta { rerouted: true, ..*meta };
    let (disposition, waited) = match ended {
        ParkedState::Running | ParkedState::Finished => return None,
        ParkedState::Nacked { outcome, age } => {
            let nack =
                NackRequest::decode(outcome).map_or(Nack::new(NackAction::Requeue), Nack::from);
            let waited = if nack.action == NackAction::Requeue { Duration::MAX } else { age };
            (meta.nacked(&nack, &own_retry, &policy), waited)
        }
        ParkedState::Abandoned { progressed: false } if parked.blameless => {
            (Disposition::Requeue, Duration::MAX)
        }
        ParkedState::Abandoned { progressed } => {
            let blame = match meta.isolated {
                _ if progressed => Blame::MadeProgress,
                true => Blame::RanAlone,
                false => Blame::Possible,
            };
            (meta.abandoned("the lease expired", blame, &own_retry, &policy), Duration::MAX)
        }
    };
    let mut plan = match disposition {
        Disposition::Ack | Disposition::Discard => return None,
        Disposition::Republish(plan) => plan,
        Disposition::Requeue | Disposition::Reject(_) => counters(&meta),
    };
    // A delay counts from the nack. A lease that lasted this long needs no deferral.
    if let Destination::Retry(delay) = &mut plan.to {
        *delay = delay.saturating_sub(waited);
    }
    Some(retry(io, queue, Republish { redelivered: true, ..plan }))
}
