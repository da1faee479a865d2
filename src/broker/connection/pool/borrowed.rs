//! A borrowed channel.

use std::{ops::Deref, sync::Arc, time::Instant};

use lapin::Channel;
use parking_lot::Mutex;
use tokio::sync::SemaphorePermit;

use super::{Idle, Member, Mode, Pool};
use crate::{
    broker::connection::{
        dialer::{BrokerConnection, Standby},
        size_limit::SizeLimit,
    },
    error::Error,
};

/// Dropped, it closes its channel, which may be waiting for a reply. Give it back when it is not.
pub(in crate::broker) struct BorrowedChannel<'a> {
    pub channel: PooledChannel<'a>,
    pub connection: Arc<BrokerConnection>,
}

/// A channel that knows where to get another like it.
pub(in crate::broker) struct PooledChannel<'a> {
    channel: Channel,
    pool: &'a Pool,
    mode: Mode,
    /// `None` once it has been replaced.
    hold: Mutex<Option<Reservation<'a>>>,
}

/// What a borrowed channel keeps from other borrowers.
pub(super) enum Reservation<'a> {
    Pooled { checkout: Checkout<'a>, _permit: SemaphorePermit<'a> },
    Dedicated { _standby: Option<Standby<'a>>, _permit: SemaphorePermit<'a> },
}

/// Counts a channel as borrowed until it is dropped.
pub(super) struct Checkout<'a> {
    pub pool: &'a Pool,
    pub mode: Mode,
    pub member: Option<Arc<Member>>,
    pub returned: Option<Channel>,
}

impl Drop for Checkout<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.borrowed[self.mode as usize] -= 1;
        if let Some((channel, member)) = self.returned.take().zip(self.member.take())
            && state.members.iter().any(|known| Arc::ptr_eq(known, &member))
        {
            state.idle.push(Idle { mode: self.mode, channel, member, since: Instant::now() });
        }
        drop(state);
        self.pool.changed.notify_waiters();
    }
}

impl<'a> BorrowedChannel<'a> {
    pub(super) fn new(
        pool: &'a Pool,
        mode: Mode,
        channel: Channel,
        connection: Arc<BrokerConnection>,
        hold: Reservation<'a>,
    ) -> Self {
        Self { channel: PooledChannel { channel, pool, mode, hold: Some(hold).into() }, connection }
    }

    pub fn give_back(self) {
        if let Some(Reservation::Pooled { mut checkout, .. }) = self.channel.hold.into_inner() {
            checkout.returned = Some(self.channel.channel);
        }
    }

    /// Opens another channel on a connection that was borrowed as a dedicated one.
    pub async fn reopen(&mut self) -> Result<(), Error> {
        self.channel.channel = self.connection.channel().await?;
        super::select(&self.channel, self.channel.mode).await
    }
}

impl<'a> PooledChannel<'a> {
    /// Another channel, after the broker has closed this one.
    pub async fn replacement(&self) -> Result<BorrowedChannel<'a>, Error> {
        self.hold.lock().take();
        self.pool.borrow(self.mode).await
    }

    pub fn sizes(&self) -> &'a SizeLimit {
        &self.pool.dialer.sizes
    }
}

impl Deref for PooledChannel<'_> {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}
