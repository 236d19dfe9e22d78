//! The worker's HTTP endpoints.

use std::net::SocketAddr;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use tailrace_crds::WorkerPhase;
use tokio::net::TcpListener;

use crate::exit::Exit;
use crate::metrics;
use crate::shards::Shards;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn start(address: SocketAddr, status: Shards) -> Result<(), Exit> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| Exit::Usage(format!("cannot listen at {address}: {error}")))?;
    let routes = Router::new()
        .route("/status", get(async |State(status): State<Shards>| Json(status.report())))
        .route(
            "/metrics",
            get(async |State(status)| ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics::render(status))),
        )
        .route("/healthz", get(async |State(status): State<Shards>| verdict(!status.is_stuck(), "stuck\n")))
        .route(
            "/readyz",
            get(async |State(status): State<Shards>| verdict(is_ready(&status), "not ready\n")),
        );
    tokio::spawn(axum::serve(listener, routes.with_state(status)).into_future());
    Ok(())
}

fn is_ready(status: &Shards) -> bool {
    let report = status.report();
    report.phase != WorkerPhase::Starting && report.fault.is_none()
}

fn verdict(well: bool, otherwise: &'static str) -> (StatusCode, &'static str) {
    if well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, otherwise) }
}
