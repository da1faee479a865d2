//! The records of scheduled messages, and the index of those that are pending.

use std::{collections::HashMap, sync::LazyLock};

use ::redis::{Cmd, Script};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{MemoryStore, Operation, RedisStore, StoreError};
use crate::{
    clock,
    lease::{
        Scope, Time,
        timers::{FIRED_KEPT, SCHEDULE_KEPT, Schedule, ScheduleAction, ScheduleOp, ScheduleReply},
    },
};

static SCHEDULE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("redis/schedule.lua")));

/// Keeps one script short.
const OPS_PER_SCRIPT: usize = 500;

/// `scope` is that of the timer queue. The result is `None` if an in-process store has no room for
/// another message.
pub struct UpdateSchedule<'a> {
    pub scope: &'a Scope,
    pub ops: &'a [ScheduleOp],
}

/// Gives the number of pending messages, and the names and times of some, the soonest first.
pub struct ReadSchedule<'a> {
    pub scope: &'a Scope,
    pub skip: usize,
    pub take: usize,
}

#[derive(Default)]
pub(super) struct Schedules {
    records: HashMap<String, Schedule>,
    purge_at: Time,
}

impl Operation for UpdateSchedule<'_> {
    type Output = Option<Vec<ScheduleReply>>;

    fn in_memory(self, store: &MemoryStore) -> Self::Output {
        let (mut schedules, now) = (store.schedules.lock(), clock::since_1970());
        let Schedules { records, purge_at } = &mut *schedules;
        if *purge_at <= now {
            records.retain(|_, record| now < record.expires);
            *purge_at = now + Time::from_secs(60);
        }
        let adds = |op: &ScheduleOp| matches!(op.action, ScheduleAction::NextVersion);
        if records.len() >= store.limit && self.ops.iter().any(adds) {
            return None;
        }
        let replies = self.ops.iter().map(|ScheduleOp { name, action }| {
            let mut record = records.get(name).copied().unwrap_or_default();
            let reply = record.apply(*action, now);
            records.extend((now < record.expires).then(|| (name.clone(), record)));
            reply
        });
        Some(replies.collect())
    }

    async fn in_redis(self, store: &RedisStore) -> Result<Self::Output, StoreError> {
        let (index, mut replies) = (store.scope_key(self.scope, "scheduled"), Vec::new());
        for ops in self.ops.chunks(OPS_PER_SCRIPT) {
            let mut call = SCHEDULE.key(&index);
            call.arg(SCHEDULE_KEPT.as_millis() as u64).arg(FIRED_KEPT.as_millis() as u64);
            for ScheduleOp { name, action } in ops {
                let digest = URL_SAFE_NO_PAD.encode(self.scope.digest::<12>(name.as_bytes()));
                let (code, version, due) = match *action {
                    ScheduleAction::NextVersion => ("V", 0, Time::ZERO),
                    ScheduleAction::Cancel => ("X", 0, Time::ZERO),
                    ScheduleAction::Record { version, due } => ("R", version, due),
                    ScheduleAction::Check { version, due, fire: false } => ("C", version, due),
                    ScheduleAction::Check { version, due, fire: true } => ("F", version, due),
                };
                call.key(format!("{index}:{digest}"));
                call.arg(code).arg(name).arg(version).arg(due.as_millis() as u64);
            }
            let numbers: Vec<u64> = store.invoke(call).await?;
            replies.extend(ops.iter().zip(numbers).map(|(op, number)| match op.action {
                ScheduleAction::NextVersion => ScheduleReply::Version(number),
                ScheduleAction::Cancel => {
                    ScheduleReply::Cancel((number as i32).try_into().unwrap_or_default())
                }
                _ => ScheduleReply::Stands(number == 1),
            }));
        }
        Ok(Some(replies))
    }
}

impl Operation for ReadSchedule<'_> {
    type Output = (u64, Vec<(String, Time)>);

    fn in_memory(self, store: &MemoryStore) -> Self::Output {
        let schedules = store.schedules.lock();
        let pending = schedules.records.iter().filter_map(|(name, it)| Some((it.pending()?, name)));
        let mut pending: Vec<_> = pending.collect();
        if self.take > 0 {
            pending.sort_unstable();
        }
        let page = pending.iter().skip(self.skip).take(self.take);
        (pending.len() as u64, page.map(|(due, name)| ((*name).clone(), *due)).collect())
    }

    async fn in_redis(self, store: &RedisStore) -> Result<Self::Output, StoreError> {
        let index = store.scope_key(self.scope, "scheduled");
        let count = store.query(Cmd::zcard(&index)).await?;
        let (first, last) = (self.skip as isize, (self.skip + self.take) as isize - 1);
        let page: Vec<(String, f64)> = match self.take {
            0 => Vec::new(),
            _ => store.query(Cmd::zrange_withscores(index, first, last)).await?,
        };
        let page = page.into_iter().map(|(name, millis)| (name, Time::from_millis(millis as u64)));
        Ok((count, page.collect()))
    }
}
