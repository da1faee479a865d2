//! `[[clients]]`: tokens and their rights.

use std::{str::FromStr, sync::Arc};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use toml::Value;

use super::{Config, ConfigError, section::Section, values};

/// `*` matches any run of characters. Nothing else is special, since no name can hold NUL.
pub type Glob = wildmatch::WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug)]
pub struct Client {
    pub name: String,
    pub token_sha256: [u8; 32],
    pub consume: Vec<Glob>,
    pub publish: Vec<Route>,
    pub bind: Vec<Route>,
    pub admin: bool,
}

/// `exchange/routing-key`. The two are matched apart, so a `/` in a name widens nothing.
#[derive(Clone, Debug)]
pub struct Route {
    pub exchange: Glob,
    pub key: Glob,
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = if text == "*" { Some(("*", "*")) } else { text.split_once('/') };
        let (exchange, key) = parts.ok_or(format!(
            "must list \"exchange/routing-key\" patterns, such as \"shop/order.*\" or \"/orders\", not {text:?}"
        ))?;
        Ok(Self { exchange: Glob::new(exchange), key: Glob::new(key) })
    }
}

impl Config {
    /// The client whose token is in this `authorization` header. `None` if no clients are configured.
    pub fn authenticate(&self, header: Option<&str>) -> Result<Option<Arc<Client>>, &'static str> {
        if self.clients.is_empty() {
            return Ok(None);
        }
        let bearer = header.and_then(|header| header.split_once(' '));
        let (_, token) = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or("this gateway needs a token: send 'authorization: Bearer TOKEN'")?;
        let digest = Sha256::digest(token.trim());
        let client = self.clients.iter().find(|client| client.token_sha256.ct_eq(&digest).into());
        client.cloned().map(Some).ok_or("the token is not one of this gateway's clients")
    }
}

pub(super) fn read(sections: Vec<Section>) -> Result<Vec<Arc<Client>>, ConfigError> {
    let mut clients = Vec::<Arc<Client>>::new();
    for mut section in sections {
        let place = section.name().to_owned();
        let missing = |key| ConfigError(format!("{place} has no {key}"));
        let name = section.take("name", values::text)?;
        let token_sha256 = section.take("token_sha256", digest)?;
        let consume = section.take("consume", values::list(glob))?.unwrap_or_default();
        let publish = section.take("publish", values::list(route))?.unwrap_or_default();
        let bind = section.take("bind", values::list(route))?.unwrap_or_default();
        let admin = section.take("admin", values::flag)?.unwrap_or(false);
        section.finish()?;
        let name = name.filter(|name| !name.is_empty()).ok_or_else(|| missing("name"))?;
        let token_sha256 = token_sha256.ok_or_else(|| missing("token_sha256"))?;
        if let Some(twin) = clients.iter().find(|other| other.token_sha256 == token_sha256) {
            return Err(ConfigError(format!(
                "{place} has the same token_sha256 as {:?}",
                twin.name
            )));
        }
        clients.push(Arc::new(Client { name, token_sha256, consume, publish, bind, admin }));
    }
    Ok(clients)
}

fn digest(value: Value) -> Result<[u8; 32], String> {
    hex::FromHex::from_hex(values::text(value)?).map_err(|_| {
        "must be the token's SHA-256 as 64 hex digits, not the token itself".to_owned()
    })
}

fn glob(value: Value) -> Result<Glob, String> {
    values::text(value).map(|text| Glob::new(&text))
}

fn route(value: Value) -> Result<Route, String> {
    values::text(value)?.parse()
}
