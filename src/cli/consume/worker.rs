//! `ackgate consume --exec`: leases messages, keeps their leases while commands run, and settles them.

use std::{convert::identity, error::Error, io, sync::Arc, time::Duration};

use anyhow::Context;
use futures::FutureExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use super::{
    command::{Running, is_output_closed},
    queue::{Queue, Settlement},
};
use crate::{
    cli::{output::remark, target::explain},
    proto::{Delivery, NackAction, Outcome},
};

const CALL_AGAIN_AFTER: Duration = Duration::from_millis(500);
/// For a call to renew or settle, so that there is time for another before the lease ends.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const SETTLE_FOR: Duration = Duration::from_mins(5);
/// The time from SIGTERM to SIGKILL, unless `max_hold` is short.
const KILL_AFTER: Duration = Duration::from_secs(5);
/// A requeued message comes straight back, so its slot waits this long.
const REQUEUE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    pub queue: Queue,
    pub command: String,
    pub concurrency: u32,
    pub count: u64,
    pub wait: Duration,
}

impl Worker {
    /// The first signal lets the commands finish. The second stops them.
    pub async fn run(self) -> anyhow::Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (abort, finish) = (CancellationToken::new(), CancellationToken::new());
        let stages = [
            (finish.clone(), "Stopping once the commands end. A second signal stops them."),
            (abort.clone(), "Stopping the commands, and requeueing their messages."),
        ];
        tokio::spawn(async move {
            for (stage, words) in stages {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                stage.cancel();
                remark(words);
            }
        });
        let mut jobs = JoinSet::new();
        let leasing = Arc::new(self).lease_all(&mut jobs, &abort);
        let leased = finish.run_until_cancelled(leasing).await.unwrap_or(Ok(()));
        jobs.join_all().await.into_iter().chain([leased]).try_for_each(identity)
    }

    async fn lease_all(
        self: Arc<Self>,
        jobs: &mut JoinSet<anyhow::Result<()>>,
        abort: &CancellationToken,
    ) -> anyhow::Result<()> {
        let slots = Arc::new(Semaphore::new(self.concurrency as usize));
        let (mut left, mut busy_at, mut has_failed) = (self.count, Instant::now(), false);
        while left > 0 {
            drop(slots.acquire().await?);
            while let Some(ended) = jobs.try_join_next() {
                ended??;
                busy_at = Instant::now();
            }
            let wanted = left.min(slots.available_permits() as u64) as u32;
            let wait = match jobs.is_empty() {
                true => self.wait.saturating_sub(busy_at.elapsed()),
                false => self.wait.max(CALL_AGAIN_AFTER),
            };
            let leased = match self.queue.lease(wanted, wait).await {
                Err(status) if is_passing(&status) && !wait.is_zero() => {
                    if !std::mem::replace(&mut has_failed, true) {
                        remark(format!("warning: {}; trying again", explain(&status.into())));
                    }
                    sleep(CALL_AGAIN_AFTER).await;
                    continue;
                }
                leased => leased?,
            };
            has_failed = false;
            if leased.deliveries.is_empty() && jobs.is_empty() && busy_at.elapsed() >= self.wait {
                break;
            }
            let length = leased.lease_duration.unwrap_or_default().try_into()?;
            let max_hold = leased.max_hold.unwrap_or_default().try_into()?;
            for delivery in leased.deliveries {
                let slot = slots.clone().acquire_owned().await?;
                let job = self.clone().handle(delivery, (length, max_hold), abort.clone());
                jobs.spawn(async move { job.await.map(|()| drop(slot)) });
                left -= 1;
            }
        }
        Ok(())
    }

    async fn handle(
        self: Arc<Self>,
        delivery: Delivery,
        (length, max_hold): (Duration, Duration),
        abort: CancellationToken,
    ) -> anyhow::Result<()> {
        let lease_id = &delivery.lease_id.clone();
        let id = delivery.message.as_ref().map(|it| it.message_id.clone()).unwrap_or_default();
        let requeue = Settlement::Nack(NackAction::Requeue, String::new());
        let mut command = match Running::start(&self.command, &self.queue.name, delivery) {
            Ok(command) => command,
            Err(why) => {
                self.settle(lease_id, &requeue).await?;
                return Err(why).context("cannot start the command");
            }
        };
        let kill_after = KILL_AFTER.min(max_hold / 10);
        let settlement = tokio::select! {
            biased;
            status = command.exit() => match status? {
                status if !status.success() && is_output_closed() => {
                    self.settle(lease_id, &requeue).await?;
                    return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
                }
                status => command.settlement(status).await,
            },
            // It must be over, and its attempt counted, before the message can go out again.
            () = sleep(max_hold - 2 * kill_after) => {
                command.stop(kill_after).await;
                Settlement::Nack(NackAction::Retry, "the command ran until max_hold".to_owned())
            }
            () = self.renew(lease_id, length) => {
                remark(format!("Message {id}: its lease has ended, so its command is stopped"));
                command.stop(kill_after).await;
                return Ok(());
            }
            () = abort.cancelled() => {
                command.stop(kill_after).await;
                requeue
            }
        };
        if let Settlement::Nack(action @ (NackAction::Retry | NackAction::Reject), _) = settlement {
            let verb = if action == NackAction::Retry { "failed" } else { "is rejected" };
            remark(format!("Message {id} {verb}"));
        }
        let settling = timeout(SETTLE_FOR, self.settle(lease_id, &settlement));
        // After a second signal, a gateway that is away must not keep the command from ending.
        let last_try = abort.cancelled().then(|()| sleep(CALL_TIMEOUT));
        let outcome = tokio::select! {
            settled = settling => settled.ok().transpose()?,
            () = last_try => None,
        };
        if !matches!(outcome, Some(Outcome::Ok | Outcome::Late)) {
            remark(format!("warning: message {id} was not settled, and goes out again"));
        }
        if let Settlement::Nack(NackAction::Requeue, _) = settlement {
            abort.run_until_cancelled(sleep(REQUEUE_PAUSE)).await;
        }
        Ok(())
    }

    /// Returns once the gateway says that the lease has ended.
    async fn renew(&self, lease_id: &str, length: Duration) {
        let mut pause = length / 3;
        loop {
            sleep(pause).await;
            let result = timeout(CALL_TIMEOUT, self.queue.extend(lease_id)).await;
            let result = result.ok().and_then(Result::ok).unwrap_or_default();
            let time_left = result.time_left.and_then(|left| Duration::try_from(left).ok());
            pause = match result.outcome() {
                Outcome::Gone | Outcome::Invalid => return,
                // The time left shrinks as `max_hold` nears.
                _ => time_left.map_or(Duration::ZERO, |left| left / 3),
            };
            pause = pause.max(CALL_AGAIN_AFTER.min(length / 3));
        }
    }

    async fn settle(&self, lease_id: &str, settlement: &Settlement) -> Result<Outcome, Status> {
        loop {
            match timeout(CALL_TIMEOUT, self.queue.settle(lease_id, settlement)).await {
                Ok(Ok(Outcome::Unavailable)) | Err(_) => {}
                Ok(Err(status)) if is_passing(&status) => {}
                Ok(decided) => return decided,
            }
            sleep(CALL_AGAIN_AFTER).await;
        }
    }
}

/// Whether the same call may succeed later. A status with a source is a failed connection.
fn is_passing(status: &Status) -> bool {
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::ResourceExhausted | Code::Cancelled)
}
