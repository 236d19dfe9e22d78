//! Makes a flush of DuckDB's fail if it overlaps a commit, to whichever table.
//!
//! When DuckDB loses the race for a snapshot id and sees no conflict, it commits again without having removed the
//! inlined deletes that it has filed, and `count(*)` then takes them off twice. It does see a conflict in an insert.
//! So the latest snapshot lists one for each table that has inlined deletes.

use std::collections::BTreeSet;

use super::Snapshot;
use crate::table::Table;

#[derive(Clone, Default)]
pub struct FlushGuard {
    /// The ids of the tables with inlined deletes.
    tables: BTreeSet<i64>,
    /// Takes the listing off the snapshot that has it.
    undo: Option<String>,
}

impl FlushGuard {
    pub fn watch(&mut self, table: &Table) {
        let Some(id) = table.id else { return };
        if table.files().any(|(_, file)| !file.inlined_deletes.is_empty()) {
            self.tables.insert(id);
        } else {
            self.tables.remove(&id);
        }
    }

    /// Moves the listing to a snapshot whose own changes are complete.
    pub(super) fn renew(&mut self, snapshot: &mut Snapshot) {
        if let Some(undo) = self.undo.take() {
            snapshot.script.push(undo);
        }
        let (id, own) = (snapshot.id, snapshot.changes_made());
        self.tables.iter().for_each(|table_id| snapshot.note(&["inlined_insert"], *table_id));
        let listed = snapshot.changes_made();
        // If this commit fails, another writer may take the id.
        self.undo = (listed != own).then(|| {
            format!(
                "UPDATE ducklake_snapshot_changes SET changes_made = {own} WHERE snapshot_id = {id} AND changes_made = {listed}"
            )
        });
    }
}
