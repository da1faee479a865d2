//! Counting the messages of a queue, its retry queues and its dead-letter queue.

use std::time::Duration;

use crate::{
    broker::{
        Broker,
        publish::faults::Fault,
        topology::{destinations::Target, names},
    },
    error::Error,
    lease::{Policy, fair::ASIDE_QUEUES},
    proto::GetQueueResponse,
};

/// How late a retry queue that another replica declares may be counted: a step of the queue's own
/// ladder, and any other.
const STEP_STAYS_MISSING: Duration = Duration::from_secs(5);
pub const STAYS_MISSING: Duration = Duration::from_secs(60);

impl Broker {
    pub async fn get_queue(&self, queue: &str, policy: &Policy) -> Result<GetQueueResponse, Error> {
        let (ready, consumers) = self.count(queue).await?;
        let due_queue = names::due_queue(queue);
        let due = self.count_if_declared(&due_queue, Some(STAYS_MISSING)).await?;
        let is_bounded = self.absent.get(&due_queue).is_none();
        let count = async |target: Target<'_>| {
            let stays_missing_for = match target {
                Target::Retry(delay) | Target::Bounded(delay)
                    if policy.retry.delays.contains(&delay) =>
                {
                    STEP_STAYS_MISSING
                }
                _ => STAYS_MISSING,
            };
            let name = target.name(queue);
            match self.count_if_declared(&name, Some(stays_missing_for)).await {
                // The others are still worth counting, and `status` names this one.
                Err(_) if self.faults.get(&name).is_some() => Ok(0),
                counted => counted,
            }
        };
        let steps = policy.steps().into_iter().map(async |delay| {
            let bounded = if is_bounded { count(Target::Bounded(delay)).await? } else { 0 };
            Ok::<_, Error>(
                bounded + count(Target::Retry(delay)).await? + count(Target::Spare(delay)).await?,
            )
        });
        let retrying = due + futures::future::try_join_all(steps).await?.into_iter().sum::<u64>();
        let dead_lettered = self.count_if_declared(&names::dead_letter_queue(queue), None).await?;
        Ok(GetQueueResponse { ready, retrying, dead_lettered, consumers })
    }

    /// The ready messages of each of a fair queue's aside queues.
    pub async fn count_set_aside(&self, queue: &str) -> Result<Vec<u64>, Error> {
        let counts = (1..=ASIDE_QUEUES).map(|number| async move {
            let name = names::aside_queue(queue, number);
            self.count_if_declared(&name, Some(STEP_STAYS_MISSING)).await
        });
        futures::future::try_join_all(counts).await
    }

    /// The ready messages of a queue that is declared on first use. The broker logs each question
    /// about a missing queue as an error, so one can be taken to stay missing for a time.
    pub async fn count_if_declared(
        &self,
        queue: &str,
        stays_missing: Option<Duration>,
    ) -> Result<u64, Error> {
        if stays_missing.is_some() && self.absent.get(queue).is_some() {
            return Ok(0);
        }
        match self.count(queue).await {
            Err(Error::NotFound(_)) => {
                self.absent.keep(queue, (), stays_missing.unwrap_or_default());
                // An operator has deleted it, so the next copy declares a new one.
                if self.faults.get(queue).is_some_and(|fault| fault != Fault::Undeclared) {
                    self.faults.forget(queue);
                }
                Ok(0)
            }
            counted => {
                self.absent.forget(queue);
                Ok(counted?.0)
            }
        }
    }
}
