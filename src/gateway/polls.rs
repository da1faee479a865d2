//! `Lease` calls. All of a queue's go to one session, its pool.

use std::sync::{Arc, atomic::Ordering};

use tokio::sync::oneshot;

use super::{
    Event, Gateway, Queue,
    driver::Driver,
    handle::{Handle, Input, Polled},
};
use crate::{
    lease::{Poll, Refusal},
    proto::Delivery,
};

/// A call that is waiting. Dropped early, it withdraws, and gives back what it had been given.
struct Waiting {
    id: u64,
    pool: Handle,
    answer: oneshot::Receiver<Polled>,
}

impl Gateway {
    pub async fn lease(
        self: &Arc<Self>,
        queue: &Arc<Queue>,
        poll: Poll,
    ) -> Result<Vec<Delivery>, Refusal> {
        let _permit = self.polls.take(1)?;
        // A pool that is just retiring gives no answer, and the next try starts another.
        loop {
            self.check_serving()?;
            let id = self.last_poll.fetch_add(1, Ordering::Relaxed);
            let (sender, answer) = oneshot::channel();
            let mut waiting = Waiting { id, pool: self.pool(queue)?, answer };
            waiting.pool.send(Input::Poll { id, poll: poll.clone(), answer: sender });
            if let Ok(polled) = (&mut waiting.answer).await {
                return Ok(polled?.iter().map(|hand_out| queue.delivery(hand_out)).collect());
            }
        }
    }

    fn pool(self: &Arc<Self>, queue: &Arc<Queue>) -> Result<Handle, Refusal> {
        let start = || Ok(Driver::new(self, queue.clone(), self.polled_queues.take(1)?).spawn());
        self.pools.entry(queue.name.clone()).or_try_insert_with(start).map(|pool| pool.clone())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if !self.answer.is_terminated() {
            self.answer.close();
            match self.answer.try_recv() {
                Ok(polled) => self.pool.give_back(polled),
                Err(_) => self.pool.send(Input::Event(Event::PollCancelled { id: self.id })),
            }
        }
    }
}
