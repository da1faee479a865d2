//! What operators see and do, for `AdminService` and for the dashboard alike.

mod dead_letters;
mod depth;
mod detached;
mod limits;
mod metrics;
mod report;
mod scheduled;
mod status;

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

pub use self::{dead_letters::Pages, limits::held_back, metrics::scrape, report::report};
use crate::{
    cluster::{Question, Report},
    error::Error,
    gateway::{Gateway, Queue, order, settle},
    lease::{Key, LeaseAction, LeaseId},
    proto::*,
    store::InspectKey,
};

/// One call by an operator.
pub struct Admin {
    gateway: Arc<Gateway>,
    /// The caller's name, for the log.
    client: String,
    _permit: OwnedSemaphorePermit,
}

impl Admin {
    /// The caller has already checked that `client` has the admin right.
    pub fn new(gateway: Arc<Gateway>, client: String) -> Result<Self, Error> {
        Ok(Self { _permit: gateway.limits.admin_calls.take(1)?, gateway, client })
    }

    fn queue(&self, name: &str) -> Result<Arc<Queue>, Error> {
        Queue::new(&self.gateway.config, name)
    }

    /// This replica's report comes first.
    async fn ask_all(&self, question: Question) -> (Vec<Report>, Vec<Unanswered>) {
        let others = self.gateway.cluster.ask_others(&question);
        let (own, (mut reports, unanswered)) =
            tokio::join!(report(&self.gateway, question.clone()), others);
        reports.insert(0, own);
        (reports, unanswered)
    }

    pub async fn set_paused(self, request: SetPausedRequest) -> Result<SetPausedResponse, Error> {
        let Self { gateway, client, .. } = &self;
        let (queue, paused) = (&self.queue(&request.queue)?.name, request.paused);
        if !gateway.cluster.is_paused(queue) {
            gateway.broker.refuse_if_missing(queue).await?;
        }
        gateway.cluster.set_paused(queue, paused).await?;
        tracing::info!(
            queue,
            client,
            "an operator {} a queue",
            if paused { "paused" } else { "resumed" }
        );
        let (_, unanswered) = self.ask_all(Question::FollowPauses(())).await;
        Ok(SetPausedResponse { unanswered })
    }

    pub async fn release_lease(
        self,
        ReleaseLeaseRequest { lease_id, queue }: ReleaseLeaseRequest,
    ) -> Result<ReleaseLeaseResponse, Error> {
        let Self { gateway, client, .. } = &self;
        let mut candidates = Vec::new();
        if queue.is_empty() {
            let (reports, _) = self.ask_all(Question::Status(Default::default())).await;
            let known = reports.iter().flat_map(|report| &report.queues);
            let names = known.map(|status| status.queue.clone());
            let names = names.chain(detached::queues(gateway, None).await);
            candidates.extend(names.filter_map(|name| self.queue(&name).ok()));
        } else {
            candidates.push(self.queue(&queue)?);
        }
        let found =
            candidates.iter().find(|queue| LeaseId::decode(&lease_id, &queue.scope).is_some());
        let queue = found.ok_or_else(|| {
            let of =
                if queue.is_empty() { "any queue in use".to_owned() } else { format!("'{queue}'") };
            Error::Invalid(format!("lease_id is not a lease of {of}"))
        })?;
        let outcome =
            settle(gateway, queue, LeaseAction::Release, vec![lease_id], None).await[0].outcome();
        tracing::info!(queue = queue.name, client, ?outcome, "an operator released a lease");
        Ok(ReleaseLeaseResponse { queue: queue.name.clone(), outcome: outcome.into() })
    }

    pub async fn unblock_key(
        self,
        request: UnblockKeyRequest,
    ) -> Result<UnblockKeyResponse, Error> {
        let (queue, key) = (self.queue(&request.queue)?, request.order_key.clone());
        if !queue.policy.is_ordered() {
            return Err(Error::Unsuitable(format!("queue '{}' has no order_key", queue.name)));
        }
        let action = if request.dead_letter { "dead-lettered" } else { "retried" };
        let unblocked = order::unblock_key(&self.gateway, &queue, request).await?;
        let (queue, client, message_id) = (&queue.name, &self.client, &unblocked.message_id);
        tracing::info!(
            queue,
            key,
            message_id,
            client,
            "an operator {action} a key's first message"
        );
        Ok(unblocked)
    }

    pub async fn get_key(self, request: GetKeyRequest) -> Result<GetKeyResponse, Error> {
        self.inspect_key(&request.queue, request.key, false).await
    }

    pub async fn forget_key(self, request: ForgetKeyRequest) -> Result<ForgetKeyResponse, Error> {
        let ForgetKeyRequest { queue, key } = request;
        let found = self.inspect_key(&queue, key.clone(), true).await?;
        if found.state() == KeyState::Done {
            tracing::info!(queue, key, client = self.client, "an operator forgot a key");
        }
        Ok(ForgetKeyResponse { state: found.state })
    }

    async fn inspect_key(
        &self,
        queue: &str,
        key: String,
        forget: bool,
    ) -> Result<GetKeyResponse, Error> {
        let queue = self.queue(queue)?;
        if key.is_empty() {
            return Err(Error::Invalid("key is empty".to_owned()));
        }
        let inspect = InspectKey { scope: &queue.scope, key: Key(key).digest(), forget };
        let (state, left) = self.gateway.store.run(inspect).await?;
        if state == KeyState::Free {
            self.gateway.broker.refuse_if_missing(&queue.name).await?;
        }
        Ok(GetKeyResponse { state: state.into(), seconds_left: left.as_secs_f64() })
    }
}
