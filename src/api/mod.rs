//! The workers' API, for any transport: each operation checks access, validates, and then acts.

mod access;
mod publish;
mod stream;
pub mod validate;

use std::sync::Arc;

use self::validate::{SettleRequest, invalid};
pub use self::{
    access::Caller,
    stream::{handle_stream_request, subscribe},
};
use crate::{
    broker::Declaration,
    error::Error,
    gateway::{self, Gateway, Leased, Queue, Sending},
    proto::*,
};

/// One caller's use of one gateway.
pub struct Api {
    pub gateway: Arc<Gateway>,
    pub caller: Caller,
}

/// The answer to a `Lease` call.
pub struct LeaseAnswer {
    /// Without the deliveries, which the transport encodes as it sends them.
    pub response: LeaseResponse,
    pub deliveries: Vec<Sending>,
    pub leased: Leased,
}

impl Api {
    fn queue(&self, name: &str) -> Result<Arc<Queue>, Error> {
        let queue = Queue::new(&self.gateway.config, name)?;
        self.caller.may_consume(name).map(|()| queue)
    }

    pub async fn lease(self, request: LeaseRequest) -> Result<LeaseAnswer, Error> {
        let queue = self.queue(&request.queue)?;
        let poll = validate::poll(request, &self.caller, &queue.policy)?;
        let response = LeaseResponse {
            lease_duration: poll.options.length.and_then(|length| length.try_into().ok()),
            max_hold: queue.policy.max_hold.try_into().ok(),
            max_attempts: poll.options.retry.max_attempts,
            deliveries: Vec::new(),
        };
        let (deliveries, leased) = gateway::lease(&self.gateway, &queue, poll).await?;
        Ok(LeaseAnswer { response, deliveries, leased })
    }

    pub async fn ack(self, request: AckRequest) -> Result<AckResponse, Error> {
        let queue = self.queue(&request.queue)?;
        Ok(AckResponse { results: self.settle(&queue, SettleRequest::ack(request)?).await? })
    }

    pub async fn nack(self, request: NackRequest) -> Result<NackResponse, Error> {
        let queue = self.queue(&request.queue)?;
        Ok(NackResponse { results: self.settle(&queue, SettleRequest::nack(request)?).await? })
    }

    pub async fn extend(self, request: ExtendRequest) -> Result<ExtendResponse, Error> {
        let queue = self.queue(&request.queue)?;
        let request = SettleRequest::extend(request, &queue.policy)?;
        Ok(ExtendResponse { results: self.settle(&queue, request).await? })
    }

    async fn settle(
        &self,
        queue: &Arc<Queue>,
        SettleRequest { lease_ids, multiple, action, .. }: SettleRequest,
    ) -> Result<Vec<LeaseResult>, Error> {
        if multiple {
            return invalid("multiple works only on a stream; list the lease_ids instead");
        }
        let _permit = self.gateway.limits.requests.take(1)?;
        Ok(gateway::settle(&self.gateway, queue, action, lease_ids, None).await)
    }

    pub async fn publish(self, request: PublishRequest) -> Result<PublishResponse, Error> {
        publish::publish(&self.gateway, &self.caller, request).await
    }

    pub async fn declare_queue(
        self,
        request: DeclareQueueRequest,
    ) -> Result<DeclareQueueResponse, Error> {
        let queue = self.queue(&request.queue)?;
        let mut declaration = Declaration::from_api(request)?;
        if queue.policy.is_ordered() {
            declaration.lift_broker_limits();
        }
        self.caller.may_declare(&mut declaration)?;
        let _permit = self.gateway.limits.requests.take(1)?;
        self.gateway.broker.declare(declaration).await
    }

    pub async fn get_queue(self, request: GetQueueRequest) -> Result<GetQueueResponse, Error> {
        let queue = self.queue(&request.queue)?;
        let _permit = self.gateway.limits.requests.take(1)?;
        let mut counts = self.gateway.broker.get_queue(&queue.name, &queue.policy).await?;
        if queue.policy.is_ordered() {
            counts.ready += gateway::order::waiting(&self.gateway, &queue).await;
        }
        Ok(counts)
    }
}
