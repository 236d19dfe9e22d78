//! Everything that stands in a pipeline's way, found without changing anything.

use tailrace_capture::{ReplicationConnection, describe};
use tailrace_change::{Destination, Existing, Fault, Reason, TableDef};
use tailrace_crds::{CdcPipeline, IfTargetExists, Lsn, OnLost, StartMode};
use tailrace_postgres::{Database, Preflight, Selection};

use crate::continuity::History;
use crate::exclusions::StrayExclusions;
use crate::journal::Journal;
use crate::plan::Plan;
use crate::record::Record;

#[derive(Debug, Default)]
pub struct Findings {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    pub tables: Vec<TableDef>,
}

impl Findings {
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
    let destination = destination.as_deref_mut().filter(|_| journal.is_some());
    examine(pipeline, &database, preflight, destination, journal.as_ref(), &mut findings).await;
    if let Some(journal) = journal.filter(|_| source_is_sound && streams(pipeline)) {
        let outcome = check_slot(pipeline, &database, &journal).await;
        findings.note(outcome);
    }
    findings
}

pub fn streams(pipeline: &CdcPipeline) -> bool {
    pipeline.spec.source.start.mode != StartMode::SnapshotOnly
}

pub fn may_start_afresh(pipeline: &CdcPipeline, journal: &Journal, fault: &Fault) -> bool {
    journal.wants_fresh_start()
        || (fault.reason == Reason::SlotLost && pipeline.spec.source.slot.on_lost == OnLost::Resync)
}

/// With mode `Lsn`, the slot must still have the position to start from.
pub fn check_start_position(pipeline: &CdcPipeline, confirmed: Lsn, end: Lsn) -> Result<(), Fault> {
    let fault = |reason, message| {
        Err(Fault::stall(
            reason,
            message,
            format!("set spec.source.start.lsn between {confirmed} and {end}, or use mode Initial"),
        ))
    };
    match pipeline.spec.source.start.lsn {
        Some(lsn) if lsn < confirmed => fault(
            Reason::SlotLost,
            format!("the slot {} is at {confirmed}, already past {lsn}", pipeline.slot_name()),
        ),
        Some(lsn) if lsn > end => fault(Reason::InvalidSpec, format!("the source has not yet reached {lsn}")),
        _ => Ok(()),
    }
}

async fn check_slot(pipeline: &CdcPipeline, database: &Database, journal: &Journal) -> Result<(), Fault> {
    let slot = database.slot().await?;
    let Some(progress) = &journal.progress else {
        let end = tailrace_capture::wal_position(&database.endpoint, &database.client).await?;
        return slot.map_or(Ok(()), |slot| check_start_position(pipeline, slot.confirmed, end));
    };
    // A running worker records its progress before the slot moves, so the later reading is the one to trust.
    let progress = journal.reread_progress().await?.unwrap_or_else(|| progress.clone());
    let mut replication = ReplicationConnection::connect(&database.endpoint).await?;
    let history = History::read(&mut replication, database, Some(&progress)).await?;
    replication.close().await;
    let fault = history.break_since(pipeline, &progress, slot.as_ref());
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
            journal.is_some_and(|journal| journal.listed().iter().any(|table| table.source == *name));
        if was_followed { &mut findings.warnings } else { &mut findings.faults }.push(fault.clone());
    }
    let plans = plans(pipeline, database, &selection, findings).await;
    findings.tables = plans.iter().map(|plan| plan.table.clone()).collect();
    let Some(destination) = destination else {
        findings.faults.extend(plans.iter().filter_map(|plan| plan.check_listed_columns().err()));
        return;
    };
    findings.faults.extend(destination.check(&findings.tables).await);
    for plan in &plans {
        let existing = destination.open(&plan.table.target).await;
        destination.close(&plan.table.target);
        findings.note(existing.and_then(|existing| check_target(pipeline, plan, &existing)));
    }
}

async fn plans(
    pipeline: &CdcPipeline,
    database: &Database,
    selection: &Selection,
    findings: &mut Findings,
) -> Vec<Plan> {
    let oids: Vec<u32> = selection.tables.iter().map(|table| table.oid).collect();
    // Before a managed publication exists, it is taken to send every column that it can.
    let publication = streams(pipeline).then(|| pipeline.publication_name());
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
            lacks_full_identity(pipeline, &plan).filter(|_| !pipeline.spec.source.manage_replica_identity)
        {
            findings.note(database.require_full_identity(&table.name, why).await);
        }
        findings.warnings.extend(generated_columns_warning(&plan));
        plans.push(plan);
    }
    plans
}

pub fn lacks_full_identity<'a>(pipeline: &CdcPipeline, plan: &'a Plan) -> Option<&'a str> {
    plan.needs_full_identity.as_deref().filter(|_| streams(pipeline) && !plan.shape.full_identity)
}

pub fn generated_columns_warning(plan: &Plan) -> Option<Fault> {
    let left_out =
        plan.shape.unpublished_generated.iter().filter(|name| !plan.entry.exclude_columns.contains(name));
    let left_out: Vec<&str> = left_out.map(String::as_str).collect();
    (!left_out.is_empty()).then(|| {
        Fault::stall(
            Reason::ColumnNotFound,
            format!(
                "PostgreSQL does not stream the generated columns {} of {}, so they are left out",
                left_out.join(", "),
                plan.shape.name
            ),
            "compute them in a transform, or list them in excludeColumns; PostgreSQL 18 streams stored ones",
        )
    })
}

/// Whether the plan may write to its target.
pub fn check_target(pipeline: &CdcPipeline, plan: &Plan, existing: &Existing) -> Result<(), Fault> {
    let target = &plan.table.target;
    match existing {
        Existing::OtherPipeline(owner) => Err(Fault::stall(
            Reason::TargetExists,
            format!("the target {target} belongs to the pipeline {owner}"),
            format!("give {} another target, or remove {target} from the lake", plan.shape.name),
        )),
        Existing::Foreign if pipeline.spec.if_target_exists == IfTargetExists::Fail => Err(Fault::stall(
            Reason::TargetExists,
            format!("the target {target} exists, and this pipeline did not make it"),
            "choose another target, or set spec.ifTargetExists to Replace or Adopt",
        )),
        Existing::Ours { checkpoint, .. } => match Record::read(checkpoint)? {
            record if record.is_reshaped_by(plan) => plan.check_listed_columns(),
            record => record.check_exclusions(plan),
        },
        Existing::Foreign | Existing::Nothing => plan.check_listed_columns(),
    }
}
