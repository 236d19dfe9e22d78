//! One table's part in a wave.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tailrace_change::{CopySink, Fault, Lsn, Reason, ResumableCopy, failpoint_is_set, internal};
use tokio_util::sync::CancellationToken;

use crate::bookmark::Place;
use crate::plan::Plan;
use crate::status::TableCounters;
use crate::touched::Touched;

/// A server that sends no batch for this long is taken for gone.
const SILENCE: Duration = Duration::from_secs(180);

pub struct Job {
    pub plan: Arc<Plan>,
    pub sink: Arc<dyn CopySink>,
    pub counters: Arc<TableCounters>,
    /// Set if it may pause.
    pub touched: Option<Arc<Touched>>,
    /// Where it paused.
    pub from: Option<Place>,
    /// Set once the copy is no longer wanted, or has failed.
    pub ended: CancellationToken,
    pub outcome: OnceLock<Result<Outcome, Fault>>,
    /// Chunks that are not yet in closed files.
    pub unfinished: AtomicUsize,
}

#[derive(Clone)]
pub enum Outcome {
    /// All rows are written, as of this position.
    Whole(Lsn),
    /// With the destination's description of the rows so far.
    Paused(Place, serde_json::Value),
    /// The snapshot's time was up before its turn.
    PutOff,
}

impl Outcome {
    pub fn position(&self) -> Option<Lsn> {
        match self {
            Self::Whole(position) | Self::Paused(Place { position, .. }, _) => Some(*position),
            Self::PutOff => None,
        }
    }
}

impl Job {
    pub fn new(plan: Arc<Plan>, sink: Arc<dyn CopySink>, counters: Arc<TableCounters>) -> Self {
        let (touched, from, ended, outcome, unfinished) = Default::default();
        Self { plan, sink, counters, touched, from, ended, outcome, unfinished }
    }

    pub(super) fn resumable(&self) -> Result<(&dyn ResumableCopy, &Touched), Fault> {
        self.sink
            .resumable()
            .zip(self.touched.as_deref())
            .ok_or_else(|| internal("a copy paused that cannot go on"))
    }

    pub(super) async fn in_time<T>(
        &self,
        answer: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let limit = if failpoint_is_set("short-silence") { Duration::from_secs(1) } else { SILENCE };
        tokio::time::timeout(limit, answer).await.unwrap_or_else(|_| {
            Err(Fault::retry(
                Reason::SourceUnreachable,
                format!("the copy of {} got no rows for {} s", self.plan.shape.name, limit.as_secs()),
                "check the network to PostgreSQL, and whether a session holds a lock on the table",
            ))
        })
    }
}
