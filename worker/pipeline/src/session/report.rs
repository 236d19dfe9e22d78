//! Puts what the session knows into the worker's status.

use tailrace_change::{Fault, Reason, TableName};
use tailrace_crds::{Class, ResyncState, ResyncStatus, TableReport, TableState, WorkerPhase};

use super::Session;
use crate::stall;
use crate::table::State;

impl Session<'_> {
    pub(super) fn report(&self) {
        let mut warnings = [&self.preflight_warnings[..], &self.exclusion_warnings[..]].concat();
        let tables = self.table_reports(&mut warnings);
        warnings.extend(self.tables.iter().filter_map(|table| table.plan.generated_columns_warning()));
        let (copying, streams) = (self.is_copying(), self.stream.is_some());
        let is_whole = !copying && !self.moves.hide_a_table();
        let mut resyncs = self.resync_reports(is_whole, &mut warnings);

        let mut shared = self.worker.status.lock();
        if !copying {
            shared.behind_since = None;
        }
        let noted = shared.stall_note.reason;
        let report = &mut shared.report;
        report.phase = match (copying, streams) {
            (true, _) => WorkerPhase::Copying,
            (false, true) if tables.iter().any(|table| table.degraded) => WorkerPhase::Degraded,
            (false, true) => WorkerPhase::Streaming,
            (false, false) => WorkerPhase::Completed,
        };
        report.tables = tables;
        report.warnings = warnings;
        report.resharding = self.moves.summary();
        if is_whole {
            report.synced_lsn = streams.then_some(self.cut);
        }
        // Later copies, for other causes, do not reopen a request.
        for resync in &mut resyncs {
            let handled = ResyncStatus::new(&resync.token, ResyncState::Handled);
            if report.resyncs.contains(&handled) {
                *resync = handled;
            }
        }
        report.set_resyncs(resyncs);
        // A fault in the data shows only when it is read again, so it stands until the pipeline is past it.
        report.fault.take_if(|fault| match fault.reason {
            Reason::UnrepresentableValue => self.is_past_old_stalls(),
            reason => Some(reason) != noted || self.cut >= self.history.end(),
        });
    }

    /// Takes back the note of an earlier stall, once the pipeline is past it.
    pub(super) async fn clear_stall(&mut self) -> Result<(), Fault> {
        if !self.is_past_old_stalls() {
            return Ok(());
        }
        stall::clear(self.worker, &*self.destination.notes()).await
    }

    fn is_past_old_stalls(&self) -> bool {
        self.is_done() || (!self.is_copying() && self.cut >= self.history.end())
    }

    fn table_reports(&self, warnings: &mut Vec<Fault>) -> Vec<TableReport> {
        let streams = self.stream.is_some();
        let (retired, followed): (Vec<_>, Vec<_>) =
            self.tables.iter().partition(|table| matches!(table.state, State::Retired { .. }));
        let mut tables: Vec<TableReport> = followed.iter().map(|table| table.report(streams)).collect();
        let gone: Vec<(&TableName, &TableName)> = (retired.iter())
            .map(|table| (&table.plan.table.source, &table.plan.table.target))
            .chain(self.gone.iter().map(|listed| (&listed.source, &listed.target)))
            .collect();
        let mut unfollowed = |name: &TableName, target: Option<&TableName>, state, degraded, fault: Fault| {
            tables.push(TableReport {
                name: name.to_string(),
                target: target.map(TableName::to_string).unwrap_or_default(),
                state,
                degraded,
                message: Some(format!("{fault}; fix: {}", fault.fix)),
                ..TableReport::default()
            });
            warnings.push(fault);
        };
        for (name, fault) in &self.skipped {
            // One that was never followed leaves no stale rows for a reader to trust.
            let target = gone.iter().find(|(source, _)| *source == name).map(|(_, target)| *target);
            let degraded = target.is_some() && fault.class == Class::Stall;
            unfollowed(name, target, TableState::Skipped, degraded, fault.clone());
        }
        for (name, target) in gone.iter().filter(|(name, _)| !self.skipped.contains_key(name)) {
            // Tables come and go under a pattern. One that the spec names is expected to be there.
            let entries = &self.worker.pipeline.spec.tables;
            let named = self.database.entry_of(name).filter(|entry| entries[*entry].name.is_some());
            let fix = named.map_or("none; if it is created again, it is followed again".into(), |entry| {
                format!("give the table its name back, or correct or remove spec.tables[{entry}]")
            });
            let message = format!("{name} is gone from the source; {target} keeps its last rows");
            let fault = Fault::stall(Reason::TableNotFound, message, fix);
            unfollowed(name, Some(target), TableState::Dropped, named.is_some(), fault);
        }
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        let pipeline = &self.worker.pipeline;
        if pipeline.spec.worker.shards > 1 || pipeline.is_surplus_shard() {
            tables.iter_mut().for_each(|table| table.shard = Some(pipeline.shard()));
        }
        tables
    }

    fn resync_reports(&self, is_whole: bool, warnings: &mut Vec<Fault>) -> Vec<ResyncStatus> {
        let is_followed = |name: &TableName| {
            self.tables.iter().any(|table| table.plan.shape.name == *name && !table.record.retired)
                || self.moves.elsewhere.contains(name)
        };
        let answers = self.worker.pipeline.resync_requests().into_iter().map(|request| {
            // A table that is on its way from another shard is on neither list.
            let Some(refusal) = request.refusal(is_followed).filter(|_| !self.moves.hide_a_table()) else {
                let state = if is_whole { ResyncState::Handled } else { ResyncState::Copying };
                return ResyncStatus::new(&request.token, state);
            };
            let fix = "use the table's name in the source, or remove the request's annotation";
            warnings.extend(
                refusal.message.iter().map(|message| Fault::stall(Reason::TableNotFound, message, fix)),
            );
            refusal
        });
        ResyncStatus::merge(answers)
    }
}
