//! What the store keeps beside a key's record: its checkpoint, the outcomes of its detached leases,
//! and follow-ups that are not yet published. `store/redis/jobs.lua` is the same rules for Redis.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use super::{Fingerprint, Record, RecordAction, RecordOp, RecordReply, Time, id::prefix};

/// How long after its last lease could end a job is kept. It outlasts the longest retry.
pub const JOB_KEPT: Duration = Duration::from_hours(35 * 24);
/// How long an outcome is kept after a parked copy has taken it, for any other copy.
pub const TAKEN_KEPT: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobChange {
    /// With a claim, an extension or a nack.
    Progress {
        /// Saved only for the lease that has the claim. An empty one deletes.
        checkpoint: Option<Bytes>,
        /// An encoded nack, which is kept if the lease is detached. Otherwise empty.
        outcome: Bytes,
        /// The lease has a parked copy, whether or not the store has heard of it.
        is_parked: bool,
    },
    /// With an ack. If that would win, the key is `Publishing` and not yet done.
    Commit { follow_ups: Bytes, sweep_after: Duration },
    /// With an ack, which takes effect only if no follow-ups remain.
    Published { remaining: Bytes },
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The record is open, and says that it has a job. Only then is the rest looked at.
    is_marked: bool,
    until: Time,
    checkpoint: Option<Checkpoint>,
    /// By token.
    parked: BTreeMap<u64, Parked>,
    follow_ups: Option<FollowUps>,
}

#[derive(Clone, Debug)]
struct Checkpoint {
    data: Bytes,
    /// Another message can have the same key, and must not resume from here.
    body: u64,
    saved_by: u64,
    /// The digest of the checkpoint that this lease started from.
    started_from: u64,
}

#[derive(Clone, Debug)]
struct Parked {
    state: ParkedState,
    ended: Time,
    taken_by: Option<u64>,
}

#[derive(Clone, Debug)]
struct FollowUps {
    token: u64,
    encoded: Bytes,
    sweep_at: Time,
}

/// A parked copy asks what has become of its lease.
#[derive(Clone, Copy, Debug)]
pub struct ParkedCheck {
    pub fingerprint: Fingerprint,
    pub token: u64,
    pub copy: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParkedState {
    Running,
    /// The message is done, or another copy carries out the outcome.
    Finished,
    /// `age` is the time since the nack.
    Nacked {
        outcome: Bytes,
        age: Duration,
    },
    Abandoned {
        progressed: bool,
    },
}

/// 0 stands for no checkpoint.
pub fn checkpoint_digest(data: &[u8]) -> u64 {
    u64::from_be_bytes(prefix(blake3::hash(data))) | 1
}

impl Job {
    /// From this moment on, it says no more than an absent one.
    pub fn expires(&self) -> Time {
        let is_empty = !self.is_marked && self.parked.is_empty();
        let taken_until =
            |one: &Parked| one.taken_by.map_or(self.until, |_| one.ended + TAKEN_KEPT);
        match self.parked.values().map(taken_until).max() {
            _ if is_empty => Time::ZERO,
            Some(until) if !self.is_marked => until,
            _ => self.until,
        }
    }

    pub fn only_has_a_checkpoint(&self) -> bool {
        self.follow_ups.is_none() && self.parked.values().all(|parked| parked.taken_by.is_some())
    }

    pub fn checkpoint(&self) -> Bytes {
        self.checkpoint.as_ref().map(|checkpoint| checkpoint.data.clone()).unwrap_or_default()
    }

    pub fn follow_ups(&self) -> Option<Bytes> {
        self.follow_ups.as_ref().map(|follow_ups| follow_ups.encoded.clone())
    }

    /// The follow-ups, if it is time for someone else to publish them.
    pub fn sweep(&mut self, again_after: Duration, now: Time) -> Option<Bytes> {
        let follow_ups = self.follow_ups.as_mut().filter(|it| it.sweep_at <= now)?;
        follow_ups.sweep_at = now + again_after;
        self.until = self.until.max(now + JOB_KEPT);
        Some(follow_ups.encoded.clone())
    }

    pub fn apply(&mut self, record: &mut Record, op: &RecordOp, now: Time) -> RecordReply {
        if record.expires() <= now {
            *record = Record::default();
        }
        if let Some(reply) = self.while_publishing(record, op, now) {
            return reply;
        }
        let had_claim = record.open_claim(now).is_some_and(|claim| claim.token == op.token);
        let mut reply = match op.job.as_deref() {
            Some(JobChange::Commit { follow_ups, sweep_after }) => {
                let reply = record.clone().apply(op, now);
                if matches!(reply, RecordReply::Ok | RecordReply::Late) {
                    let (encoded, sweep_at) = (follow_ups.clone(), now + *sweep_after);
                    self.follow_ups = Some(FollowUps { token: op.token, encoded, sweep_at });
                    self.mark(record, now);
                }
                return reply;
            }
            Some(JobChange::Published { remaining }) if !remaining.is_empty() => {
                return RecordReply::Gone;
            }
            _ => record.apply(op, now),
        };
        if !matches!(record, Record::Open { .. }) {
            self.done(op.token, now);
            return reply;
        }
        if let RecordReply::Granted { checkpoint_bytes, .. } = &mut reply
            && self.is_marked
        {
            let own = self.checkpoint.as_ref().filter(|it| it.body == op.fingerprint.body);
            *checkpoint_bytes = own.map_or(0, |checkpoint| checkpoint.data.len() as u32);
            self.mark(record, now);
        }
        if let Some(JobChange::Progress { checkpoint, outcome, is_parked }) = op.job.as_deref() {
            let has_claim = record.open_claim(now).is_some_and(|claim| claim.token == op.token);
            // A discard that no session and no parked copy carries out must not delete it.
            let takes_effect =
                outcome.is_empty() || *is_parked || self.parked.contains_key(&op.token);
            let may_save =
                |data: &&Bytes| (had_claim || has_claim) && (takes_effect || !data.is_empty());
            if let Some(data) = checkpoint.as_ref().filter(may_save) {
                self.save(data, record, op, now);
            }
            if *is_parked {
                let running = Parked { state: ParkedState::Running, ended: now, taken_by: None };
                self.parked.entry(op.token).or_insert(running);
                self.mark(record, now);
            }
            if self.is_marked && !outcome.is_empty() && self.nacked(op.token, outcome, now) {
                reply = RecordReply::Recorded;
            }
        }
        let is_released = op.action == RecordAction::Release && reply == RecordReply::Ok;
        if is_released && self.has_progressed(op.token) { RecordReply::Progressed } else { reply }
    }

    /// Until its follow-ups are published, a key can be neither claimed nor done.
    fn while_publishing(
        &mut self,
        record: &mut Record,
        op: &RecordOp,
        now: Time,
    ) -> Option<RecordReply> {
        let follow_ups = self.follow_ups.as_mut()?;
        let mine = follow_ups.token == op.token;
        let own_claim = record.open_claim(now).filter(|claim| claim.token == op.token);
        match (op.action, op.job.as_deref(), own_claim) {
            (_, Some(JobChange::Published { remaining }), _) if mine && remaining.is_empty() => {
                self.follow_ups = None;
                return None;
            }
            (_, Some(JobChange::Published { remaining }), _) if mine => {
                follow_ups.encoded = remaining.clone();
            }
            (_, Some(JobChange::Commit { .. }), _) if mine => {}
            (
                RecordAction::Claim { .. } | RecordAction::Extend { .. } | RecordAction::Look,
                _,
                Some(_),
            ) => return None,
            (RecordAction::Release, _, Some(claim)) if now < claim.pinned_until => return None,
            _ => {
                if let Record::Open { claim, .. } = record {
                    claim.take_if(|claim| claim.token == op.token);
                }
            }
        }
        Some(RecordReply::Publishing { mine })
    }

    /// Keeps the record for as long as the job, since it is what leads to the job.
    fn mark(&mut self, record: &mut Record, now: Time) {
        let hold_until = record.open_claim(now).map_or(now, |claim| claim.hold_until);
        (self.is_marked, self.until) = (true, self.until.max(hold_until + JOB_KEPT));
        if let Record::Open { nacks_until, .. } = record {
            *nacks_until = self.until.max(*nacks_until);
        }
    }

    fn save(&mut self, data: &Bytes, record: &mut Record, op: &RecordOp, now: Time) {
        let last = self.checkpoint.take().filter(|last| last.body == op.fingerprint.body);
        if !data.is_empty() {
            let started_from = last.map_or(0, |last| match last.saved_by == op.token {
                true => last.started_from,
                false => checkpoint_digest(&last.data),
            });
            let (data, body, saved_by) = (data.clone(), op.fingerprint.body, op.token);
            self.checkpoint = Some(Checkpoint { data, body, saved_by, started_from });
            self.mark(record, now);
        }
    }

    fn has_progressed(&self, token: u64) -> bool {
        self.checkpoint.as_ref().is_some_and(
            |Checkpoint { data, saved_by, started_from, .. }| {
                *saved_by == token && checkpoint_digest(data) != *started_from
            },
        )
    }

    /// Says whether this is the outcome of a detached lease. Its first outcome stands.
    fn nacked(&mut self, token: u64, outcome: &Bytes, now: Time) -> bool {
        let Some(parked) = self.parked.get_mut(&token) else { return false };
        let state = ParkedState::Nacked { outcome: outcome.clone(), age: Duration::ZERO };
        if parked.state == ParkedState::Running {
            (parked.state, parked.ended) = (state.clone(), now);
        }
        parked.state == state
    }

    fn done(&mut self, token: u64, now: Time) {
        self.checkpoint = None;
        if std::mem::take(&mut self.is_marked)
            && let Some(parked) = self.parked.get_mut(&token)
            && parked.state == ParkedState::Running
        {
            (parked.state, parked.ended) = (ParkedState::Finished, now);
        }
    }

    /// The first copy that finds its lease ended takes the outcome, and gets it again if it asks again.
    pub fn check_parked(&mut self, record: &Record, check: ParkedCheck, now: Time) -> ParkedState {
        let ParkedCheck { fingerprint, token, copy } = check;
        let known = self.parked.get(&token).filter(|one| one.state != ParkedState::Running);
        let (state, ended) = match (known, record) {
            (Some(parked), _) if parked.taken_by.is_some_and(|taker| taker != copy) => {
                return ParkedState::Finished;
            }
            (Some(parked), _) => (parked.state.clone(), parked.ended),
            (_, Record::Done { body, until, .. }) if now < *until && *body == fingerprint.body => {
                (ParkedState::Finished, now)
            }
            _ if self.follow_ups.is_some()
                || record.open_claim(now).is_some_and(|claim| claim.token == token) =>
            {
                return ParkedState::Running;
            }
            _ => (ParkedState::Abandoned { progressed: self.has_progressed(token) }, now),
        };
        self.parked.insert(token, Parked { state: state.clone(), ended, taken_by: Some(copy) });
        match state {
            ParkedState::Nacked { outcome, .. } => {
                ParkedState::Nacked { outcome, age: now - ended }
            }
            other => other,
        }
    }
}
