//! Snapshot expiry and the removal of files, in the background.
//!
//! Only the pipeline's own snapshots expire, and only its own tables are cleaned, so a shared lake keeps the
//! history that others wrote.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, TimeDelta, Utc};
use tailrace_change::{Fault, internal};
use tailrace_crds::Maintenance;
use tailrace_lake::Storage;
use tokio::task::JoinSet;

use crate::catalog::sql::{instant, list, nullable, quote};
use crate::catalog::{Catalog, Found, SEALS, Transaction};
use crate::garbage::forget;
use crate::table::own_prefix;

/// A younger file may be part of another worker's copy that is still under way.
const ORPHAN_AGE: TimeDelta = TimeDelta::days(3);
const SWEEP_PERIOD: Duration = Duration::from_secs(86_400);
/// A transaction of DuckDB's learns of conflicts from `ducklake_snapshot_changes`, so that outlasts its snapshots.
const CHANGES_KEPT: i64 = 100_000;

/// At most one pass is under way.
pub struct Upkeep {
    pass: Pass,
    running: JoinSet<()>,
    last_pass: Instant,
    last_sweep: Option<Instant>,
    commits: u32,
}

#[derive(Clone)]
struct Pass {
    catalog: Arc<Catalog>,
    storage: Storage,
    policy: Maintenance,
    /// No file of this worker's own, committed or not, is older.
    started: DateTime<Utc>,
}

impl Upkeep {
    pub fn new(catalog: Arc<Catalog>, storage: Storage, policy: Maintenance) -> Self {
        let pass = Pass { catalog, storage, policy, started: Utc::now() };
        Self { pass, running: JoinSet::new(), last_pass: Instant::now(), last_sweep: None, commits: 0 }
    }

    pub fn spare_files_since(&mut self, time: SystemTime) {
        self.pass.started = self.pass.started.min(time.into());
    }

    /// Starts a pass if one is due. Only the `loaded` tables are swept, since another shard may be copying the rest.
    pub fn after_round(&mut self, committed: bool, loaded: impl FnOnce() -> HashSet<i64>) {
        self.commits = self.commits.saturating_add(committed.into());
        let policy = &self.pass.policy;
        let period =
            (policy.snapshot_retention.get() / 4).clamp(Duration::from_millis(500), Duration::from_secs(60));
        let is_due = self.commits > policy.max_snapshots / 10 || self.last_pass.elapsed() >= period;
        self.running.try_join_next();
        if is_due && self.running.is_empty() {
            self.start(loaded);
        }
    }

    pub async fn run_now(&mut self, loaded: impl FnOnce() -> HashSet<i64>) -> Result<(), Fault> {
        self.running.join_next().await.transpose().map_err(internal)?;
        self.start(loaded);
        self.running.join_next().await.transpose().map(drop).map_err(internal)
    }

    /// Deletes all files of a table that the catalog no longer has, whatever the policy.
    pub async fn delete_unused(&mut self, table_folder: &str) -> Result<(), Fault> {
        self.running.join_next().await.transpose().map_err(internal)?;
        let Pass { catalog, storage, .. } = &self.pass;
        self.pass.delete_scheduled(&[table_folder], "true").await?;
        self.pass.delete_orphans(table_folder, DateTime::<Utc>::MAX_UTC).await?;
        storage.delete_unfinished(&own_prefix(table_folder, catalog.ready().await?)).await
    }

    fn start(&mut self, loaded: impl FnOnce() -> HashSet<i64>) {
        if !self.pass.policy.enabled {
            return;
        }
        (self.commits, self.last_pass) = (0, Instant::now());
        let mut swept = HashSet::new();
        if self.last_sweep.is_none_or(|at| at.elapsed() >= SWEEP_PERIOD) {
            (self.last_sweep, swept) = (Some(Instant::now()), loaded());
        }
        let pass = self.pass.clone();
        self.running.spawn(async move {
            if let Err(fault) = pass.run(&swept).await {
                tracing::warn!("maintenance failed, and will be tried again: {fault}");
            }
        });
    }
}

impl Pass {
    async fn run(&self, swept: &HashSet<i64>) -> Result<(), Fault> {
        if self.catalog.find().await? != Found::Ready {
            return Ok(());
        }
        let retention = TimeDelta::from_std(self.policy.snapshot_retention.get()).unwrap_or(TimeDelta::MAX);
        let cutoff =
            instant(Utc::now().checked_sub_signed(retention).unwrap_or_default().max(DateTime::UNIX_EPOCH));
        let transaction = self.catalog.database.write().await?;
        transaction.execute(&self.expiry(&cutoff)).await?;
        let tables = self.own_tables(&transaction).await?;
        transaction.commit().await?;
        if self.catalog.database.readers_have_caught_up().await? {
            for (id, folder) in &tables {
                self.forget_expired(*id, folder).await?;
            }
        }
        let folders: Vec<&str> = tables.iter().map(|(_, folder)| folder.as_str()).collect();
        self.delete_scheduled(&folders, &format!("schedule_start < {cutoff}")).await?;
        for (_, folder) in tables.iter().filter(|(id, _)| swept.contains(id)) {
            self.delete_orphans(folder, self.started.min(Utc::now() - ORPHAN_AGE)).await?;
        }
        Ok(())
    }

    /// A snapshot goes once the next is older than the cutoff, or once it is not among the latest.
    fn expiry(&self, cutoff: &str) -> String {
        let own = format!(
            "SELECT s.snapshot_id FROM ducklake_snapshot s CROSS JOIN ducklake_snapshot_changes c
             WHERE c.snapshot_id = s.snapshot_id AND author = {}",
            self.catalog.author()
        );
        format!(
            "DELETE FROM ducklake_snapshot WHERE snapshot_id IN ({own}) AND (
                snapshot_id < (SELECT max(snapshot_id) FROM ducklake_snapshot WHERE snapshot_time < {cutoff})
                OR snapshot_id < ({own} ORDER BY 1 DESC LIMIT 1 OFFSET {}));
             DELETE FROM ducklake_snapshot_changes WHERE author = {}
                AND snapshot_id < (SELECT max(snapshot_id) - {CHANGES_KEPT} FROM ducklake_snapshot)
                AND snapshot_id NOT IN (SELECT snapshot_id FROM ducklake_snapshot)",
            self.policy.max_snapshots.max(1) - 1,
            self.catalog.author()
        )
    }

    /// Their ids and folders.
    async fn own_tables(&self, transaction: &Transaction<'_>) -> Result<Vec<(i64, String)>, Fault> {
        let query = format!(
            "SELECT table_id, s.path, s.path_is_relative, t.path, t.path_is_relative
             FROM {SEALS} JOIN ducklake_table t USING (table_id) JOIN ducklake_schema s USING (schema_id)
             WHERE t.end_snapshot IS NULL AND pipeline = {}",
            quote(&self.catalog.pipeline)
        );
        let rows = transaction.query(&query).await?;
        rows.iter().map(|row| Ok((row.get(0)?, row.path(3, &row.path(1, &self.catalog.data_path))))).collect()
    }

    /// Forgets the files and inlined rows that no snapshot has.
    async fn forget_expired(&self, table_id: i64, folder: &str) -> Result<(), Fault> {
        let unseen = |table: &str| {
            format!(
                "(end_snapshot IS NOT NULL AND NOT EXISTS (SELECT 1 FROM ducklake_snapshot
                    WHERE snapshot_id >= {table}.begin_snapshot AND snapshot_id < {table}.end_snapshot))"
            )
        };
        let transaction = self.catalog.database.write().await?;
        forget(&transaction, &self.catalog, table_id, folder, unseen).await?;
        transaction.commit().await
    }

    async fn delete_scheduled(&self, folders: &[&str], due: &str) -> Result<(), Fault> {
        let table = "ducklake_files_scheduled_for_deletion";
        let transaction = self.catalog.database.read().await?;
        let query = format!("SELECT path, path_is_relative FROM {table} WHERE {due}");
        let rows = transaction.query(&query).await?;
        transaction.commit().await?;
        let due = rows.iter().map(|row| (nullable(row.text(0)), row.path(0, &self.catalog.data_path)));
        let (literals, paths): (Vec<_>, Vec<_>) =
            due.filter(|(_, path)| folders.iter().any(|folder| path.starts_with(folder))).unzip();
        if paths.is_empty() {
            return Ok(());
        }
        self.storage.delete(&paths).await?;
        let transaction = self.catalog.database.write().await?;
        transaction.execute(&format!("DELETE FROM {table} WHERE path IN ({})", list(literals))).await?;
        transaction.commit().await
    }

    async fn delete_orphans(&self, table_folder: &str, cutoff: DateTime<Utc>) -> Result<(), Fault> {
        let prefix = own_prefix(table_folder, self.catalog.ready().await?);
        let mut old = self.storage.list(table_folder.trim_end_matches('/')).await?;
        old.retain(|(path, file)| path.starts_with(&prefix) && file.last_modified < cutoff);
        if old.is_empty() {
            return Ok(());
        }
        // A table that was dropped or renamed may have had the same folder.
        let transaction = self.catalog.database.read().await?;
        let query = "SELECT path FROM ducklake_data_file UNION ALL SELECT path FROM ducklake_delete_file
                     UNION ALL SELECT path FROM ducklake_files_scheduled_for_deletion";
        let rows = transaction.query(query).await?;
        transaction.commit().await?;
        let known: HashSet<_> =
            rows.iter().map(|row| row.text(0).and_then(|path| path.rsplit('/').next())).collect();
        let orphans =
            old.into_iter().map(|(path, _)| path).filter(|path| !known.contains(&path.rsplit('/').next()));
        self.storage.delete(&orphans.collect::<Vec<_>>()).await
    }
}
