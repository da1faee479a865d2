//! Finds the reader of a session's queue, or starts one, and passes the session's requests to it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{Report, lock::start_reader, reader::ReaderHandle, relay::Relay};
use crate::{
    cluster::order::FindReader,
    error::Error,
    gateway::{Event, Gateway, Queue},
    lease::order::{self, LinkId, LinkRequest},
};

/// A change of reader takes less than this, unless the old one is frozen or waits for a long job.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

enum Link {
    Here(ReaderHandle),
    Elsewhere(Relay),
}

/// Reports `Opened`, what the reader sends, and at last `Lost` or `Moved`, unless `requests` ends.
pub async fn run_link(
    gateway: Arc<Gateway>,
    queue: Arc<Queue>,
    mut requests: mpsc::UnboundedReceiver<LinkRequest>,
    report: Report,
) {
    let opened = tokio::select! {
        opened = timeout(OPEN_TIMEOUT, open(&gateway, &queue, &report)) => opened,
        () = async { while requests.recv().await.is_some() {} } => return,
    };
    match opened.unwrap_or_else(|_| Err(no_reader(&gateway))) {
        Ok((id, Link::Here(reader))) => {
            let _attached = reader.detach_on_drop(id);
            while let Some(request) = requests.recv().await {
                reader.send(order::Event::Request(id, request));
            }
        }
        Ok((_, Link::Elsewhere(relay))) => relay.run(requests, report).await,
        Err(why) => report(vec![Event::Lost(why)]),
    }
}

fn no_reader(gateway: &Gateway) -> Error {
    let cause = match gateway.store.fault() {
        Some(fault) => fault.to_string(),
        None => "it is stopping or frozen, or has another redis_url or namespace".to_owned(),
    };
    Error::Unavailable(format!(
        "another replica reads this ordered queue, and does not answer: {cause}"
    ))
}

async fn open(
    gateway: &Arc<Gateway>,
    queue: &Arc<Queue>,
    report: &Report,
) -> Result<(LinkId, Link), Error> {
    let mut pause = FIRST_PAUSE;
    loop {
        // Each try has its own ID, so that a late answer to an earlier one finds nothing.
        let id = rand::random::<LinkId>() >> 1;
        if let Some(reader) = gateway.readers.get(&queue.name) {
            if reader.attach(id, report.clone()) {
                return Ok((id, Link::Here(reader)));
            }
        } else if let Ok(Some(replica)) = gateway.store.run(FindReader(&queue.scope)).await
            && replica != gateway.cluster.me.id
            && let Some(relay) = Relay::open(gateway, replica, id, &queue.name).await
        {
            return Ok((id, Link::Elsewhere(relay)));
        } else if start_reader(gateway, queue).await? {
            continue;
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
