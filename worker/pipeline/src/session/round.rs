//! A commit round: review, commit, record, acknowledge. A crash between any two loses nothing.

use std::time::{Duration, SystemTime};

use tailrace_change::{Checkpoint, Fault, failpoint, internal};
use tokio::time::Instant;

use super::Session;
use super::messages::LONGEST_ROUND_INTERVAL;
use crate::journal::{ListedTable, Progress};
use crate::objects::names_objects;
use crate::table::Table;

/// With nothing to commit, the slot is moved on after this much WAL, or this long. Each move costs a write.
const IDLE_BYTES: u64 = 16 << 20;
const IDLE_TIME: Duration = Duration::from_secs(10);
/// How soon to look again for a finished copy that the stream has yet to reach.
const LANDING_POLL: Duration = Duration::from_millis(250);
const HANDOVER_POLL: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub(super) async fn round(&mut self) -> Result<(), Fault> {
        let started = Instant::now();
        // While a round hangs, nothing is taken in that could show the lag.
        self.worker.status.fall_behind(SystemTime::now());
        let marks_source = self.sends_messages() && self.stream.is_some() && !self.reviewed;
        let ended_copies = self.ended_copies();
        let requested = self.reviewed && self.journal.poll_resyncs().await?;
        if !self.reviewed || requested || !ended_copies.is_empty() || self.moves.are_under_way() {
            self.review().await?;
        } else if self.position > self.cut || self.review_is_old() {
            // DDL writes WAL, so while the stream stands still the catalog does too.
            self.review_if_needed().await?;
        }
        self.land(&ended_copies).await?;
        let offers = self.mark_offers();
        let committed = self.commit().await?;
        self.cut = self.position;
        self.offer(&offers);
        self.forget_gone_tables();
        self.record_bookmarks().await?;
        self.record_progress(committed).await?;
        if self.purge().await? {
            self.commit().await?;
        }
        if marks_source {
            self.mark_followed().await?;
        }
        self.start_wave().await?;
        self.clear_stall().await?;
        self.report();

        let mut interval = self.worker.pipeline.spec.commit_interval.get();
        if self.sends_messages() {
            interval = interval.min(LONGEST_ROUND_INTERVAL);
        }
        if self.moves.are_brisk() {
            interval = interval.min(HANDOVER_POLL);
        }
        let is_whole = |table: &Table| table.recopy()?.running.as_ref()?.job.outcome.get().map(drop);
        if !self.behind
            && (self.copy_awaits_stream() || self.tables.iter().any(|table| is_whole(table).is_some()))
        {
            interval = interval.min(LANDING_POLL);
        }
        self.behind = false;
        // Slow commits must leave time for the stream.
        self.next_round = (started + interval).max(Instant::now() + started.elapsed().min(interval));
        Ok(())
    }

    /// True if any table had something to commit.
    pub(super) async fn commit(&mut self) -> Result<bool, Fault> {
        let mut checkpoints = Vec::new();
        for table in self.tables.iter_mut().filter(|table| table.dirty && table.recopy().is_none()) {
            table.record.earlier.retain(|earlier| earlier.until > self.position);
            table.record.predecessors.retain(|(_, until)| *until > self.position);
            table.record.empty_partitions.retain(|(_, empty_at)| *empty_at > self.position);
            table.record.key_bounds = table.counters.key_bounds.get();
            table.record.objects = names_objects(&table.plan).next().map(|_| table.counters.objects.get());
            table.record.witness = self.stream.as_ref().map(|_| self.witness.at(self.position));
            let checkpoint = Checkpoint {
                source: self.history.source.clone(),
                table: table.plan.shape.name.to_string(),
                position: self.position.max(table.skip_below),
                detail: serde_json::to_value(&table.record).map_err(internal)?,
            };
            (table.committed, table.dirty) = (Some(checkpoint.position), false);
            checkpoints.push((table.plan.table.target.clone(), checkpoint));
        }
        let tables = checkpoints.len();
        if tables == 0 {
            return self.destination.commit(checkpoints).await.map(|()| false);
        }
        failpoint("before-commit");
        let started = Instant::now();
        self.destination.commit(checkpoints).await?;
        failpoint("after-commit");
        tracing::debug!(tables, position = %self.position, took = ?started.elapsed(), "committed");
        let totals = &mut self.worker.status.lock().totals;
        (totals.commits, totals.last_commit) = (totals.commits + 1, started.elapsed());
        Ok(true)
    }

    /// Writes down how far the slot may go, and only then lets it.
    pub(super) async fn record_progress(&mut self, urgent: bool) -> Result<(), Fault> {
        let Some(stream) = self.stream.as_ref().filter(|_| self.reviewed) else { return Ok(()) };
        let waiting = self.moves.waiting.values();
        let holds = self
            .tables
            .iter()
            .filter_map(Table::holds_slot_at)
            .chain(waiting.clone().map(|waiting| waiting.since));
        let position = holds.fold(self.cut, Ord::min);
        let tables: Vec<ListedTable> =
            self.tables.iter().map(Table::listed).chain(self.gone.clone()).collect();
        let mut progress =
            Progress::new(self.history.source.clone(), position, tables, self.journal.full_resyncs());
        (progress.waiting, progress.retired) = (waiting.cloned().collect(), self.may_retire());
        progress.witness = Some(self.witness.at(self.cut));
        let mut recorded = position;
        let is_due = match self.journal.progress.as_ref().filter(|_| self.journal_holds) {
            None => true,
            Some(last) => {
                // A server that crashed forgets acknowledgements, and then replays what the tables already have.
                progress.position = position.max(last.position);
                recorded = position.min(last.position);
                let idle_time = IDLE_TIME.min(self.worker.pipeline.spec.commit_interval.get() * 10);
                let moved = progress.position.0 - last.position.0;
                (&progress.tables, &progress.full_resyncs) != (&last.tables, &last.full_resyncs)
                    || last.witness.as_ref().is_none_or(|last| last.server_start != self.witness.server_start)
                    || (&progress.waiting, progress.retired) != (&last.waiting, last.retired)
                    || (moved > 0
                        && (urgent || moved >= IDLE_BYTES || self.last_recorded.elapsed() >= idle_time))
            }
        };
        if is_due {
            self.journal.record(progress).await?;
            (self.journal_holds, self.last_recorded, recorded) = (true, Instant::now(), position);
            if urgent {
                failpoint("before-ack");
            }
        }
        stream.acknowledge(recorded);
        Ok(())
    }
}
