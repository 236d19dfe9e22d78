//! What all passes share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use tailrace_crds::{CdcPipeline, Secrets};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    metrics::Metrics,
    mutex::lock,
    plan::{had_slot, is_snapshot, workload},
    settings::Settings,
    source::Turns,
};

/// Every pipeline is reconciled at once when a leader starts, and each request takes a connection.
const CONCURRENT_API_USERS: usize = 16;

pub struct Context {
    pub client: Client,
    pub http: reqwest::Client,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
    /// Keys the digest of Secrets, which anyone who may read a pod can see.
    pub digest_key: Vec<u8>,
    pub source_turns: Turns,
    pub started: Instant,
    api_turns: Semaphore,
    memories: Mutex<HashMap<String, Memory>>,
}

/// What is kept of a pipeline between passes. A new leader starts without it.
#[derive(Default)]
pub struct Memory {
    uid: Option<String>,
    /// By shard, the workload's UID and generation after the last apply.
    pub applied: HashMap<u32, (Option<String>, Option<i64>)>,
    pub status_written: Option<Instant>,
    /// The last source login that worked, for dropping the slot when its Secret is deleted first.
    pub login: Option<Secrets>,
    /// The server and the slot, if the spec names its slot.
    claim: Option<(String, String)>,
}

impl Context {
    pub fn new(
        client: Client,
        http: reqwest::Client,
        settings: Settings,
        metrics: Arc<Metrics>,
        digest_key: Vec<u8>,
    ) -> Self {
        let api_turns = Semaphore::new(CONCURRENT_API_USERS);
        let (source_turns, memories) = Default::default();
        Self {
            client,
            http,
            settings,
            metrics,
            digest_key,
            source_turns,
            started: Instant::now(),
            api_turns,
            memories,
        }
    }

    /// Never to be held while waiting for a source or a worker.
    pub async fn api_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.api_turns.acquire().await.ok()
    }

    pub fn memory<T>(&self, pipeline: &CdcPipeline, visit: impl FnOnce(&mut Memory) -> T) -> T {
        let mut memories = lock(&self.memories);
        let memory = memories.entry(pipeline.id()).or_default();
        if memory.uid != pipeline.metadata.uid {
            *memory = Memory { uid: pipeline.uid(), ..Memory::default() };
        }
        visit(memory)
    }

    /// Records that the pipeline uses its slot on that server, or names the pipeline that was there first.
    pub fn claim_slot(&self, pipeline: &CdcPipeline, server: String) -> Result<(), String> {
        let (id, claim) = (pipeline.id(), Some((server, pipeline.slot_name())));
        let mut memories = lock(&self.memories);
        let rival = memories.iter().find(|(other, memory)| **other != id && memory.claim == claim);
        if let Some((rival, _)) = rival.filter(|_| !had_slot(pipeline)) {
            return Err(rival.clone());
        }
        memories.entry(id).or_default().claim = claim;
        Ok(())
    }

    pub fn forget(&self, namespace: &str, name: &str) {
        lock(&self.memories).remove(&format!("{namespace}/{name}"));
        self.metrics.forget(namespace, name);
    }

    /// The API of a kind, in the pipeline's namespace.
    pub fn api<K>(&self, pipeline: &CdcPipeline) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &pipeline.namespace().unwrap_or_default())
    }

    pub fn workloads(&self, pipeline: &CdcPipeline) -> Api<DynamicObject> {
        let group = if is_snapshot(pipeline) { "batch" } else { "apps" };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", workload::kind(pipeline)));
        Api::namespaced_with(self.client.clone(), &pipeline.namespace().unwrap_or_default(), &resource)
    }
}
