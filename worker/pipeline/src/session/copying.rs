//! Sends tables to be copied, and swaps a finished copy in where it meets the stream.

use std::sync::Arc;
use std::time::SystemTime;

use tailrace_capture::{ChangeBuilder, wal_position};
use tailrace_change::{Fault, Lsn, Merge};
use tokio_util::task::AbortOnDropHandle;

use super::{Session, in_time};
use crate::pace::Pace;
use crate::spool::{Spool, Spooled};
use crate::table::{Recopy, Route, Running, State};
use crate::wave::{Job, Wave};

impl Session<'_> {
    /// Puts a table in line for a copy, ending any that is running. With `replace`, its history goes too.
    pub(super) async fn copy_again(
        &mut self,
        index: usize,
        why: Option<String>,
        replace: bool,
    ) -> Result<(), Fault> {
        let table = &mut self.tables[index];
        let merge = if replace { Merge::Replace } else { table.record.merge(&table.plan) };
        if let Some(why) = &why {
            tracing::info!(table = %table.plan.shape.name, "copying it again, because {why}");
        }
        let mut recopy = Recopy { why, merge, gap_from: None, running: None };
        let mut running = None;
        match std::mem::replace(&mut table.state, State::Streaming) {
            State::Streaming => recopy.gap_from = table.committed.map(|_| self.cut),
            State::Retired { .. } => {}
            State::Recopying(before) => {
                (recopy.gap_from, running) = (before.gap_from, before.running);
                recopy.why = before.why.and(recopy.why);
                if before.merge == Merge::Replace {
                    recopy.merge = Merge::Replace;
                }
            }
        }
        if recopy.merge == Merge::Replace {
            (recopy.gap_from, table.record.adopted) = (None, false);
            table.counters.key_bounds.set(Default::default());
        }
        let keeps_gap = recopy.gap_from.is_some();
        table.state = State::Recopying(recopy);
        table.route = Route::Unbound;
        table.record.resyncs = self.journal.resyncs_of(&table.plan.shape.name);
        self.worker.status.fall_behind(SystemTime::now());
        if keeps_gap {
            // The next copy is later than all of these, so they belong to the gap before it.
            if let Some(running) = running {
                self.replay(index, &running.spool.finish()?, |_| true).await?;
            }
            return Ok(());
        }
        table.committed = None;
        table.builder = ChangeBuilder::new(table.plan.rows_builder());
        if std::mem::take(&mut table.dirty) {
            self.destination.open(&table.plan.table.target).await?;
        }
        Ok(())
    }

    /// True if the table now lacks a value.
    async fn replay(
        &mut self,
        index: usize,
        spooled: &Spooled,
        wanted: impl Fn(Lsn) -> bool,
    ) -> Result<bool, Fault> {
        let mut incomplete = false;
        for changes in spooled.read()? {
            let changes = changes?;
            let keep: Vec<bool> = changes.events.iter().map(|event| wanted(event.commit)).collect();
            incomplete |= !self.write(vec![(index, changes.filter(&keep)?)]).await?.is_empty();
        }
        Ok(incomplete)
    }

    /// Starts on the tables that wait, unless others are still being read.
    pub(super) async fn start_wave(&mut self) -> Result<(), Fault> {
        if self.sends_messages() {
            return self.take_snapshot().await;
        }
        let recopies = || self.tables.iter().filter_map(|table| table.recopy());
        let is_reading =
            |recopy: &Recopy| recopy.running.as_ref().is_some_and(|run| run.job.outcome.get().is_none());
        if recopies().any(is_reading) {
            return Ok(());
        }
        self.wave = None;
        if recopies().all(|recopy| recopy.running.is_some()) {
            return Ok(());
        }
        let started_at =
            in_time(&self.database, wal_position(&self.database.endpoint, &self.database.client)).await?;
        let mut jobs = Vec::new();
        for table in &mut self.tables {
            let State::Recopying(recopy @ Recopy { running: None, .. }) = &mut table.state else { continue };
            table.record.partial = false;
            let sink = self.destination.begin_copy(&table.record.table(&table.plan)).await?;
            let job = Arc::new(Job::new(table.plan.clone(), sink, table.counters.clone()));
            let (spool, _cancel) =
                (Box::new(Spool::new(self.worker.scratch.clone())), job.ended.clone().drop_guard());
            recopy.running = Some(Running { job: job.clone(), started_at, spool, _cancel });
            table.route = Route::Unbound;
            if recopy.gap_from.is_none() {
                table.skip_below = started_at;
            }
            jobs.push(job);
        }
        tracing::info!(
            tables = jobs.len(),
            "copying, once the write transactions that are running have ended"
        );
        self.wave = Some(AbortOnDropHandle::new(tokio::spawn(self.wave_of(jobs).run(None))));
        Ok(())
    }

    pub(super) fn wave_of(&self, jobs: Vec<Arc<Job>>) -> Wave {
        let spec = &self.worker.pipeline.spec;
        Wave {
            endpoint: self.database.endpoint.clone(),
            jobs,
            pace: Pace::new(&spec.source.copy),
            policy: spec.on_unrepresentable,
            streams: self.stream.is_some(),
            status: self.worker.status.clone(),
            news: self.wave_news.clone(),
        }
    }

    /// The copies that have failed, or that are whole and that the stream has reached.
    pub(super) fn ended_copies(&self) -> Vec<Arc<Job>> {
        let jobs = self.tables.iter().filter_map(|table| Some(&table.recopy()?.running.as_ref()?.job));
        let is_ahead = |position: &Lsn| self.stream.is_some() && *position > self.position;
        jobs.filter(|job| job.outcome.get().is_some_and(|outcome| !outcome.as_ref().is_ok_and(is_ahead)))
            .cloned()
            .collect()
    }

    /// Lands those of the jobs that outlasted a review made after they ended, which shows that no DDL touched them.
    pub(super) async fn land(&mut self, jobs: &[Arc<Job>]) -> Result<(), Fault> {
        for index in 0..self.tables.len() {
            let State::Recopying(recopy) = &mut self.tables[index].state else { continue };
            let ended = |running: &mut Running| jobs.iter().any(|job| Arc::ptr_eq(job, &running.job));
            let Some(Running { job, spool, .. }) = recopy.running.take_if(ended) else { continue };
            let Some(position) = job.outcome.get().cloned().transpose()? else { continue };
            let (merge, keeps_gap, spooled) = (recopy.merge, recopy.gap_from.is_some(), spool.finish()?);
            if keeps_gap {
                self.replay(index, &spooled, |commit| commit < position).await?;
            }
            self.destination.finish_copy(&job.plan.table.target, merge, position).await?;
            let table = &mut self.tables[index];
            (table.state, table.skip_below, table.dirty) = (State::Streaming, position, true);
            table.record.earlier.clear();
            if self.replay(index, &spooled, |commit| commit >= position).await? {
                self.copy_for_unfilled(index).await?;
                continue;
            }
            let rows = job.counters.copied_rows.load(std::sync::atomic::Ordering::Relaxed);
            tracing::info!(table = %job.plan.shape.name, rows, %position, "copied");
        }
        Ok(())
    }
}
