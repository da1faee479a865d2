//! Detaches long leases, before the broker's consumer timeout closes their channel.
//!
//! A confirmed copy of the message is parked in the timer queues, and the original is acked. The
//! lease goes on as before. How it ends is kept in the store, and the copy carries that out.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    context::Context,
    entry::{Detachment, Entry, Serial},
    leases::Leases,
    store_queue::Purpose,
};
use crate::lease::{Effect, JobChange, MessageEvent, Parking, Time};

/// A gateway that is stopping detaches what is still held after this long.
const WHEN_DRAINING: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Detacher {
    /// One timer serves all leases. `None` on a queue whose leases are too short to detach.
    next_look: Option<Time>,
}

impl Detacher {
    pub fn next_wake(&self) -> Option<Time> {
        self.next_look
    }

    pub fn advance<M: Clone>(&mut self, leases: &mut Leases<M>, cx: &mut Context<M>) {
        let next_look = cx.now + LONGEST_INTERVAL.min(cx.timers.detach / 4);
        if !cx.policy.detaches(&cx.timers) || leases.table.slots.is_empty() {
            return self.next_look = None;
        } else if cx.now < *self.next_look.get_or_insert(next_look) {
            return;
        }
        self.next_look = Some(next_look);
        let is_draining = cx.draining_since.is_some_and(|since| since + WHEN_DRAINING <= cx.now);
        let is_due = |entry: &Entry<M>| {
            let is_old = entry.arrived + cx.timers.detach <= cx.now;
            matches!(entry.detachment, Detachment::Attached | Detachment::CopyFailed)
                && entry.has_open_lease()
                && entry.tag.is_some()
                && (is_old || (is_draining && entry.is_keyed()))
        };
        for serial in leases.table.serials(is_due) {
            start(serial, leases, cx);
        }
    }
}

fn start<M: Clone>(serial: Serial, Leases { table, .. }: &mut Leases<M>, cx: &mut Context<M>) {
    if !table[serial].is_keyed() {
        table[serial].detachment = Detachment::Impossible;
        return table.observe(serial, MessageEvent::NotDetached, cx);
    }
    table[serial].detachment = Detachment::Copying;
    let (entry, lease) = (&table[serial], table.lease(serial));
    cx.emit(Effect::Park(Parking {
        lease: table.lease_id(serial),
        options: lease.options.clone(),
        held_for: cx.now - lease.since,
        meta: entry.meta,
        message: entry.message.clone(),
        has_ended: false,
        blameless: false,
    }));
}

pub(super) fn parked<M: Clone>(
    serial: Serial,
    confirmed: bool,
    leases: &mut Leases<M>,
    cx: &mut Context<M>,
) {
    let table = &mut leases.table;
    let Some(entry) = table.get(serial).filter(|it| it.detachment == Detachment::Copying) else {
        return;
    };
    // The store may already have been told that the copy of an ending lease is not needed.
    if !confirmed || !entry.has_open_lease() || entry.tag.is_none() {
        return table[serial].detachment = Detachment::CopyFailed;
    }
    table[serial].detachment =
        Detachment::Parked(table.lease_id(serial), table.lease(serial).since);
    table.ack_and_keep(serial);
    table.observe(serial, MessageEvent::Detached, cx);
    let claim = leases.claims.cover(table.lease(serial), cx.now);
    let change = JobChange::Progress { checkpoint: None, outcome: Bytes::new(), is_parked: true };
    leases.write_with(serial, claim, Some(Arc::new(change)), Purpose::Detach);
}
