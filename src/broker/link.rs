//! Connections to the broker. One that fails is replaced, never recovered: after lapin's own
//! recovery, an old delivery tag could ack another message.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use lapin::{
    Channel, Connection,
    uri::{AMQPUri, SASLMechanism},
};
use tokio_util::sync::CancellationToken;

use super::{errors, socket, tap::Taps};
use crate::lease::Refusal;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Dialer {
    pub urls: Vec<AMQPUri>,
    ca: Option<String>,
    /// The URL that was tried last.
    preferred: AtomicUsize,
}

pub(super) struct Link {
    connection: Connection,
    closed: CancellationToken,
    channels_promised: AtomicUsize,
    pub taps: Taps,
    pub user: Option<String>,
}

/// The broker user that a URL logs in as, where the URL tells.
pub(super) fn user_of(url: &AMQPUri) -> Option<String> {
    let by_password = url.query.auth_mechanism.unwrap_or_default() == SASLMechanism::Plain;
    Some(url.authority.userinfo.username.clone()).filter(|name| by_password && !name.is_empty())
}

impl Dialer {
    pub fn new(urls: Vec<AMQPUri>, ca: Option<String>) -> Self {
        Self { urls, ca, preferred: AtomicUsize::new(0) }
    }

    /// Tries each URL once. `purpose` names the connection in the broker's own lists.
    pub async fn dial(&self, purpose: &str) -> Result<Arc<Link>, Refusal> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut causes = Vec::new();
        for index in (first..).take(self.urls.len()).map(|index| index % self.urls.len()) {
            self.preferred.store(index, Ordering::Relaxed);
            let (url, closed) = (&self.urls[index], CancellationToken::new());
            let (name, taps) = (format!("ackgate {purpose}"), Taps::default());
            let connect =
                socket::connect(url, self.ca.clone(), &name, taps.clone(), closed.clone());
            let cause = match tokio::time::timeout(CONNECT_TIMEOUT, connect).await {
                Ok(Ok(connection)) => {
                    let (user, channels_promised) = (user_of(url), AtomicUsize::new(0));
                    return Ok(Arc::new(Link {
                        connection,
                        closed,
                        channels_promised,
                        taps,
                        user,
                    }));
                }
                Ok(Err(error)) => errors::cause(&error),
                Err(_) => format!("no answer in {}", humantime::format_duration(CONNECT_TIMEOUT)),
            };
            let (host, port, user) =
                (&url.authority.host, url.authority.port, &url.authority.userinfo.username);
            causes.push(format!("{host}:{port}, vhost '{}', user '{user}': {cause}", url.vhost));
        }
        causes.sort();
        Err(errors::unavailable(causes.join("; ")))
    }
}

impl Link {
    pub async fn channel(&self) -> Result<Channel, Refusal> {
        self.connection
            .create_channel()
            .await
            .map_err(|error| errors::unavailable(errors::cause(&error)))
    }

    pub fn is_open(&self) -> bool {
        self.connection.status().connected() && !self.closed.is_cancelled()
    }

    /// lapin's channel numbers go round, and one that the broker closed fails for ever after. So
    /// a connection gives out each number once, and is then replaced.
    pub fn is_spent(&self) -> bool {
        self.channels_promised.load(Ordering::Relaxed) >= self.channel_max()
    }

    /// Counts a channel that the caller is about to open on a shared connection.
    pub fn promise_channel(&self) {
        self.channels_promised.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether a resource alarm has stopped the broker from reading this connection.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub async fn close(&self) {
        self.connection.close(200, "OK".into()).await.ok();
    }

    pub fn frame_max(&self) -> usize {
        self.connection.configuration().frame_max() as usize
    }

    pub fn channel_max(&self) -> usize {
        self.connection.configuration().channel_max().into()
    }
}
