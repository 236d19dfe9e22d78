//! Tables that have failed, or were followed and have stopped, while the others flow.

use tailrace_crds::{CdcPipelineStatus, Fault, TableReport, TableState};

use super::{
    conditions::ConditionState,
    notice::Notice,
    tables::{failures, fault_of},
};
use crate::problem::Problem;

const STOPPED: &str = "TableStopped";
/// The reason of `SourceValid` when all that preflight found is single tables' faults.
pub const UNFIT: &str = "TableUnfit";

/// From the status and not the report, so that it stands while a worker is being replaced.
pub fn condition(status: &CdcPipelineStatus) -> Option<ConditionState> {
    let mut findings: Vec<String> =
        status.tables.iter().filter(|table| table.degraded).map(finding).collect();
    let all = status.table_counts.as_ref().map_or(0, |counts| counts.degraded as usize);
    if all > findings.len() {
        findings.push(format!("{} more have stopped", all - findings.len()));
    }
    findings.dedup();
    let reason = failures(status).next().map_or(STOPPED, |(_, fault)| fault.reason.as_str());
    (!findings.is_empty()).then(|| ConditionState::new(true, reason, findings.join("\n\n")))
}

/// Whether the tables' own Events say what a condition with this reason does.
pub fn has_own_notice(status: &CdcPipelineStatus, reason: &str) -> bool {
    [STOPPED, UNFIT].contains(&reason) || failures(status).any(|(_, fault)| fault.reason.as_str() == reason)
}

/// At most one for each table that either status lists.
pub fn notices(old: &CdcPipelineStatus, new: &CdcPipelineStatus) -> Vec<Notice> {
    let changed = new.tables.iter().filter_map(|table| notice(find(old, &table.name), table));
    // A table that is well again is the first to be left out of a long list.
    let counts = new.table_counts.clone().unwrap_or_default();
    let hides_the_well =
        counts.total as usize > new.tables.len() && counts.failed as usize == failures(new).count();
    let unlisted = failures(old).filter(|(table, _)| hides_the_well && find(new, &table.name).is_none());
    changed.chain(unlisted.map(|(table, fault)| resumed(table, fault))).collect()
}

fn find<'a>(status: &'a CdcPipelineStatus, name: &str) -> Option<&'a TableReport> {
    status.tables.iter().find(|table| table.name == name)
}

fn notice(before: Option<&TableReport>, table: &TableReport) -> Option<Notice> {
    let old_fault = before.and_then(fault_of);
    if let Some(fault) = fault_of(table) {
        // By its reason, since a message may change with each try.
        let is_news = old_fault.is_none_or(|old| old.reason != fault.reason);
        let note = format!("{} has failed. {}", table.name, Problem::from(fault));
        return is_news.then(|| Notice::warning(fault.reason.as_str(), &note));
    }
    if table.degraded {
        let is_news = old_fault.is_some() || before.is_none_or(|before| !before.degraded);
        return is_news.then(|| Notice::warning(STOPPED, &finding(table)));
    }
    match table.state {
        TableState::Dropped => (before?.state != TableState::Dropped).then(|| {
            let note =
                format!("{} is gone from the source; {} keeps its last rows", table.name, table.target);
            Notice::normal("TableDropped", &note)
        }),
        TableState::Skipped | TableState::Suspended => None,
        _ => Some(resumed(table, old_fault?)),
    }
}

fn resumed(table: &TableReport, fault: &Fault) -> Notice {
    Notice::normal("TableResumed", &format!("{} has resumed after {}", table.name, fault.reason))
}

/// In the form of every other finding in a condition.
fn finding(table: &TableReport) -> String {
    let Some(mut problem) = fault_of(table).map(Problem::from) else {
        let why = table.message.as_deref().unwrap_or_default().replacen("; fix: ", "\nfix: ", 1);
        return format!("{STOPPED}: {} no longer flows. {why}", table.name);
    };
    if !problem.message.contains(&table.name) {
        problem.message = format!("{}: {}", table.name, problem.message);
    }
    problem.to_string()
}
