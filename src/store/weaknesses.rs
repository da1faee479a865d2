//! The settings under which Redis could forget records.

use redis::Value;

use super::{Backend, Store, connection::Connection, redis::RedisStore};

/// What could happen, and its remedy.
pub type Weakness = (String, &'static str);

impl Store {
    pub async fn weak_settings(&self) -> Result<Vec<Weakness>, String> {
        let Backend::Redis(store) = &self.backend else { return Ok(Vec::new()) };
        let mut connection = store.with_connection(|redis| async { Ok(redis) }).await?;
        store.weak_settings(&mut connection).await
    }
}

impl RedisStore {
    pub async fn warn_of_weak_settings(&self, connection: &mut Connection) {
        match self.weak_settings(connection).await {
            Ok(weaknesses) => {
                weaknesses.iter().for_each(|(why, remedy)| tracing::warn!("{why}: {remedy}"))
            }
            Err(why) => {
                tracing::warn!(cause = why, "cannot check Redis's eviction and persistence")
            }
        }
    }

    async fn weak_settings(&self, connection: &mut Connection) -> Result<Vec<Weakness>, String> {
        // A cluster answers with one report for each node.
        let reports = match self.bounded(redis::cmd("INFO").query_async(connection)).await? {
            Value::Map(nodes) => nodes.into_iter().map(|(_, report)| report).collect(),
            report => vec![report],
        };
        let reports: Vec<redis::InfoDict> =
            reports.into_iter().filter_map(|report| redis::from_redis_value(report).ok()).collect();
        let mut policies =
            reports.iter().filter_map(|report| report.get::<String>("maxmemory_policy"));
        let mut weaknesses = Vec::new();
        if let Some(policy) = policies.find(|policy| policy != "noeviction") {
            let why = format!("Redis may evict records ({policy}), and work would then run twice");
            weaknesses.push((why, "set maxmemory-policy to noeviction"));
        }
        if reports.iter().any(|report| report.get::<u8>("aof_enabled") == Some(0)) {
            let why = "Redis has no append-only persistence, so its restart forgets what is done";
            weaknesses.push((why.to_owned(), "set appendonly to yes"));
        }
        Ok(weaknesses)
    }
}
