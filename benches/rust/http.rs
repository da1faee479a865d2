//! Through the gateway with plain HTTP: JSON calls, an endpoint for push, and a load generator.

use std::{convert::Infallible, pin::pin};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use http_body_util::{BodyExt, Empty, Full};
use hyper::{
    Request, Response, body::Incoming, header::CONTENT_TYPE, server::conn::http1,
    service::service_fn,
};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    gateway::{PER_CALL, until_first},
    job::Job,
    tally::{self, Tally},
};

struct Client(legacy::Client<HttpConnector, Full<Bytes>>, String);

#[derive(Deserialize)]
struct Leased {
    deliveries: Vec<Delivery>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivery {
    lease_id: String,
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    body: String,
}

#[derive(Deserialize)]
struct Acked {
    results: Vec<LeaseResult>,
}

#[derive(Deserialize)]
struct LeaseResult {
    outcome: String,
}

impl Client {
    fn new(address: &str) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        Self(legacy::Client::builder(TokioExecutor::new()).build(tcp), address.to_owned())
    }

    async fn post(&self, path: &str, body: Vec<u8>) -> Result<Bytes> {
        let request = Request::post(format!("http://{}{path}", self.1))
            .header(CONTENT_TYPE, "application/json");
        let response = self.0.request(request.body(body.into())?).await?;
        ensure!(response.status().is_success(), "{path} answered {}", response.status());
        Ok(response.collect().await?.to_bytes())
    }

    async fn call<T: for<'a> Deserialize<'a>>(&self, method: &str, request: Value) -> Result<T> {
        let path = format!("/ackgate.v1.GatewayService/{method}");
        Ok(serde_json::from_slice(&self.post(&path, serde_json::to_vec(&request)?).await?)?)
    }
}

/// The same calls as [`crate::gateway::lease`] makes.
pub async fn lease(job: &Job, tally: &Tally<'_>) -> Result<()> {
    let client = Client::new(&job.address);
    let request = json!({
        "queue": job.queue, "clientId": "bench", "maxMessages": PER_CALL,
        "prefetch": job.prefetch, "wait": "10s",
    });
    let poll = async || {
        while tally.left() > 0 {
            let mut ids = Vec::new();
            for delivery in client.call::<Leased>("Lease", request.clone()).await?.deliveries {
                tally.handle(&STANDARD.decode(delivery.message.body)?, true);
                ids.push(delivery.lease_id);
            }
            let ack = json!({ "queue": job.queue, "leaseIds": ids });
            let Acked { results } = client.call("Ack", ack).await?;
            ensure!(results.iter().all(|it| it.outcome == "OUTCOME_OK"), "an ack was not OK");
            tally.add_acks(results.len());
        }
        Ok(())
    };
    until_first((0..job.prefetch / PER_CALL).map(|_| poll())).await
}

/// Answers 200 to every request. With `generates`, it also sends them, `prefetch` at a time.
pub async fn serve(job: &Job, tally: &Tally<'_>, generates: bool) -> Result<()> {
    let listener = TcpListener::bind(&job.endpoint).await?;
    // The runner starts the gateway at this mark.
    tally::mark();
    let answer = |request: Request<Incoming>| async {
        let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        tally.handle(&body, true);
        tally.add_acks(1);
        Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))
    };
    let (mut connections, mut load) = (FuturesUnordered::new(), pin!(generate(job, generates)));
    let mut is_generating = true;
    while tally.left() > 0 || !connections.is_empty() {
        tokio::select! {
            accepted = listener.accept() => {
                let socket = accepted?.0;
                socket.set_nodelay(true)?;
                let service = service_fn(&answer);
                connections.push(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
            Some(_) = connections.next() => {}
            ended = &mut load, if is_generating => is_generating = ended.map(|()| false)?,
        }
    }
    Ok(())
}

/// On a thread of its own, as a separate program would be.
async fn generate(job: &Job, generates: bool) -> Result<()> {
    let (address, body) = (job.endpoint.clone(), job.body(0));
    let (count, loops) = (if generates { job.count } else { 0 }, u64::from(job.prefetch));
    let send_all = async move {
        let client = Client::new(&address);
        let send = async |first| {
            for _ in (first..count).step_by(loops as usize) {
                client.post("/", body.clone()).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..loops).map(send)).await.map(drop)
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::spawn_blocking(move || runtime.block_on(send_all)).await.context("it panicked")?
}
