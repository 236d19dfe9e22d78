//! Reads the catalog for a review, and brings the publication in line with it.

use std::collections::HashMap;

use tailrace_capture::{describe, wal_position};
use tailrace_change::{Fault, Lsn, Reason, TableName};
use tailrace_postgres::Selection;

use super::Session;
use crate::exclusions::StrayExclusions;
use crate::plan::Plan;
use crate::table::Table;

pub struct Survey {
    pub selection: Selection,
    /// For the selected tables that are new, have changed or are to be copied again.
    pub plans: Vec<Plan>,
    pub strays: StrayExclusions,
    /// Everything that the survey saw was committed before this.
    pub now: Lsn,
}

impl Session<'_> {
    pub(super) async fn survey(&mut self) -> Result<Survey, Fault> {
        let (pipeline, database) = (&self.worker.pipeline, self.database.clone());
        database.keep(self.kept_targets());
        let mut selection = database.select_tables().await?;
        let was_followed = |name: &TableName| {
            self.journal.listed_by_any_shard().any(|listed| listed.source == *name)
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
            self.share(&mut selection).await?;
        }
        let (mut plans, strays) = self.changed_plans(&selection).await?;
        let lacking: Vec<_> =
            plans.iter().filter_map(|plan| Some((plan, plan.lacks_full_identity(pipeline)?))).collect();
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
        let oids = StrayExclusions::tables_to_describe(pipeline, selection);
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
        // PostgreSQL does not let a table be unlogged that a publication lists.
        let unlisted = plans.iter().filter(|plan| plan.shape.unlisted.is_some()).map(|plan| plan.shape.oid);
        let doubtful = database.perhaps_unlogged(&Vec::from_iter(unlisted)).await?;
        plans.iter_mut().for_each(|plan| plan.perhaps_unlogged = doubtful.contains(&plan.shape.oid));
        Ok((plans, strays))
    }
}
