//! Copies a set of tables under one snapshot, on several connections.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use tailrace_capture::{Chunk, CopyConnection, ExportedSnapshot};
use tailrace_change::{CopySink, CopyWriter, Fault, Lsn, Reason, failpoint, failpoint_is_set, internal};
use tailrace_crds::OnUnrepresentable;
use tailrace_postgres::Endpoint;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::pace::Pace;
use crate::plan::Plan;
use crate::shaping::Shaper;
use crate::status::{Status, TableCounters};

/// Each column of each lane has an encoder of some 150 KiB, which no budget can shrink.
const OPEN_COLUMNS: usize = 1200;
/// A server that sends no batch for this long is taken for gone.
const SILENCE: Duration = Duration::from_secs(180);

/// The copy of one table.
pub struct Job {
    pub plan: Arc<Plan>,
    pub sink: Arc<dyn CopySink>,
    pub counters: Arc<TableCounters>,
    /// Set once the copy is no longer wanted, or has failed.
    pub ended: CancellationToken,
    /// The snapshot's position, once all rows are written.
    pub outcome: OnceLock<Result<Lsn, Fault>>,
    /// Chunks that are not yet in closed files.
    unfinished: AtomicUsize,
}

impl Job {
    pub fn new(plan: Arc<Plan>, sink: Arc<dyn CopySink>, counters: Arc<TableCounters>) -> Self {
        let (ended, outcome, unfinished) = Default::default();
        Self { plan, sink, counters, ended, outcome, unfinished }
    }

    async fn in_time<T>(&self, answer: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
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

pub struct Wave {
    pub endpoint: Endpoint,
    pub jobs: Vec<Arc<Job>>,
    pub pace: Pace,
    pub policy: OnUnrepresentable,
    /// Whether a stream follows, which the snapshot has to meet.
    pub streams: bool,
    pub status: Status,
    /// Told whenever a job has its outcome.
    pub news: Arc<Notify>,
}

type Queue = Mutex<VecDeque<(Arc<Job>, Chunk)>>;

/// A connection, and the files that it is filling for one job.
#[derive(Default)]
struct Lane {
    connection: Option<CopyConnection>,
    open: Option<(Arc<Job>, Box<dyn CopyWriter>, usize)>,
}

impl Wave {
    /// Gives every job that is still wanted an outcome. It takes a snapshot unless it is given one.
    pub async fn run(self, snapshot: Option<ExportedSnapshot>) {
        let wave = Arc::new(self);
        if let Err(fault) = wave.clone().copy_all(snapshot).await {
            wave.jobs.iter().for_each(|job| wave.settle(job, Err(fault.clone())));
        }
        wave.news.notify_one();
    }

    fn settle(&self, job: &Job, outcome: Result<Lsn, Fault>) {
        if job.outcome.set(outcome).is_ok() {
            job.ended.cancel();
            self.news.notify_one();
        }
    }

    async fn copy_all(self: Arc<Self>, snapshot: Option<ExportedSnapshot>) -> Result<(), Fault> {
        let mut snapshot = match snapshot {
            Some(snapshot) => snapshot,
            None => ExportedSnapshot::take(&self.endpoint, self.streams).await?,
        };
        let mut queue = VecDeque::new();
        for job in &self.jobs {
            let columns = job.plan.read_columns();
            let split = snapshot.chunks(&job.plan.shape, &columns, self.pace.lanes, self.pace.chunk_bytes());
            let (chunks, estimate) = job.in_time(split).await?;
            job.counters.copied_rows.store(0, Ordering::Relaxed);
            job.counters.estimated_rows.store(estimate.unwrap_or(0), Ordering::Relaxed);
            job.unfinished.store(chunks.len(), Ordering::Relaxed);
            queue.extend(chunks.into_iter().map(|chunk| (job.clone(), chunk)));
        }
        let widest = self.jobs.iter().map(|job| job.plan.table.columns.len()).fold(1, usize::max);
        let lanes = self.pace.lanes.min(queue.len()).min((OPEN_COLUMNS / widest).max(1));
        let (snapshot, queue) = (Arc::new(snapshot), Arc::new(Mutex::new(queue)));
        let mut tasks = JoinSet::new();
        for _ in 0..lanes {
            let (wave, snapshot, queue) = (self.clone(), snapshot.clone(), queue.clone());
            tasks.spawn(async move { wave.drive(&snapshot, &queue).await });
        }
        while let Some(finished) = tasks.join_next().await {
            finished.map_err(internal)?;
        }
        Ok(())
    }

    async fn drive(&self, snapshot: &ExportedSnapshot, queue: &Queue) {
        let mut lane = Lane::default();
        loop {
            let next = queue.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
            let continues = |job: &Arc<Job>| next.as_ref().is_some_and(|(next, _)| Arc::ptr_eq(job, next));
            if let Some((job, writer, chunks)) = lane.open.take_if(|(job, ..)| !continues(job)) {
                match job.ended.run_until_cancelled(writer.close()).await {
                    Some(Err(fault)) => self.settle(&job, Err(fault)),
                    Some(Ok(())) if job.unfinished.fetch_sub(chunks, Ordering::AcqRel) == chunks => {
                        self.settle(&job, Ok(snapshot.position));
                    }
                    _ => {}
                }
            }
            let Some((job, chunk)) = next else { return };
            if let Some(Err(fault)) =
                job.ended.run_until_cancelled(self.copy(&mut lane, snapshot, &job, &chunk)).await
            {
                self.settle(&job, Err(fault));
            }
        }
    }

    /// A chunk that fails or is cancelled takes the lane's connection and files with it.
    async fn copy(
        &self,
        lane: &mut Lane,
        snapshot: &ExportedSnapshot,
        job: &Arc<Job>,
        chunk: &Chunk,
    ) -> Result<(), Fault> {
        let (_, mut writer, chunks) =
            lane.open.take().unwrap_or_else(|| (job.clone(), job.sink.clone().writer(snapshot.position), 0));
        let mut connection = match lane.connection.take() {
            Some(connection) => connection,
            None => job.in_time(snapshot.connect(&self.endpoint)).await?,
        };
        job.in_time(connection.start(chunk)).await?;
        let shaper = Shaper { plan: &job.plan, policy: self.policy, counters: &job.counters };
        let mut builder = job.plan.rows_builder();
        let mut more = true;
        while more {
            more = job.in_time(connection.read(chunk, &mut builder, self.pace.batch_bytes())).await?;
            let (rows, blemishes) = builder.finish()?;
            writer.write(shaper.copied(&rows, &blemishes)?).await?;
            job.counters.copied_rows.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
            self.status.lock().totals.copied_rows += rows.num_rows() as u64;
            self.pace.pay_for(connection.take_received()).await;
        }
        failpoint("copy-chunk-written");
        *lane = Lane { connection: Some(connection), open: Some((job.clone(), writer, chunks + 1)) };
        Ok(())
    }
}
