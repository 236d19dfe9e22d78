//! Puts what the session knows into the worker's status.

use tailrace_change::{Fault, Reason};
use tailrace_crds::{TableReport, TableState, WorkerPhase};

use super::Session;

impl Session<'_> {
    pub(super) fn report(&self) {
        let streams = self.stream.is_some();
        let mut tables: Vec<TableReport> = self.tables.iter().map(|table| table.report(streams)).collect();
        let unfollowed = |name: String, target: String, state| TableReport {
            name,
            target,
            state,
            ..TableReport::default()
        };
        tables.extend(
            self.gone
                .iter()
                .map(|t| unfollowed(t.source.to_string(), t.target.to_string(), TableState::Dropped)),
        );
        let mut warnings = [&self.preflight_warnings[..], &self.exclusion_warnings[..]].concat();
        for (name, fault) in &self.skipped {
            let name = name.to_string();
            tables.retain(|table| table.name != name);
            let message = Some(format!("{fault}; fix: {}", fault.fix));
            tables.push(TableReport { message, ..unfollowed(name, String::new(), TableState::Skipped) });
            warnings.push(fault.clone());
        }
        for table in tables.iter_mut().filter(|table| table.state == TableState::Dropped) {
            let message =
                format!("{} is gone from the source; {} keeps its last rows", table.name, table.target);
            let fix = "none; create the table again to follow it, or take it out of spec.tables";
            warnings.push(Fault::stall(Reason::TableNotFound, &message, fix));
            table.message = Some(message);
        }
        warnings.extend(self.tables.iter().filter_map(|table| table.plan.generated_columns_warning()));
        let request = self.worker.pipeline.resync_request();
        for name in request.iter().flat_map(|request| &request.tables) {
            if self.tables.iter().all(|table| table.plan.shape.name != *name)
                && !self.moves.elsewhere.contains(name)
            {
                let message = format!("the resync request names {name}, which the pipeline does not follow");
                warnings.push(Fault::stall(
                    Reason::TableNotFound,
                    message,
                    "use the table's name in the source",
                ));
            }
        }
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        let pipeline = &self.worker.pipeline;
        if pipeline.spec.worker.shards > 1 || pipeline.is_surplus_shard() {
            tables.iter_mut().for_each(|table| table.shard = Some(pipeline.shard()));
        }

        let copying = self.is_copying();
        let mut shared = self.worker.status.lock();
        if !copying {
            shared.behind_since = None;
        }
        let report = &mut shared.report;
        (report.tables, report.warnings, report.resharding) = (tables, warnings, self.moves.summary());
        report.phase = match (copying, streams) {
            (true, _) => WorkerPhase::Copying,
            (false, true) => WorkerPhase::Streaming,
            (false, false) => WorkerPhase::Completed,
        };
        if !copying && !self.moves.hide_a_table() {
            report.synced_lsn = streams.then_some(self.cut);
            report.handled_resync = request.map(|request| request.token);
        }
        // A bad value shows only when it is read again, so its fault stands until the pipeline is past it.
        let past_it = !copying && self.cut >= self.history.end();
        report.fault.take_if(|fault| past_it || fault.reason != Reason::UnrepresentableValue);
    }
}
