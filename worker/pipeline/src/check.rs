//! Everything that stands in a pipeline's way, found without changing anything.

use tailrace_capture::{ReplicationConnection, describe};
use tailrace_change::{Column, Destination, Existing, Fault, TableDef};
use tailrace_crds::CdcPipeline;
use tailrace_postgres::{Database, Preflight, Selection};

use crate::continuity::{History, check_start_position, may_start_afresh};
use crate::exclusions::{StrayExclusions, check_renamed};
use crate::history::Succession;
use crate::journal::Journal;
use crate::plan::Plan;
use crate::proof::{Replay, prove};
use crate::record::Record;
use crate::target::check_target;

#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    pub tables: Vec<TableDef>,
}

impl Findings {
    /// Takes in another shard's, each once.
    pub fn add(&mut self, other: Self) {
        for (known, mut new) in [(&mut self.faults, other.faults), (&mut self.warnings, other.warnings)] {
            new.retain(|fault| !known.contains(fault));
            known.append(&mut new);
        }
        self.tables.extend(other.tables);
        self.tables.sort_by(|a, b| a.source.cmp(&b.source));
    }

    fn note<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.faults.extend((!self.faults.contains(&fault)).then_some(fault))).ok()
    }
}

/// Either side may have failed to open. What can be learnt without it is still reported.
pub async fn check(
    pipeline: &CdcPipeline,
    database: Result<Database, Fault>,
    destination: Result<Box<dyn Destination>, Fault>,
) -> Findings {
    let mut findings = Findings::default();
    let (database, mut destination) = (findings.note(database), findings.note(destination));
    let journal = match &destination {
        Some(destination) => findings.note(Journal::read(destination.notes(), pipeline).await),
        None => None,
    };
    let Some(database) = database else {
        if let Some(mut destination) = destination.filter(|_| journal.is_some()) {
            findings.faults.extend(destination.check(&[]).await);
        }
        return findings;
    };
    let Some(preflight) = findings.note(database.preflight().await) else { return findings };
    let source_is_sound = preflight.faults.is_empty();
    let opened = destination.as_deref_mut().filter(|_| journal.is_some());
    examine(pipeline, &database, preflight, opened, journal.as_ref(), &mut findings).await;
    if let Some((journal, mut destination)) =
        journal.zip(destination).filter(|_| source_is_sound && pipeline.streams())
    {
        let outcome = check_slot(pipeline, &database, &mut *destination, &journal).await;
        findings.note(outcome);
        // Shards above the count still need their slots, until they have handed over their tables.
        for (shard, _) in journal.peers.range(pipeline.spec.worker.shards..).filter(|(_, peer)| !peer.retired)
        {
            findings.note(
                check_surplus_slot(&pipeline.for_shard(*shard), &database, &mut *destination, &journal).await,
            );
        }
    }
    findings
}

async fn check_surplus_slot(
    pipeline: &CdcPipeline,
    database: &Database,
    destination: &mut dyn Destination,
    other: &Journal,
) -> Result<(), Fault> {
    let (database, journal) = (database.of_shard(pipeline.shard()).await?, other.of_shard(pipeline).await?);
    check_slot(pipeline, &database, destination, &journal).await
}

async fn check_slot(
    pipeline: &CdcPipeline,
    database: &Database,
    destination: &mut dyn Destination,
    journal: &Journal,
) -> Result<(), Fault> {
    let slot = database.slot().await?;
    let Some(progress) = &journal.progress else {
        let end = tailrace_capture::wal_position(&database.endpoint, &database.client).await?;
        return slot.map_or(Ok(()), |slot| check_start_position(pipeline, slot.confirmed, end));
    };
    // A running worker records its progress before the slot moves, so the later reading is the one to trust.
    let progress = journal.reread_progress().await?.unwrap_or_else(|| progress.clone());
    let mut replication = ReplicationConnection::connect(&database.endpoint).await?;
    let history = History::read(&mut replication, database).await?;
    replication.close().await;
    let mut fault = history.break_since(pipeline, &progress, slot.as_ref());
    // A worker that is streaming has had the proof.
    if fault.is_none() && slot.is_some_and(|slot| slot.active_pid.is_none()) {
        fault = prove(pipeline, database, destination, &progress, Replay::Copy).await?.err();
    }
    fault.filter(|fault| !may_start_afresh(pipeline, journal, fault)).map_or(Ok(()), Err)
}

/// Adds what is wrong with the tables and their targets to what preflight found.
pub async fn examine(
    pipeline: &CdcPipeline,
    database: &Database,
    preflight: Preflight,
    destination: Option<&mut (dyn Destination + 'static)>,
    journal: Option<&Journal>,
    findings: &mut Findings,
) {
    let Preflight { faults, warnings, selection, .. } = preflight;
    findings.faults.extend(faults);
    findings.warnings.extend(warnings);
    findings.warnings.extend(selection.skipped.iter().map(|(name, fault)| Fault {
        message: format!("{name} is skipped: {}", fault.message),
        ..fault.clone()
    }));
    for (name, fault) in &selection.missing {
        let was_followed =
            journal.is_some_and(|journal| journal.listed_by_any_shard().any(|table| table.source == *name));
        if was_followed { &mut findings.warnings } else { &mut findings.faults }.push(fault.clone());
    }
    let plans = plans(pipeline, database, &selection, findings).await;
    findings.tables = plans.iter().map(|plan| plan.table.clone()).collect();
    let Some(destination) = destination else {
        findings.faults.extend(plans.iter().filter_map(|plan| plan.check_listed_columns(&[]).err()));
        return;
    };
    findings.faults.extend(destination.check(&findings.tables).await);
    for plan in &plans {
        let existing = destination.open(&plan.table.target).await;
        let stored = destination.stored_columns(&plan.table.target);
        destination.close(&plan.table.target);
        let Some(existing) = findings.note(existing) else { continue };
        findings.note(check_target(pipeline, plan, &existing));
        if let Some(journal) = journal {
            findings.note(check_renamed(plan, &Vec::from_iter(journal.listed_by_any_shard().cloned())));
            findings.note(check_succession(pipeline, plan, &existing, &stored, journal));
        }
    }
}

fn check_succession(
    pipeline: &CdcPipeline,
    plan: &Plan,
    existing: &Existing,
    stored: &[Column],
    journal: &Journal,
) -> Result<(), Fault> {
    let Existing::Ours { checkpoint, .. } = existing else { return Ok(()) };
    let record = Record::read(checkpoint)?;
    let requested = journal.resync_is_due(&plan.shape.name, &record.resyncs);
    record.verdict(plan, pipeline.spec.on_schema_change, requested, None)?;
    let discards = journal.discard_is_due(&plan.shape.name, &record.resyncs);
    Succession::of(&record, stored, plan, discards).map(drop).map_err(|risk| risk.fault(plan))
}

async fn plans(
    pipeline: &CdcPipeline,
    database: &Database,
    selection: &Selection,
    findings: &mut Findings,
) -> Vec<Plan> {
    let oids = StrayExclusions::tables_to_describe(pipeline, selection);
    // Before a managed publication exists, it is taken to send every column that it can.
    let publication = pipeline.streams().then(|| pipeline.publication_name());
    let shapes = describe(&database.endpoint, &database.client, publication.as_deref(), &oids).await;
    let mut shapes = findings.note(shapes).unwrap_or_default();
    let strays = StrayExclusions::find(pipeline, selection, &shapes);
    findings.warnings.extend(strays.warnings());
    let mut plans = Vec::new();
    for table in &selection.tables {
        let Some(shape) = shapes.remove(&table.oid) else { continue };
        let Some(mut plan) = findings.note(Plan::within(
            pipeline,
            &pipeline.spec.tables[table.entry],
            shape,
            table.target.clone(),
        )) else {
            continue;
        };
        plan.stray_exclusions = strays.of(table.entry);
        if let Some(why) =
            plan.lacks_full_identity(pipeline).filter(|_| !pipeline.spec.source.manage_replica_identity)
        {
            findings.note(database.require_full_identity(&table.name, why).await);
        }
        findings.warnings.extend(plan.generated_columns_warning());
        plans.push(plan);
    }
    plans
}
