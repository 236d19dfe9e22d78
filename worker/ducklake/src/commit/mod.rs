//! One snapshot, in one transaction, for any number of tables.
//!
//! The snapshot's row is inserted first. Its primary key keeps every other writer out until the commit, so what is
//! read after it stays true.

mod define;
mod guard;
mod purge;
mod record;
mod stage;

use std::collections::BTreeSet;

use chrono::Utc;
use tailrace_change::Fault;

use self::guard::FlushGuard;
pub use self::stage::{Change, Staged};
use crate::catalog::sql::{Script, instant, nullable, quote};
use crate::catalog::{Catalog, Transaction};
use crate::failure::damaged;
use crate::table::Table;

/// Each loses only to a writer that has just committed.
const ATTEMPTS: usize = 1000;

/// The snapshot that is being made.
pub struct Snapshot {
    id: i64,
    /// The schema version if any table is altered.
    next_schema_version: i64,
    alters: bool,
    next_catalog_id: i64,
    next_file_id: i64,
    changes: BTreeSet<String>,
    script: Script,
}

impl Snapshot {
    async fn claim(transaction: &Transaction<'_>) -> Result<Self, Fault> {
        for _ in 0..ATTEMPTS {
            let insert = format!(
                "INSERT INTO ducklake_snapshot SELECT snapshot_id + 1, {}, schema_version, next_catalog_id, next_file_id
                 FROM ducklake_snapshot WHERE snapshot_id = (SELECT max(snapshot_id) FROM ducklake_snapshot)
                 ON CONFLICT DO NOTHING RETURNING snapshot_id, schema_version + 1, next_catalog_id, next_file_id",
                instant(Utc::now())
            );
            if let Some(row) = transaction.first(&insert).await? {
                return Ok(Self {
                    id: row.get(0)?,
                    next_schema_version: row.get(1)?,
                    alters: false,
                    next_catalog_id: row.get(2)?,
                    next_file_id: row.get(3)?,
                    changes: BTreeSet::new(),
                    script: Script::default(),
                });
            }
        }
        Err(damaged("the catalog", "it has no snapshot that another can follow"))
    }

    fn catalog_id(&mut self) -> i64 {
        self.next_catalog_id += 1;
        self.next_catalog_id - 1
    }

    fn file_id(&mut self) -> i64 {
        self.next_file_id += 1;
        self.next_file_id - 1
    }

    /// DuckDB fails on a kind that it does not know, and gives up its own work on one that conflicts with it.
    fn note(&mut self, kinds: &[&str], table_id: i64) {
        self.changes.extend(kinds.iter().map(|kind| format!("{kind}:{table_id}")));
    }

    /// As a literal.
    fn changes_made(&self) -> String {
        quote(&Vec::from_iter(self.changes.iter().map(String::as_str)).join(","))
    }

    async fn send(&mut self, transaction: &Transaction<'_>) -> Result<(), Fault> {
        transaction.execute(&std::mem::take(&mut self.script).0).await
    }
}

/// The latest snapshots, all of which this process made.
#[derive(Default)]
pub struct OwnRun {
    after: i64,
    last: Option<i64>,
    pub guard: FlushGuard,
}

impl OwnRun {
    async fn begin(&mut self, transaction: &Transaction<'_>) -> Result<Snapshot, Fault> {
        let snapshot = Snapshot::claim(transaction).await?;
        if self.last.take() != Some(snapshot.id - 1) {
            self.after = snapshot.id - 1;
        }
        Ok(snapshot)
    }

    async fn end(
        &mut self,
        transaction: Transaction<'_>,
        catalog: &Catalog,
        mut snapshot: Snapshot,
        position: Option<String>,
    ) -> Result<(), Fault> {
        let id = snapshot.id;
        // Readers keep a table's statistics until `next_file_id` changes.
        snapshot.script.push(format!(
            "UPDATE ducklake_snapshot SET schema_version = {}, next_catalog_id = {}, next_file_id = {} WHERE snapshot_id = {id}",
            snapshot.next_schema_version - i64::from(!snapshot.alters),
            snapshot.next_catalog_id,
            snapshot.next_file_id + 1
        ));
        self.guard.renew(&mut snapshot);
        let changes = snapshot.changes_made();
        let row = format!("{id}, {changes}, {}, NULL, {}", catalog.author(), nullable(position));
        snapshot.script.insert("ducklake_snapshot_changes", [row]);
        snapshot.send(&transaction).await?;
        tailrace_change::failpoint("catalog-written");
        transaction.commit().await?;
        self.last = Some(id);
        Ok(())
    }
}

/// After a fault the tables are not to be used again.
pub async fn commit(
    catalog: &Catalog,
    run: &mut OwnRun,
    mut tables: Vec<(&mut Table, Staged)>,
    position: Option<String>,
) -> Result<(), Fault> {
    let transaction = catalog.database.write().await?;
    let mut snapshot = run.begin(&transaction).await?;
    for (table, _) in &tables {
        if table.seen_at < run.after {
            table.require_unchanged(&transaction, catalog).await?;
        }
    }
    for (table, staged) in &mut tables {
        let table_id = table.define(&transaction, catalog, &mut snapshot, staged).await?;
        table.record(&transaction, catalog, &mut snapshot, table_id, staged).await?;
        table.seen_at = snapshot.id;
        run.guard.watch(table);
    }
    run.end(transaction, catalog, snapshot, position).await
}
