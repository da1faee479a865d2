//! How a command reaches a gateway.

use std::{
    error::Error,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::Args;
use tonic::{
    Code, Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use crate::{
    config::DEFAULT_LISTEN,
    proto::{
        admin_service_client::AdminServiceClient, gateway_service_client::GatewayServiceClient,
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A gateway that answers no ping for this long is given up on.
const KEEPALIVE: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(90);
/// Above the largest message that RabbitMQ can be set to take.
pub(super) const MAX_RESPONSE_BYTES: u32 = 513 << 20;

pub(super) type Link = InterceptedService<Channel, Token>;

#[derive(Args)]
#[command(next_help_heading = "Gateway")]
pub(super) struct Target {
    /// Any replica's gRPC address [default: 127.0.0.1:50051]
    #[arg(long, global = true, value_name = "ADDRESS", env = "ACKGATE_GATEWAY")]
    pub gateway: Option<String>,
    /// A client's token
    #[arg(long, global = true, env = "ACKGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS; an https:// address, --ca-file or --cert-file implies it
    #[arg(long, global = true)]
    tls: bool,
    /// Trust this authority instead of the system's
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, global = true, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long, global = true, help_heading = None)]
    pub json: bool,
}

#[derive(Clone)]
pub(super) struct Token(Option<AsciiMetadataValue>);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

impl Target {
    pub async fn admin(&self) -> anyhow::Result<AdminServiceClient<Link>> {
        let client = AdminServiceClient::new(self.connect().await?);
        Ok(client.max_decoding_message_size(MAX_RESPONSE_BYTES as usize))
    }

    pub async fn worker(&self) -> anyhow::Result<GatewayServiceClient<Link>> {
        let client = GatewayServiceClient::new(self.connect().await?);
        Ok(client.max_decoding_message_size(MAX_RESPONSE_BYTES as usize))
    }

    async fn connect(&self) -> anyhow::Result<Link> {
        let address = self.gateway.as_deref().unwrap_or(DEFAULT_LISTEN);
        let (scheme, host) = address.split_once("://").unwrap_or(("http", address));
        let tls =
            self.tls || scheme == "https" || self.ca_file.is_some() || self.cert_file.is_some();
        let mut endpoint =
            Endpoint::from_shared(format!("{}://{host}", if tls { "https" } else { "http" }))
                .map_err(|_| anyhow!("--gateway must be a host and a port, not {address:?}"))?
                .timeout(CALL_TIMEOUT)
                .http2_keep_alive_interval(KEEPALIVE)
                .keep_alive_timeout(KEEPALIVE);
        if tls {
            endpoint =
                endpoint.tls_config(self.tls_settings()?).context("the TLS files are unusable")?;
        }
        let token = self.token()?;
        let channel = match tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await {
            Ok(connected) => connected.map_err(|error| root_cause(&error)),
            Err(_) => Err(format!("no answer in {}", humantime::format_duration(CONNECT_TIMEOUT))),
        };
        let channel =
            channel.map_err(|why| anyhow!("cannot reach a gateway at {address}: {why}"))?;
        Ok(InterceptedService::new(channel, token))
    }

    fn tls_settings(&self) -> anyhow::Result<ClientTlsConfig> {
        let settings = match &self.ca_file {
            Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(file)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match self.cert_file.as_ref().zip(self.key_file.as_ref()) {
            Some((cert, key)) => settings.identity(Identity::from_pem(read(cert)?, read(key)?)),
            None => settings,
        })
    }

    fn token(&self) -> anyhow::Result<Token> {
        let token = self.token_file.as_deref().map(read).transpose()?.or(self.token.clone());
        let header = token.map(|token| format!("Bearer {}", token.trim()).parse());
        Ok(Token(header.transpose().context("the token must be one line of ASCII")?))
    }
}

fn read(file: &Path) -> anyhow::Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Any command's failure, in words.
pub(super) fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Status>() {
        Some(status) if status.source().is_some() => format!(
            "the connection to the gateway failed; if it uses TLS, see --tls: {}",
            root_cause(status)
        ),
        Some(status) if status.code() == Code::Unauthenticated => {
            format!("{} (see --token)", status.message())
        }
        Some(status) if status.message().is_empty() => status.code().description().to_owned(),
        Some(status) => status.message().to_owned(),
        None => format!("{error:#}"),
    }
}
