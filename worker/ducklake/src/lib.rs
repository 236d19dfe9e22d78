//! DuckLake 1.0, written directly: Parquet files, and rows of a catalog in PostgreSQL or SQLite.
//!
//! ```text
//! Commits -> stage (inline, or write files) -> one transaction: snapshot, define, record
//! ```
//!
//! To the lake, inlined rows are small data files that it holds in memory. So finding, deleting and flushing them
//! are what it does with any file.

mod catalog;
mod columns;
mod commit;
mod failure;
mod garbage;
mod inlined;
mod load;
mod notes;
mod options;
mod partition;
mod statistics;
mod table;
mod upkeep;
mod value;
mod watch;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tailrace_change::{ColumnType, Fault, Notes, TableName, internal};
use tailrace_crds::{CdcPipeline, DuckLakeDestination, Secrets};
use tailrace_lake::{
    Commit, Compaction, Format, Layout, Lineage, Rewriting, Storage, Stored, Wanted, assign_ids,
};

use crate::catalog::Catalog;
use crate::commit::{Change, OwnRun};
use crate::failure::tables_collide;
use crate::partition::Terms;
use crate::table::{Place, Table};
use crate::upkeep::Upkeep;
use crate::watch::Watch;

/// How many files are read or written at once.
const CONCURRENCY: usize = 8;

/// With a layout that matches what is stored.
type Loaded = (Table, Option<Layout>);

pub struct DuckLake {
    catalog: Arc<Catalog>,
    storage: Storage,
    inline_row_limit: Option<u32>,
    compacts: bool,
    /// A table is out of here while it is worked on, and stays out after a fault.
    tables: Mutex<HashMap<TableName, Loaded>>,
    run: tokio::sync::Mutex<OwnRun>,
    watch: tokio::sync::Mutex<Watch>,
    upkeep: tokio::sync::Mutex<Upkeep>,
}

impl DuckLake {
    /// Sends no request.
    pub fn new(pipeline: &CdcPipeline, spec: &DuckLakeDestination, secrets: &Secrets) -> Result<Self, Fault> {
        let catalog = Arc::new(Catalog::new(pipeline.id(), spec, secrets)?);
        let storage = Storage::new(&catalog.data_path, Some(&spec.s3), secrets)?;
        Ok(Self {
            upkeep: Upkeep::new(catalog.clone(), storage.clone(), pipeline.spec.maintenance.clone()).into(),
            catalog,
            storage,
            inline_row_limit: spec.inline_row_limit,
            compacts: pipeline.spec.maintenance.enabled,
            tables: Mutex::default(),
            run: Default::default(),
            watch: Default::default(),
        })
    }

    fn tables(&self) -> MutexGuard<'_, HashMap<TableName, Loaded>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn loaded_ids(&self) -> HashSet<i64> {
        self.tables().values().filter_map(|(table, _)| table.id).collect()
    }

    fn take(&self, target: &TableName) -> Result<Loaded, Fault> {
        self.tables().remove(target).ok_or_else(|| internal(format!("{target} is not loaded")))
    }

    async fn new_table(&self, target: &TableName) -> Result<Table, Fault> {
        self.catalog.ready().await?;
        let transaction = self.catalog.database.read().await?;
        let place = Place { table_id: None, ..Place::find(&transaction, &self.catalog, target).await? };
        let options = options::read(&transaction, place.schema_id, None).await?;
        transaction.commit().await?;
        Ok(Table::new(target, &place, &self.storage, options))
    }

    async fn apply(&self, changes: Vec<(Table, Change)>, position: Option<String>) -> Result<(), Fault> {
        let (mut tables, changes): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        let layouts: Vec<_> = changes.iter().map(|change| change.layout.clone()).collect();
        let mut staging = Vec::new();
        for (table, change) in tables.iter().zip(changes) {
            staging.push(table.stage(&self.catalog.database.dialect, change));
        }
        let staged: Vec<_> = stream::iter(staging).buffered(CONCURRENCY).try_collect().await?;
        let mut run = self.run.lock().await;
        commit::commit(&self.catalog, &mut run, tables.iter_mut().zip(staged).collect(), position).await?;
        let committed = tables.into_iter().zip(layouts);
        self.tables().extend(committed.map(|(table, layout)| (table.name.clone(), (table, Some(layout)))));
        Ok(())
    }

    /// A commit checks only the tables that it changes. This checks the rest.
    async fn look_for_outside_changes(&self) -> Result<(), Fault> {
        let mut watch = self.watch.lock().await;
        let oldest = self.tables().values().filter_map(|(table, _)| table.id.and(Some(table.seen_at))).min();
        let Some(oldest) = oldest.filter(|_| watch.is_due()) else { return Ok(()) };
        let transaction = self.catalog.database.read().await?;
        let changes = watch.read(&transaction, &self.catalog, oldest).await?;
        let may_differ = |table: &Table| table.seal.is_some() && changes.may_affect(table);
        let suspects: Vec<_> = self.tables().extract_if(|_, (table, _)| may_differ(table)).collect();
        for (name, (table, layout)) in suspects {
            table.require_unchanged(&transaction, &self.catalog).await?;
            self.tables().insert(name, (table, layout));
        }
        transaction.commit().await
    }

    fn check_table(&self, name: &TableName, wanted: &Wanted) -> Result<(), Fault> {
        options::writing(name, &Default::default(), self.inline_row_limit, &wanted.properties)?;
        Terms::resolve(name, &wanted.partition_by, &assign_ids(wanted, &mut 0, |_| None)).map(drop)
    }
}

#[async_trait]
impl Format for DuckLake {
    fn notes(&self) -> Arc<dyn Notes> {
        self.catalog.clone()
    }

    fn stored_type(&self, ty: ColumnType) -> ColumnType {
        ty
    }

    fn promotes(&self, from: ColumnType, to: ColumnType) -> bool {
        columns::promotes(from, to)
    }

    async fn check(&self, tables: &[(TableName, Wanted)]) -> Vec<Fault> {
        let mut faults = Vec::from_iter(self.catalog.check().await.err());
        let root = self.catalog.data_path.trim_end_matches('/');
        let read_back = |_, uri: String| async move { self.storage.read(&uri).await.map(drop) };
        faults.extend(self.storage.probe(root, read_back).await.err());
        let mut seen = HashMap::new();
        for (name, wanted) in tables {
            faults.extend(self.check_table(name, wanted).err());
            faults.extend(seen.insert(table::folded(name), name).map(|first| tables_collide(first, name)));
        }
        faults
    }

    async fn load(&self, target: &TableName) -> Result<Option<Stored>, Fault> {
        self.release(target);
        let Some((table, stored)) = load::load(&self.catalog, &self.storage, target).await? else {
            return Ok(None);
        };
        self.run.lock().await.guard.watch(&table);
        self.tables().insert(target.clone(), (table, None));
        Ok(Some(stored))
    }

    async fn prepare(&self, target: &TableName, wanted: &Wanted) -> Result<Layout, Fault> {
        let (mut table, current) = match self.take(target) {
            Ok(loaded) => loaded,
            Err(_) => (self.new_table(target).await?, None),
        };
        if let Some(twin) = self.tables().keys().find(|other| table::folded(other) == table::folded(target)) {
            return Err(tables_collide(twin, target));
        }
        let layout = table.prepare(&self.catalog, self.inline_row_limit, wanted).await?;
        let current = if layout.uncommitted { current } else { Some(layout.clone()) };
        self.tables().insert(target.clone(), (table, current));
        Ok(layout)
    }

    async fn commit(&self, commits: Vec<Commit>) -> Result<(), Fault> {
        let position = commits.iter().map(|commit| commit.checkpoint.position).max();
        let mut changes = Vec::new();
        for Commit { target, layout, clear, added, mut removed, deletes, state, .. } in commits {
            let (table, _) = self.take(&target)?;
            if clear {
                removed = table.parts.keys().cloned().collect();
            }
            changes.push((
                table,
                Change { layout, added, removed, deletes: deletes.into_iter().collect(), state: Some(state) },
            ));
        }
        if let Some(position) = position {
            self.apply(changes, Some(serde_json::json!({"version": 1, "lsn": position}).to_string())).await?;
            tailrace_change::failpoint("table-committed");
        }
        self.look_for_outside_changes().await?;
        self.upkeep.lock().await.after_round(position.is_some(), || self.loaded_ids());
        Ok(())
    }

    fn rewriting(&self) -> Rewriting {
        Rewriting { compaction: self.compacts, copy_on_write: false }
    }

    async fn lineage(&self, _: &TableName) -> Result<Option<Lineage>, Fault> {
        Ok(None)
    }

    async fn compact(&self, target: &TableName, compaction: Compaction) -> Result<(), Fault> {
        let Compaction { added, removed, deletes } = compaction;
        let (table, layout) = self.take(target)?;
        let layout =
            layout.ok_or_else(|| internal(format!("{target} was compacted before it was defined")))?;
        let change = Change { layout, added, removed, deletes: deletes.into_iter().collect(), state: None };
        self.apply(vec![(table, change)], None).await
    }

    async fn maintain(&self) -> Result<(), Fault> {
        self.upkeep.lock().await.run_now(|| self.loaded_ids()).await
    }

    async fn purge(&self, target: &TableName) -> Result<(), Fault> {
        let Some(folder) = self.tables().get(target).map(|(table, _)| table.folder.clone()) else {
            return Ok(());
        };
        self.catalog.ready().await?;
        self.catalog.database.require_no_earlier_reader().await?;
        let (mut table, layout) = self.take(target)?;
        table.purge(&self.catalog, &mut *self.run.lock().await).await?;
        self.tables().insert(target.clone(), (table, layout));
        self.upkeep.lock().await.delete_unused(&folder).await?;
        self.catalog.database.vacuum().await
    }

    async fn spare_files_since(&self, time: SystemTime) {
        self.upkeep.lock().await.spare_files_since(time);
    }

    fn release(&self, target: &TableName) {
        self.tables().remove(target);
    }
}
