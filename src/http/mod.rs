//! The HTTP port.

use std::sync::Arc;

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::net::TcpListener;

use crate::gateway::Gateway;

pub async fn serve(gateway: Arc<Gateway>, listener: TcpListener) -> anyhow::Result<()> {
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
    axum::serve(listener, routes.with_state(gateway)).await.context("the HTTP server failed")
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> (StatusCode, String) {
    match &*gateway.readiness().borrow() {
        Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
