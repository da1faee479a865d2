//! Why settings are refused.

use std::{io, net::SocketAddr, path::PathBuf};

/// Names the setting and what is wrong with it. It never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

impl From<Error> for ConfigError {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot read the config file {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{path}, line {line}, is not valid TOML: {why}")]
    Syntax { path: PathBuf, line: usize, why: String },
    #[error("{0} is set twice, in two spellings")]
    SetTwice(String),
    #[error("unknown key {path}; the keys here are {}", .known.join(", "))]
    UnknownKey { path: String, known: Vec<&'static str> },
    #[error("unknown key {0}; a name with a dot in it needs quotes")]
    UnquotedName(String),
    #[error("{0} must be a table, written [{0}]")]
    NotATable(String),
    #[error("each of {0} must be written [[{0}]]")]
    NotAnArray(&'static str),
    #[error("each of queues must be written [queues.\"name\"]")]
    QueuesNotATable,
    /// `setting` is the key, with the flag or variable that set it.
    #[error("{setting} {why}")]
    Value { setting: String, why: String },
    #[error("{0} does nothing without {1} on the same queue")]
    Needs(&'static str, &'static str),
    #[error(
        "[{}] and [{}] have the limit_group {group:?}, so they must have the same rate_limit, \
         rate_burst and max_in_flight",
        .tables[0],
        .tables[1]
    )]
    UnequalGroup { group: String, tables: [String; 2] },
    #[error("push[{0}].timeout must be shorter than its queue's max_hold")]
    PushOutlastsLease(usize),
    #[error(
        "push[{0}].concurrency must be at least the max_in_flight of its queue's limit_group, \
         which caps that queue's requests too"
    )]
    PushBelowGroupCap(usize),
    #[error("TLS needs both {0}.cert_file and {0}.key_file")]
    IncompleteTls(&'static str),
    #[error("a client certificate needs both {0}_cert_file and {0}_key_file")]
    IncompleteIdentity(&'static str),
    #[error("redis_cert_file needs TLS, so redis_url must start with rediss")]
    RedisIdentityWithoutTls,
    #[error("set lease_secret or lease_secret_file, but not both")]
    TwoLeaseSecrets,
    #[error("clients[{index}] has no {key}")]
    IncompleteClient { index: usize, key: &'static str },
    #[error("clients[{index}] has the same token_sha256 as {other:?}")]
    SharedToken { index: usize, other: String },
    #[error(
        "{key} is {address}, beyond loopback, and anyone who reaches it could use the broker: \
         configure [[clients]], or pass --allow-anonymous"
    )]
    Exposed { key: &'static str, address: SocketAddr },
}
