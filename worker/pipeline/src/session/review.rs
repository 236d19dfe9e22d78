//! Compares the catalog with what each table's rows rest on, and follows it or has the table copied again.

use std::collections::{HashMap, HashSet};

use tailrace_capture::{any_has_rows, new_leaves};
use tailrace_change::{Existing, Fault, Lsn, Merge, TableName};
use tailrace_crds::IfTargetExists;

use super::survey::Survey;
use super::{Session, in_time};
use crate::exclusions::check_renamed;
use crate::plan::Plan;
use crate::record::Record;
use crate::table::Table;
use crate::target::check_target;
use crate::verdict::Verdict;

impl Session<'_> {
    pub(super) async fn review(&mut self) -> Result<(), Fault> {
        self.await_visibility().await?;
        self.flush().await?;
        let Survey { selection, plans, strays, now } = in_time(&self.database.clone(), self.survey()).await?;
        self.require_outbox_names(&selection).await?;
        let mut known: HashMap<TableName, usize> = self
            .tables
            .iter()
            .zip(0..)
            .map(|(table, index)| (table.plan.table.target.clone(), index))
            .collect();
        let listed = if plans.is_empty() { Vec::new() } else { self.listed_with_withheld().await? };
        for plan in plans {
            match known.get(&plan.table.target) {
                Some(&index) => {
                    check_renamed(&plan, &listed)?;
                    self.update(index, plan, None, now).await?;
                }
                None => {
                    let former = self.former(&plan, &selection).await?;
                    check_renamed(&plan, &listed)?;
                    if let Some(plan) = self.take_over_outbox(plan, former, now).await? {
                        self.admit(plan, now).await?;
                    }
                }
            }
        }
        (self.uncopied_start, self.state_lost) = (None, false);

        let selected: HashSet<&TableName> = selection.tables.iter().map(|table| &table.target).collect();
        known.retain(|target, _| !selected.contains(target));
        for index in known.into_values() {
            self.retire(index, now).await?;
        }
        for index in 0..self.tables.len() {
            let table = &mut self.tables[index];
            if table.strange_labels.outlast(&table.plan) && !table.owes_copy() && !table.record.retired {
                self.distrust(index, "the stream shows an enum label that may have been renamed").await?;
            }
        }
        self.review_objects().await?;
        let matched: HashSet<&TableName> =
            selection.elsewhere.iter().map(|table| &table.target).chain(selected.iter().copied()).collect();
        if !self.reviewed {
            for listed in
                self.journal.listed().to_vec().into_iter().filter(|listed| !matched.contains(&listed.target))
            {
                self.recall(listed, now).await?;
            }
            self.resume_copies().await?;
        }
        self.gone.retain(|listed| !matched.contains(&listed.target));
        self.moves.waiting.retain(|target, _| !selected.contains(target));
        for (name, fault) in selection.skipped.iter().filter(|(name, _)| !self.skipped.contains_key(name)) {
            tracing::warn!(table = %name, fix = fault.fix, "skipped: {fault}");
        }
        self.skipped = selection.skipped.into_iter().collect();
        let warnings = strays.warnings();
        for fault in warnings.iter().filter(|fault| !self.exclusion_warnings.contains(fault)) {
            tracing::warn!(fix = fault.fix, "{fault}");
        }
        self.exclusion_warnings = warnings;
        self.reviewed = true;
        self.index_tables();
        Ok(())
    }

    pub(super) fn resync_is_due(&self, table: &Table) -> bool {
        self.journal.resync_is_due(&table.plan.shape.name, &table.record.resyncs)
    }

    /// Takes on a table that this session has not seen.
    async fn admit(&mut self, plan: Plan, now: Lsn) -> Result<(), Fault> {
        let pipeline = &self.worker.pipeline;
        let existing = self.destination.open(&plan.table.target).await?;
        check_target(pipeline, &plan, &existing)?;
        let counters = self.worker.status.counters(plan.shape.name.to_string());
        let index = self.tables.len();
        if let Existing::Ours { checkpoint, tampered } = &existing {
            let target = &plan.table.target;
            let mut table = Table::new(plan.clone(), Record::read(checkpoint)?, counters);
            let mut doubt = None;
            if !self.can_resume(target, checkpoint) {
                doubt = Some("the slot no longer has the changes that it lacks");
                if self.stream.is_some() && checkpoint.position > self.cut {
                    *table.record.lsn_offset.get_or_insert(0) += checkpoint.position.0 - self.cut.0 + 1;
                }
            } else {
                (table.skip_below, table.committed) = (checkpoint.position, Some(checkpoint.position));
                self.take_up(&mut table);
                if self.proof.unproven.contains(target)
                    || self.journal.doubts(target, checkpoint.position).is_some()
                {
                    doubt =
                        Some("the server has restarted, and nothing shows that it still has what was copied");
                } else if *tampered && table.record.is_mended_by_copy(&table.plan) {
                    doubt = Some("another writer has changed its rows");
                } else if *tampered {
                    tracing::warn!(table = %target, "another writer has changed its rows, and they stay so");
                }
            }
            let doubt = doubt.filter(|_| self.stream.is_some());
            table.doubted = doubt.map(|_| checkpoint.position);
            self.tables.push(table);
            return self.update(index, plan, doubt.map(String::from), now).await;
        }

        let mut record = Record::new(&plan);
        record.adopted =
            existing == Existing::Foreign && pipeline.spec.if_target_exists == IfTargetExists::Adopt;
        plan.check_key(record.adopted, self.uncopied_start.is_some())?;
        let replace = !record.adopted;
        let was_sent = self.state_lost || self.journal.vouches_for(&plan.table.target, Lsn(u64::MAX));
        self.tables.push(Table::new(plan, record, counters));
        if was_sent && self.sends_messages() {
            return self.readmit(index).await;
        }
        let Some(position) = self.uncopied_start else { return self.copy_again(index, None, replace).await };
        let table = &mut self.tables[index];
        table.record.partial = true;
        table.record.resyncs = self.journal.resyncs_of(&table.plan.shape.name);
        (table.skip_below, table.dirty) = (position, true);
        self.destination.begin_copy(&table.record.table(&table.plan)).await?;
        let merge = if replace { Merge::Replace } else { Merge::Overlay };
        self.destination.finish_copy(&table.plan.table.target, merge, position).await
    }

    /// Whether the slot has every change after the checkpoint, or the journal says that there was none.
    pub(super) fn can_resume(&self, target: &TableName, checkpoint: &tailrace_change::Checkpoint) -> bool {
        let vouched_for = self.journal.vouches_for(target, checkpoint.position);
        let was_given_up =
            self.journal.doubts(target, checkpoint.position).is_some_and(|listed| listed.committed.is_none());
        // After the first review, the stream has gone past changes that no table was there to take.
        self.stream.is_some()
            && !self.reviewed
            && self.journal_holds
            && !was_given_up
            && self.history.includes(&checkpoint.source, checkpoint.position)
            && (checkpoint.position >= self.cut || vouched_for)
    }

    async fn update(
        &mut self,
        index: usize,
        plan: Plan,
        doubt: Option<String>,
        now: Lsn,
    ) -> Result<(), Fault> {
        let table = &self.tables[index];
        let record = &table.record;
        let requested = self.resync_is_due(table);
        plan.check_key(record.adopted, record.partial && !requested)?;
        let Verdict { mut why, has_gap } =
            record.verdict(&plan, self.worker.pipeline.spec.on_schema_change, requested, doubt)?;
        let succession = self.succession(index, &plan)?;
        let joined: Vec<u32> = new_leaves(&record.shape, &plan.shape).map(|leaf| leaf.oid).collect();
        if why.is_none() && self.any_has_rows(&joined).await? {
            why = Some("a partition with rows was attached".into());
        }
        if why.is_none() {
            self.tables[index].record.empty_partitions.extend(joined.into_iter().map(|oid| (oid, now)));
        }
        let table = &self.tables[index];
        if self.sends_messages() {
            self.reconsider(index, &plan, why, requested || has_gap, now);
            if has_gap {
                // This empties what is remembered, which the missed changes may have made untrue.
                self.destination.begin_copy(&plan.table).await?;
            }
        } else if why.is_some() || table.recopy().is_some() || (self.stream.is_none() && !self.reviewed) {
            // A copy may have read either side of the change, and a pipeline that only copies has nothing else to do.
            let why = why.or_else(|| table.recopy().map(|_| "it was altered during its copy".into()));
            self.copy_again(index, why, succession.replaces).await?;
        }
        self.succeed(index, plan, succession, now).await
    }

    async fn review_objects(&mut self) -> Result<(), Fault> {
        for index in 0..self.tables.len() {
            let table = &self.tables[index];
            if !table.record.retired
                && !in_time(&self.database, table.counters.objects.hold(&self.database)).await?
            {
                self.distrust(index, "an object that one of its values names was renamed or dropped").await?;
            }
        }
        Ok(())
    }

    async fn any_has_rows(&self, leaves: &[u32]) -> Result<bool, Fault> {
        let database = &self.database;
        Ok(!leaves.is_empty()
            && in_time(database, any_has_rows(&database.endpoint, &database.client, leaves)).await?)
    }

    pub(super) fn index_tables(&mut self) {
        self.by_oid.clear();
        for (index, table) in self.tables.iter().enumerate() {
            let predecessors = table.record.predecessors.iter().map(|(oid, _)| *oid);
            for oid in predecessors.chain([table.plan.shape.oid]).collect::<HashSet<_>>() {
                self.by_oid.entry(oid).or_default().push(index);
            }
        }
    }
}
