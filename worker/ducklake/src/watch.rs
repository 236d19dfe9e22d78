//! Tells which tables other writers have touched, from the lake's list of changes.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use tailrace_change::Fault;

use crate::catalog::{Catalog, Transaction};
use crate::table::Table;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Watch {
    /// The latest snapshot that has been looked at.
    seen: i64,
    looked_at: Option<Instant>,
}

pub struct OutsideChanges {
    /// The ids of tables, and of other objects.
    ids: HashSet<i64>,
    /// Whether DuckDB has expired some of the list.
    has_gap: bool,
}

impl OutsideChanges {
    pub fn may_affect(&self, table: &Table) -> bool {
        table.id.is_some_and(|id| self.has_gap || self.ids.contains(&id))
    }
}

impl Watch {
    pub fn is_due(&self) -> bool {
        self.looked_at.is_none_or(|at| at.elapsed() >= PERIOD)
    }

    /// The changes since the last call. Every table is known as of the snapshot `oldest`, or a later one.
    pub async fn read(
        &mut self,
        transaction: &Transaction<'_>,
        catalog: &Catalog,
        oldest: i64,
    ) -> Result<OutsideChanges, Fault> {
        let since = self.seen.max(oldest);
        let query = format!(
            "SELECT snapshot_id, CASE WHEN author = {} THEN NULL ELSE changes_made END
             FROM ducklake_snapshot_changes WHERE snapshot_id > {since} ORDER BY snapshot_id",
            catalog.author()
        );
        let rows = transaction.query(&query).await?;
        self.seen = rows.last().map_or(Ok(since), |row| row.get(0))?;
        self.looked_at = Some(Instant::now());
        let changes = rows.iter().filter_map(|row| row.text(1)).flat_map(|changes| changes.split(','));
        Ok(OutsideChanges {
            ids: changes.filter_map(|change| change.rsplit(':').next()?.parse().ok()).collect(),
            has_gap: self.seen - since != rows.len() as i64,
        })
    }
}
