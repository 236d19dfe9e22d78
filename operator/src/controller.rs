//! What sets off a pass, and the pass itself.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, future::join_all};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, batch::v1::Job, core::v1::Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams},
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{self, ObjectRef},
        watcher,
    },
};
use serde_json::json;
use tailrace_crds::{CdcPipeline, CdcPipelineStatus, is_resync_annotation};

use crate::{
    apply::{Outcome, apply},
    context::Context,
    observe::observe,
    plan::{
        FINALIZER, SourceStep, had_slot, has_finalizer, is_deleted, plan, shards, status,
        workload::{ALL_WORKERS, PIPELINE},
    },
    publish::publish,
};

/// Only metadata is watched and cached: a pass reads the objects themselves.
type Header = PartialObjectMeta<CdcPipeline>;

/// Gathers the burst of events that one rollout makes.
const DEBOUNCE: Duration = Duration::from_millis(200);
const SLOW: Duration = Duration::from_secs(5);

pub async fn control(context: Arc<Context>) {
    let listed = &context.settings.watch_namespaces;
    let scopes =
        if listed.is_empty() { vec![None] } else { listed.iter().map(|name| Some(&**name)).collect() };
    join_all(scopes.into_iter().map(|namespace| control_namespace(namespace, &context))).await;
}

async fn control_namespace(namespace: Option<&str>, context: &Arc<Context>) {
    let (store, writer) = reflector::store();
    let pipelines = headers::<CdcPipeline>(namespace, watcher::Config::default(), context)
        .reflect(writer)
        .applied_objects()
        .predicate_filter(what_users_ask, Default::default());
    let workers = || watcher::Config::default().labels(ALL_WORKERS);
    Controller::for_stream(pipelines, store)
        .with_config(controller::Config::default().debounce(DEBOUNCE))
        .watches_stream(headers::<Deployment>(namespace, workers(), context).touched_objects(), owner)
        .watches_stream(headers::<Job>(namespace, workers(), context).touched_objects(), owner)
        .watches_stream(headers::<Pod>(namespace, workers(), context).touched_objects(), owner)
        .run(reconcile, retry, context.clone())
        .for_each(async |result| match result {
            Err(controller::Error::ObjectNotFound(gone)) => {
                context.forget(gone.namespace.as_deref().unwrap_or_default(), &gone.name);
            }
            Err(controller::Error::QueueError(error)) => tracing::warn!(%error, "a watch failed"),
            _ => {}
        })
        .await;
}

fn headers<K>(
    namespace: Option<&str>,
    config: watcher::Config,
    context: &Context,
) -> impl Stream<Item = watcher::Result<watcher::Event<PartialObjectMeta<K>>>> + Send + use<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Send + 'static,
{
    let client = context.client.clone();
    let api = match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    watcher(api, config).default_backoff().modify(|header: &mut PartialObjectMeta<K>| {
        header.metadata.managed_fields = None;
        header.annotations_mut().retain(|name, _| name == PIPELINE || is_resync_annotation(name));
    })
}

/// The operator's own writes change none of this, so they set off no pass.
fn what_users_ask(pipeline: &Header) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    let deleted = pipeline.metadata.deletion_timestamp.is_some();
    (pipeline.metadata.generation, pipeline.annotations(), deleted).hash(&mut hasher);
    Some(hasher.finish())
}

fn owner<K: Resource>(child: K) -> Option<ObjectRef<Header>> {
    Some(ObjectRef::new(child.annotations().get(PIPELINE)?).within(&child.namespace()?))
}

async fn reconcile(header: Arc<Header>, context: Arc<Context>) -> kube::Result<Action> {
    let started = Instant::now();
    let pause = pass(&header.namespace().unwrap_or_default(), &header.name_any(), &context).await;
    context.metrics.reconciled(pause.is_ok(), started.elapsed());
    // Pipelines that were applied together drift apart, rather than poll in a herd.
    let spread = 1.0 + (RandomState::new().hash_one(()) % 256) as f64 / 1024.0;
    Ok(Action::requeue(pause?.mul_f64(spread)))
}

fn retry(header: Arc<Header>, error: &kube::Error, context: Arc<Context>) -> Action {
    if matches!(error, kube::Error::Api(status) if status.is_conflict()) {
        return Action::requeue(Duration::from_secs(1));
    }
    context.metrics.lose_sight(&header.namespace().unwrap_or_default(), &header.name_any());
    tracing::warn!(namespace = header.namespace(), pipeline = header.name_any(), %error, "a pass failed");
    Action::requeue(context.settings.poll_interval)
}

/// Returns how long to wait for the next.
async fn pass(namespace: &str, name: &str, context: &Context) -> kube::Result<Duration> {
    let poll_interval = context.settings.poll_interval;
    let Some(mut pipeline) = fetch(namespace, name, context).await? else {
        context.forget(namespace, name);
        return Ok(poll_interval * 4);
    };
    let (mut waiting, mut statuses) = (shards::known_shards(&pipeline), BTreeMap::new());
    // One at a time, since each takes one of the few turns at the source.
    while let Some(shard) = waiting.pop_first() {
        let view = shards::view(&pipeline, shard);
        let (mut seen, access) = observe(&view, context).await?;
        seen.shards_had_slots = had_slot(&pipeline);
        waiting.extend(seen.other_shards.iter().filter(|_| shard == 0));
        let plan = plan(&view, &seen, &context.settings);
        if plan.add_finalizer {
            pipeline.finalizers_mut().push(FINALIZER.into());
        }
        let interim = (plan.source == SourceStep::Provision).then(|| {
            let recorded = |&other: &u32| {
                let status = shards::view(&pipeline, other).status.unwrap_or_default();
                (other, CdcPipelineStatus { conditions: Vec::new(), ..status })
            };
            let so_far = statuses.clone().into_iter().chain([(shard, status::status(&view, &seen))]);
            shards::join(&pipeline, so_far.chain(waiting.iter().map(recorded)).collect())
        });
        let outcome = tokio::select! {
            outcome = apply(&view, plan, &mut seen, access, context) => outcome?,
            Err(error) = publish_if_slow(&pipeline, interim, context) => return Err(error),
        };
        if outcome == Outcome::Released {
            context.forget(namespace, name);
            return Ok(poll_interval * 4);
        }
        statuses.insert(shard, status::status(&view, &seen));
    }
    let status = shards::join(&pipeline, statuses);
    context.metrics.record(&pipeline, &status);
    publish(&pipeline, &status, context).await?;
    Ok(status::pause(&status, poll_interval))
}

/// A slot can take minutes to make, and the pipeline should not be silent meanwhile.
async fn publish_if_slow(
    pipeline: &CdcPipeline,
    status: Option<CdcPipelineStatus>,
    context: &Context,
) -> kube::Result<()> {
    let Some(status) = status else { return Ok(()) };
    tokio::time::sleep(SLOW).await;
    publish(pipeline, &status, context).await
}

/// `None` if there is nothing to do for it.
async fn fetch(namespace: &str, name: &str, context: &Context) -> kube::Result<Option<CdcPipeline>> {
    let _turn = context.api_turn().await;
    let api = Api::<DeserializeGuard<CdcPipeline>>::namespaced(context.client.clone(), namespace);
    let Some(DeserializeGuard(found)) = api.get_opt(name).await? else { return Ok(None) };
    match found {
        Ok(pipeline) => Ok((!is_deleted(&pipeline) || has_finalizer(&pipeline)).then_some(pipeline)),
        Err(invalid) => {
            let status = status::unreadable(invalid.metadata.generation, &invalid.error, Timestamp::now());
            api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
            Ok(None)
        }
    }
}
