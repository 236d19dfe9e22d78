//! Tables that are no longer selected: their last changes still land, and then they are let go.

use tailrace_change::{Existing, Fault, Lsn};

use super::Session;
use crate::journal::ListedTable;
use crate::plan::Plan;
use crate::record::Record;
use crate::table::{Route, State, Table};

const GONE_TABLES_REPORTED: usize = 100;

impl Session<'_> {
    pub(super) async fn retire(&mut self, index: usize, now: Lsn) -> Result<(), Fault> {
        let table = &mut self.tables[index];
        if matches!(table.state, State::Retired { .. }) {
            return Ok(());
        }
        tracing::warn!(table = %table.plan.shape.name, "it is no longer followed; {} keeps its rows", table.plan.table.target);
        let draining = matches!(table.state, State::Streaming);
        (table.state, table.record.retired) = (State::Retired { gone_by: now, draining }, true);
        table.route = Route::Unbound;
        table.dirty = draining;
        if !draining {
            table.committed = None;
            self.destination.open(&table.plan.table.target).await?;
        }
        Ok(())
    }

    /// A table that an earlier session followed, and that is not selected now. Its last changes may be to come.
    pub(super) async fn recall(&mut self, listed: ListedTable, now: Lsn) -> Result<(), Fault> {
        let entries = &self.worker.pipeline.spec.tables;
        let entry = self.database.entry_of(&listed.source).map(|index| &entries[index]);
        let Some(entry) = entry.filter(|entry| entry.target_of(&listed.source) == listed.target) else {
            return Ok(());
        };
        if listed.gone_by.is_none_or(|gone_by| gone_by > self.cut)
            && let Existing::Ours { checkpoint, tampered: false } =
                self.destination.open(&listed.target).await?
            && self.can_resume(&listed.target, &checkpoint)
            && let record = Record::read(&checkpoint)?
            && !self.outbox_was_taken_over(record.shape.oid)
            && let Ok(plan) =
                Plan::within(&self.worker.pipeline, entry, record.shape.clone(), listed.target.clone())
            && !record.is_reshaped_by(&plan)
        {
            self.destination.define(&record.table(&plan)).await?;
            let mut table = Table::new(plan, record, self.worker.status.counters(listed.source.to_string()));
            (table.skip_below, table.committed) = (checkpoint.position, Some(checkpoint.position));
            self.tables.push(table);
            return self.retire(self.tables.len() - 1, listed.gone_by.unwrap_or(now)).await;
        }
        self.destination.close(&listed.target);
        self.gone.push(ListedTable { committed: None, gone_by: listed.gone_by.or(Some(now)), ..listed });
        Ok(())
    }

    /// Lets go of the retired tables that the stream has passed. All of them must be committed.
    pub(super) fn forget_gone_tables(&mut self) {
        let cut = self.cut;
        let is_gone =
            |table: &mut Table| matches!(table.state, State::Retired { gone_by, .. } if gone_by <= cut);
        for table in self.tables.extract_if(.., is_gone) {
            self.destination.close(&table.plan.table.target);
            self.gone.push(ListedTable { committed: None, ..table.listed() });
        }
        self.gone.drain(..self.gone.len().saturating_sub(GONE_TABLES_REPORTED));
        self.index_tables();
    }
}
