//! Tables that were followed and have stopped, while the others flow.

use tailrace_crds::{CdcPipelineStatus, TableReport, TableState};

use super::{conditions::Verdict, events::Notice};

pub const REASON: &str = "TableStopped";

/// From the status and not the report, so that it stands while a worker is being replaced.
pub fn verdict(status: &CdcPipelineStatus) -> Option<Verdict> {
    let mut findings: Vec<String> =
        status.tables.iter().filter(|table| table.degraded).map(finding).collect();
    let all = status.table_counts.as_ref().map_or(0, |counts| counts.degraded as usize);
    if all > findings.len() {
        findings.push(format!("{} more have stopped", all - findings.len()));
    }
    (!findings.is_empty()).then(|| Verdict::new(true, REASON, findings.join("\n\n")))
}

/// A warning for each table that has just stopped, and a word on each that a pattern has lost.
pub fn notices<'a>(
    old: &'a CdcPipelineStatus,
    new: &'a CdcPipelineStatus,
) -> impl Iterator<Item = Notice> + 'a {
    new.tables.iter().filter_map(|table| {
        let before = old.tables.iter().find(|before| before.name == table.name);
        if table.degraded {
            return before
                .is_none_or(|before| !before.degraded)
                .then(|| Notice::warning(REASON, &finding(table)));
        }
        let was_dropped = table.state == TableState::Dropped && before?.state != TableState::Dropped;
        let note = || format!("{} is gone from the source; {} keeps its last rows", table.name, table.target);
        was_dropped.then(|| Notice::normal("TableDropped", &note()))
    })
}

/// In the form of every other finding in a condition.
fn finding(table: &TableReport) -> String {
    let why = table.message.as_deref().unwrap_or_default().replacen("; fix: ", "\nfix: ", 1);
    format!("{REASON}: {} no longer flows. {why}", table.name)
}
