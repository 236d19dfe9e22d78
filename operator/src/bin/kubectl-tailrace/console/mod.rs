//! A web page on loopback. It acts with the user's kubeconfig, so it answers only the browser that has its link.

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header},
    middleware::{self, Next},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use k8s_openapi::api::core::v1::Event;
use kube::{
    Api,
    api::{ListParams, PartialObjectMeta, Patch, PatchParams},
};
use serde_json::{Value, json};
use tailrace_crds::{CdcPipeline, Manifest};
use tokio::net::TcpListener;

use crate::{
    Result, render,
    scope::{Scope, explain},
};

const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'";

struct Console {
    scope: Scope,
    hosts: [String; 2],
    /// Other users of this machine can reach loopback too.
    token: String,
}

struct Refusal(String);

impl<E: std::error::Error + 'static> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(explain(&error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::UNPROCESSABLE_ENTITY, self.0).into_response()
    }
}

type Reply<T> = std::result::Result<T, Refusal>;

pub async fn serve(scope: Scope, port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.map_err(|error| format!("cannot listen on port {port}: {error}; choose another --port"))?;
    let port = listener.local_addr()?.port();
    let hosts = ["127.0.0.1", "localhost"].map(|host| format!("{host}:{port}"));
    let console = Arc::new(Console { scope, hosts, token: uuid::Uuid::new_v4().simple().to_string() });
    println!("Open http://{}/?token={}", console.hosts[0], console.token);
    let asset = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/console.css", asset("text/css", include_str!("console.css")))
        .route("/console.js", asset("text/javascript", include_str!("console.js")))
        .route("/api/pipelines", get(pipelines))
        .route("/api/events/{namespace}/{name}", get(events))
        .route("/api/manifest", post(manifest))
        .layer(middleware::from_fn_with_state(console.clone(), guard))
        .with_state(console);
    Ok(axum::serve(listener, routes).await?)
}

async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let allowed = {
        let sent =
            |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let is_ours = |host: Option<&str>| console.hosts.iter().any(|ours| Some(ours.as_str()) == host);
        let token = sent(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        is_ours(sent(header::HOST))
            && sent(header::ORIGIN).is_none_or(|origin| is_ours(origin.strip_prefix("http://")))
            && (!request.uri().path().starts_with("/api/") || token == Some(&console.token))
    };
    if !allowed {
        return (StatusCode::FORBIDDEN, "open the link that kubectl tailrace console printed")
            .into_response();
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn pipelines(State(console): State<Arc<Console>>) -> Reply<Json<Value>> {
    let listed = console.scope.all().list(&ListParams::default()).await?;
    let pipelines: Value = listed.iter().map(render::as_json).collect();
    Ok(Json(json!({"namespace": console.scope.client.default_namespace(), "pipelines": pipelines})))
}

async fn events(
    State(console): State<Arc<Console>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Reply<Json<Value>> {
    if !namespace.chars().chain(name.chars()).all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
        return Err(Refusal("that is not the name of a pipeline".into()));
    }
    let about = format!("involvedObject.kind=CdcPipeline,involvedObject.name={name}");
    let api = Api::<Event>::namespaced(console.scope.client.clone(), &namespace);
    let events = api.list(&ListParams::default().fields(&about)).await?.into_iter().map(|event| {
        json!({"time": event.event_time, "type": event.type_, "reason": event.reason, "note": event.message})
    });
    Ok(Json(events.collect()))
}

/// YAML for a pipeline that both Tailrace and the API server accept. Nothing is stored.
async fn manifest(State(console): State<Arc<Console>>, Json(draft): Json<Value>) -> Reply<String> {
    let pipeline = Manifest::parse(&[("manifest".into(), draft.to_string())])?.pipeline;
    let client = console.scope.client.clone();
    let namespace = pipeline.metadata.namespace.unwrap_or_else(|| client.default_namespace().into());
    let params = PatchParams::apply("kubectl-tailrace").force().dry_run().validation_strict();
    let api = Api::<PartialObjectMeta<CdcPipeline>>::namespaced(client, &namespace);
    api.patch(&pipeline.metadata.name.unwrap_or_default(), &params, &Patch::Apply(&draft)).await?;
    Ok(serde_saphyr::to_string(&draft)?)
}
