//! What each commit leaves in a table property, to be recognised by and to notice outside writes.

use iceberg::spec::{Operation, Snapshot, TableMetadata};
use serde::{Deserialize, Serialize};
use tailrace_change::{Fault, read_versioned};

use crate::listing::Listing;
use crate::properties::COMMIT_MARKER;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct CommitMarker {
    version: u32,
    /// The same in every attempt at one commit.
    pub commit: String,
    /// The id and sequence number of the snapshot that the commit left current.
    snapshot: Option<(i64, i64)>,
    /// None if the table was already known to be tampered with.
    rows: Option<u64>,
}

impl CommitMarker {
    pub fn new(commit: &str, snapshot: Option<&Snapshot>, rows: Option<u64>) -> Self {
        let snapshot = snapshot.map(|snapshot| (snapshot.snapshot_id(), snapshot.sequence_number()));
        Self { version: VERSION, commit: commit.to_owned(), snapshot, rows }
    }

    pub fn of(table: &TableMetadata) -> Result<Option<Self>, Fault> {
        let what = format!("the property {COMMIT_MARKER} of {}", table.location());
        table.properties().get(COMMIT_MARKER).map(|text| read_versioned(&what, text, VERSION)).transpose()
    }

    /// Whether another engine may have changed rows since, in a table that now has `rows` in `listing`.
    pub fn is_broken(&self, table: &TableMetadata, listing: &Listing, rows: u64) -> bool {
        let (id, number) = self.snapshot.unzip();
        let since =
            ancestry(table, table.current_snapshot_id()).take_while(|at| Some(at.snapshot_id()) != id);
        let since: Vec<_> = since.collect();
        // Some engines clear a snapshot's parent when they expire that.
        let follows_ours = |first: &&Snapshot| {
            (id.is_some() && first.parent_snapshot_id() == id)
                || first.sequence_number() == number.unwrap_or(0) + 1
        };
        // Nothing tells whether a snapshot that expired unseen was a compaction, unless it left no file.
        let is_unaccounted = !since.last().is_none_or(follows_ours)
            && listing.entries().any(|(_, entry)| entry.file_sequence_number > number);
        // An ancestor older than ours means a rollback.
        let is_changed = since.iter().any(|at| Some(at.sequence_number()) < number || changes_rows(at));
        Some(rows) != self.rows || is_changed || is_unaccounted
    }
}

fn changes_rows(snapshot: &Snapshot) -> bool {
    let summary = snapshot.summary();
    let counted = |key: &&str| summary.additional_properties.get(*key).is_some_and(|count| count != "0");
    let counts = summary.additional_properties.contains_key("total-records");
    summary.operation != Operation::Replace
        && (!counts || ["added-data-files", "deleted-data-files", "added-delete-files"].iter().any(counted))
}

/// A snapshot and those of its ancestors that are kept, newest first.
pub fn ancestry(table: &TableMetadata, head: Option<i64>) -> impl Iterator<Item = &Snapshot> {
    let find = |id: Option<i64>| table.snapshot_by_id(id?).map(AsRef::as_ref);
    std::iter::successors(find(head), move |child: &&Snapshot| find(child.parent_snapshot_id()))
        .take(table.snapshots().len())
}
