//! The Iceberg table format and its catalogs.
//!
//! ```text
//! Commit -> evolve (schema, spec) -> deletes -> manifests -> Catalog::commit
//! ```
//!
//! The live entries of each table's manifests stay in memory, so a commit reads nothing.

mod catalog;
mod check;
mod commit;
mod deletes;
mod evolve;
mod failure;
mod listing;
mod manifests;
mod names;
mod notes;
mod partition;
mod properties;
mod schema;
mod seal;
mod statistics;
mod summary;
mod table;
mod upkeep;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use iceberg::spec::FormatVersion;
use tailrace_change::{ColumnType, Fault, Notes, TableName, internal};
use tailrace_crds::{CdcPipeline, Deletes, Secrets};
use tailrace_lake::{Commit, Compaction, Format, Layout, Lineage, Rewriting, Stored, Wanted};

use crate::catalog::Catalog;
use crate::commit::{Change, Progress};
use crate::listing::CONCURRENCY;
use crate::table::Table;
use crate::upkeep::{Policy, Upkeep};

/// What all of a pipeline's tables share.
struct Context {
    catalog: Arc<dyn Catalog>,
    pipeline: String,
    warehouse: String,
    /// Tables of an older format are upgraded to this.
    format: FormatVersion,
    /// None if another engine maintains the tables.
    upkeep: Option<Policy>,
}

type SharedTable = Arc<tokio::sync::Mutex<Table>>;

pub struct Iceberg {
    context: Arc<Context>,
    tables: Mutex<HashMap<TableName, SharedTable>>,
    rewriting: Rewriting,
    upkeep: tokio::sync::Mutex<Upkeep>,
}

impl Iceberg {
    /// Sends no request.
    pub async fn new(pipeline: &CdcPipeline, secrets: &Secrets) -> Result<Self, Fault> {
        let destination = pipeline.spec.destination.iceberg.as_ref();
        let destination = destination.ok_or_else(|| internal("the destination is not Iceberg"))?;
        let context = Context {
            catalog: catalog::connect(destination, secrets)?,
            pipeline: pipeline.id(),
            warehouse: destination.warehouse.trim_end_matches('/').to_owned(),
            format: match destination.deletes {
                Deletes::DeletionVector => FormatVersion::V3,
                Deletes::Position | Deletes::CopyOnWrite => FormatVersion::V2,
            },
            upkeep: Policy::new(&pipeline.spec.maintenance),
        };
        let rewriting = Rewriting {
            compaction: pipeline.spec.maintenance.enabled,
            copy_on_write: destination.deletes == Deletes::CopyOnWrite,
        };
        Ok(Self {
            context: Arc::new(context),
            tables: Mutex::default(),
            rewriting,
            upkeep: Default::default(),
        })
    }

    fn tables(&self) -> MutexGuard<'_, HashMap<TableName, SharedTable>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn table(&self, target: &TableName) -> Result<SharedTable, Fault> {
        self.tables().get(target).cloned().ok_or_else(|| internal(format!("{target} is not loaded")))
    }

    fn numbered_notes(&self) -> notes::NumberedNotes {
        let Context { catalog, pipeline, .. } = &*self.context;
        notes::NumberedNotes { catalog: catalog.clone(), pipeline: pipeline.clone() }
    }

    fn remember(&self, table: Table) {
        self.tables().insert(table.name.clone(), Arc::new(table.into()));
    }

    /// Returns the table if it needs upkeep soon.
    async fn commit_one(&self, commit: Commit) -> Result<Option<SharedTable>, Fault> {
        let Commit { target, layout, clear, added, removed, deletes, state, checkpoint } = commit;
        let progress = Some(Progress { layout, state, checkpoint });
        let shared = self.table(&target)?;
        let mut table = shared.lock().await;
        let change = Change { clear, added, removed, deletes, progress, forgets_removed: false };
        table.commit(&self.context, &change).await?;
        tailrace_change::failpoint("table-committed");
        let crowded = self.context.upkeep.as_ref().is_some_and(|policy| table.has_too_many_snapshots(policy));
        Ok(crowded.then(|| shared.clone()))
    }

    fn all_tables(&self) -> Vec<SharedTable> {
        self.tables().values().cloned().collect()
    }

    /// Reports what upkeep found another writer to have done, unless that table has been loaded since.
    fn require_current(&self, outdated: Vec<(SharedTable, Fault)>) -> Result<(), Fault> {
        let in_use = |table: &SharedTable| self.tables().values().any(|current| Arc::ptr_eq(current, table));
        outdated.into_iter().find(|(table, _)| in_use(table)).map_or(Ok(()), |(_, fault)| Err(fault))
    }

    async fn check_access(&self, table: Option<&TableName>) -> Result<(), Fault> {
        let catalog = &self.context.catalog;
        if let Some((storage, home)) = catalog.home(false).await? {
            check::probe(&storage, &home).await?;
        }
        match table {
            Some(table) => catalog.load(table, None).await.map(drop),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Format for Iceberg {
    fn notes(&self) -> Arc<dyn Notes> {
        Arc::new(self.numbered_notes())
    }

    fn stored_type(&self, ty: ColumnType) -> ColumnType {
        schema::stored_type(ty)
    }

    fn promotes(&self, from: ColumnType, to: ColumnType) -> bool {
        schema::promotes(from, to)
    }

    async fn check(&self, tables: &[(TableName, Wanted)]) -> Vec<Fault> {
        let mut faults = Vec::from_iter(self.check_access(tables.first().map(|(name, _)| name)).await.err());
        faults.extend(
            tables.iter().filter_map(|(name, wanted)| table::draft(&self.context, name, wanted).err()),
        );
        faults
    }

    async fn load(&self, target: &TableName) -> Result<Option<Stored>, Fault> {
        self.release(target);
        let Some(version) = self.context.catalog.load(target, None).await? else { return Ok(None) };
        let (table, stored) = Table::load(target, version).await?;
        self.remember(table);
        Ok(Some(stored))
    }

    async fn prepare(&self, target: &TableName, wanted: &Wanted) -> Result<Layout, Fault> {
        if let Ok(table) = self.table(target) {
            let mut table = table.lock().await;
            if table.prepared.specs.is_empty() {
                self.context.catalog.complete(&table.version).await?;
            }
            return table.prepare(&self.context, wanted);
        }
        let (mut table, wanted) = Table::create(&self.context, target, wanted).await?;
        let layout = table.prepare(&self.context, &wanted)?;
        self.remember(table);
        Ok(layout)
    }

    async fn commit(&self, commits: Vec<Commit>) -> Result<(), Fault> {
        // Every commit runs to its end, so that none is cut off between its metadata and its hint.
        let outcomes =
            stream::iter(commits).map(|commit| self.commit_one(commit)).buffer_unordered(CONCURRENCY);
        let crowded: Vec<_> = outcomes.collect::<Vec<_>>().await.into_iter().collect::<Result<_, _>>()?;
        let mut upkeep = self.upkeep.lock().await;
        self.require_current(upkeep.finished()?)?;
        upkeep.start(&self.context, || self.all_tables(), crowded.into_iter().flatten().collect());
        Ok(())
    }

    fn rewriting(&self) -> Rewriting {
        self.rewriting
    }

    async fn lineage(&self, target: &TableName) -> Result<Option<Lineage>, Fault> {
        Ok(self.table(target)?.lock().await.lineage())
    }

    async fn misleading_files(&self, target: &TableName) -> Result<HashSet<String>, Fault> {
        Ok(self.table(target)?.lock().await.files_with_uuid_bounds())
    }

    async fn compact(&self, target: &TableName, compaction: Compaction) -> Result<(), Fault> {
        let Compaction { added, removed, deletes } = compaction;
        let change = Change { added, removed, deletes, ..Change::default() };
        self.table(target)?.lock().await.commit(&self.context, &change).await
    }

    async fn maintain(&self) -> Result<(), Fault> {
        let mut upkeep = self.upkeep.lock().await;
        self.require_current(upkeep.wait().await?)?;
        upkeep.start(&self.context, || self.all_tables(), self.all_tables());
        self.require_current(upkeep.wait().await?)
    }

    async fn purge(&self, target: &TableName) -> Result<(), Fault> {
        let mut upkeep = self.upkeep.lock().await;
        self.require_current(upkeep.wait().await?)?;
        let Ok(table) = self.table(target) else { return Ok(()) };
        table.lock().await.purge(&self.context).await?;
        self.numbered_notes().delete_old_revisions().await
    }

    async fn spare_files_since(&self, time: SystemTime) {
        self.context.upkeep.iter().for_each(|policy| policy.spare_files_since(time));
    }

    fn release(&self, target: &TableName) {
        self.tables().remove(target);
    }
}
