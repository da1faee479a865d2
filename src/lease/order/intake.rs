//! Takes a reader's messages from the broker into their lines, as its pass allows.

use super::{lines::Entry, messages::Messages, overflow::Overflow, pass::Pass, takeover::Takeover};
use crate::lease::{QueueCount, Time};

pub(super) struct Intake<M> {
    pass: Pass,
    pub takeover: Takeover<M>,
    pub overflow: Option<Overflow>,
    /// The consumer's. 0 until it has started.
    window: u16,
    /// What the next reader needs in order to see every returned message.
    widest_window: u16,
    look_ahead: u16,
    /// In a rotation: whether it read just the messages that were planned, once it is over.
    rotated: Option<bool>,
}

impl<M: Clone> Intake<M> {
    pub fn new(pass: Pass, look_ahead: u16, last_window: u16, now: Time) -> Self {
        Self {
            pass,
            takeover: Takeover::Waiting { since: now, other_consumers: 0 },
            overflow: None,
            window: 0,
            widest_window: last_window.max(look_ahead),
            look_ahead,
            rotated: None,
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
        if self.window == 0 && count.consumers > 0 && self.takeover.obstacles(now).is_some() {
            self.pass = Pass::Whole;
        }
        let (window, last_window) = match self.pass {
            Pass::Whole => (self.look_ahead, self.widest_window),
            Pass::Rotation { messages, .. } => (messages, 0),
            Pass::Narrow(narrow) => (narrow.window, 0),
        };
        let started = self.takeover.counted(count, window, last_window);
        if let Some(window) = started {
            self.window = window;
            match self.pass {
                Pass::Whole => self.widest_window = window,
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
        let Pass::Rotation { messages: planned, oldest_returns, .. } = self.pass else {
            return self.line_up(returned, messages, now);
        };
        let was_ahead = |it: &Entry<M>| (1..oldest_returns).contains(&it.meta.delivery_count);
        self.rotated =
            Some(returned.len() == usize::from(planned) && returned.iter().all(was_ahead));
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
            _ if self.rotated.is_some() => Some(Time::ZERO),
            (Some(overflow), _) => overflow.stop_at(messages),
            (None, Pass::Narrow(narrow)) => (messages.finished >= narrow.messages
                && messages.lines.unkeyed_out() == 0)
                .then_some(Time::ZERO),
            (None, _) => None,
        }
    }

    /// `None` if the next reader need know nothing of this pass.
    pub fn next_pass(&self, messages: &Messages<M>) -> Option<Pass> {
        match (self.pass, &self.overflow) {
            (Pass::Whole, Some(overflow)) => Some(overflow.next_pass(messages, self.window)),
            (Pass::Rotation { then, .. }, _) if self.rotated == Some(true) => {
                Some(Pass::Narrow(then))
            }
            _ => None,
        }
    }
}
