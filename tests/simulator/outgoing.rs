//! What clients publish through the timers' rules, and what is promised of any such message.

use std::time::Duration;

use ackgate::lease::{
    Time,
    stored::{Scheduled, Timer, timer::Kind},
};

use crate::simulation::{Simulation, seconds};

/// A scheduled message or a follow-up.
#[derive(Debug, Default)]
pub struct Outgoing {
    pub due: Option<Time>,
    pub is_routable: bool,
    /// How often it has reached its queue, or the dead letters if it has none.
    pub arrivals: u32,
    /// Why it must never arrive, and since when.
    pub forbidden: Option<(&'static str, Time)>,
    /// The lease whose ack it follows.
    pub follows: Option<usize>,
}

impl Simulation {
    pub fn new_outgoing(&mut self, delay: Option<Duration>, follows: Option<usize>) -> usize {
        let (due, is_routable) = (delay.map(|delay| self.now + delay), !self.one_in(15));
        self.history.outgoing.push(Outgoing { due, is_routable, follows, ..Outgoing::default() });
        self.history.outgoing.len() - 1
    }

    pub fn timer_of(&self, index: usize, name: &str) -> Option<Timer> {
        let scheduled = Scheduled { name: name.to_owned(), ..Scheduled::default() };
        self.history.outgoing[index].due.map(|due| Timer::new(due, Kind::Scheduled(scheduled)))
    }

    pub fn arrives(&mut self, index: usize) {
        self.history.outgoing[index].arrivals += 1;
        let Outgoing { due, arrivals, forbidden, follows, .. } = self.history.outgoing[index];
        self.check(
            due.is_none_or(|due| due <= self.now),
            format_args!("outgoing {index} is early"),
        );
        if self.scenario.has_no_faults() {
            let in_time = due.is_none_or(|due| self.now < due + seconds(1));
            self.check(
                in_time && arrivals == 1,
                format_args!("outgoing {index} is late, or twice"),
            );
        }
        if let Some((why, _)) = forbidden.filter(|(_, since)| self.history.remembers(*since)) {
            self.check(false, format_args!("outgoing {index} was published, though {why}"));
        }
        follows.inspect(|lease| self.check_follow_up(*lease));
    }
}
