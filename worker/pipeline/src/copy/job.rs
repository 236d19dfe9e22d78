//! One table's part in a batch of copies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tailrace_change::{CopySink, CopyWriter, Fault, Lsn, Reason, failpoint_is_set, internal};
use tokio::sync::{RwLock, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::Touched;
use crate::counters::TableCounters;
use crate::protocol::{CopyNews, Event, Outcome, Run};

/// A server that sends no batch for this long is taken for gone.
const SILENCE: Duration = Duration::from_secs(180);

pub struct TableCopy {
    pub run: Run,
    /// Empty until the rows may go.
    pub sink: watch::Receiver<Option<Arc<dyn CopySink>>>,
    pub counters: Arc<TableCounters>,
    /// Set if it may pause.
    pub touched: Option<Arc<Touched>>,
    /// Set once the copy is no longer wanted, or has an outcome.
    pub ended: CancellationToken,
    /// Held for reading while rows may reach the sink.
    pub at_work: Arc<RwLock<()>>,
    pub events: mpsc::UnboundedSender<Event>,
    /// Chunks that are not yet in closed files.
    pub unfinished: AtomicUsize,
    pub has_outcome: AtomicBool,
}

impl TableCopy {
    pub fn tell(&self, news: CopyNews) {
        // With no receiver, the batch is about to be ended.
        drop(self.events.send(Event::Copy(self.run.table, self.run.id, news)));
    }

    /// Only the first counts.
    pub fn settle(&self, outcome: Result<Outcome, Fault>) {
        if !self.has_outcome.swap(true, Ordering::AcqRel) {
            self.ended.cancel();
            self.tell(CopyNews::Ended(outcome));
        }
    }

    /// `None` if it fails, which settles the copy, or if the copy has ended.
    pub async fn attempt<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Option<T> {
        let _at_work = self.at_work.read().await;
        tokio::select! {
            biased;
            () = self.ended.cancelled() => None,
            outcome = work => outcome.map_err(|fault| self.settle(Err(fault))).ok(),
        }
    }

    pub async fn sink(&self) -> Result<Arc<dyn CopySink>, Fault> {
        let sink = self.sink.clone().wait_for(Option::is_some).await.map_err(internal)?.clone();
        sink.ok_or_else(|| internal("a copy has no sink"))
    }

    pub fn may_pause(&self) -> bool {
        self.touched.as_ref().is_some_and(|touched| touched.is_open())
    }

    pub(super) async fn in_time<T>(
        &self,
        answer: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let limit = if failpoint_is_set("short-silence") { Duration::from_secs(1) } else { SILENCE };
        tokio::time::timeout(limit, answer).await.unwrap_or_else(|_| {
            Err(Fault::retry(
                Reason::SourceUnreachable,
                format!("the copy of {} got no rows for {} s", self.run.plan.schema.name, limit.as_secs()),
                "check the network to PostgreSQL, and whether a session holds a lock on the table",
            ))
        })
    }
}

/// For a rehearsal. Without one, each retry would send all the rows before a bad value once more.
pub struct Unsent;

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
