//! Sends a message to a push's URL, and reads the reply.

use std::{
    io,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use axum::{
    body::Body,
    http::{
        HeaderMap, HeaderValue, Method, Request, Response, Uri,
        header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT},
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use super::request;
use crate::{
    broker::headers::cut_failure,
    config::{Config, ConfigError, Push},
    gateway::Sending,
    lease::push::Reply,
    server::tls,
    telemetry::LogLimit,
};

const REJECT: &str = "ackgate-reject";
const AGENT: &str = concat!("ackgate/", env!("CARGO_PKG_VERSION"));
/// Some servers close an idle connection after 2 s, and a request that met that would fail.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// For a reply's headers, and again for its body.
const MAX_REPLY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(1);
/// How much of a reply's body is kept as the reason.
const QUOTED_BYTES: usize = 500;

static FAILURE_LOG: LogLimit = LogLimit::new();

pub struct Endpoint {
    pub(super) push: Push,
    uri: Uri,
    /// What every request has.
    headers: HeaderMap,
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

pub fn endpoints(config: &Config) -> Result<Vec<Endpoint>, ConfigError> {
    let each = config.extras().push.iter().enumerate().map(|(index, push)| {
        Endpoint::new(push).map_err(|why| ConfigError(format!("push[{index}].{why:#}")))
    });
    each.collect()
}

impl Endpoint {
    fn new(push: &Push) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls::for_push(push).context("ca_file must name an authority")?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_REPLY_BYTES)
            .http1_title_case_headers(true)
            .build(connector);

        let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static(AGENT))]);
        let (url, password) = (&push.url, push.url.password());
        if !url.username().is_empty() || password.is_some() {
            let pair = format!("{}:{}", url.username(), password.unwrap_or_default());
            let pair = STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)));
            headers.insert(AUTHORIZATION, format!("Basic {pair}").try_into()?);
        }
        let address = &url[url::Position::BeforeHost..url::Position::AfterQuery];
        let uri = format!("{}://{address}", url.scheme()).parse().context("url is not valid")?;
        Ok(Self { push: push.clone(), uri, headers, client })
    }

    /// Fails only if the message cannot be read from the temporary file.
    pub(super) async fn send(&self, Sending { message, fence, .. }: Sending) -> io::Result<Reply> {
        let mut outline = message.outline().await?;
        outline.delivery.fence = fence;
        let mut headers = request::headers(&self.push, &outline).await?;
        headers.extend(self.headers.clone());
        let mut request = Request::new(Body::from_stream(outline.body.chunks()));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.uri.clone());
        *request.headers_mut() = headers;

        let reason = match timeout(self.push.timeout, self.client.request(request)).await {
            Ok(Ok(response)) => return Ok(self.read(response).await),
            Ok(Err(why)) => {
                format!("the request failed: {}", anyhow::Error::from(why).root_cause())
            }
            Err(_) => format!("no reply within {}", humantime::format_duration(self.push.timeout)),
        };
        self.warn(&reason);
        Ok(Reply { reason, ..Reply::default() })
    }

    async fn read(&self, response: Response<Incoming>) -> Reply {
        let (head, body) = response.into_parts();
        let mut start = Vec::new();
        timeout(BODY_TIMEOUT, read_start(body, &mut start)).await.ok();
        let rejection = head.headers.get(REJECT).map(HeaderValue::as_bytes);
        let mut reason = format!("HTTP {}", head.status.as_u16());
        if !head.status.is_success() && rejection.is_none() {
            self.warn(&reason);
        }
        for text in rejection.into_iter().chain([start.trim_ascii()]).filter(|it| !it.is_empty()) {
            reason = format!("{reason}: {}", String::from_utf8_lossy(text));
        }
        Reply {
            status: Some(head.status.as_u16()),
            retry_after: head.headers.get(RETRY_AFTER).and_then(retry_after),
            rejects: rejection.is_some(),
            reason: cut_failure(&reason).to_owned(),
        }
    }

    /// The rest of the URL, and a reply's body, can hold secrets.
    fn warn(&self, cause: &str) {
        if FAILURE_LOG.allows(&self.push.queue) {
            tracing::warn!(queue = self.push.queue, host = self.uri.host(), cause, "a push failed");
        }
    }
}

/// A body that is read to its end leaves the connection fit for the next request.
async fn read_start(mut body: Incoming, start: &mut Vec<u8>) {
    let mut read = 0;
    while read <= MAX_REPLY_BYTES
        && let Some(Ok(frame)) = body.frame().await
    {
        let data = frame.into_data().unwrap_or_default();
        start.extend(data.iter().take(QUOTED_BYTES - start.len()));
        read += data.len();
    }
}

/// It is a number of seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?;
    match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds.min(1e9)).ok(),
        _ => Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        ),
    }
}
