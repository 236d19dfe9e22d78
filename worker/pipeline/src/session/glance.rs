//! Spares a round its review, so that idle tables cost it little.
//!
//! The tables that are about to be committed are still compared with the catalog one by one. Only what concerns the
//! others rests on a stamp, and a review that comes late loses nothing.

use std::time::Duration;

use tailrace_capture::{catalog_stamp, describe};
use tailrace_change::Fault;
use tailrace_crds::Class;
use tokio::time::Instant;

use super::{Session, in_time};
use crate::table::Table;

/// For what the stamp does not show.
const LONGEST_WITHOUT_REVIEW: Duration = Duration::from_secs(30);

/// The catalog as it was just before the last review.
pub struct Stamp {
    text: String,
    tables: Vec<u32>,
    taken: Instant,
}

impl Session<'_> {
    pub(super) async fn review_if_needed(&mut self) -> Result<(), Fault> {
        self.await_visibility().await?;
        self.flush().await?;
        let shapes = self.tables.iter().map(|table| &table.plan.shape);
        let tables = shapes.flat_map(|shape| {
            shape.leaves.iter().map(|leaf| leaf.oid).chain(shape.partitioned.then_some(shape.oid))
        });
        let (database, tables) = (&self.database, tables.collect::<Vec<u32>>());
        let text = in_time(database, catalog_stamp(&database.endpoint, &database.client, &tables)).await?;
        let is_current = |last: &Stamp| {
            (&last.text, &last.tables) == (&text, &tables) && last.taken.elapsed() < LONGEST_WITHOUT_REVIEW
        };
        if self.stamp.as_ref().is_some_and(is_current) && self.is_as_reviewed().await? {
            return Ok(());
        }
        self.stamp = Some(Stamp { text, tables, taken: Instant::now() });
        self.review().await
    }

    /// DDL that waited for a synchronous standby shows long after its WAL was written.
    pub(super) fn review_is_old(&self) -> bool {
        self.stamp.as_ref().is_some_and(|last| last.taken.elapsed() >= LONGEST_WITHOUT_REVIEW)
    }

    async fn is_as_reviewed(&self) -> Result<bool, Fault> {
        // A table may have been skipped for a lock, which is not in the catalog.
        let may_pass = self.skipped.values().any(|fault| fault.class == Class::Retry);
        if may_pass
            || self
                .tables
                .iter()
                .any(|table| !table.strange_labels.is_empty() || table.counters.objects.has_new())
        {
            return Ok(false);
        }
        let changed: Vec<&Table> = self.tables.iter().filter(|table| table.dirty).collect();
        if changed.is_empty() {
            return Ok(true);
        }
        let (database, publication) = (&self.database, self.worker.pipeline.publication_name());
        let oids: Vec<u32> = changed.iter().map(|table| table.plan.shape.oid).collect();
        let shapes =
            in_time(database, describe(&database.endpoint, &database.client, Some(&publication), &oids))
                .await?;
        Ok(changed.iter().all(|table| shapes.get(&table.plan.shape.oid) == Some(&table.plan.shape)))
    }
}
