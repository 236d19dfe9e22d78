//! What a table keeps from the name that it was followed under before. Otherwise a new name is a new table.

use tailrace_capture::describe;
use tailrace_change::{Existing, Fault, Lsn, Reason, TableName};
use tailrace_postgres::Selection;

use super::{Session, in_time};
use crate::plan::Plan;
use crate::record::Record;
use crate::table::{State, Table};

pub struct Former {
    record: Record,
    /// The stream has all its changes from here on.
    resumes_from: Option<Lsn>,
}

impl Session<'_> {
    /// Fails if an excluded column was renamed along with the table.
    pub(super) async fn former(
        &mut self,
        plan: &Plan,
        selection: &Selection,
    ) -> Result<Option<Former>, Fault> {
        if plan.entry.exclude_columns.is_empty() && plan.entry.outbox.is_none() {
            return Ok(None);
        }
        let former = match self.tables.iter().find(|table| table.record.shape.oid == plan.shape.oid) {
            Some(table) => Some(Former {
                record: table.record.clone(),
                resumes_from: matches!(table.state, State::Streaming).then_some(table.skip_below),
            }),
            None => self.stored_former(plan, selection).await?,
        };
        former.iter().try_for_each(|former| former.record.check_exclusions(plan))?;
        Ok(former)
    }

    async fn stored_former(&mut self, plan: &Plan, selection: &Selection) -> Result<Option<Former>, Fault> {
        let mut targets: Vec<_> =
            self.journal.listed_by_any_shard().map(|listed| listed.target.clone()).collect();
        targets.retain(|target| {
            selection.tables.iter().chain(&selection.elsewhere).all(|table| table.target != *target)
                && self.tables.iter().all(|table| table.plan.table.target != *target)
        });
        for target in targets.iter().rev() {
            let existing = self.destination.open(target).await?;
            self.destination.close(target);
            if let Existing::Ours { checkpoint, .. } = existing
                && let record = Record::read(&checkpoint)?
                && record.shape.oid == plan.shape.oid
            {
                let resumes_from = self.can_resume(target, &checkpoint).then_some(checkpoint.position);
                return Ok(Some(Former { record, resumes_from }));
            }
        }
        Ok(None)
    }

    /// No copy can bring back an outbox's deleted rows, so its new name takes over the stream from the old one.
    /// Gives the plan back if it cannot.
    pub(super) async fn take_over_outbox(
        &mut self,
        plan: Plan,
        former: Option<Former>,
        now: Lsn,
    ) -> Result<Option<Plan>, Fault> {
        let Some(Former { mut record, resumes_from: Some(position) }) = former else { return Ok(Some(plan)) };
        if plan.entry.outbox.is_none() || record.has_gap_before(&plan) || record.owed_copy.is_some() {
            return Ok(Some(plan));
        }
        for old in self.tables.iter_mut().filter(|old| old.record.shape.oid == plan.shape.oid) {
            (old.state, old.record.retired) = (State::Retired { gone_by: now, draining: false }, true);
            old.dirty = true;
        }
        record.follow(&plan, now);
        record.resyncs = self.journal.resyncs_of(&plan.shape.name);
        self.destination.open(&plan.table.target).await?;
        self.destination.define(&record.table(&plan)).await?;
        let counters = self.worker.status.counters(plan.shape.name.to_string());
        self.tables.push(Table { skip_below: position, dirty: true, ..Table::new(plan, record, counters) });
        Ok(None)
    }

    /// Fails while an outbox has another name than its entry says. The slot keeps its events until the entry is edited.
    pub(super) async fn require_outbox_names(&mut self, selection: &Selection) -> Result<(), Fault> {
        let (entries, database) = (&self.worker.pipeline.spec.tables, self.database.clone());
        for (name, _) in &selection.missing {
            let Some(entry) = database.entry_of(name).filter(|&entry| entries[entry].outbox.is_some()) else {
                continue;
            };
            let Some(oid) = self.followed_oid(&entries[entry].target_of(name)).await? else { continue };
            let mut selected = selection.tables.iter().chain(&selection.elsewhere);
            if selected.any(|table| table.oid == oid && entries[table.entry].outbox.is_some()) {
                continue;
            }
            let shapes =
                in_time(&database, describe(&database.endpoint, &database.client, None, &[oid])).await?;
            if let Some(renamed) = shapes.get(&oid) {
                return Err(Fault::stall(
                    Reason::SchemaChanged,
                    format!("the outbox {name} is now named {}", renamed.name),
                    format!("set spec.tables[{entry}].name to {}; its events wait in the slot", renamed.name),
                ));
            }
        }
        Ok(())
    }

    /// The source table whose changes go to a target, unless it has been let go.
    async fn followed_oid(&mut self, target: &TableName) -> Result<Option<u32>, Fault> {
        let oid = |record: &Record| (!record.retired).then_some(record.shape.oid);
        if let Some(table) = self.tables.iter().find(|table| table.plan.table.target == *target) {
            return Ok(oid(&table.record));
        }
        let existing = self.destination.open(target).await?;
        self.destination.close(target);
        let Existing::Ours { checkpoint, .. } = existing else { return Ok(None) };
        Ok(oid(&Record::read(&checkpoint)?))
    }

    pub(super) fn outbox_was_taken_over(&self, oid: u32) -> bool {
        let is_heir = |table: &Table| table.plan.entry.outbox.is_some() && table.plan.shape.oid == oid;
        self.tables.iter().any(|table| is_heir(table) && !table.owes_copy())
    }
}
