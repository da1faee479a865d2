//! The confirmed copy to a retry queue or the dead-letter queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    broker::{
        Broker,
        connection::{dialer::BrokerConnection, pool::Mode},
        errors,
        message::{
            copy::Copier,
            outgoing::{Outgoing, is_large},
            received::Received,
        },
        publish::{
            confirm::{self, Sent},
            faults::Fault,
            requests::BLOCKED,
        },
        topology::destinations::Target,
    },
    error::Error,
    lease::{DeadLetterMode, Republish, RepublishResult},
};

/// A copy that is given up on may still arrive, and make a duplicate, so the wait is long.
const REPUBLISH_TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than a fault is remembered, so that a queue which stays at fault holds up nothing more.
const SECOND_FAILURE_WITHIN: Duration = Duration::from_secs(120);
/// The broker stops reading a whole connection when one stuck channel has more than this waiting.
pub const MAX_UNCONFIRMED: usize = 200;

/// Why a copy was not confirmed.
#[derive(Clone)]
struct Failure {
    why: String,
    /// `None` where another target would fare no better, or the copy may have arrived.
    fault: Option<Fault>,
}

impl Failure {
    fn silent() -> Self {
        Self { why: format!("it {}", Fault::Silent.describe()), fault: Some(Fault::Silent) }
    }

    fn undeclared(why: Error) -> Self {
        Self { why: format!("it cannot be declared: {why}"), fault: Some(Fault::Undeclared) }
    }
}

impl From<Error> for Failure {
    fn from(why: Error) -> Self {
        Self { why: why.to_string(), fault: None }
    }
}

type Outcome = Result<(), Failure>;

/// The copies of one call.
struct Republishing<'a> {
    broker: &'a Broker,
    connection: &'a BrokerConnection,
    copier: Copier<'a>,
    originals: &'a [(Republish, Arc<Received>)],
    results: Vec<RepublishResult>,
}

impl Broker {
    /// Has one result for each original.
    pub async fn republish(
        &self,
        queue: &str,
        dead_letter: &DeadLetterMode,
        originals: &[(Republish, Arc<Received>)],
    ) -> Vec<RepublishResult> {
        self.copy_all(queue, dead_letter, None, originals).await
    }

    /// As [`Self::republish`], but all go to that aside queue.
    pub async fn set_aside(
        &self,
        queue: &str,
        number: usize,
        originals: &[(Republish, Arc<Received>)],
    ) -> Vec<RepublishResult> {
        self.copy_all(queue, &DeadLetterMode::Queue, Some(Target::Aside(number)), originals).await
    }

    async fn copy_all(
        &self,
        queue: &str,
        dead_letter: &DeadLetterMode,
        target: Option<Target<'_>>,
        originals: &[(Republish, Arc<Received>)],
    ) -> Vec<RepublishResult> {
        let connection = match self.connection_for_copies().await {
            Ok(connection) => connection,
            Err(why) => return vec![RepublishResult::Failed(why.to_string()); originals.len()],
        };
        let copier = Copier {
            queue,
            dead_letter,
            frame_max: connection.frame_max(),
            user: connection.user.as_deref(),
        };
        // A target or a body that closes the channel must not fail the other copies.
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (index, (plan, original)) in originals.iter().enumerate() {
            let alone = is_large(&original.message().body).then_some(index);
            let target = target.unwrap_or_else(|| copier.target(original, plan));
            groups.entry((target, alone)).or_default().push(index);
        }
        let results = vec![RepublishResult::Unfit; originals.len()];
        let mut republishing =
            Republishing { broker: self, connection: &connection, copier, originals, results };
        for ((target, _), indexes) in groups {
            let target = match target {
                Target::Retry(delay) if self.returns_retries(queue, delay).await => {
                    Target::Bounded(delay)
                }
                target => target,
            };
            for indexes in indexes.chunks(MAX_UNCONFIRMED) {
                republishing.send_or_substitute(target, indexes).await;
            }
        }
        republishing.results
    }

    /// Sends one retry to `target`, and to no substitute. The error is the target's fault, if any.
    pub(in crate::broker) async fn copy_one(
        &self,
        queue: &str,
        target: Target<'_>,
        originals: &[(Republish, Arc<Received>); 1],
    ) -> Result<(), Option<Fault>> {
        let connection = self.connection_for_copies().await.map_err(|_| None)?;
        let (dead_letter, user) = (&DeadLetterMode::Queue, connection.user.as_deref());
        let copier = Copier { queue, dead_letter, frame_max: connection.frame_max(), user };
        let results = vec![RepublishResult::Unfit];
        let mut republishing =
            Republishing { broker: self, connection: &connection, copier, originals, results };
        let failure = republishing.send(target, &[0]).await.pop();
        match republishing.results[0] {
            RepublishResult::Confirmed => Ok(()),
            _ => Err(failure.and_then(|(_, failure)| failure.fault)),
        }
    }

    async fn connection_for_copies(&self) -> Result<Arc<BrokerConnection>, Error> {
        self.check_health()?;
        let connection = errors::within(REPUBLISH_TIMEOUT, self.copies.connection()).await?;
        match connection.is_blocked() {
            true => Err(Error::Unavailable(BLOCKED.to_owned())),
            false => Ok(connection),
        }
    }
}

impl<'a> Republishing<'a> {
    async fn send_or_substitute(&mut self, target: Target<'a>, indexes: &[usize]) {
        let (queue, faults) = (self.copier.queue, &self.broker.faults);
        let Some(substitute) = target.substitute() else {
            let failed = self.send(target, indexes).await;
            return self.fail(target, failed);
        };
        let name = target.name(queue);
        if faults.get(&name).is_some() {
            let failed = self.send(substitute, indexes).await;
            if !failed.is_empty() {
                faults.forget(&name);
            }
            return self.fail(substitute, failed);
        }
        let failed = self.send(target, indexes).await;
        let at_fault = || failed.iter().filter(|(_, failure)| failure.fault.is_some());
        let again: Vec<_> = at_fault().map(|(index, _)| *index).collect();
        let first = at_fault().next().map(|(_, failure)| failure.clone());
        self.fail(target, failed);
        let Some(Failure { why, fault: Some(fault) }) = first else { return };
        let is_retry = target != Target::Rejection;
        if is_retry && fault != Fault::Silent && self.broker.failed_once.get(&name).is_none() {
            return self.broker.failed_once.keep(&name, (), SECOND_FAILURE_WITHIN);
        }
        // The target is to blame only if its substitute does better.
        if self.send(substitute, &again).await.len() < again.len() {
            // A queue that is full for a moment must not send a minute's messages to `Q.dlq`.
            if is_retry {
                faults.keep(&name, fault, fault.lasts(target));
            }
            let (skipped, used) = (name, substitute.name(queue));
            let what = if is_retry { "retries" } else { "dead letters" };
            tracing::warn!(queue, skipped, used, cause = why, "{what} go to another queue");
        }
    }

    fn fail(&mut self, target: Target, failed: Vec<(usize, Failure)>) {
        let (queue, kind) =
            (self.copier.queue, if target.is_exchange() { "exchange" } else { "queue" });
        for (index, Failure { why, .. }) in failed {
            self.results[index] = RepublishResult::Failed(format!(
                "{kind} '{}' does not take a message from '{queue}': {why}",
                target.name(queue)
            ));
        }
    }

    /// Records the copies that are confirmed, and returns those that failed.
    async fn send(&mut self, target: Target<'a>, indexes: &[usize]) -> Vec<(usize, Failure)> {
        let copies = indexes.iter().filter_map(|&index| {
            let (plan, original) = &self.originals[index];
            Some((index, self.copier.copy(original, plan, target)?))
        });
        let (indexes, copies): (Vec<_>, Vec<_>) = copies.unzip();
        if copies.is_empty() {
            return Vec::new();
        }
        let sent =
            errors::within(REPUBLISH_TIMEOUT, async { Ok(self.deliver(target, &copies).await) });
        let outcomes = sent.await.map_err(Failure::from).flatten();
        let outcomes = outcomes.unwrap_or_else(|failure| vec![Err(failure); copies.len()]);
        let mut failed = Vec::new();
        for (index, outcome) in indexes.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => self.results[index] = RepublishResult::Confirmed,
                Err(failure) => failed.push((index, failure)),
            }
        }
        failed
    }

    /// Declares a queue only when the broker shows that it is missing.
    async fn deliver(
        &self,
        target: Target<'a>,
        copies: &[Outgoing],
    ) -> Result<Vec<Outcome>, Failure> {
        let (broker, queue) = (self.broker, self.copier.queue);
        if target == Target::Rejection {
            broker.declare_target(queue, target).await.map_err(|why| match why {
                Error::Unavailable(_) => why.into(),
                _ => Failure::undeclared(why),
            })?;
        }
        let mut sent = self.publish(target, copies.iter().collect()).await?;
        let returned: Vec<_> =
            (0..copies.len()).filter(|index| sent[*index] == Sent::Unroutable).collect();
        let mut undeclared = None;
        if !returned.is_empty() && !target.is_exchange() && target != Target::Source {
            match broker.declare_missing_target(queue, target).await {
                Ok(()) => {
                    let again = returned.iter().map(|index| &copies[*index]).collect();
                    let again = self.publish(target, again).await?;
                    returned.into_iter().zip(again).for_each(|(index, one)| sent[index] = one);
                }
                Err(why) => undeclared = Some(Failure::undeclared(why)),
            }
        }
        broker.absent.forget(&target.name(queue));
        let unroutable =
            undeclared.unwrap_or(Failure { why: "it is unroutable".to_owned(), fault: None });
        let outcomes = sent.into_iter().map(|sent| match sent {
            Sent::Confirmed => Ok(()),
            Sent::Unroutable => Err(unroutable.clone()),
            Sent::Refused(why) | Sent::NotSent(why) => {
                Err(Failure { why, fault: Some(Fault::Declines) })
            }
            Sent::Unknown(why) => Err(Failure { why, fault: None }),
        });
        Ok(outcomes.collect())
    }

    async fn publish(
        &self,
        target: Target<'a>,
        copies: Vec<&Outgoing>,
    ) -> Result<Vec<Sent>, Failure> {
        let (broker, name) = (self.broker, target.name(self.copier.queue));
        if self.connection.is_blocked() {
            return Err(Failure { why: BLOCKED.to_owned(), fault: None });
        } else if broker.faults.get(&name) == Some(Fault::Silent) {
            return Err(Failure::silent());
        }
        broker.await_declared(&name, target).await;
        let borrowed = broker.copies.borrow(Mode::Confirm).await?;
        let sent = tokio::select! {
            biased;
            sent = confirm::send(&borrowed.channel, &copies, true, true) => sent,
            () = broker.confirm_timeout() => {
                if target.substitute().is_none() {
                    broker.faults.keep(&name, Fault::Silent, Fault::Silent.lasts(target));
                }
                return Err(Failure::silent());
            }
        };
        borrowed.give_back();
        if sent.contains(&Sent::Confirmed) {
            broker.await_saved(&name).await?;
        }
        Ok(sent)
    }
}
