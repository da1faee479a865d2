//! The TLS settings of both ports, and of push.

use std::sync::Arc;

use hyper_rustls::ConfigBuilderExt;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, ConfigError, Push, Tls};

pub fn for_grpc(config: &Config) -> Result<Option<TlsAcceptor>, ConfigError> {
    config.tls.as_ref().map(|tls| acceptor("tls", tls, &["h2", "http/1.1"], true)).transpose()
}

/// A client with no certificate is let in, for the probes. The other routes then refuse it.
pub fn for_http(config: &Config) -> Result<Option<TlsAcceptor>, ConfigError> {
    let tls = config.extras().http_tls.as_ref();
    tls.map(|tls| acceptor("http_tls", tls, &["http/1.1"], false)).transpose()
}

fn acceptor(
    section: &str,
    tls: &Tls,
    protocols: &[&str],
    needs_certificate: bool,
) -> Result<TlsAcceptor, ConfigError> {
    let mut settings = settings(tls, needs_certificate).map_err(|why| {
        ConfigError(format!(
            "{section}.cert_file, {section}.key_file or {section}.client_ca_file is unusable: {why}"
        ))
    })?;
    settings.alpn_protocols.extend(protocols.iter().map(|name| name.as_bytes().to_vec()));
    Ok(Arc::new(settings).into())
}

/// Trusts that authority, or else the system's. A plain `http://` URL needs neither.
pub fn for_push(push: &Push) -> anyhow::Result<ClientConfig> {
    let settings =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let settings = match &push.ca {
        Some(authority) => settings.with_root_certificates(roots(authority)?),
        None if push.url.scheme() == "https" => settings.with_native_roots()?,
        None => settings.with_root_certificates(RootCertStore::empty()),
    };
    Ok(settings.with_no_client_auth())
}

fn provider() -> Arc<CryptoProvider> {
    // A program that embeds the gateway may have installed a provider of its own.
    let provider = CryptoProvider::get_default().cloned();
    #[expect(deprecated, reason = "ring is the provider of every other connection too")]
    provider.unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}

fn roots(authority: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(authority)?);
    anyhow::ensure!(!roots.is_empty(), "found no authority's certificate");
    Ok(roots)
}

fn settings(tls: &Tls, needs_certificate: bool) -> anyhow::Result<ServerConfig> {
    let provider = provider();
    let verifier = match &tls.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(authority) => {
            let roots = roots(authority)?.into();
            let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
            if needs_certificate { verifier } else { verifier.allow_unauthenticated() }.build()?
        }
    };
    // The parser's own message can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(tls.key.as_bytes())
        .map_err(|_| anyhow::anyhow!("found no unencrypted private key"))?;
    Ok(ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&tls.cert)?, key)?)
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>();
    certificates.map_err(|_| anyhow::anyhow!("a certificate is not valid PEM"))
}
