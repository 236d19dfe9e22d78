//! What a table that is already in the destination allows.

use tailrace_change::{Existing, Fault, Reason};
use tailrace_crds::{CdcPipeline, IfTargetExists};

use crate::plan::Plan;
use crate::record::Record;

/// Whether the plan may write to its target.
pub fn check_target(pipeline: &CdcPipeline, plan: &Plan, existing: &Existing) -> Result<(), Fault> {
    check_owner(pipeline, plan, existing)?;
    match existing {
        Existing::Ours { checkpoint, .. } => check_columns(plan, &Record::read(checkpoint)?),
        _ => plan.check_listed_columns(&[]),
    }
}

pub fn check_columns(plan: &Plan, record: &Record) -> Result<(), Fault> {
    if record.is_reshaped_by(plan) {
        plan.check_listed_columns(&record.column_names())?;
    }
    record.check_exclusions(plan)
}

pub fn check_owner(pipeline: &CdcPipeline, plan: &Plan, existing: &Existing) -> Result<(), Fault> {
    let target = &plan.table.target;
    match existing {
        Existing::OtherPipeline(owner) => Err(Fault::stall(
            Reason::TargetExists,
            format!("the target {target} belongs to the pipeline {owner}"),
            format!("give {} another target, or remove {target} from the lake", plan.schema.name),
        )),
        Existing::Foreign if pipeline.spec.if_target_exists == IfTargetExists::Fail => Err(Fault::stall(
            Reason::TargetExists,
            format!("the target {target} exists, and this pipeline did not make it"),
            "choose another target, or set spec.ifTargetExists to Replace or Adopt",
        )),
        _ => Ok(()),
    }
}
