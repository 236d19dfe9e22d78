//! Carries a table's history over to a new plan, and purges what an edit has hidden. [`crate::history`] decides.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tailrace_capture::pgoutput::Relation;
use tailrace_change::{Fault, Lsn, Merge, failpoint};

use super::Session;
use crate::history::{Risk, Succession, rewritten};
use crate::plan::Plan;
use crate::table::Table;

impl Session<'_> {
    pub(super) fn succession(&self, index: usize, plan: &Plan) -> Result<Succession, Fault> {
        let table = &self.tables[index];
        let discards = self.journal.discard_is_due(&plan.shape.name, &table.record.resyncs)
            || table.recopy().is_some_and(|recopy| recopy.merge == Merge::Replace);
        let stored = self.destination.stored_columns(&plan.table.target);
        Succession::of(&table.record, &stored, plan, discards).map_err(|risk| risk.fault(plan))
    }

    /// Gives the table its new plan. Whatever copy that takes has been asked for.
    pub(super) async fn succeed(
        &mut self,
        index: usize,
        mut plan: Plan,
        succession: Succession,
        now: Lsn,
    ) -> Result<(), Fault> {
        let table = &mut self.tables[index];
        let before = table.record.clone();
        if before.shape.oid != plan.shape.oid && table.gap_from().is_some() {
            table.record.predecessors.push((before.shape.oid, now));
        }
        plan.retain(succession.retained);
        table.set_plan(Arc::new(plan), now);
        table.record.mixed = succession.mixed;
        if !succession.hidden.is_empty() {
            table.record.dropped.retain(|name| !succession.hidden.contains(name));
            let mut purge = table.record.purge.take().filter(|purge| !purge.done).unwrap_or_default();
            purge.columns.extend(succession.hidden);
            table.record.purge = Some(purge);
        }
        let (plan, mut definition) = (&*table.plan, table.record.table(&table.plan));
        definition.awaits_copy = table.recopy().is_some();
        // A key that repeated for a time must not keep out the copy that mends it, which checks the key itself.
        definition.checks_key &= !definition.awaits_copy;
        if let Some(past) = succession.rewrite {
            tracing::info!(table = %plan.shape.name, "writing its history again, with other columns");
            let stored = self.destination.stored_columns(&definition.target);
            let rewrite =
                |rows: &RecordBatch| rewritten(plan, &past, &stored, rows).map_err(|risk| risk.fault(plan));
            self.destination.rewrite(&definition, &rewrite).await?;
        }
        if succession.rekeys {
            self.destination.define(&definition).await?;
            if let Some(key) = self.destination.repeated_key(&definition.target).await? {
                return Err(Risk::of_repeated(&key).fault(plan));
            }
        }
        if table.recopy().is_none() || table.gap_from().is_some() {
            let redefined = self.destination.define(&definition).await?;
            table.dirty |= redefined || table.record != before;
        }
        Ok(())
    }

    /// For a relation that the stream describes. Another table may have had a followed name, or have it now.
    pub(super) async fn meet_namesake(&mut self, relation: &Relation) -> Result<(), Fault> {
        let Some(commit) = self.transaction.map(|within| within.commit()) else { return Ok(()) };
        let is_displaced = |table: &Table| {
            (table.plan.shape.name == relation.name && table.plan.shape.oid != relation.oid)
                && (table.keeps_history() && table.wants(commit))
                && table.record.predecessors.iter().all(|(oid, _)| *oid != relation.oid)
        };
        let is_renamed = |table: &Table| {
            (table.plan.shape.oid == relation.oid && table.plan.shape.name != relation.name)
                && (table.keeps_history() || self.sends_messages())
                && (table.wants(commit) && !table.record.retired)
        };
        let is_surprised =
            |table: &Table| !table.is_in_swap(commit) && (is_renamed(table) || is_displaced(table));
        if self.tables.iter().any(is_surprised) {
            self.review().await?;
        }
        let Some(table) = self.tables.iter_mut().find(|table| is_displaced(table)) else { return Ok(()) };
        let until = table.record.predecessors.iter().map(|(_, until)| *until).max();
        table.record.predecessors.extend(until.map(|until| (relation.oid, until)));
        self.index_tables();
        Ok(())
    }

    /// Follows a commit. True if a table has to be committed again, to record that its purge is done.
    pub(super) async fn purge(&mut self) -> Result<bool, Fault> {
        let mut any = false;
        for table in
            self.tables.iter_mut().filter(|table| table.committed.is_some() && table.recopy().is_none())
        {
            let Some(purge) = table.record.purge.as_mut().filter(|purge| !purge.done) else { continue };
            failpoint("before-purge");
            self.destination.purge(&table.plan.table.target).await?;
            purge.done = true;
            tracing::info!(table = %table.plan.shape.name, "{}", purge.message());
            table.dirty = true;
            any = true;
        }
        Ok(any)
    }
}
