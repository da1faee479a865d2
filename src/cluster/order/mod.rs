//! What the replicas share about an ordered queue: who reads it, and what that reader has saved.
//! The hash that holds both is a stored format: see `docs/formats.md`.

pub mod wire;

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use redis::Script;

use crate::{
    lease::{
        Scope,
        order::{Loaded, Save, SaveResult},
    },
    store::{MemoryStore, Operation, RedisStore, StoreError},
};

static TAKE_OVER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("take_over.lua")));
static SAVE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("save.lua")));

/// How long the hash outlasts its last reader.
const KEPT_SECONDS: u64 = 30 * 24 * 3600;

/// Its identity, its age in milliseconds, and its progress.
type SavedMessage = (String, u64, Vec<u8>);

/// One reader's time as a queue's reader.
#[derive(Clone, Copy)]
pub struct ReaderId {
    pub replica: u64,
    pub term: u64,
}

/// Gives the replica of the queue's last reader, which may have stopped.
pub struct FindReader<'a>(pub &'a Scope);

/// Makes this the queue's reader, and loads what the last one saved. The caller has the lock.
pub struct TakeOver<'a> {
    pub scope: &'a Scope,
    pub reader: ReaderId,
    pub look_ahead: u16,
}

pub struct SaveProgress<'a> {
    pub scope: &'a Scope,
    pub reader: ReaderId,
    pub save: Save,
}

impl ReaderId {
    fn encode(self) -> String {
        format!("{:016x} {:016x}", self.replica, self.term)
    }
}

fn key(store: &RedisStore, scope: &Scope) -> String {
    format!("{}:{{{}}}:v1:order", store.namespace, hex::encode(&scope.id[..16]))
}

impl Operation for FindReader<'_> {
    type Output = Option<u64>;

    fn in_memory(self, _: &MemoryStore) -> Self::Output {
        None
    }

    async fn in_redis(self, store: &RedisStore) -> Result<Self::Output, StoreError> {
        let reader: Option<String> =
            store.query(redis::Cmd::hget(key(store, self.0), "reader")).await?;
        Ok(reader.and_then(|text| u64::from_str_radix(text.split_once(' ')?.0, 16).ok()))
    }
}

impl Operation for TakeOver<'_> {
    type Output = Loaded;

    fn in_memory(self, store: &MemoryStore) -> Loaded {
        let saved = store.saved_progress.lock();
        let Some(saved) = saved.get(&self.scope.id) else { return Loaded::default() };
        let messages = (saved.messages.iter())
            .map(|(identity, (progress, set))| (*identity, progress.clone().after(set.elapsed())));
        Loaded {
            window: saved.window,
            failed_takeovers: saved.failed_takeovers,
            messages: messages.collect(),
        }
    }

    async fn in_redis(self, store: &RedisStore) -> Result<Loaded, StoreError> {
        let mut call = TAKE_OVER.key(key(store, self.scope));
        call.arg(self.reader.encode()).arg(self.look_ahead).arg(KEPT_SECONDS);
        let (window, failed_takeovers, saved): (u16, u32, Vec<SavedMessage>) =
            store.invoke(call).await?;
        let messages = saved.into_iter().filter_map(|(identity, age, progress)| {
            let progress = wire::decode_progress(&progress)?.after(Duration::from_millis(age));
            Some((u64::from_str_radix(&identity, 16).ok()?, progress))
        });
        Ok(Loaded { window, failed_takeovers, messages: messages.collect() })
    }
}

impl Operation for SaveProgress<'_> {
    type Output = SaveResult;

    fn in_memory(self, store: &MemoryStore) -> SaveResult {
        let mut all = store.saved_progress.lock();
        let saved = all.entry(self.scope.id).or_default();
        (saved.window, saved.failed_takeovers) = (self.save.window, self.save.failed_takeovers);
        for (identity, progress) in self.save.changes {
            match progress {
                Some(progress) => saved.messages.insert(identity, (progress, Instant::now())),
                None => saved.messages.remove(&identity),
            };
        }
        // The settings do not change while this store lasts, so the window alone is not needed.
        if saved.messages.is_empty() && saved.failed_takeovers == 0 {
            all.remove(&self.scope.id);
        }
        SaveResult::Saved
    }

    async fn in_redis(self, store: &RedisStore) -> Result<SaveResult, StoreError> {
        let mut call = SAVE.key(key(store, self.scope));
        call.arg(self.reader.encode()).arg(self.save.window).arg(KEPT_SECONDS);
        call.arg(self.save.failed_takeovers);
        for (identity, progress) in self.save.changes {
            call.arg(format!("{identity:016x}"));
            call.arg(progress.map(wire::encode_progress).unwrap_or_default());
        }
        Ok(match store.invoke::<String>(call).await?.as_str() {
            "saved" => SaveResult::Saved,
            "forgotten" => SaveResult::Forgotten,
            _ => SaveResult::Replaced,
        })
    }
}
