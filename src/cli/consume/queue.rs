//! The calls that `ackgate consume` makes.

use std::time::Duration;

use tonic::Status;

use crate::{
    cli::target::{Link, MAX_RESPONSE_BYTES},
    proto::{gateway_service_client::GatewayServiceClient, *},
};

pub(super) const LONGEST_POLL: Duration = Duration::from_secs(20);

pub(super) struct Queue {
    pub gateway: GatewayServiceClient<Link>,
    pub name: String,
    pub client_id: String,
}

pub(super) enum Settlement {
    Ack,
    /// With its reason.
    Nack(NackAction, String),
}

impl Queue {
    pub async fn lease(&self, max_messages: u32, wait: Duration) -> Result<LeaseResponse, Status> {
        let request = LeaseRequest {
            queue: self.name.clone(),
            client_id: self.client_id.clone(),
            max_messages,
            wait: wait.min(LONGEST_POLL).try_into().ok(),
            max_response_bytes: MAX_RESPONSE_BYTES,
            ..Default::default()
        };
        Ok(self.gateway.clone().lease(request).await?.into_inner())
    }

    pub async fn extend(&self, lease_id: &str) -> Result<LeaseResult, Status> {
        let (queue, lease_ids) = (self.name.clone(), vec![lease_id.to_owned()]);
        let request = ExtendRequest { queue, lease_ids, ..Default::default() };
        Ok(self
            .gateway
            .clone()
            .extend(request)
            .await?
            .into_inner()
            .results
            .pop()
            .unwrap_or_default())
    }

    pub async fn settle(&self, lease_id: &str, settlement: &Settlement) -> Result<Outcome, Status> {
        let (queue, lease_ids) = (self.name.clone(), vec![lease_id.to_owned()]);
        let mut gateway = self.gateway.clone();
        let results = match settlement {
            Settlement::Ack => {
                let request = AckRequest { queue, lease_ids, ..Default::default() };
                gateway.ack(request).await?.into_inner().results
            }
            Settlement::Nack(action, reason) => {
                let (action, reason) = ((*action).into(), reason.clone());
                let request =
                    NackRequest { queue, lease_ids, action, reason, ..Default::default() };
                gateway.nack(request).await?.into_inner().results
            }
        };
        Ok(results.first().map_or(Outcome::Unspecified, LeaseResult::outcome))
    }
}
