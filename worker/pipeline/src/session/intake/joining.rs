//! Makes sure that the stream has a table's changes from where the table starts.
//!
//! Before the minor releases of May 2025, a walsender that decodes a transaction which was open across an ALTER
//! PUBLICATION goes back to the old publication for good. One that starts after that commit is right. So on such a
//! server a copy waits for the open transactions to end, and for the stream to be started anew behind them.

use std::time::Duration;

use tailrace_capture::ReplicationConnection;
use tailrace_change::{Fault, Lsn};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::session::source_waits::take_snapshot;
use crate::session::{Session, in_time};
use crate::table::{Joining, Table};

const POLL: Duration = Duration::from_millis(25);
const RELEASE_WAIT: Duration = Duration::from_secs(5);

impl Session<'_> {
    /// Comes at the end of each round. False while no copy may start.
    pub(in crate::session) async fn prepare_copies(&mut self) -> Result<bool, Fault> {
        if self.stream.is_none() {
            return Ok(true);
        }
        self.copy_late_tables().await?;
        let may_miss = self.database.may_miss_publication_changes();
        for table in self.tables.iter_mut().filter(|table| matches!(table.joining, Joining::New)) {
            // What misled an earlier session's walsender may be decoded again.
            let is_replayed = may_miss && table.skip_below > self.position;
            table.joining =
                if is_replayed { Joining::Replaying(table.skip_below) } else { Joining::Unproven };
        }
        if !may_miss {
            return Ok(true);
        }
        self.await_writers()?;
        Ok(self.tables.iter().all(|table| !table.owes_copy() || matches!(table.joining, Joining::Proven)))
    }

    /// Another tool's slot has no changes of a table from before it was published, so it cannot go without a copy.
    async fn copy_late_tables(&mut self) -> Result<(), Fault> {
        let is_uncopied = |table: &Table| {
            matches!(table.joining, Joining::New)
                && table.record.partial
                && !table.record.retired
                && !table.owes_copy()
        };
        let uncopied: Vec<u32> =
            self.tables.iter().filter(|table| is_uncopied(table)).map(|table| table.plan.shape.oid).collect();
        if uncopied.is_empty() || self.worker.pipeline.creates_slot() {
            return Ok(());
        }
        let late = self.database.published_late(&uncopied).await?;
        for index in 0..self.tables.len() {
            if is_uncopied(&self.tables[index]) && late.contains(&self.tables[index].plan.shape.oid) {
                let why = "it joined the publication after the slot's position".to_owned();
                match self.sends_messages() {
                    true => self.owe_copy(index, why),
                    false => self.copy_again(index, Some(why), false).await?,
                }
            }
        }
        Ok(())
    }

    /// A snapshot is taken only for its position, which lies behind the write transactions that are running now.
    fn await_writers(&mut self) -> Result<(), Fault> {
        let (ended, outcome) = watch::channel(None);
        for table in &mut self.tables {
            table.joining = match &table.joining {
                Joining::Unproven if table.owes_copy() => Joining::AwaitingWriters(outcome.clone()),
                Joining::AwaitingWriters(outcome) => match outcome.borrow().clone() {
                    Some(position) => Joining::AwaitingStream(position?),
                    None => continue,
                },
                _ => continue,
            };
        }
        drop(outcome);
        if ended.is_closed() {
            return Ok(());
        }
        tracing::info!("reconnecting before a copy, once the write transactions that are running have ended");
        let (endpoint, status) = (self.database.endpoint.clone(), self.worker.status.clone());
        let news = self.wave_news.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = ended.closed() => {}
                taken = take_snapshot(&endpoint, true, &status) => {
                    ended.send_replace(Some(taken.map(|snapshot| snapshot.position)));
                    news.notify_one();
                }
            }
        });
        Ok(())
    }

    /// The stream is to be started anew before any transaction that commits from here on.
    pub(super) fn next_restart(&self) -> Option<Lsn> {
        if !self.database.may_miss_publication_changes() {
            return None;
        }
        self.tables.iter().filter_map(|table| table.joining.restart_at()).min()
    }

    /// All that commits before `position` must have been taken in, and nothing else of the old stream may be.
    pub(super) async fn restart_stream(&mut self, position: Lsn) -> Result<(), Fault> {
        let (database, pipeline) = (self.database.clone(), &self.worker.pipeline);
        self.position = self.position.max(position);
        if let Some(stream) = self.stream.take() {
            stream.close().await;
        }
        let mut replication = ReplicationConnection::connect(&database.endpoint).await?;
        replication.limit_read_ahead(self.worker.batch_bytes * 2);
        replication.start_at(self.position);
        let deadline = Instant::now() + RELEASE_WAIT;
        while database.slot().await?.is_some_and(|slot| slot.active_pid.is_some())
            && Instant::now() < deadline
        {
            tokio::time::sleep(POLL).await;
        }
        let (slot, publication) = (pipeline.slot_name(), pipeline.publication_name());
        self.stream = Some(in_time(&database, replication.stream(&slot, &publication)).await?);
        if database.slot().await?.is_none_or(|slot| slot.confirmed > self.position) {
            return Err(database.endpoint.lost("the slot moved while the stream was being started anew"));
        }
        for table in &mut self.tables {
            table.joining = match table.joining {
                Joining::Replaying(until) if until <= self.position => Joining::Unproven,
                Joining::AwaitingStream(from) if from <= self.position => Joining::Proven,
                _ => continue,
            };
        }
        self.next_round = Instant::now();
        Ok(())
    }
}
