//! When a reader stops. All that it holds then goes back to the broker together.

use std::time::Duration;

use super::{intake::Intake, messages::Messages};
use crate::lease::Time;

/// How long a reader that is stopping waits for keyed messages, whose claims outlast it anyway.
const STOP_WAIT: Duration = Duration::from_millis(750);
/// A session's `Confirm` follows its nack closely. A reader that has finished waits this long for it.
const LAST_CONFIRM_WAIT: Duration = Duration::from_millis(50);
/// A reader stops this long before the broker's consumer timeout would close its channel.
const BEFORE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a reader with no session keeps its messages, where returning them costs nothing.
const LINGER: Duration = Duration::from_secs(10);

pub(super) struct Lifetime {
    phase: Phase,
    /// The broker's.
    consumer_timeout: Duration,
    /// Since when it has had no session.
    pub unused_since: Option<Time>,
    /// While stopping: since when no message without a de-duplication key has been out.
    all_claimed_since: Option<Time>,
    /// While stopping: when a session last settled a message.
    last_settled: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// It hands nothing out, and waits for what is out. A drain has its own timeout, and so no
    /// `deadline`.
    Stopping {
        since: Time,
        deadline: Option<Time>,
    },
    Stopped,
}

impl Lifetime {
    pub fn new(consumer_timeout: Duration, now: Time) -> Self {
        Self {
            phase: Phase::Running,
            consumer_timeout,
            unused_since: Some(now),
            all_claimed_since: None,
            last_settled: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn is_slow_to_stop(&self, now: Time) -> bool {
        matches!(self.phase, Phase::Stopping { since, .. } if since + STOP_WAIT <= now)
    }

    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    pub fn begin_stopping(&mut self, deadline: Option<Time>, now: Time) {
        if self.is_running() {
            self.phase = Phase::Stopping { since: now, deadline };
        }
    }

    pub fn settled(&mut self, now: Time) {
        self.last_settled = Some(now).filter(|_| !self.is_running());
    }

    pub fn stop(&mut self) {
        self.phase = Phase::Stopped;
    }

    /// Begins stopping if that is due, and says whether the reader must stop now.
    pub fn is_over<M: Clone>(
        &mut self,
        messages: &Messages<M>,
        intake: &Intake<M>,
        now: Time,
    ) -> bool {
        if self.stop_due(messages, intake).is_some_and(|due| due <= now) {
            self.begin_stopping(Some(now + self.margin() * 3 / 4), now);
        }
        let Phase::Stopping { deadline, .. } = self.phase else { return false };
        let Messages { lines, saved, .. } = messages;
        let is_quiet = self.last_settled.is_none_or(|at| at + LAST_CONFIRM_WAIT <= now);
        let is_finished = lines.out() + lines.leaving() == 0 && saved.is_all_saved() && is_quiet;
        let since = *self.all_claimed_since.get_or_insert(now);
        self.all_claimed_since.take_if(|_| lines.unkeyed_out() > 0);
        let has_waited = since + STOP_WAIT <= now && lines.unkeyed_out() == 0;
        is_finished || has_waited || deadline.is_some_and(|deadline| deadline <= now)
    }

    pub fn wakes<M: Clone>(&self, messages: &Messages<M>, intake: &Intake<M>) -> [Option<Time>; 3] {
        match self.phase {
            Phase::Running => [self.stop_due(messages, intake), None, None],
            Phase::Stopping { since, deadline } => [
                Some(self.all_claimed_since.unwrap_or(since) + STOP_WAIT),
                self.last_settled.map(|at| at + LAST_CONFIRM_WAIT),
                deadline,
            ],
            Phase::Stopped => [None; 3],
        }
    }

    fn margin(&self) -> Duration {
        BEFORE_TIMEOUT.min(self.consumer_timeout / 4)
    }

    fn stop_due<M: Clone>(&self, messages: &Messages<M>, intake: &Intake<M>) -> Option<Time> {
        // Each stop counts against the delivery limit of every message that the reader holds.
        let is_free = messages.tags.unsettled() == 0 || messages.delivery_limit == u32::MAX;
        // Operators can see a blocked key only while there is a reader.
        let may_stop = is_free && !messages.lines.has_blocked_keys();
        let unused = self.unused_since.filter(|_| may_stop).map(|since| since + LINGER);
        let oldest = messages.lines.oldest_arrival();
        let timeout = oldest.map(|arrived| arrived + self.consumer_timeout - self.margin());
        [unused, intake.ends_at(messages), timeout].into_iter().flatten().min()
    }
}
