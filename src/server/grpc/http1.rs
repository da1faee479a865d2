//! The gRPC port's HTTP/1.1 connections. tonic would serve them with no limit on time.

use std::{convert::Infallible, pin::pin, time::Duration};

use axum::http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{body::Body, transport::server::Connected};
use tower::{Service, ServiceExt};

use super::inbound::Socket;

/// For a request's headers. It is longer than load balancers usually keep an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// For a client that reads nothing of an answer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// For the rest of a request that has been refused.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEADER_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Http1 {
    stop: CancellationToken,
    connections: TaskTracker,
}

impl Http1 {
    pub fn serve<S>(&self, socket: Socket, service: S) -> impl Future<Output = ()> + use<S>
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible> + Clone,
    {
        let (stop, connection) = (self.stop.clone(), socket.connect_info());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(connection.clone());
            service.clone().oneshot(request.map(Body::new))
        });
        self.connections.track_future(async move {
            let mut io = TimeoutWriter::new(socket);
            io.set_timeout(Some(WRITE_TIMEOUT));
            let mut io = Box::pin(io);
            {
                let serving = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(IDLE_TIMEOUT)
                    .max_buf_size(MAX_HEADER_BYTES)
                    .max_header_size(MAX_HEADER_BYTES)
                    .serve_connection(TokioIo::new(&mut io), service);
                let mut serving = pin!(serving);
                let ended = stop.run_until_cancelled(serving.as_mut()).await;
                if ended.is_none() {
                    serving.as_mut().graceful_shutdown();
                    serving.await.ok();
                }
                if !matches!(ended, Some(Ok(()))) {
                    return;
                }
            }
            // Many clients read only once they have sent everything. Closing the socket before that
            // would show them a broken pipe in place of the refusal.
            let mut nowhere = tokio::io::sink();
            let discard = tokio::io::copy(&mut io, &mut nowhere);
            stop.run_until_cancelled(tokio::time::timeout(DISCARD_TIMEOUT, discard)).await;
        })
    }

    /// Each connection closes after its call in progress.
    pub fn stop(&self) {
        self.stop.cancel();
        self.connections.close();
    }

    pub async fn closed(&self) {
        self.connections.wait().await;
    }
}
