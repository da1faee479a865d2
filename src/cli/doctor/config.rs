//! Settings that load, but that `serve` would refuse or that leave the gateway exposed.

use std::net::SocketAddr;

use super::{Finding, fault, warning};
use crate::{
    config::Config,
    server::{endpoints, tls},
};

pub(super) fn check_config(config: &Config) -> Vec<Finding> {
    let mut findings = Vec::new();
    for why in [tls::for_grpc(config), tls::for_http(config)].into_iter().filter_map(Result::err) {
        findings.push(fault(why, "name a PEM certificate, its own key, and a PEM authority"));
    }
    findings.extend(endpoints(config).err().map(|why| fault(why, "correct that [[push]] table")));
    for name in &config.unknown_variables {
        findings
            .push(warning(format!("{name} is no setting, and is ignored"), "check its spelling"));
    }
    findings.extend(exposures(config));
    if findings.is_empty() {
        findings.push(Finding::Ok("the settings are valid".to_owned()));
    }
    findings
}

fn exposures(config: &Config) -> impl Iterator<Item = Finding> {
    let is_exposed = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
    let (grpc, http) = (is_exposed(config.listen), is_exposed(config.http_listen));
    let (tls, http_tls) = (config.tls.as_ref(), config.extras().http_tls.as_ref());
    let [grpc_certifies, http_certifies] =
        [tls, http_tls].map(|tls| tls.is_some_and(|tls| tls.client_ca.is_some()));
    let exposures = [
        (
            (grpc || http) && config.clients.is_empty(),
            "anyone who reaches the gateway can use it",
            "add [[clients]] with 'ackgate token NAME'",
        ),
        (
            grpc && tls.is_none() && !config.clients.is_empty(),
            "tokens cross the network unencrypted",
            "set [tls], unless a proxy or a mesh encrypts",
        ),
        (
            http && http_tls.is_none(),
            "the dashboard's admin routes on http_listen take tokens and show bodies unencrypted",
            "set [http_tls], unless a proxy or a mesh encrypts",
        ),
        (
            http && grpc_certifies && !http_certifies,
            "gRPC asks for a client certificate, but the admin routes on http_listen do not",
            "set http_tls.client_ca_file",
        ),
    ];
    exposures.into_iter().filter(|(found, ..)| *found).map(|(_, why, remedy)| warning(why, remedy))
}
