//! Copies, for a destination that sends each change at once and can take none back.
//!
//! A table keeps streaming while it owes a copy. When the stream reaches the copy's snapshot it stands still
//! until the rows are sent, so every change goes out, and in order. A copy that follows earlier messages starts
//! with a TRUNCATE, since rows may have gone with no change to show it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{RecordBatch, new_null_array};
use async_trait::async_trait;
use tailrace_change::{
    Changes, CopySink, CopyWriter, Event, Fault, Lsn, Merge, Op, Reason, TableDef, arrow_schema, internal,
};
use tailrace_postgres::Database;

use super::source_waits::take_snapshot;
use super::{Session, in_time};
use crate::Worker;
use crate::plan::Plan;
use crate::status::Status;
use crate::table::{Route, State, Table};
use crate::wave::{Job, Wave};

/// A round only waits for confirms and moves the slot, so it bounds what a crash repeats.
pub const LONGEST_ROUND_INTERVAL: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub(super) fn sends_messages(&self) -> bool {
        self.worker.pipeline.sends_messages()
    }

    pub(super) fn owe_copy(&mut self, index: usize, why: String) {
        let table = &mut self.tables[index];
        let name = &table.plan.shape.name;
        if !table.owes_copy() {
            tracing::info!(table = %name, "sending its rows again, because {why}");
        }
        table.record.resyncs = self.journal.resyncs_of(name);
        table.in_snapshot = false;
        if table.recopy().is_none() {
            table.record.owed_copy.get_or_insert(why);
            table.dirty = true;
        }
        self.worker.status.fall_behind(SystemTime::now());
    }

    /// After DDL or an edit. An outbox would repeat its events, and a table that was never copied was not meant to be.
    pub(super) fn owe_copy_unless_spared(&mut self, index: usize, why: String) {
        let table = &self.tables[index];
        if !table.owes_copy() && (table.record.partial || table.plan.entry.outbox.is_some()) {
            tracing::warn!(table = %table.plan.shape.name, "{why}; its rows are sent again only by a resync");
        } else {
            self.owe_copy(index, why);
        }
    }

    /// What a review's findings on a table mean. `missed` is true if changes may be lost, or a person asked.
    pub(super) fn reconsider(
        &mut self,
        index: usize,
        plan: &Plan,
        why: Option<String>,
        missed: bool,
        now: Lsn,
    ) {
        let table = &mut self.tables[index];
        if matches!(table.state, State::Retired { .. }) {
            table.state = State::Streaming;
        }
        if table.record.shape.oid != plan.shape.oid {
            table.record.predecessors.push((table.record.shape.oid, now));
        }
        match why {
            why if self.stream.is_none() || table.owes_copy() => {
                self.owe_copy(index, why.unwrap_or("the pipeline only copies".into()));
            }
            Some(why) if missed => self.owe_copy(index, why),
            Some(why) => self.owe_copy_unless_spared(index, why),
            None => {}
        }
    }

    /// Takes on a table whose record is lost. Its changes are sent from where the slot is, and then its rows.
    pub(super) async fn readmit(&mut self, index: usize) -> Result<(), Fault> {
        self.owe_copy(index, "the worker's state was lost".into());
        self.destination.define(&self.tables[index].plan.table).await.map(drop)
    }

    /// The stream waits meanwhile, since it must not pass a position that is not yet known.
    pub(super) async fn take_snapshot(&mut self) -> Result<(), Fault> {
        if self.snapshot.is_some() || !self.is_copying() || self.worker.stop.is_cancelled() {
            return Ok(());
        }
        let last_fault = self.worker.status.lock().report.fault.as_ref().map(|fault| fault.reason);
        if last_fault == Some(Reason::UnrepresentableValue) {
            self.rehearse_copies().await?;
        }
        tracing::info!("copying, once the write transactions that are running have ended");
        self.report();
        let taking = take_snapshot(&self.database.endpoint, self.stream.is_some(), &self.worker.status);
        self.snapshot = self.worker.stop.run_until_cancelled(taking).await.transpose()?;
        self.tables.iter_mut().for_each(|table| table.in_snapshot = table.owes_copy());
        Ok(())
    }

    /// Reads the rows and sends none. Otherwise each retry would send all those before a bad value once more.
    async fn rehearse_copies(&self) -> Result<(), Fault> {
        let job = |table: &Table| Arc::new(Job::new(table.plan.clone(), Arc::new(Unsent), Arc::default()));
        let jobs: Vec<_> = self.tables.iter().filter(|table| table.owes_copy()).map(job).collect();
        let wave = Wave { streams: false, status: Status::default(), ..self.wave_of(jobs.clone()) };
        self.worker.stop.run_until_cancelled(wave.run(None)).await;
        jobs.iter().filter_map(|job| job.outcome.get()).try_for_each(|outcome| outcome.clone().map(drop))
    }

    /// Sends the copies whose snapshot lies at or before `reached`, below which all has been taken in.
    pub(super) async fn send_copies(&mut self, reached: Lsn) -> Result<bool, Fault> {
        let streams = self.stream.is_some();
        let Some(snapshot) = self.snapshot.take_if(|snapshot| !streams || snapshot.position <= reached)
        else {
            return Ok(false);
        };
        let position = snapshot.position;
        self.position = self.position.max(position);
        self.review().await?;
        let mut repeated = Vec::new();
        for (index, table) in self.tables.iter_mut().enumerate().filter(|(_, table)| is_in_copy(table)) {
            if table.recopy().is_some() {
                (table.state, table.skip_below, table.route) = (State::Streaming, position, Route::Unbound);
                table.record.owed_copy = Some("its first copy was cut short".into());
            } else {
                repeated.push(index);
            }
            table.dirty = true;
        }
        // Before the first row goes out, so that a session after a crash knows that consumers may have some.
        self.commit().await?;
        self.report();

        let mut jobs = Vec::new();
        for (index, table) in self.tables.iter().enumerate().filter(|(_, table)| is_in_copy(table)) {
            let definition = &table.plan.table;
            let sink = self.destination.begin_copy(definition).await?;
            if repeated.contains(&index) {
                self.destination
                    .write(vec![(definition.target.clone(), truncation(definition, position)?)])
                    .await?;
            }
            jobs.push((index, Arc::new(Job::new(table.plan.clone(), sink, table.counters.clone()))));
        }
        let wave = self.wave_of(jobs.iter().map(|(_, job)| job.clone()).collect());
        self.worker.stop.run_until_cancelled(wave.run(Some(snapshot))).await.ok_or_else(|| {
            Fault::retry(Reason::SourceUnreachable, "a copy was cut short", "none: it is made again")
        })?;

        // DDL that touched a table during its copy takes it out of the snapshot, and so it still owes one.
        self.review().await?;
        for (index, job) in jobs {
            let table = &mut self.tables[index];
            if is_in_copy(table) {
                job.outcome.get().cloned().ok_or_else(|| internal("a copy has no outcome"))??;
                self.destination.finish_copy(&job.plan.table.target, Merge::Replace, position).await?;
                (table.record.owed_copy, table.record.partial, table.dirty) = (None, false, true);
                table.record.copied_at = Some(position);
                let rows = job.counters.copied_rows.load(std::sync::atomic::Ordering::Relaxed);
                tracing::info!(table = %job.plan.shape.name, rows, %position, "copied");
            }
        }
        self.round().await.map(|()| true)
    }

    /// Leaves a mark at the source, by which a worker that finds no state knows that there was one.
    pub(super) async fn mark_followed(&self) -> Result<(), Fault> {
        in_time(&self.database, self.database.mark_followed()).await
    }
}

struct Unsent;

impl CopySink for Unsent {
    fn writer(self: Arc<Self>, _position: Lsn) -> Box<dyn CopyWriter> {
        Box::new(Self)
    }
}

#[async_trait]
impl CopyWriter for Unsent {
    async fn write(&mut self, _rows: RecordBatch) -> Result<(), Fault> {
        Ok(())
    }

    async fn close(self: Box<Self>) -> Result<(), Fault> {
        Ok(())
    }
}

fn is_in_copy(table: &Table) -> bool {
    table.in_snapshot && table.owes_copy()
}

/// Its transaction id of zero shows that it comes from no transaction.
fn truncation(table: &TableDef, position: Lsn) -> Result<Changes, Fault> {
    let nulls = table.columns.iter().map(|column| new_null_array(&column.ty.arrow(), 1)).collect();
    let rows = RecordBatch::try_new(arrow_schema(&table.columns), nulls).map_err(internal)?;
    let event =
        Event { op: Op::Truncate, key_only: false, commit: position, seq: 0, xid: 0, committed_at: 0 };
    Ok(Changes { rows, events: vec![event], absent: Vec::new() })
}

/// For a worker that has found no record of progress: the warning to give, if there should have been one.
pub async fn lost_state(worker: &Worker, database: &Database) -> Result<Option<Fault>, Fault> {
    let pipeline = &worker.pipeline;
    let is_lost = pipeline.sends_messages()
        && pipeline.creates_slot()
        && in_time(database, database.was_followed()).await?;
    Ok(is_lost.then(|| {
        Fault::retry(
            Reason::StateLost,
            format!("the slot {} has been read before, and the worker's state is gone", pipeline.slot_name()),
            "none: the slot's changes are sent, and then every table's rows again; keep --state-dir on a disk that lasts",
        )
    }))
}
