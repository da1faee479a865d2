//! The transports: gRPC, HTTP, push, and requests from other replicas.

mod grpc;
mod http;
mod listener;
mod peers;
mod push;
mod site;

use std::{io::Write, pin::pin, time::Duration};

use tokio::{
    net::TcpListener,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

pub(crate) use self::{listener::tls, push::endpoints};
use crate::{config::Config, gateway::Gateway, telemetry::log_queue};

/// How long calls in progress, and clients that are slow to hang up, hold up a drained gateway.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Listeners {
    pub grpc: TcpListener,
    pub http: TcpListener,
}

/// Serves until `shutdown`, then drains for at most `drain_timeout`.
pub async fn run(
    mut config: Config,
    listeners: Listeners,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut shutdown = pin!(shutdown);
    config.listen = listeners.grpc.local_addr()?;
    let (grpc_tls, http_tls) = (tls::for_grpc(&config)?, tls::for_http(&config)?);
    let endpoints = endpoints(&config)?;
    let stop = CancellationToken::new();
    let _running = stop.drop_guard_ref();
    let (gateway, inbox) = tokio::select! {
        started = Gateway::start(config, stop.clone()) => started,
        () = &mut shutdown => return Ok(()),
    };
    gateway.lifecycle.spawn(peers::serve(gateway.clone(), inbox));
    for endpoint in endpoints {
        gateway.lifecycle.spawn(push::run(gateway.clone(), endpoint));
    }
    let (grpc, http) = (gateway.config.listen, listeners.http.local_addr()?);
    // Standard output may be a full pipe that nobody reads.
    std::thread::spawn(move || {
        // Whoever waits for this line then finds the warnings of start-up in the log.
        log_queue::LogQueue.flush().ok();
        writeln!(std::io::stdout(), "ackgate listening: grpc={grpc} http={http}").ok();
    });

    let drained = CancellationToken::new();
    let mut grpc = AbortOnDropHandle::new(tokio::spawn(grpc::serve(
        gateway.clone(),
        listeners.grpc,
        grpc_tls,
        drained.clone().cancelled_owned(),
    )));
    let mut http = AbortOnDropHandle::new(tokio::spawn(http::serve(
        gateway.clone(),
        listeners.http,
        http_tls,
    )));
    tokio::select! {
        failed = &mut grpc => return failed?,
        failed = &mut http => return failed?,
        () = shutdown => tracing::info!("draining"),
    }

    let deadline = Instant::now() + gateway.config.drain_timeout.mul_f64(0.99);
    gateway.lifecycle.drain(&gateway.sessions, gateway.config.drain_timeout, deadline).await;
    drained.cancel();
    let closing = async {
        tokio::join!(gateway.cluster.leave(), grpc).1.ok();
        gateway.broker.close().await;
    };
    timeout_at(deadline.min(Instant::now() + CLOSE_TIMEOUT), closing).await.ok();
    tracing::info!("stopped");
    Ok(())
}
