//! The broker's errors, as errors for clients.

use std::time::Duration;

use lapin::ErrorKind;

use crate::error::Error;

pub(super) const ACCESS_REFUSED: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const RESOURCE_LOCKED: u16 = 405;
pub(super) const PRECONDITION_FAILED: u16 = 406;
pub(super) const COMMAND_INVALID: u16 = 503;
pub(super) const NOT_ALLOWED: u16 = 530;
pub(super) const INTERNAL_ERROR: u16 = 541;

/// Why a connection did not open. Where several URLs failed, the first of these counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConnectFailure {
    OverQuota,
    MechanismNotOffered,
    LoginRefused,
    /// The broker wants a client certificate, or another one.
    ClientCertificateRefused,
    VhostRefused,
    BadClientKey,
    UntrustedCertificate,
    #[default]
    Unreachable,
}

impl ConnectFailure {
    /// lapin passes on TLS errors only as text.
    pub(super) fn of(error: &lapin::Error) -> Self {
        let text = cause(error);
        let says = |words: &[&str]| words.iter().any(|word| text.contains(word));
        let alerts = ["Certificate", "UnknownCA", "HandshakeFailure", "DecryptError"];
        match () {
            () if says(&["connection limit ("]) => Self::OverQuota,
            () if says(&["login mechanisms"]) => Self::MechanismNotOffered,
            () if says(&["ACCESS_REFUSED"]) => Self::LoginRefused,
            () if says(&["received fatal alert"]) && says(&alerts) => {
                Self::ClientCertificateRefused
            }
            () if says(&["NOT_ALLOWED"]) => Self::VhostRefused,
            () if says(&["identity", "private key", "KeyMismatch"]) => Self::BadClientKey,
            () if says(&["certificate"]) => Self::UntrustedCertificate,
            () => Self::Unreachable,
        }
    }
}

/// The code and text with which the broker closed a channel or a connection.
pub(super) fn reply(error: &lapin::Error) -> Option<(u16, &str)> {
    match error.kind() {
        ErrorKind::ProtocolError(reply) => Some((reply.get_id(), reply.get_message().as_str())),
        _ => None,
    }
}

pub(super) fn code(error: &lapin::Error) -> Option<u16> {
    reply(error).map(|(code, _)| code)
}

pub(super) fn cause(error: &lapin::Error) -> String {
    reply(error).map_or_else(|| error.to_string(), |(_, text)| text.to_owned())
}

pub(super) fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the broker is unavailable: {cause}"))
}

pub(super) fn exhausted(cause: impl std::fmt::Display) -> Error {
    Error::Exhausted(format!("a quota of the broker is used up: {cause}"))
}

pub(super) fn missing_queue(queue: &str, vhost: &str) -> Error {
    Error::NotFound(format!("there is no queue '{queue}' in vhost '{vhost}'"))
}

/// For an operation on one queue.
pub(super) fn to_error(error: &lapin::Error, queue: &str, vhost: &str) -> Error {
    match reply(error) {
        // Any other 404 is about a queue whose node is down.
        Some((NOT_FOUND, text)) if text.contains("- no queue '") => missing_queue(queue, vhost),
        Some((ACCESS_REFUSED, text)) if text.contains("in exclusive use") => {
            Error::Unsuitable(text.to_owned())
        }
        Some((ACCESS_REFUSED, text)) => {
            Error::Denied(format!("the broker refused the gateway's user: {text}"))
        }
        Some((RESOURCE_LOCKED, text)) => Error::Unsuitable(text.to_owned()),
        // A long name cuts off the rest of the text, which names the limit.
        Some((PRECONDITION_FAILED, text)) if text.contains("FAILED - cannot declare ") => {
            exhausted(text)
        }
        Some((NOT_ALLOWED, text)) if text.contains("consumers per channel") => exhausted(text),
        _ => unavailable(cause(error)),
    }
}

/// An `async fn` would hold `work` twice, and nested ones then overflow a thread's stack.
pub(super) fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> impl Future<Output = Result<T, Error>> {
    let silence =
        move |_| unavailable(format_args!("no answer in {}", humantime::format_duration(limit)));
    futures::FutureExt::map(tokio::time::timeout(limit, work), move |done| done.map_err(silence)?)
}
