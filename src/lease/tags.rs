//! The delivery tags of one channel: each is settled once, and runs of acks become one.

use std::collections::BTreeSet;

use crate::lease::BrokerAck;

#[derive(Debug, Default)]
pub(super) struct DeliveryTags {
    unsettled: BTreeSet<u64>,
    /// Every tag up to this one has arrived. A multiple ack must not cover one still on its way.
    complete_through: u64,
    beyond_a_gap: BTreeSet<u64>,
    acks: Vec<u64>,
    nacks: Vec<BrokerAck>,
}

impl DeliveryTags {
    pub fn arrived(&mut self, tag: u64) {
        self.unsettled.insert(tag);
        self.beyond_a_gap.insert(tag);
        while self.beyond_a_gap.remove(&(self.complete_through + 1)) {
            self.complete_through += 1;
        }
    }

    pub fn ack(&mut self, tag: u64) {
        if self.unsettled.remove(&tag) {
            self.acks.push(tag);
        }
    }

    pub fn nack(&mut self, tag: u64, requeue: bool) {
        if self.unsettled.remove(&tag) {
            self.nacks.push(BrokerAck::Nack { tag, requeue });
        }
    }

    pub fn discard(&mut self, tag: u64) {
        if self.unsettled.remove(&tag) {
            self.nacks.push(BrokerAck::Discard { tag });
        }
    }

    pub fn unsettled(&self) -> usize {
        self.unsettled.len()
    }

    /// What to send, in order. Nacks go first, or a multiple ack would cover them.
    pub fn flush(&mut self) -> Vec<BrokerAck> {
        let mut acks_and_nacks = std::mem::take(&mut self.nacks);
        let first_unsettled = self.unsettled.first().copied().unwrap_or(u64::MAX);
        let first_uncovered = first_unsettled.min(self.complete_through + 1);
        self.acks.sort_unstable();
        let (run, rest) =
            self.acks.split_at(self.acks.partition_point(|tag| *tag < first_uncovered));
        acks_and_nacks
            .extend(run.last().map(|&tag| BrokerAck::Ack { tag, multiple: run.len() > 1 }));
        acks_and_nacks.extend(rest.iter().map(|&tag| BrokerAck::Ack { tag, multiple: false }));
        self.acks.clear();
        acks_and_nacks
    }
}

#[cfg(test)]
mod tests {
    use super::{BrokerAck::*, *};

    #[test]
    fn a_multiple_ack_covers_only_tags_that_are_settled() {
        let (one, all) = (|tag| Ack { tag, multiple: false }, |tag| Ack { tag, multiple: true });
        // Those that arrived, were acked and were nacked, and what is sent.
        type Tags = &'static [u64];
        let cases: [(Tags, Tags, Tags, _); 5] = [
            (&[1, 2, 3], &[3, 1, 2], &[], vec![all(3)]),
            (&[1, 2, 3], &[2, 3], &[], vec![one(2), one(3)]),
            (&[1, 2, 4], &[1, 2, 4], &[], vec![all(2), one(4)]),
            (&[1, 2, 3], &[1, 3], &[2], vec![Nack { tag: 2, requeue: true }, all(3)]),
            (&[1], &[1, 1, 9], &[1], vec![one(1)]),
        ];
        for (arrived, acked, nacked, expected) in cases {
            let mut tags = DeliveryTags::default();
            arrived.iter().for_each(|tag| tags.arrived(*tag));
            acked.iter().for_each(|tag| tags.ack(*tag));
            nacked.iter().for_each(|tag| tags.nack(*tag, true));
            assert_eq!(tags.flush(), expected);
        }
    }
}
