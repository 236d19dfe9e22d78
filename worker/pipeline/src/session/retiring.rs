//! Tables that are no longer selected: their last changes still land, and then they are let go.

use tailrace_change::{Existing, Fault, Lsn, Merge};

use super::Session;
use crate::journal::ListedTable;
use crate::plan::Plan;
use crate::record::Record;
use crate::table::{Recopy, Route, State, Table};

const GONE_TABLES_REPORTED: usize = 100;

impl Session<'_> {
    pub(super) async fn retire(&mut self, index: usize, now: Lsn) -> Result<(), Fault> {
        let table = &mut self.tables[index];
        if matches!(table.state, State::Retired { .. }) {
            return Ok(());
        }
        tracing::warn!(table = %table.plan.shape.name, "it is no longer followed; {} keeps its rows", table.plan.table.target);
        let draining = matches!(table.state, State::Streaming) || table.gap_from().is_some();
        let before = std::mem::replace(&mut table.state, State::Retired { gone_by: now, draining });
        table.route = Route::Unbound;
        table.dirty = draining;
        if !draining {
            table.committed = None;
            if let Existing::Ours { checkpoint, .. } = self.destination.open(&table.plan.table.target).await?
            {
                table.record = Record::read(&checkpoint)?;
            }
        }
        table.record.retired = true;
        // Its copy will never land, so what waited for that is its last history.
        if let State::Recopying(Recopy { running: Some(running), gap_from: Some(_), .. }) = before {
            self.replay(index, &running.spool.finish()?, |_| true).await?;
        }
        Ok(())
    }

    /// Every table that is or was followed, with what its entry kept out.
    pub(super) async fn listed_with_withheld(&mut self) -> Result<Vec<ListedTable>, Fault> {
        let mut listed: Vec<ListedTable> = self.journal.listed_by_any_shard().cloned().collect();
        // A progress note may leave that to the tables' records.
        for listed in listed.iter_mut().filter(|listed| listed.withheld.is_none() && !self.reviewed) {
            if let Existing::Ours { checkpoint, .. } = self.destination.open(&listed.target).await? {
                listed.withheld = Some(Record::read(&checkpoint)?.withheld());
            }
            self.destination.close(&listed.target);
        }
        listed.extend(self.tables.iter().map(Table::listed));
        Ok(listed)
    }

    /// A table that an earlier session followed, and that is not selected now. Its last changes may be to come.
    pub(super) async fn recall(&mut self, listed: ListedTable, now: Lsn) -> Result<(), Fault> {
        let entries = &self.worker.pipeline.spec.tables;
        let entry = self.database.entry_of(&listed.source).map(|index| &entries[index]);
        let Some(entry) = entry.filter(|entry| entry.target_of(&listed.source) == listed.target) else {
            return Ok(());
        };
        if listed.gone_by.is_none_or(|gone_by| gone_by > self.cut)
            && let Existing::Ours { checkpoint, tampered } = self.destination.open(&listed.target).await?
            && self.can_resume(&listed.target, &checkpoint)
            && let record = Record::read(&checkpoint)?
            && !self.outbox_was_taken_over(record.shape.oid)
            && let Ok(plan) =
                Plan::within(&self.worker.pipeline, entry, record.shape.clone(), listed.target.clone())
            && (record.merge(&plan) != Merge::Replace || !(tampered || record.is_reshaped_by(&plan)))
        {
            let counters = self.worker.status.counters(listed.source.to_string());
            let mut table = Table::new(plan.clone(), record, counters);
            (table.skip_below, table.committed) = (checkpoint.position, Some(checkpoint.position));
            self.tables.push(table);
            let succession = self.succession(self.tables.len() - 1, &plan)?;
            if succession.replaces && self.tables.pop_if(|table| table.keeps_history()).is_some() {
                self.let_go(listed, now);
                return Ok(());
            }
            self.succeed(self.tables.len() - 1, plan, succession, now).await?;
            return self.retire(self.tables.len() - 1, listed.gone_by.unwrap_or(now)).await;
        }
        self.let_go(listed, now);
        Ok(())
    }

    fn let_go(&mut self, listed: ListedTable, now: Lsn) {
        self.destination.close(&listed.target);
        self.gone.push(ListedTable { committed: None, gone_by: listed.gone_by.or(Some(now)), ..listed });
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
        // A named table that was forgotten would be taken for a misspelling.
        let entries = &self.worker.pipeline.spec.tables;
        let is_named = |listed: &ListedTable| {
            entries.iter().any(|entry| entry.table_name().as_ref() == Some(&listed.source))
        };
        let surplus = self.gone.len().saturating_sub(GONE_TABLES_REPORTED);
        self.gone
            .extract_if(..surplus, |listed| !is_named(listed) && !self.skipped.contains_key(&listed.source))
            .for_each(drop);
        self.index_tables();
    }
}
