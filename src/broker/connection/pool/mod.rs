//! Channels that are lent to one borrower at a time, so that an error on one is that borrower's alone.

mod borrowed;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use lapin::{Channel, options::ConfirmSelectOptions};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

pub(in crate::broker) use self::borrowed::{BorrowedChannel, PooledChannel};
use self::borrowed::{Checkout, Reservation};
use crate::{
    broker::{
        connection::{
            channels::Wanted,
            dialer::{BrokerConnection, Dialer},
            quota,
        },
        errors,
    },
    error::Error,
};

const MAX_CHANNELS: usize = 64;
const MAX_DEDICATED: usize = 8;
/// A question takes one round trip, so waiting this long for a channel costs less than opening more.
const PLAIN_WAIT: Duration = Duration::from_millis(25);
/// After more channels were refused, borrowers take turns for this long before the next try.
const GROWTH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Plain,
    Confirm,
    /// Confirm, on a connection that has no other channel.
    Dedicated,
    Transaction,
}

const MODES: usize = 4;

/// It keeps one channel open at all times, and opens more on further connections while it is busy.
pub struct Pool {
    purpose: &'static str,
    /// Of the channel that it keeps.
    usual: Mode,
    dialer: Arc<Dialer>,
    state: Mutex<State>,
    /// A channel came back or was lost, or more were opened.
    changed: Notify,
    /// For each mode, held by the borrower who is next.
    lines: [tokio::sync::Mutex<()>; MODES],
    /// Held while channels are opened, so that a crowd of borrowers makes one connection.
    growing: tokio::sync::Mutex<()>,
    permits: Semaphore,
    dedicated: Semaphore,
}

#[derive(Default)]
struct State {
    members: Vec<Arc<Member>>,
    /// The one that came back last is last.
    idle: Vec<Idle>,
    /// For each mode.
    borrowed: [usize; MODES],
    growth_refused: Option<Instant>,
}

/// A connection of the pool. The pool holds it once, and so does each of its channels.
struct Member(Arc<BrokerConnection>);

struct Idle {
    mode: Mode,
    channel: Channel,
    member: Arc<Member>,
    since: Instant,
}

impl State {
    fn drop_closed(&mut self) {
        self.members.retain(|member| member.0.is_open());
        self.idle.retain(|idle| idle.member.0.is_open() && idle.channel.status().connected());
    }

    fn channels(&self, mode: Mode) -> usize {
        self.borrowed[mode as usize] + self.idle.iter().filter(|idle| idle.mode == mode).count()
    }
}

fn channels_on(member: &Arc<Member>) -> usize {
    Arc::strong_count(member) - 1
}

impl Pool {
    pub fn new(purpose: &'static str, usual: Mode, dialer: Arc<Dialer>) -> Self {
        Self {
            purpose,
            usual,
            dialer,
            state: Mutex::default(),
            changed: Notify::new(),
            lines: Default::default(),
            growing: Default::default(),
            permits: Semaphore::new(MAX_CHANNELS),
            dedicated: Semaphore::new(MAX_DEDICATED),
        }
    }

    /// One of its connections.
    pub async fn connection(&self) -> Result<Arc<BrokerConnection>, Error> {
        let open =
            self.state.lock().members.iter().map(|it| &it.0).find(|it| it.is_open()).cloned();
        match open {
            Some(connection) => Ok(connection),
            None => self.open_usual().await,
        }
    }

    /// Makes sure that it has its one channel, before streams take what room there is.
    pub async fn reserve(&self) -> Result<(), Error> {
        let is_missing = {
            let mut state = self.state.lock();
            state.drop_closed();
            // An alarm would leave the request unanswered.
            state.channels(self.usual) == 0 && !state.members.iter().any(|it| it.0.is_blocked())
        };
        if is_missing {
            self.open_usual().await?;
        }
        Ok(())
    }

    async fn open_usual(&self) -> Result<Arc<BrokerConnection>, Error> {
        let borrowed = self.borrow(self.usual).await?;
        let connection = borrowed.connection.clone();
        borrowed.give_back();
        Ok(connection)
    }

    pub async fn borrow(&self, mode: Mode) -> Result<BorrowedChannel<'_>, Error> {
        if mode == Mode::Dedicated {
            return self.dedicated_channel(mode).await;
        }
        let permit = self.permits.acquire().await.map_err(errors::unavailable)?;
        let Idle { channel, member, .. } = self.next_idle(mode).await?;
        let connection = member.0.clone();
        let checkout = Checkout { pool: self, mode, member: Some(member), returned: None };
        Ok(BorrowedChannel::new(
            self,
            mode,
            channel,
            connection,
            Reservation::Pooled { checkout, _permit: permit },
        ))
    }

    /// It fails only if the pool has no such channel, and cannot open one.
    async fn next_idle(&self, mode: Mode) -> Result<Idle, Error> {
        let asked = Instant::now();
        loop {
            let place = self.lines[mode as usize].lock().await;
            let growing = loop {
                let changed = self.changed.notified();
                if let Some(idle) = self.take_idle(mode) {
                    return Ok(idle);
                }
                if self.should_grow(mode, asked)
                    && let Ok(growing) = self.growing.try_lock()
                {
                    break growing;
                }
                tokio::time::timeout(PLAIN_WAIT, changed).await.ok();
            };
            // Meanwhile, those behind it take the channels that come back.
            drop(place);
            let wanted = self.wanted(mode);
            let is_essential = wanted.is_essential;
            let grown = self.grow(mode, wanted).await;
            drop(growing);
            let idle = self.take_idle(mode);
            self.changed.notify_waiters();
            match idle {
                Some(idle) => return Ok(idle),
                None if is_essential => grown?,
                None => {}
            }
        }
    }

    fn take_idle(&self, mode: Mode) -> Option<Idle> {
        let mut state = self.state.lock();
        state.drop_closed();
        let index = state.idle.iter().rposition(|idle| idle.mode == mode)?;
        state.borrowed[mode as usize] += 1;
        Some(state.idle.remove(index))
    }

    fn should_grow(&self, mode: Mode, asked: Instant) -> bool {
        let state = self.state.lock();
        state.borrowed[mode as usize] == 0
            || (state.growth_refused.is_none_or(|at| at.elapsed() > GROWTH_PAUSE)
                && (mode != Mode::Plain || asked.elapsed() >= PLAIN_WAIT))
    }

    async fn grow(&self, mode: Mode, wanted: Wanted) -> Result<(), Error> {
        let opened = async {
            let (connection, channels) = self.dialer.channels(wanted).await?;
            try_join_all(channels.iter().map(|channel| select(channel, mode))).await?;
            Ok((connection, channels))
        };
        let opened: Result<_, Error> = opened.await;
        let (mut state, since) = (self.state.lock(), Instant::now());
        let (connection, channels) = opened.inspect_err(|_| state.growth_refused = Some(since))?;
        let known =
            state.members.iter().find(|member| Arc::ptr_eq(&member.0, &connection)).cloned();
        let member = known.unwrap_or_else(|| {
            state.members.retain(|member| channels_on(member) > 0 || member.0.is_blocked());
            let member = Arc::new(Member(connection));
            state.members.push(member.clone());
            member
        });
        let idle = |channel| Idle { mode, channel, member: member.clone(), since };
        state.idle.extend(channels.into_iter().map(idle));
        Ok(())
    }

    fn wanted(&self, mode: Mode) -> Wanted {
        let state = self.state.lock();
        let own = state.borrowed[mode as usize];
        let borrowers = MAX_CHANNELS - self.permits.available_permits();
        let waiting = borrowers.saturating_sub(state.borrowed.iter().sum());
        let most = match self.dialer.quotas.channels_are_scarce() {
            true if own == 0 => 1,
            true => waiting,
            false => waiting.max(own * 3),
        };
        let rooms = (state.members.iter())
            .map(|member| (member.0.clone(), member.0.room().saturating_sub(channels_on(member))));
        let empty = state.members.iter().filter(|member| channels_on(member) == 0);
        Wanted {
            purpose: self.purpose,
            most: most.min(MAX_CHANNELS.saturating_sub(own)).max(1),
            is_essential: state.channels(mode) == 0,
            empty: empty
                .map(|member| member.0.clone())
                .min_by_key(|connection| connection.used_all_channel_numbers()),
            shared: rooms.filter(|(_, room)| *room > 0).max_by_key(|(_, room)| *room),
        }
    }

    /// A channel on a connection of its own, for what could make the broker close the connection.
    pub async fn dedicated_channel(&self, mode: Mode) -> Result<BorrowedChannel<'_>, Error> {
        let permit = self.dedicated.acquire().await.map_err(errors::unavailable)?;
        let open = async || {
            let (connection, standby) = match self.dialer.dial_new(self.purpose).await {
                Err(Error::Exhausted(_)) => {
                    let standby = self.dialer.standby().await?;
                    (standby.connection.clone(), Some(standby))
                }
                dialled => (dialled?, None),
            };
            Ok((connection.channel().await?, connection, standby))
        };
        let mut tries = 1..MAX_DEDICATED;
        let (channel, connection, standby) = loop {
            match open().await {
                // The other borrowers may have the headroom for a moment.
                Err(Error::Exhausted(_)) if tries.next().is_some() => quota::pause().await,
                opened => break opened?,
            }
        };
        select(&channel, mode).await?;
        Ok(BorrowedChannel::new(
            self,
            mode,
            channel,
            connection,
            Reservation::Dedicated { _standby: standby, _permit: permit },
        ))
    }

    /// Closes the channels that have been idle this long, and their connections, but for its one.
    pub fn trim(&self, idle_for: Duration) {
        let mut state = self.state.lock();
        state.drop_closed();
        let kept = state.idle.iter().rposition(|idle| idle.mode == self.usual);
        let mut index = 0..;
        state.idle.retain(|idle| index.next() == kept || idle.since.elapsed() < idle_for);
        if state.channels(self.usual) > 0 {
            state.members.retain(|member| channels_on(member) > 0 || member.0.is_blocked());
        }
    }

    /// Forgets the connections, which may be as dead as another that was just found so.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        state.idle.clear();
        state.members.clear();
    }
}

async fn select(channel: &Channel, mode: Mode) -> Result<(), Error> {
    let selected = match mode {
        Mode::Plain => Ok(()),
        Mode::Confirm | Mode::Dedicated => {
            channel.confirm_select(ConfirmSelectOptions::default()).await
        }
        Mode::Transaction => channel.tx_select().await,
    };
    selected.map_err(|error| errors::unavailable(errors::cause(&error)))
}
