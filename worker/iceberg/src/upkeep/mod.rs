//! Snapshot expiry and the removal of files, in the background.
//!
//! A file is removed only once no snapshot has it and the retention has passed since the last one that did was
//! replaced. Until then it waits in memory; what a restart forgets is found again as an orphan.

mod expiry;
mod garbage;
mod purge;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use futures::{StreamExt, stream};
use iceberg::spec::SnapshotRef;
use tailrace_change::{Fault, Reason, internal};
use tailrace_crds::Maintenance;
use tokio::task::JoinSet;

use crate::catalog::{Outcome, Version};
use crate::evolve::unchanged;
use crate::properties::{GC_ENABLED, OWNER, STATE};
use crate::seal::ancestry;
use crate::table::Table;
use crate::{Context, SharedTable};

const DAY_MS: i64 = 86_400_000;
/// A younger file may be part of another worker's copy that is still under way.
const ORPHAN_AGE_MS: i64 = 3 * DAY_MS;
const CONCURRENT_TABLES: usize = 4;

pub struct Policy {
    retention_ms: i64,
    pub max_snapshots: usize,
    period: Duration,
    /// No file of this worker's own, committed or not, is older.
    started_ms: AtomicI64,
}

impl Policy {
    pub fn new(spec: &Maintenance) -> Option<Self> {
        let retention = spec.snapshot_retention.get();
        spec.enabled.then(|| Self {
            retention_ms: retention.as_millis().try_into().unwrap_or(i64::MAX),
            max_snapshots: spec.max_snapshots.max(1) as usize,
            period: (retention / 4).clamp(Duration::from_millis(500), Duration::from_secs(60)),
            started_ms: now_ms().into(),
        })
    }

    pub fn spare_files_since(&self, time: SystemTime) {
        self.started_ms
            .fetch_min(chrono::DateTime::<chrono::Utc>::from(time).timestamp_millis(), Ordering::Relaxed);
    }
}

/// What upkeep remembers of one table.
#[derive(Default)]
pub struct Ledger {
    /// Files, with the time from which they may be removed.
    trash: Vec<(i64, Vec<String>)>,
    swept_ms: i64,
    /// How many snapshots the last pass left, which tags and branches may keep above the limit.
    snapshots_left: usize,
}

impl Table {
    pub fn has_too_many_snapshots(&self, policy: &Policy) -> bool {
        self.version.metadata.snapshots().len()
            > policy.max_snapshots.max(self.ledger.snapshots_left + policy.max_snapshots / 10)
    }
}

/// At most one pass is under way.
#[derive(Default)]
pub struct Upkeep {
    /// A pass ends with the tables that another writer has changed.
    pass: JoinSet<Vec<(SharedTable, Fault)>>,
    last_full_pass: Option<Instant>,
}

impl Upkeep {
    /// Starts a pass over all tables if one is due, or else over the `urgent` ones.
    pub fn start(
        &mut self,
        context: &Arc<Context>,
        all: impl FnOnce() -> Vec<SharedTable>,
        urgent: Vec<SharedTable>,
    ) {
        let Some(policy) = context.upkeep.as_ref().filter(|_| self.pass.is_empty()) else { return };
        let mut tables = urgent;
        if self.last_full_pass.is_none_or(|last| last.elapsed() >= policy.period) {
            (self.last_full_pass, tables) = (Some(Instant::now()), all());
        }
        if !tables.is_empty() {
            let context = context.clone();
            let outcomes = stream::iter(tables).map(move |table| tend_or_warn(context.clone(), table));
            self.pass
                .spawn(outcomes.buffer_unordered(CONCURRENT_TABLES).filter_map(std::future::ready).collect());
        }
    }

    pub fn finished(&mut self) -> Result<Vec<(SharedTable, Fault)>, Fault> {
        self.pass.try_join_next().unwrap_or(Ok(Vec::new())).map_err(internal)
    }

    pub async fn wait(&mut self) -> Result<Vec<(SharedTable, Fault)>, Fault> {
        self.pass.join_next().await.unwrap_or(Ok(Vec::new())).map_err(internal)
    }
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

async fn tend_or_warn(context: Arc<Context>, table: SharedTable) -> Option<(SharedTable, Fault)> {
    let fault = tend(&context, context.upkeep.as_ref()?, &table).await.err()?;
    if matches!(fault.reason, Reason::CommitConflict | Reason::Fenced) {
        return Some((table, fault));
    }
    let name = table.lock().await.name.clone();
    tracing::warn!(table = %name, "maintenance failed, and will be tried again: {fault}");
    None
}

async fn tend(context: &Context, policy: &Policy, shared: &SharedTable) -> Result<(), Fault> {
    let mut table = shared.lock().await;
    let is_ours =
        table.version.property(OWNER) == Some(&context.pipeline) && table.version.property(STATE).is_some();
    // The history of a table that was tampered with is the evidence.
    if !is_ours || table.tampered || table.prepared.specs.is_empty() {
        return Ok(());
    }
    let latest = context.catalog.load(&table.name, Some(&table.version)).await?;
    table.rebase(latest).await?;
    context.catalog.complete(&table.version).await?;
    let snapshots = table.version.metadata.snapshots().len();
    table.ledger.snapshots_left = snapshots;
    if table.version.is_off(GC_ENABLED) {
        return Ok(());
    }
    let due = expiry::expired(&table.version.metadata, policy, now_ms())?;
    let expired = expire(context, &mut table, due).await?;
    let (version, sweep) = (table.version.clone(), now_ms() - table.ledger.swept_ms >= DAY_MS);
    if sweep {
        table.ledger.swept_ms = now_ms();
    }
    drop(table);

    if !expired.is_empty() {
        let files = garbage::of_expired(&version, &expired).await?;
        shared.lock().await.ledger.trash.push((removable_from(&version, policy), files));
    }
    if sweep {
        let before = policy.started_ms.load(Ordering::Relaxed).min(now_ms() - ORPHAN_AGE_MS);
        let old = garbage::old_files(&version, before).await?;
        let files = garbage::orphans(&version, old).await?;
        shared.lock().await.ledger.trash.push((removable_from(&version, policy), files));
    }
    let due: Vec<String> = {
        let trash = &mut shared.lock().await.ledger.trash;
        trash.extract_if(.., |(from, _)| *from <= now_ms()).flat_map(|(_, files)| files).collect()
    };
    version.storage.delete(&due).await
}

/// The snapshots that are known to be gone. After a lost race there are none, until the next pass.
async fn expire(
    context: &Context,
    table: &mut Table,
    expired: Vec<SnapshotRef>,
) -> Result<Vec<SnapshotRef>, Fault> {
    if expired.is_empty() {
        return Ok(expired);
    }
    let ids: Vec<i64> = expired.iter().map(|snapshot| snapshot.snapshot_id()).collect();
    let builder = ids.iter().fold(unchanged(&table.version).builder.remove_snapshots(&ids), |builder, id| {
        builder.remove_statistics(*id).remove_partition_statistics(*id)
    });
    let Outcome::Committed(version) =
        context.catalog.commit(&table.name, &table.version, builder.build().map_err(internal)?).await?
    else {
        return Ok(Vec::new());
    };
    table.rebase(Some(version)).await?;
    let metadata = &table.version.metadata;
    table.ledger.snapshots_left = metadata.snapshots().len();
    Ok(expired.into_iter().filter(|old| metadata.snapshot_by_id(old.snapshot_id()).is_none()).collect())
}

/// A file that no snapshot has left the table no later than the oldest snapshot of its history was made.
fn removable_from(version: &Version, policy: &Policy) -> i64 {
    let table = &version.metadata;
    let oldest = ancestry(table, table.current_snapshot_id()).last();
    oldest
        .map_or(table.last_updated_ms(), |oldest| oldest.timestamp_ms())
        .saturating_add(expiry::retention_ms(table, policy))
}
