//! Keeps a web page in the user's browser from calling a gateway that has no tokens.

use std::net::IpAddr;

use axum::http::{
    header::{HOST, ORIGIN},
    request::Parts,
    uri::Authority,
};

use crate::error::Error;

/// With no token to tell them apart, another site's page gives itself away by its `Origin` or, if
/// it has pointed its own name at this address, by the `Host`. `name_refusal` is the answer to a
/// host that is a name. It is `None` where something else rules such a page out, as TLS does.
pub(super) fn check(request: &Parts, name_refusal: Option<&str>) -> Result<(), Error> {
    let header = request.headers.get(HOST).and_then(|host| host.to_str().ok());
    let host = request.uri.authority().map(Authority::as_str).or(header).unwrap_or_default();
    let is_direct = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    });
    if let Some(why) = name_refusal.filter(|_| !is_direct) {
        return Err(Error::Denied(why.to_owned()));
    }
    match request.headers.get(ORIGIN) {
        Some(origin)
            if ["http", "https"].iter().all(|scheme| *origin != format!("{scheme}://{host}")) =>
        {
            Err(Error::Denied("another site's page may not use this gateway".to_owned()))
        }
        _ => Ok(()),
    }
}
