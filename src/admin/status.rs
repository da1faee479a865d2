//! Puts the replicas' reports together, and says why a queue is not moving.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::{
    Admin,
    depth::{Depth, depths},
    detached, limits,
    report::{given, oldest},
};
use crate::{
    cluster::Question, error::Error, gateway::timers::count_notes, proto::*, store::NoteKind,
};

const DEFAULT_PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

pub(super) fn page_size(limit: u32) -> Result<u32, Error> {
    match limit {
        0 => Ok(DEFAULT_PAGE),
        1..=MAX_PAGE => Ok(limit),
        _ => Err(Error::Invalid(format!("limit is {limit}, over the limit of {MAX_PAGE}"))),
    }
}

impl Admin {
    pub async fn get_status(self, request: GetStatusRequest) -> Result<GetStatusResponse, Error> {
        let gateway = &self.gateway;
        let only = given(&request.queue).map(|name| self.queue(name)).transpose()?;
        let (reports, unanswered) = self.ask_all(Question::Status(request)).await;
        let names: Vec<_> = match &only {
            Some(queue) => vec![queue.name.clone()],
            None => {
                let with_long_jobs = detached::queues(gateway, None).await;
                gateway.cluster.paused_queues().into_iter().chain(with_long_jobs).collect()
            }
        };
        let mut queues: BTreeMap<_, _> = names.into_iter().map(|name| (name, Vec::new())).collect();
        let (mut replicas, mut has_dead_letters) = (Vec::new(), HashSet::new());
        for report in reports {
            replicas.extend(report.replica);
            has_dead_letters.extend(report.queues_with_dead_letters);
            for part in report.queues {
                queues.entry(part.queue.clone()).or_default().push(part);
            }
        }
        replicas.sort_by(|one, other| one.name.cmp(&other.name));
        let wanted = queues.keys().map(|name| (name.clone(), has_dead_letters.contains(name)));
        let mut depths = depths(gateway, wanted.collect()).await;

        let mut response = GetStatusResponse { replicas, unanswered, queues: Vec::new() };
        for (name, mut parts) in queues {
            let tenants: Vec<_> = parts.iter_mut().filter_map(|part| part.fair.take()).collect();
            let (mut status, policy) = (sum(parts), gateway.config.policies.of(&name));
            status.paused = gateway.cluster.is_paused(&name);
            let depth = match depths.remove(&name) {
                Some(Err(missing @ Error::NotFound(_))) if !status.paused => match only {
                    Some(_) => return Err(missing),
                    None => continue,
                },
                depth => depth.and_then(Result::ok),
            };
            let depth = depth.map(|depth| depth.with_reader(status.order.as_ref()));
            let set_aside = depth.map(|depth| depth.set_aside).unwrap_or_default();
            status.fair = policy.is_fair().then(|| limits::tenants(tenants, &set_aside));
            let depth =
                depth.map(|depth| depth.with_held_back(status.fair.as_ref(), status.held_back));
            status.ready = depth.map(|depth| depth.ready);
            status.dead_lettered = depth.map(|depth| depth.dead_lettered);
            if let Some(queue) = only.as_ref().filter(|_| depth.is_some())
                && let Ok(counts) = gateway.broker.get_queue(&name, &queue.policy).await
            {
                let in_timers = count_notes(gateway, &name, NoteKind::Retrying).await;
                status.retrying = Some(counts.retrying + in_timers);
                status.dead_lettered = Some(counts.dead_lettered);
            }
            status.limits = limits::status(gateway, &name, status.fair.as_ref()).await;
            status.unpublished_follow_ups =
                count_notes(gateway, &name, NoteKind::Unpublished).await;
            if policy.detaches(&gateway.config.timers) {
                let in_store = detached::leases(gateway, &*self.queue(&name)?).await;
                // The store's list is a moment behind the sessions'.
                status.held += (in_store.len() as u64).saturating_sub(status.detached);
                status.detached = status.detached.max(in_store.len() as u64);
                let ages = in_store.iter().map(|lease| lease.held_seconds);
                status.oldest_lease_seconds = ages.fold(status.oldest_lease_seconds, f64::max);
            }
            let reasons = [
                // The gateways themselves read the timer queue.
                stall(&status, depth, policy.lease_duration)
                    .filter(|_| name != gateway.timers.queue.name),
                gateway
                    .broker
                    .target_faults(&name, &policy)
                    .or(given(&status.stall).map(Into::into)),
            ];
            status.stall = reasons.into_iter().flatten().collect::<Vec<_>>().join("; ");
            response.queues.push(QueueStatus { queue: name, ..status });
        }
        Ok(response)
    }

    pub async fn list_leases(
        self,
        request: ListLeasesRequest,
    ) -> Result<ListLeasesResponse, Error> {
        let queue = given(&request.queue).map(|name| self.queue(name)).transpose()?;
        let (limit, message_id) = (page_size(request.limit)?, request.message_id.clone());
        let one_more = ListLeasesRequest { limit: limit + 1, ..request };
        let (reports, unanswered) = self.ask_all(Question::Leases(one_more)).await;
        let mut leases: Vec<_> = reports.into_iter().flat_map(|report| report.leases).collect();
        let listed: HashSet<_> = leases.iter().map(|lease| lease.lease_id.clone()).collect();
        for name in detached::queues(&self.gateway, queue.as_deref()).await {
            let in_store = detached::leases(&self.gateway, &*self.queue(&name)?).await.into_iter();
            leases.extend(in_store.filter(|lease| {
                !listed.contains(&lease.lease_id)
                    && given(&message_id).is_none_or(|id| id == lease.message_id)
            }));
        }
        let found = leases.len();
        if let Some(queue) = queue.filter(|_| found == 0) {
            self.gateway.broker.refuse_if_missing(&queue.name).await?;
        }
        let leases = oldest(leases.into_iter(), limit as usize);
        Ok(ListLeasesResponse { truncated: found > leases.len(), leases, unanswered })
    }
}

fn sum(parts: Vec<QueueStatus>) -> QueueStatus {
    let (mut all, mut rates) = (QueueStatus::default(), QueueRates::default());
    for part in parts {
        all.held += part.held;
        all.detached += part.detached;
        all.held_back += part.held_back;
        all.stall = all.stall.max(part.stall);
        all.oldest_lease_seconds = all.oldest_lease_seconds.max(part.oldest_lease_seconds);
        all.consumer_count += part.consumer_count;
        all.consumers.extend(part.consumers);
        all.order = all.order.or(part.order);
        let more = part.rates.unwrap_or_default();
        rates.delivered += more.delivered;
        rates.acked += more.acked;
        rates.retried += more.retried;
        rates.dead_lettered += more.dead_lettered;
    }
    all.consumers
        .sort_by(|one, other| (&one.client, &one.replica).cmp(&(&other.client, &other.replica)));
    QueueStatus { rates: Some(rates), ..all }
}

/// Workers that hold all they may are only busy, until the oldest lease is older than `long_hold`.
fn stall(status: &QueueStatus, depth: Option<Depth>, long_hold: Duration) -> Option<String> {
    let consumers = &status.consumers;
    let is_stuck =
        |one: &&Consumer| !matches!(one.state(), StreamState::Flowing | StreamState::Draining);
    if status.paused {
        return Some("an operator has paused it".to_owned());
    } else if let Some(stuck) = consumers.iter().find(is_stuck) {
        return Some(stuck.detail.clone());
    }
    let depth = depth.filter(|depth| depth.ready > 0)?;
    let (ready, oldest) = (depth.ready, Duration::from_secs(status.oldest_lease_seconds as u64));
    let blocked_keys = status.order.as_ref().map_or(0, |order| order.blocked_key_count);
    let is_limited = status.limits.as_ref().is_some_and(|it| it.held_by() != Limit::Unspecified);
    if status.rates?.delivered > 0.0 || is_limited {
        None
    } else if blocked_keys > 0 && status.held == 0 && !consumers.is_empty() {
        Some(format!("{ready} ready, and {blocked_keys} of their order keys cannot move on"))
    } else if consumers.is_empty() {
        (depth.consumers == 0).then(|| format!("{ready} ready, and no client is consuming"))
    } else if consumers.iter().all(|consumer| consumer.paused) {
        Some(format!("{ready} ready, and every client has paused its own stream"))
    } else if status.held > 0 && status.oldest_lease_seconds >= long_hold.as_secs_f64() {
        Some(format!(
            "{ready} ready, and its clients take no more: they hold {}, the oldest for {}",
            status.held,
            humantime::format_duration(oldest)
        ))
    } else {
        None
    }
}
