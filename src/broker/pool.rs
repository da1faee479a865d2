//! Channels lent out one borrower at a time, so that an error on one is that borrower's alone.

use std::sync::Arc;

use lapin::{Channel, options::ConfirmSelectOptions};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    errors,
    link::{Dialer, Link},
};
use crate::lease::Refusal;

const MAX_CHANNELS: usize = 64;
const MAX_APART: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Plain,
    Confirm,
    /// Confirm, on a connection that has no other channel.
    Secluded,
    Transaction,
}

/// One connection, dialled when first needed, and its channels.
pub(super) struct Pool {
    purpose: &'static str,
    dialer: Arc<Dialer>,
    /// Held across the dial, so that a crowd of callers makes one connection.
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    idle: Mutex<Vec<(Mode, Channel, Arc<Link>)>>,
    permits: Semaphore,
    apart: Semaphore,
}

/// Dropped, it closes its channel, which may be waiting for a reply. Give it back when it is not.
pub(super) struct Loan<'a> {
    pub channel: Channel,
    pub link: Arc<Link>,
    home: Option<(&'a Pool, Mode)>,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(purpose: &'static str, dialer: Arc<Dialer>) -> Self {
        Self {
            purpose,
            dialer,
            link: None.into(),
            idle: Mutex::default(),
            permits: Semaphore::new(MAX_CHANNELS),
            apart: Semaphore::new(MAX_APART),
        }
    }

    pub async fn link(&self) -> Result<Arc<Link>, Refusal> {
        self.current_link(false).await
    }

    async fn current_link(&self, for_channel: bool) -> Result<Arc<Link>, Refusal> {
        let mut slot = self.link.lock().await;
        let link = match slot.as_ref().filter(|link| link.is_open() && !link.is_spent()) {
            Some(link) => link.clone(),
            None => slot.insert(self.dialer.dial(self.purpose).await?).clone(),
        };
        if for_channel {
            link.promise_channel();
        }
        Ok(link)
    }

    pub async fn borrow(&self, mode: Mode) -> Result<Loan<'_>, Refusal> {
        let permits = if mode == Mode::Secluded { &self.apart } else { &self.permits };
        let permit = permits.acquire().await.map_err(errors::unavailable)?;
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|(_, channel, link)| {
                link.is_open() && !link.is_spent() && channel.status().connected()
            });
            idle.iter().rposition(|(kind, ..)| *kind == mode).map(|index| idle.swap_remove(index))
        };
        let (channel, link) = match idle {
            Some((_, channel, link)) => (channel, link),
            None => {
                let link = match mode {
                    Mode::Secluded => self.dialer.dial(self.purpose).await?,
                    _ => self.current_link(true).await?,
                };
                (open(&link, mode).await?, link)
            }
        };
        Ok(Loan { channel, link, home: Some((self, mode)), _permit: permit })
    }

    /// A channel on a connection of its own, for what could make the broker close the connection.
    pub async fn borrow_apart(&self, mode: Mode) -> Result<Loan<'_>, Refusal> {
        let permit = self.apart.acquire().await.map_err(errors::unavailable)?;
        let link = self.dialer.dial(self.purpose).await?;
        Ok(Loan { channel: open(&link, mode).await?, link, home: None, _permit: permit })
    }

    /// Forgets the connection, which may be as dead as another that was just found so.
    pub fn reset(&self) {
        self.idle.lock().clear();
        if let Ok(mut link) = self.link.try_lock() {
            *link = None;
        }
    }
}

impl Loan<'_> {
    pub fn give_back(self) {
        if let Some((pool, mode)) = self.home {
            pool.idle.lock().push((mode, self.channel, self.link));
        }
    }
}

async fn open(link: &Link, mode: Mode) -> Result<Channel, Refusal> {
    let channel = link.channel().await?;
    let selected = match mode {
        Mode::Plain => Ok(()),
        Mode::Confirm | Mode::Secluded => {
            channel.confirm_select(ConfirmSelectOptions::default()).await
        }
        Mode::Transaction => channel.tx_select().await,
    };
    selected.map(|()| channel).map_err(|error| errors::unavailable(errors::cause(&error)))
}
