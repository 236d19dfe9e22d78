//! Sends tables to be copied, and swaps a finished copy in where it meets the stream.

use std::sync::Arc;
use std::time::SystemTime;

use tailrace_capture::{ChangeBuilder, wal_position};
use tailrace_change::{Fault, Lsn, Merge};
use tokio_util::task::AbortOnDropHandle;

use super::{Session, in_time};
use crate::pace::Pace;
use crate::spool::{Spool, Spooled};
use crate::table::{Earlier, Recopy, Route, Running, State};
use crate::wave::{Job, Outcome, Wave};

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
        let mut recopy = Recopy { why, merge, gap_from: None, running: None, earlier: None };
        let mut running = None;
        match std::mem::replace(&mut table.state, State::Streaming) {
            State::Streaming | State::Retired { draining: true, .. } => {
                recopy.gap_from = table.committed.map(|_| self.cut);
            }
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
            table.record.lsn_offset = None;
            table.counters.key_bounds.set(Default::default());
        }
        table.counters.objects.set(Vec::new());
        let keeps_gap = recopy.gap_from.is_some();
        table.state = State::Recopying(recopy);
        table.route = Route::Unbound;
        table.record.purge.take_if(|purge| purge.done);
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
    pub(super) async fn replay(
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
        if !self.prepare_copies().await? {
            return Ok(());
        }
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
        if recopies().all(|recopy| recopy.running.is_some()) || self.copy_awaits_stream() {
            return Ok(());
        }
        let started_at =
            in_time(&self.database, wal_position(&self.database.endpoint, &self.database.client)).await?;
        let mut jobs = Vec::new();
        for index in 0..self.tables.len() {
            jobs.extend(self.start_job(index, started_at).await?);
        }
        let what = if jobs.iter().all(|job| job.from.is_none()) { "copying" } else { "copying more" };
        tracing::info!(
            tables = jobs.len(),
            "{what}, once the write transactions that are running have ended"
        );
        self.wave = Some(AbortOnDropHandle::new(tokio::spawn(self.wave_of(jobs).run(None))));
        Ok(())
    }

    async fn start_job(&mut self, index: usize, started_at: Lsn) -> Result<Option<Arc<Job>>, Fault> {
        let table = &self.tables[index];
        let Some(recopy) = table.recopy().filter(|recopy| recopy.running.is_none()) else { return Ok(None) };
        let (sink, touched, from) = match recopy.earlier.as_deref() {
            Some(Earlier { bookmark, sink, touched, .. }) => {
                (sink.clone(), Some(touched.clone()), Some(bookmark.place.clone()))
            }
            None => {
                let sink = self.destination.begin_copy(&table.record.copied_table(&table.plan)).await?;
                let touched =
                    self.track_keys(&table.plan, recopy.merge).filter(|_| sink.resumable().is_some());
                (sink, touched, None)
            }
        };
        let job =
            Arc::new(Job { touched, from, ..Job::new(table.plan.clone(), sink, table.counters.clone()) });

        let table = &mut self.tables[index];
        (table.record.partial, table.route) = (false, Route::Unbound);
        if let State::Recopying(recopy) = &mut table.state {
            let (spool, _cancel) =
                (Box::new(Spool::new(self.worker.scratch.clone())), job.ended.clone().drop_guard());
            recopy.running = Some(Running { job: job.clone(), started_at, spool, _cancel });
            if recopy.gap_from.is_none() && job.from.is_none() {
                table.skip_below = started_at;
            }
        }
        Ok(Some(job))
    }

    pub(super) fn wave_of(&self, jobs: Vec<Arc<Job>>) -> Wave {
        let spec = &self.worker.pipeline.spec;
        Wave {
            endpoint: self.database.endpoint.clone(),
            jobs,
            pace: Pace::new(&spec.source.copy),
            policy: spec.on_unrepresentable,
            streams: self.stream.is_some(),
            snapshot_time: (self.stream.is_some() && !self.sends_messages())
                .then(|| spec.source.copy.checkpoint_interval.get()),
            reached: self.reached.subscribe(),
            status: self.worker.status.clone(),
            news: self.wave_news.clone(),
        }
    }

    /// The copies that have failed, or that have stopped at a position which the stream has reached.
    pub(super) fn ended_copies(&self) -> Vec<Arc<Job>> {
        let jobs = self.tables.iter().filter_map(|table| Some(&table.recopy()?.running.as_ref()?.job));
        let is_ahead = |outcome: &Outcome| self.stream.is_some() && outcome.position() > Some(self.position);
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
            let Some(outcome) = job.outcome.get().cloned().transpose()? else { continue };
            let (merge, keeps_gap, spooled) = (recopy.merge, recopy.gap_from.is_some(), spool.finish()?);
            let Outcome::Whole(position) = outcome else {
                // The next snapshot is later than all of these.
                if keeps_gap {
                    self.replay(index, &spooled, |_| true).await?;
                }
                if let Outcome::Paused(place, saved) = outcome {
                    self.bookmark(index, &job, place, saved)?;
                }
                continue;
            };
            if keeps_gap {
                self.replay(index, &spooled, |commit| commit < position).await?;
            }
            self.destination.finish_copy(&job.plan.table.target, merge, position).await?;
            let table = &mut self.tables[index];
            (table.state, table.skip_below, table.dirty) = (State::Streaming, position, true);
            table.record.earlier.clear();
            table.succeeded_at = None;
            table.record.copied_at = Some(position);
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
