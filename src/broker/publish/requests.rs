//! Publish: in order, confirmed, and with one message's fault kept from the others.

use std::collections::{BTreeMap, BTreeSet};

use lapin::{BasicProperties, options::BasicPublishOptions};
use tokio::time::{Instant, timeout_at};

use crate::{
    broker::{
        Broker,
        connection::pool::Mode,
        errors,
        message::outgoing::{Outgoing, is_large},
        publish::confirm::{self, Sent},
        topology::names,
    },
    error::Error,
};

pub const BLOCKED: &str = "the broker is blocking publishers, as it does in a memory or disk alarm";

const MAX_SIZE_WAITS: usize = 16;

/// All that decides whether the broker closes the channel on a small, well-formed message.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route<'a> {
    exchange: &'a str,
    user_id: &'a str,
    /// It matters to the broker's topic permissions.
    key: &'a str,
}

impl<'a> Route<'a> {
    fn of(message: &'a Outgoing) -> Self {
        let exchange = message.exchange.as_str();
        let key = if exchange.is_empty() { "" } else { message.routing_key.as_str() };
        Self { exchange, user_id: message.user_id(), key }
    }

    fn can_close_connection(&self) -> bool {
        names::can_close_connection(&[self.exchange, self.user_id, self.key])
    }
}

impl Broker {
    /// For a message that is published later. `index` is its place in its request.
    pub fn check_header_size(&self, index: usize, message: &Outgoing) -> Result<(), Error> {
        check_header_size(
            index,
            message,
            self.dialer.frame_max.load(std::sync::atomic::Ordering::Relaxed),
        )
    }

    /// Why a body cannot be sent, if the broker has shown that it is too large.
    pub fn objection_to_size(&self, bytes: usize) -> Option<String> {
        self.dialer.sizes.objection(bytes)
    }

    /// Has one result for each message. An error means that nothing was sent.
    pub async fn publish(
        &self,
        messages: &[Outgoing],
        mandatory: bool,
    ) -> Result<Vec<Sent>, Error> {
        self.check_health()?;
        let connection = errors::within(self.publish_timeout, self.publishing.connection()).await?;
        check_header_sizes(messages, connection.frame_max())?;
        let silence = |what: &str| match connection.is_blocked() {
            true => format!("{what}: {BLOCKED}"),
            false => format!(
                "{what}: the broker did not answer in {}",
                humantime::format_duration(self.publish_timeout)
            ),
        };
        let deadline = Instant::now() + self.publish_timeout;
        let routes: BTreeSet<_> = messages.iter().map(Route::of).collect();
        let refusals = match connection.is_blocked() {
            true => None,
            false => {
                let checks = async {
                    self.try_largest(messages).await?;
                    self.refused_routes(&routes).await
                };
                timeout_at(deadline, checks).await.ok()
            }
        };
        let (refusals, routes_are_checked) = match refusals {
            None => return Ok(vec![Sent::NotSent(silence("it was not sent")); messages.len()]),
            // With no room for a channel to check them on, each route is sent by itself.
            Some(Err(Error::Exhausted(_))) if !routes.iter().any(Route::can_close_connection) => {
                (BTreeMap::new(), false)
            }
            Some(checked) => (checked?, true),
        };

        let refusal = |message| refusals.get(&Route::of(message)).cloned().map(Sent::Refused);
        let mut results: Vec<Option<Sent>> = messages.iter().map(refusal).collect();
        let allowed: Vec<_> =
            (0..messages.len()).filter(|index| results[*index].is_none()).collect();
        let is_plain = |index: &usize| {
            !is_large(&messages[*index].body) && !messages[*index].is_direct_reply()
        };
        let mut unsent = None;
        let go_together = |one: &usize, next: &usize| {
            is_plain(one)
                && is_plain(next)
                && (routes_are_checked || Route::of(&messages[*one]) == Route::of(&messages[*next]))
        };
        for segment in allowed.chunk_by(go_together) {
            let batch: Vec<_> = segment.iter().map(|index| &messages[*index]).collect();
            let mode = if batch[0].is_direct_reply() { Mode::Dedicated } else { Mode::Confirm };
            let borrowed = match timeout_at(deadline, self.publishing.borrow(mode)).await {
                Ok(Ok(borrowed)) => borrowed,
                Ok(Err(why)) if segment[0] == allowed[0] => return Err(why),
                Ok(Err(why)) => {
                    unsent = Some(format!("it was not sent: {why}"));
                    break;
                }
                Err(_) => break,
            };
            let alike = routes.len() == 1 || batch.len() == 1 || !routes_are_checked;
            let Ok(sent) =
                timeout_at(deadline, confirm::send(&borrowed.channel, &batch, mandatory, alike))
                    .await
            else {
                segment.iter().for_each(|index| {
                    results[*index] = Some(Sent::Unknown(silence("no confirm came")))
                });
                break;
            };
            borrowed.give_back();
            segment.iter().zip(sent).for_each(|(index, sent)| results[*index] = Some(sent));
        }
        let unsent = Sent::NotSent(unsent.unwrap_or_else(|| silence("it was not sent")));
        Ok(results.into_iter().map(|sent| sent.unwrap_or_else(|| unsent.clone())).collect())
    }

    /// Sends each message once the one before it is confirmed, since a queue can refuse one message
    /// and take the next. It has no results for those that it did not send.
    pub async fn publish_in_order(
        &self,
        messages: &[Outgoing],
        mandatory: bool,
    ) -> Result<Vec<Sent>, Error> {
        self.check_health()?;
        let connection = errors::within(self.publish_timeout, self.publishing.connection()).await?;
        check_header_sizes(messages, connection.frame_max())?;
        let (started, mut results) = (Instant::now(), Vec::new());
        for message in messages.chunks(1) {
            match self.publish(message, mandatory).await {
                Ok(sent) => results.extend(sent),
                Err(why) if results.is_empty() => return Err(why),
                Err(_) => break,
            }
            if results.last() != Some(&Sent::Confirmed)
                || started.elapsed() > self.publish_timeout / 2
            {
                break;
            }
        }
        Ok(results)
    }

    /// Each body that is larger than all before it costs a wait for confirms. Where a batch has many,
    /// one publish that is rolled back shows whether the largest fits.
    async fn try_largest(&self, messages: &[Outgoing]) -> Result<(), Error> {
        let sizes = &self.dialer.sizes;
        let mut bound = sizes.fits();
        let is_larger = |message: &&Outgoing| {
            let bytes = message.body.len();
            (bytes > bound && !is_large(&message.body)).then(|| bound = bytes).is_some()
        };
        let Some(largest) = messages.iter().filter(is_larger).skip(MAX_SIZE_WAITS).last() else {
            return Ok(());
        };
        let borrowed = self.publishing.borrow(Mode::Transaction).await?;
        let (options, properties) = Default::default();
        let sent = borrowed.channel.basic_publish(
            "".into(),
            "".into(),
            options,
            &largest.body,
            properties,
        );
        let (sent, rolled_back) = tokio::join!(biased; sent, borrowed.channel.tx_rollback());
        borrowed.give_back();
        let failures = [sent.err(), rolled_back.err()].into_iter().flatten();
        match failures.min_by_key(|error| errors::reply(error).is_none()) {
            // The broker checks the size before the permission.
            Some(error) if errors::code(&error) != Some(errors::ACCESS_REFUSED) => {
                sizes.learn(&error);
            }
            _ => sizes.accepted(largest.body.len()),
        }
        Ok(())
    }

    /// Finds the routes that would close the channel, and so leave the other messages' outcomes unknown.
    async fn refused_routes<'a>(
        &self,
        routes: &BTreeSet<Route<'a>>,
    ) -> Result<BTreeMap<Route<'a>, String>, Error> {
        let routes: Vec<_> = routes.iter().copied().collect();
        let mut refused = BTreeMap::new();
        if matches!(routes[..], [only] if !only.can_close_connection())
            || self.probe_routes(&routes).await?.is_none()
        {
            return Ok(refused);
        }
        for group in routes.chunk_by(|a, b| (a.exchange, a.user_id) == (b.exchange, b.user_id)) {
            match self.probe_routes(group).await? {
                Some(why) if group.len() > 1 && why.contains("access to topic") => {
                    for route in group {
                        refused
                            .extend(self.probe_routes(&[*route]).await?.map(|why| (*route, why)));
                    }
                }
                Some(why) => refused.extend(group.iter().map(|route| (*route, why.clone()))),
                None => {}
            }
        }
        Ok(refused)
    }

    /// Publishes an empty message on each route, in a transaction that it rolls back. The broker
    /// checks them as it would real ones, and no queue sees them. Returns its objection.
    async fn probe_routes(&self, routes: &[Route<'_>]) -> Result<Option<String>, Error> {
        let can_close_connection = routes.iter().any(Route::can_close_connection);
        let borrowed = match can_close_connection {
            true => self.publishing.dedicated_channel(Mode::Transaction).await?,
            false => self.publishing.borrow(Mode::Transaction).await?,
        };
        let sends = routes.iter().map(|route| {
            let properties = match route.user_id {
                "" => BasicProperties::default(),
                user => BasicProperties::default().with_user_id(user.into()),
            };
            borrowed.channel.basic_publish(
                route.exchange.into(),
                route.key.into(),
                BasicPublishOptions::default(),
                &[],
                properties,
            )
        });
        let (sent, rolled_back) =
            tokio::join!(biased; futures::future::join_all(sends), borrowed.channel.tx_rollback());
        borrowed.give_back();
        let Err(last) = rolled_back else { return Ok(None) };
        let mut replies = sent
            .iter()
            .filter_map(|sent| sent.as_ref().err())
            .chain([&last])
            .filter_map(errors::reply);
        match replies.next() {
            Some((
                errors::ACCESS_REFUSED | errors::NOT_FOUND | errors::PRECONDITION_FAILED,
                text,
            )) => Ok(Some(text.to_owned())),
            Some((errors::INTERNAL_ERROR, _)) if can_close_connection => {
                Ok(Some("the exchange is missing, or closed to this user".to_owned()))
            }
            _ => Err(errors::unavailable(errors::cause(&last))),
        }
    }
}

fn check_header_sizes(messages: &[Outgoing], frame_max: usize) -> Result<(), Error> {
    messages.iter().enumerate().try_for_each(|(index, it)| check_header_size(index, it, frame_max))
}

fn check_header_size(index: usize, message: &Outgoing, frame_max: usize) -> Result<(), Error> {
    match message.header_frame_bytes() {
        bytes if bytes <= frame_max => Ok(()),
        bytes => Err(Error::Invalid(format!(
            "publications[{index}].message has {bytes} bytes of headers and properties, over the \
             broker's frame_max of {frame_max}"
        ))),
    }
}
