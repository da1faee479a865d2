//! Takes a reader's messages from the broker into their lines, as its pass allows.

use super::{
    lines::Entry,
    messages::Messages,
    overflow::Overflow,
    pass::{Narrow, Pass},
    progress::Loaded,
    takeover::Takeover,
};
use crate::lease::{QueueCount, Time};

/// After this many failed takeovers, or half of the delivery limit, a reader stops trying to see
/// every returned message at once. Each try counts against the limit of them all.
const MAX_FAILED_TAKEOVERS: u32 = 10;
const SINGLY: Pass =
    Pass::Narrow(Narrow { window: 1, fewest_returns: 0, ends_after: usize::MAX, gives_up: false });

pub(super) struct Intake<M> {
    pass: Pass,
    pub takeover: Takeover<M>,
    pub overflow: Option<Overflow>,
    /// The consumer's. 0 until it has started.
    window: u16,
    /// What the next reader needs in order to see every returned message.
    widest_window: u16,
    look_ahead: u16,
    /// A rotation has read its messages, or a pass that reads singly has read the last that returned.
    is_over: bool,
    rotation_matched_plan: bool,
    /// A message has come that never returned, so none that did is left at the broker.
    has_read_all_returns: bool,
}

impl<M: Clone> Intake<M> {
    pub fn new(
        pass: Pass,
        look_ahead: u16,
        loaded: &Loaded,
        delivery_limit: u32,
        now: Time,
    ) -> Self {
        let keeps_failing =
            loaded.failed_takeovers >= (delivery_limit / 2).clamp(2, MAX_FAILED_TAKEOVERS);
        Self {
            pass: if pass == Pass::Whole && keeps_failing { SINGLY } else { pass },
            takeover: Takeover::Waiting { since: now, other_consumers: 0 },
            overflow: None,
            window: 0,
            widest_window: loaded.window.max(look_ahead),
            look_ahead,
            is_over: false,
            rotation_matched_plan: false,
            has_read_all_returns: false,
        }
    }

    pub fn window(&self) -> u16 {
        if self.window == 0 { self.widest_window } else { self.window }
    }

    pub fn widest_window(&self) -> u16 {
        self.widest_window
    }

    pub fn is_narrow(&self) -> bool {
        self.pass != Pass::Whole
    }

    pub fn reads_singly(&self) -> bool {
        self.pass == SINGLY
    }

    pub fn no_returns_are_left(&mut self, messages: &mut Messages<M>) {
        if self.reads_singly() {
            self.is_over = true;
            messages.saved.set_failed_takeovers(0);
        }
    }

    /// Whether every message that an earlier reader returned is in a line, or has left.
    pub fn has_lined_up_all(&self) -> bool {
        self.takeover.is_done() && self.overflow.is_none() && !self.is_narrow()
    }

    pub fn is_full(&self, messages: &Messages<M>) -> bool {
        self.takeover.is_done()
            && (messages.tags.unsettled() >= self.window.into() || self.overflow.is_some())
    }

    /// True if it was returned by another consumer, and so is out of order.
    pub fn arrived(&mut self, entry: Entry<M>, messages: &mut Messages<M>, now: Time) -> bool {
        let is_late = self.takeover.is_done() && entry.meta.delivery_count > 0 && !self.is_narrow();
        if entry.meta.delivery_count == 0 {
            self.has_read_all_returns = true;
            self.no_returns_are_left(messages);
        }
        match self.takeover.arrived(entry) {
            Some(entry) => self.line_up(vec![entry], messages, now),
            None => self.finish_takeover(messages, now),
        }
        is_late
    }

    /// Returns the window to consume with, when it is time to start.
    pub fn counted(
        &mut self,
        count: QueueCount,
        messages: &mut Messages<M>,
        now: Time,
    ) -> Option<u16> {
        // Another consumer may have moved messages, which the plan does not know of.
        if count.consumers > 0 && self.takeover.obstacles(now).is_some() && !self.reads_singly() {
            self.pass = Pass::Whole;
        }
        let (window, last_window) = match self.pass {
            Pass::Whole => (self.look_ahead, self.widest_window),
            Pass::Rotation { to_rotate, .. } => (to_rotate, 0),
            Pass::Narrow(narrow) => (narrow.window, 0),
        };
        let started = self.takeover.counted(count, window, last_window);
        if let Some(window) = started {
            self.window = window;
            match self.pass {
                Pass::Whole => {
                    self.widest_window = window;
                    messages.saved.set_failed_takeovers(messages.saved.failed_takeovers() + 1);
                }
                Pass::Rotation { .. } => {}
                Pass::Narrow(narrow) => {
                    self.takeover = Takeover::Done;
                    messages.gives_up = narrow.gives_up;
                }
            }
        }
        self.finish_takeover(messages, now);
        started
    }

    fn finish_takeover(&mut self, messages: &mut Messages<M>, now: Time) {
        let Some(returned) = self.takeover.finish() else { return };
        let Pass::Rotation { to_rotate, oldest_returns, .. } = self.pass else {
            messages.saved.set_failed_takeovers(0);
            return self.line_up(returned, messages, now);
        };
        let was_ahead = |it: &Entry<M>| (1..oldest_returns).contains(&it.meta.delivery_count);
        self.is_over = true;
        self.rotation_matched_plan =
            returned.len() == usize::from(to_rotate) && returned.iter().all(was_ahead);
    }

    fn line_up(&mut self, mut entries: Vec<Entry<M>>, messages: &mut Messages<M>, now: Time) {
        let can_line_up = |entry: &Entry<M>| match self.pass {
            _ if entry.meta.body_dropped || self.overflow.is_some() => false,
            Pass::Whole => true,
            Pass::Rotation { .. } => false,
            Pass::Narrow(narrow) => narrow.is_in_order(entry.meta.delivery_count),
        };
        let later = entries.split_off(entries.iter().take_while(|it| can_line_up(it)).count());
        entries.into_iter().for_each(|entry| messages.push(entry, now));
        if later.is_empty() {
            return;
        }
        let overflow = self.overflow.get_or_insert_with(|| {
            let held: Vec<_> = messages.lines.iter().collect();
            Overflow::new(&held, &later, now)
        });
        for entry in later {
            let meta = entry.meta;
            match !meta.body_dropped && meta.delivery_count >= messages.near_delivery_limit() {
                true => messages.push(entry, now),
                false => overflow.add(&entry),
            }
        }
    }

    /// When this pass has done all that it can.
    pub fn ends_at(&self, messages: &Messages<M>) -> Option<Time> {
        match (&self.overflow, self.pass) {
            _ if self.is_over => Some(Time::ZERO),
            (Some(overflow), _) => overflow.stop_at(messages),
            (None, Pass::Narrow(narrow)) => (self.has_read_all_returns
                && messages.finished >= narrow.ends_after
                && messages.lines.unkeyed_out() == 0)
                .then_some(Time::ZERO),
            (None, _) => None,
        }
    }

    /// `None` if the next reader need know nothing of this pass.
    pub fn next_pass(&self, messages: &Messages<M>) -> Option<Pass> {
        match (self.pass, &self.overflow) {
            (Pass::Whole, Some(overflow)) => Some(overflow.next_pass(messages, self.window)),
            (Pass::Rotation { then, .. }, _) if self.rotation_matched_plan => {
                Some(Pass::Narrow(then))
            }
            _ => None,
        }
    }
}
