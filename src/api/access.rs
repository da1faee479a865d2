//! Who is calling, and what they may do.

use std::sync::Arc;

use crate::{
    admin::Admin,
    broker::{Declaration, Outgoing},
    config::{Client, Config, Route},
    error::Error,
    gateway::Gateway,
};

/// `None` where no clients are configured: then everything is allowed.
#[derive(Clone)]
pub struct Caller(pub Option<Arc<Client>>);

/// A missing or wrong token, which each transport reports apart from a missing right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unauthenticated(&'static str);

impl Caller {
    /// Takes the value of the `authorization` header.
    pub fn authenticate(config: &Config, header: Option<&str>) -> Result<Self, Unauthenticated> {
        config.authenticate(header).map(Self).map_err(Unauthenticated)
    }

    /// Starts one admin call.
    pub fn admin(&self, gateway: &Arc<Gateway>) -> Result<Admin, Error> {
        if let Some(Client { name, admin: false, .. }) = self.0.as_deref() {
            return Err(Error::Denied(format!("client '{name}' does not have the admin right")));
        }
        Admin::new(gateway.clone(), self.name().to_owned())
    }

    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("", |client| &client.name)
    }

    pub fn may_consume(&self, queue: &str) -> Result<(), Error> {
        self.require(
            |client| client.consume.iter().any(|glob| glob.matches(queue)),
            || format!("use queue '{queue}'"),
        )
    }

    pub fn may_publish(&self, message: &Outgoing) -> Result<(), Error> {
        message
            .routing_keys()
            .try_for_each(|key| self.may_send(message.exchange.as_str(), Some(key)))
    }

    /// A right to some keys only means something on an exchange that routes by key, so such
    /// bindings are marked for the broker layer to verify.
    pub fn may_declare(&self, declaration: &mut Declaration) -> Result<(), Error> {
        let Some(client) = &self.0 else { return Ok(()) };
        let route =
            declaration.dead_letter_route().map_err(|why| Error::Denied(why.to_string()))?;
        if let Some((exchange, key)) = route {
            self.may_send(exchange, key)?;
        }
        for binding in &mut declaration.bindings {
            let (exchange, key, kind) =
                (binding.exchange.as_str(), binding.routing_key.as_str(), &binding.kind);
            let narrow = !covers(&client.bind, exchange, None);
            let by_key = kind == "topic" || kind == "direct";
            self.require(
                |client| !narrow || (by_key && covers(&client.bind, exchange, Some(key))),
                || format!("bind to the {kind} exchange '{exchange}' with the key '{key}'"),
            )?;
            binding.kind_matters = narrow;
        }
        Ok(())
    }

    pub(super) fn may_send(&self, exchange: &str, key: Option<&str>) -> Result<(), Error> {
        self.require(
            |client| covers(&client.publish, exchange, key),
            || format!("publish to '{exchange}/{}'", key.unwrap_or("*")),
        )
    }

    fn require(
        &self,
        allowed: impl Fn(&Client) -> bool,
        what: impl Fn() -> String,
    ) -> Result<(), Error> {
        match &self.0 {
            Some(client) if !allowed(client) => {
                Err(Error::Denied(format!("client '{}' may not {}", client.name, what())))
            }
            _ => Ok(()),
        }
    }
}

/// `None` asks for every key.
fn covers(routes: &[Route], exchange: &str, key: Option<&str>) -> bool {
    routes.iter().filter(|route| route.exchange.matches(exchange)).any(|route| match key {
        Some(key) => route.key.matches(key),
        None => route.key.pattern_chars() == ['*'],
    })
}
