//! Looking at queues.

use std::time::{Duration, Instant};

use lapin::{options::QueueDeclareOptions, types::FieldTable};

use super::{
    Broker, CALL_TIMEOUT, errors, headers, names,
    outgoing::DIRECT_REPLY_TO,
    pool::{Loan, Mode},
};
use crate::{
    lease::{Policy, Refusal},
    proto::GetQueueResponse,
};

const VETTED_FOR: Duration = Duration::from_secs(600);
const MAX_VETTED: usize = 10_000;

impl Broker {
    pub async fn get_queue(
        &self,
        queue: &str,
        policy: &Policy,
    ) -> Result<GetQueueResponse, Refusal> {
        let (ready, consumers) = self.count(queue).await?;
        let count_if_declared = async |name: String| match self.count(&name).await {
            Err(Refusal::NotFound(_)) => Ok(0),
            counted => counted.map(|(ready, _)| ready),
        };
        let retry_queues = policy
            .steps()
            .into_iter()
            .map(|delay| count_if_declared(names::retry_queue(queue, delay)));
        let retrying = futures::future::try_join_all(retry_queues).await?.into_iter().sum();
        let dead_lettered = count_if_declared(names::dead_letter_queue(queue)).await?;
        Ok(GetQueueResponse { ready, retrying, dead_lettered, consumers })
    }

    /// The queue's ready messages and its consumers.
    pub async fn count(&self, queue: &str) -> Result<(u64, u32), Refusal> {
        errors::within(CALL_TIMEOUT, async {
            let loan = self.channel_for(queue).await?;
            let passive = QueueDeclareOptions { passive: true, ..Default::default() };
            let found =
                loan.channel.queue_declare(queue.into(), passive, FieldTable::default()).await;
            loan.give_back();
            match found {
                Ok(found) => Ok((found.message_count().into(), found.consumer_count())),
                // The broker failed to say "not found", for the name's sake.
                Err(error)
                    if names::is_hazardous(&[queue])
                        && matches!(errors::reply(&error), Some((errors::INTERNAL_ERROR, _))) =>
                {
                    Err(errors::missing_queue(queue, self.vhost()))
                }
                Err(error) => Err(errors::refusal(&error, queue, self.vhost())),
            }
        })
        .await
    }

    pub(super) async fn channel_for(&self, queue: &str) -> Result<Loan<'_>, Refusal> {
        self.check_health()?;
        match names::is_hazardous(&[queue]) {
            true => self.management.borrow_apart(Mode::Plain).await,
            false => self.management.borrow(Mode::Plain).await,
        }
    }

    /// Makes sure that the queue exists and is no stream: a get or a nack on one of those closes
    /// the connection. AMQP does not tell a queue's type, but only a stream takes an offset.
    pub(super) async fn vet(&self, queue: &str) -> Result<(), Refusal> {
        if queue.starts_with(DIRECT_REPLY_TO) {
            return Err(Refusal::Invalid(format!(
                "queue cannot be {DIRECT_REPLY_TO}, whose messages take no ack"
            )));
        }
        if let Err(why) = self.count(queue).await {
            self.vetted.lock().remove(queue);
            return Err(why);
        }
        if self.vetted.lock().get(queue).is_some_and(|at| at.elapsed() < VETTED_FOR) {
            return Ok(());
        }
        let loan = self.channel_for(queue).await?;
        let mut arguments = FieldTable::default();
        arguments.insert("x-stream-offset".into(), headers::text_value("next"));
        let consumed = async {
            loan.channel.basic_qos(1, Default::default()).await?;
            loan.channel.basic_consume(queue.into(), "".into(), Default::default(), arguments).await
        };
        match consumed.await.as_ref().map_err(|error| (errors::reply(error), error)) {
            Ok(_) => Err(Refusal::Unsuitable(format!(
                "queue '{queue}' is a stream, whose messages cannot be leased; use a quorum or classic queue"
            ))),
            Err((Some((errors::PRECONDITION_FAILED | errors::INTERNAL_ERROR, _)), _)) => {
                let mut vetted = self.vetted.lock();
                if vetted.len() >= MAX_VETTED {
                    vetted.clear();
                }
                vetted.insert(queue.to_owned(), Instant::now());
                Ok(())
            }
            Err((_, error)) => Err(errors::refusal(error, queue, self.vhost())),
        }
    }
}
