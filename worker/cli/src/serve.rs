//! The worker's HTTP endpoints.

use std::net::SocketAddr;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use tailrace_crds::token_digest;
use tokio::net::TcpListener;

use crate::exit::Exit;
use crate::metrics;
use crate::shards::Shards;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// With `digest`, `/status` has messages only for the bearer of its token.
pub async fn start(address: SocketAddr, digest: Option<String>, status: Shards) -> Result<(), Exit> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Exit::Usage(format!("cannot listen at {address}: {error}")))?;
    let report = move |State(status): State<Shards>, headers: HeaderMap| {
        let token =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let is_trusted = digest.is_none() || token.map(token_digest) == digest;
        let report = status.report().showing_table_fault();
        async move { Json(if is_trusted { report } else { report.without_messages() }) }
    };
    let routes = Router::new()
        .route("/status", get(report))
        .route(
            "/metrics",
            get(async |State(status)| ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics::render(status))),
        )
        .route("/healthz", get(async |State(status): State<Shards>| answer(!status.is_stuck(), "stuck\n")))
        .route(
            "/readyz",
            get(async |State(status): State<Shards>| {
                answer(status.report().is_checkpointing(), "not ready\n")
            }),
        );
    tokio::spawn(axum::serve(listener, routes.with_state(status)).into_future());
    Ok(())
}

fn answer(well: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}
