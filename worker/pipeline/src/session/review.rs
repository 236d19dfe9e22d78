//! Compares the catalog with what each table's rows rest on, and follows it or has the table copied again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tailrace_capture::{Shape, any_has_rows, describe, new_leaves, wal_position};
use tailrace_change::{Existing, Fault, Lsn, Merge, Reason, TableName};
use tailrace_crds::{IfTargetExists, OnSchemaChange, TableEntry, table_regex};
use tailrace_postgres::Selection;

use super::{Session, in_time};
use crate::check::{check_target, lacks_full_identity};
use crate::exclusions::StrayExclusions;
use crate::journal::ListedTable;
use crate::plan::Plan;
use crate::record::Record;
use crate::table::{State, Table};

const GONE_TABLES_REPORTED: usize = 100;

struct Survey {
    selection: Selection,
    /// For the selected tables that are new, have changed or are to be copied again.
    plans: Vec<Plan>,
    strays: StrayExclusions,
    /// Everything that the survey saw was committed before this.
    now: Lsn,
}

impl Session<'_> {
    pub(super) async fn review(&mut self) -> Result<(), Fault> {
        self.flush().await?;
        let Survey { selection, plans, strays, now } = in_time(&self.database, self.survey()).await?;
        let mut known: HashMap<TableName, usize> = self
            .tables
            .iter()
            .zip(0..)
            .map(|(table, index)| (table.plan.table.target.clone(), index))
            .collect();
        for plan in plans {
            match known.get(&plan.table.target) {
                Some(&index) => self.update(index, Arc::new(plan), None, now).await?,
                None => self.admit(plan, now).await?,
            }
        }
        (self.uncopied_start, self.state_lost) = (None, false);

        let selected: HashSet<&TableName> = selection.tables.iter().map(|table| &table.target).collect();
        known.retain(|target, _| !selected.contains(target));
        for index in known.into_values() {
            self.retire(index, now).await?;
        }
        if !self.reviewed {
            for listed in
                self.journal.listed().to_vec().into_iter().filter(|listed| !selected.contains(&listed.target))
            {
                self.recall(listed, now).await?;
            }
        }
        self.gone.retain(|listed| !selected.contains(&listed.target));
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

    async fn survey(&self) -> Result<Survey, Fault> {
        let (pipeline, database) = (&self.worker.pipeline, &self.database);
        let selection = database.select_tables().await?;
        let was_followed = |name: &TableName| {
            self.journal.listed().iter().any(|listed| listed.source == *name)
                || self.tables.iter().any(|table| table.plan.shape.name == *name)
        };
        let never_seen =
            selection.missing.iter().filter(|(name, _)| !was_followed(name)).map(|(_, fault)| fault);
        if let Some(fault) = selection.faults.iter().chain(never_seen).next() {
            database.withdraw_harmed_tables().await?;
            return Err(fault.clone());
        }
        if self.stream.is_some() {
            database.sync_publication(&selection).await?;
        }
        let (mut plans, strays) = self.changed_plans(&selection).await?;
        let lacking: Vec<_> =
            plans.iter().filter_map(|plan| Some((plan, lacks_full_identity(pipeline, plan)?))).collect();
        if !lacking.is_empty() {
            for (plan, why) in lacking {
                database.require_full_identity(&plan.shape.name, why).await?;
            }
            (plans, _) = self.changed_plans(&selection).await?;
        }
        let now = wal_position(&database.endpoint, &database.client).await?;
        Ok(Survey { selection, plans, strays, now })
    }

    async fn changed_plans(&self, selection: &Selection) -> Result<(Vec<Plan>, StrayExclusions), Fault> {
        let (pipeline, database) = (&self.worker.pipeline, &self.database);
        let oids: Vec<u32> = selection.tables.iter().map(|table| table.oid).collect();
        let publication = self.stream.is_some().then(|| pipeline.publication_name());
        let mut shapes =
            describe(&database.endpoint, &database.client, publication.as_deref(), &oids).await?;
        let known: HashMap<&TableName, &Table> =
            self.tables.iter().map(|table| (&table.plan.table.target, table)).collect();
        let strays = StrayExclusions::find(pipeline, selection, &shapes);
        let mut plans = Vec::new();
        for selected in &selection.tables {
            // DDL came between the two readings, so neither says what became of the table.
            let Some(shape) = shapes.remove(&selected.oid).filter(|shape| shape.name == selected.name) else {
                let message =
                    format!("{} was dropped or renamed while the catalog was being read", selected.name);
                return Err(Fault::retry(Reason::SchemaChanged, message, "none: the catalog is read again"));
            };
            let is_settled = |table: &&Table| {
                table.plan.shape == shape && !table.record.retired && !self.resync_is_due(table)
            };
            if !known.get(&selected.target).is_some_and(is_settled) {
                let entry = &pipeline.spec.tables[selected.entry];
                let plan = Plan::within(pipeline, entry, shape, selected.target.clone())?;
                plans.push(Plan { stray_exclusions: strays.of(selected.entry), ..plan });
            }
        }
        Ok((plans, strays))
    }

    fn resync_is_due(&self, table: &Table) -> bool {
        !self.journal.resyncs_of(&table.plan.shape.name).is_subset(&table.record.resyncs)
    }

    /// Takes on a table that this session has not seen.
    async fn admit(&mut self, plan: Plan, now: Lsn) -> Result<(), Fault> {
        let pipeline = &self.worker.pipeline;
        let existing = self.destination.open(&plan.table.target).await?;
        check_target(pipeline, &plan, &existing)?;
        let counters = self.worker.status.counters(plan.shape.name.to_string());
        let index = self.tables.len();
        if let Existing::Ours { checkpoint, tampered } = &existing {
            let mut table = Table::new(plan, Record::read(checkpoint)?, counters);
            let mut doubt = None;
            if !self.can_resume(&table.plan.table.target, checkpoint) {
                doubt = Some("the slot no longer has the changes that it lacks");
            } else {
                (table.skip_below, table.committed) = (checkpoint.position, Some(checkpoint.position));
                if *tampered && table.record.merge(&table.plan) == Merge::Replace {
                    doubt = Some("another writer has changed its rows");
                } else if *tampered {
                    tracing::warn!(table = %table.plan.table.target, "another writer has changed its rows, and they stay so");
                }
            }
            let plan = table.plan.clone();
            self.tables.push(table);
            return self
                .update(index, plan, doubt.filter(|_| self.stream.is_some()).map(String::from), now)
                .await;
        }

        let mut record = Record::new(&plan);
        record.adopted =
            existing == Existing::Foreign && pipeline.spec.if_target_exists == IfTargetExists::Adopt;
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
    fn can_resume(&self, target: &TableName, checkpoint: &tailrace_change::Checkpoint) -> bool {
        let vouched_for = self.journal_holds && self.journal.vouches_for(target, checkpoint.position);
        // After the first review, the stream has gone past changes that no table was there to take.
        self.stream.is_some()
            && !self.reviewed
            && self.history.includes(&checkpoint.source, checkpoint.position)
            && (checkpoint.position >= self.cut || vouched_for)
    }

    async fn update(
        &mut self,
        index: usize,
        plan: Arc<Plan>,
        doubt: Option<String>,
        now: Lsn,
    ) -> Result<(), Fault> {
        let table = &self.tables[index];
        let record = &table.record;
        let reshaped = record.is_reshaped_by(&plan);
        let requested = self.resync_is_due(table);
        if !reshaped {
            record.check_exclusions(&plan)?;
        }
        if self.worker.pipeline.spec.on_schema_change == OnSchemaChange::Stall
            && !requested
            && let Some(change) = record.schema_change(&plan.shape)
        {
            let name = &plan.shape.name;
            return Err(Fault::stall(
                Reason::SchemaChanged,
                format!("the schema of {name} changed: {change}"),
                format!(
                    "set spec.onSchemaChange: Follow, or accept it with `tailrace resync -f FILE {name}`"
                ),
            ));
        }
        let has_gap = doubt.is_some() || record.has_gap_before(&plan);
        let mut why = reshaped.then(|| "its entry in spec.tables was edited".into());
        why = why
            .or(requested.then(|| "a resync was requested".into()))
            .or_else(|| record.why_copy(&plan))
            .or(doubt);
        if why.is_none() && self.gained_rows(&record.shape, &plan.shape).await? {
            why = Some("a partition with rows was attached".into());
        }
        if self.sends_messages() {
            self.reconsider(index, &plan, why, requested || has_gap, now);
            if has_gap {
                // This empties what is remembered, which the missed changes may have made untrue.
                self.destination.begin_copy(&plan.table).await?;
            }
        } else if why.is_some() || table.recopy().is_some() || (self.stream.is_none() && !self.reviewed) {
            // A copy may have read either side of the change, and a pipeline that only copies has nothing else to do.
            let why = why.or_else(|| table.recopy().map(|_| "it was altered during its copy".into()));
            let replace = reshaped || (record.merge(&plan) == Merge::Replace);
            self.copy_again(index, why, replace).await?;
        }

        let table = &mut self.tables[index];
        let before = table.record.clone();
        table.set_plan(plan, now);
        if table.recopy().is_none() || table.gap_from().is_some() {
            let redefined = self.destination.define(&table.record.table(&table.plan)).await?;
            table.dirty |= redefined || table.record != before;
        }
        Ok(())
    }

    async fn gained_rows(&self, old: &Shape, new: &Shape) -> Result<bool, Fault> {
        let leaves: Vec<u32> = new_leaves(old, new).map(|leaf| leaf.oid).collect();
        let database = &self.database;
        Ok(!leaves.is_empty()
            && in_time(database, any_has_rows(&database.endpoint, &database.client, &leaves)).await?)
    }

    async fn retire(&mut self, index: usize, now: Lsn) -> Result<(), Fault> {
        let table = &mut self.tables[index];
        if matches!(table.state, State::Retired { .. }) {
            return Ok(());
        }
        tracing::warn!(table = %table.plan.shape.name, "it is no longer followed; {} keeps its rows", table.plan.table.target);
        let draining = matches!(table.state, State::Streaming);
        (table.state, table.record.retired) = (State::Retired { gone_by: now, draining }, true);
        table.route = crate::table::Route::Unbound;
        table.dirty = draining;
        if !draining {
            table.committed = None;
            self.destination.open(&table.plan.table.target).await?;
        }
        Ok(())
    }

    /// A table that an earlier session followed, and that is not selected now. Its last changes may be to come.
    async fn recall(&mut self, listed: ListedTable, now: Lsn) -> Result<(), Fault> {
        let entries = &self.worker.pipeline.spec.tables;
        let entry = entries.iter().find(|entry| selects(entry, &listed.source));
        let Some(entry) = entry.filter(|entry| entry.target_of(&listed.source) == listed.target) else {
            return Ok(());
        };
        if listed.gone_by.is_none_or(|gone_by| gone_by > self.cut)
            && let Existing::Ours { checkpoint, tampered: false } =
                self.destination.open(&listed.target).await?
            && self.can_resume(&listed.target, &checkpoint)
            && let record = Record::read(&checkpoint)?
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

    fn index_tables(&mut self) {
        self.by_oid.clear();
        for (index, table) in self.tables.iter().enumerate() {
            let predecessors = table.record.predecessors.iter().map(|(oid, _)| *oid);
            for oid in predecessors.chain([table.plan.shape.oid]).collect::<HashSet<_>>() {
                self.by_oid.entry(oid).or_default().push(index);
            }
        }
    }
}

fn selects(entry: &TableEntry, table: &TableName) -> bool {
    let whole_name = format!("{}.{}", table.schema, table.name);
    let matches = |pattern: &Option<String>| {
        pattern
            .as_deref()
            .is_some_and(|pattern| table_regex(pattern).is_ok_and(|regex| regex.is_match(&whole_name)))
    };
    entry.table_name().as_ref() == Some(table) || (matches(&entry.pattern) && !matches(&entry.exclude))
}
