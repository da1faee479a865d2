//! The confirmed copy to a retry queue or the dead-letter queue.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Broker,
    confirm::{self, Sent},
    copy::Copier,
    errors,
    outgoing::{Outgoing, is_large},
    pool::Mode,
    publish::BLOCKED,
    received::Received,
};
use crate::lease::{DeadLetter, Destination, Move, MoveResult, Refusal};

/// A move that is given up on may still land, and make a duplicate, so the wait is long.
const MOVE_TIMEOUT: Duration = Duration::from_secs(60);

impl Broker {
    /// Has one result for each move.
    pub async fn relocate(
        &self,
        queue: &str,
        dead_letter: &DeadLetter,
        moves: &[(Move, Arc<Received>)],
    ) -> Vec<MoveResult> {
        let link = errors::within(MOVE_TIMEOUT, async {
            self.check_health().and(Ok(self.moves.link()))?.await
        })
        .await;
        let link = match link {
            Ok(link) if link.is_blocked() => {
                return vec![MoveResult::Failed(BLOCKED.to_owned()); moves.len()];
            }
            Ok(link) => link,
            Err(why) => return vec![MoveResult::Failed(why.to_string()); moves.len()],
        };
        let copier =
            Copier { queue, dead_letter, frame_max: link.frame_max(), user: link.user.as_deref() };
        let mut results = vec![MoveResult::Unfit; moves.len()];
        // A destination or a body that closes the channel must not fail the other copies.
        let mut groups = BTreeMap::<_, (Destination, Vec<usize>, Vec<Outgoing>)>::new();
        for (index, (plan, original)) in moves.iter().enumerate() {
            if let Some(copy) = copier.copy(original, plan) {
                let name = if copy.exchange.is_empty() {
                    format!("queue '{}'", copy.routing_key)
                } else {
                    format!("exchange '{}'", copy.exchange)
                };
                let alone = is_large(&copy.body).then_some(index);
                let (_, indexes, copies) =
                    groups.entry((name, alone)).or_insert((plan.to, Vec::new(), Vec::new()));
                indexes.push(index);
                copies.push(copy);
            }
        }
        for ((name, _), (to, indexes, copies)) in groups {
            let sent = errors::within(MOVE_TIMEOUT, self.send_copies(queue, to, &copies)).await;
            let sent =
                sent.unwrap_or_else(|why| vec![Sent::Refused(why.to_string()); copies.len()]);
            for (index, sent) in indexes.into_iter().zip(sent) {
                let failed = |why: &str| {
                    MoveResult::Failed(format!(
                        "{name} does not take a message from '{queue}': {why}"
                    ))
                };
                results[index] = match sent {
                    Sent::Confirmed => MoveResult::Confirmed,
                    Sent::Unroutable => failed("it is unroutable"),
                    Sent::Refused(why) | Sent::Unknown(why) => failed(&why),
                };
            }
        }
        results
    }

    /// Declares the destination only when the broker shows that it is missing.
    async fn send_copies(
        &self,
        queue: &str,
        to: Destination,
        copies: &[Outgoing],
    ) -> Result<Vec<Sent>, Refusal> {
        let loan = self.moves.borrow(Mode::Confirm).await?;
        let all: Vec<_> = copies.iter().collect();
        let mut results = confirm::send(&loan.channel, &all, true, true).await;
        let returned: Vec<_> =
            (0..copies.len()).filter(|index| results[*index] == Sent::Unroutable).collect();
        if !returned.is_empty() && copies[0].exchange.is_empty() {
            let again: Vec<_> = returned.iter().map(|index| &copies[*index]).collect();
            let sent = match self.declare_destination(queue, to).await {
                Ok(()) => confirm::send(&loan.channel, &again, true, true).await,
                Err(why) => {
                    vec![Sent::Refused(format!("it cannot be declared: {why}")); again.len()]
                }
            };
            returned.into_iter().zip(sent).for_each(|(index, sent)| results[index] = sent);
        }
        loan.give_back();
        self.absent.forget(copies[0].routing_key.as_str());
        Ok(results)
    }
}
