//! Copies a set of tables under one snapshot, on several connections.
//!
//! When the snapshot's time is up, the table that is being read pauses at a page, and those after it are put off.
//! Under the next snapshot the rows before that page are mended first: those whose keys have changed since are taken
//! out, and read again if they still lie there. The others have not moved, so no row is missed or read twice.

mod job;
mod queue;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tailrace_capture::{Chunk, CopyConnection, ExportedSnapshot, KeyLookup, Split};
use tailrace_change::{CopyWriter, Fault, Lsn, failpoint, internal};
use tailrace_crds::OnUnrepresentable;
use tailrace_postgres::Endpoint;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use self::job::{Job, Outcome};
use self::queue::Queue;
use crate::bookmark::Place;
use crate::pace::Pace;
use crate::session::source_waits::take_snapshot;
use crate::shaping::Shaper;
use crate::status::Status;

/// Each column of each lane has an encoder of some 150 KiB, which no budget can shrink.
const OPEN_COLUMNS: usize = 1200;

pub struct Wave {
    pub endpoint: Endpoint,
    pub jobs: Vec<Arc<Job>>,
    pub pace: Pace,
    pub policy: OnUnrepresentable,
    /// Whether a stream follows, which the snapshot has to meet.
    pub streams: bool,
    /// For how long new chunks are begun. `None` if all must be read under this snapshot.
    pub snapshot_time: Option<Duration>,
    /// How far the stream has come.
    pub reached: watch::Receiver<Lsn>,
    pub status: Status,
    /// Told whenever a job has its outcome.
    pub news: Arc<Notify>,
}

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

    fn settle(&self, job: &Job, outcome: Result<Outcome, Fault>) {
        if job.outcome.set(outcome).is_ok() {
            job.ended.cancel();
            self.news.notify_one();
        }
    }

    async fn copy_all(self: Arc<Self>, snapshot: Option<ExportedSnapshot>) -> Result<(), Fault> {
        let mut snapshot = match snapshot {
            Some(snapshot) => snapshot,
            None => take_snapshot(&self.endpoint, self.streams, &self.status).await?,
        };
        let mut queue = Queue::default();
        for job in &self.jobs {
            let columns = job.plan.read_columns();
            let cursor = job.from.as_ref().map(Place::cursor).unwrap_or_default();
            let split =
                snapshot.split(&cursor, &job.plan.shape, &columns, self.pace.lanes, self.pace.chunk_bytes());
            let Split { chunks, estimated_rows, most_keys } = job.in_time(split).await?;
            if job.from.is_none() {
                job.counters.copied_rows.store(0, Ordering::Relaxed);
                let never_pauses = chunks.len() == 1 || most_keys == Some(0);
                job.touched.iter().filter(|_| never_pauses).for_each(|touched| touched.close());
            }
            job.counters.estimated_rows.store(estimated_rows.unwrap_or(0), Ordering::Relaxed);
            job.unfinished.store(chunks.len(), Ordering::Relaxed);
            queue.add(job.clone(), chunks);
            if let Some(Err(fault)) =
                job.ended.run_until_cancelled(self.mend(&snapshot, job, most_keys)).await
            {
                self.settle(job, Err(fault));
            }
        }
        queue.deadline = self.snapshot_time.map(|time| Instant::now() + time);

        let widest = self.jobs.iter().map(|job| job.plan.table.columns.len()).fold(1, usize::max);
        let lanes = self.pace.lanes.min(queue.chunks()).min((OPEN_COLUMNS / widest).max(1));
        let (position, snapshot, queue) =
            (snapshot.position, Arc::new(snapshot), Arc::new(Mutex::new(queue)));
        let mut tasks = JoinSet::new();
        for _ in 0..lanes {
            let (wave, snapshot, queue) = (self.clone(), snapshot.clone(), queue.clone());
            tasks.spawn(async move { wave.drive(&snapshot, &queue).await });
        }
        drop(snapshot);
        while let Some(finished) = tasks.join_next().await {
            finished.map_err(internal)?;
        }

        let left = queue.lock().unwrap_or_else(PoisonError::into_inner).take_left();
        for (job, cursor) in left {
            let saving = async {
                let Some(cursor) = cursor else { return Ok(Outcome::PutOff) };
                Ok(Outcome::Paused(Place::new(position, cursor), job.resumable()?.0.save().await?))
            };
            if let Some(outcome) = job.ended.run_until_cancelled(saving).await {
                self.settle(&job, outcome);
            }
        }
        Ok(())
    }

    /// Brings the rows that a job has read under earlier snapshots up to this one.
    async fn mend(
        &self,
        snapshot: &ExportedSnapshot,
        job: &Arc<Job>,
        most_keys: Option<usize>,
    ) -> Result<(), Fault> {
        let Some(from) = &job.from else { return Ok(()) };
        let ((copy, touched), plan) = (job.resumable()?, &job.plan);
        self.reached.clone().wait_for(|reached| *reached >= snapshot.position).await.map_err(internal)?;
        let mut connection = job.in_time(snapshot.connect(&self.endpoint)).await?;
        let key: Vec<i16> = plan.key_columns().map(|column| column.attnum).collect();
        let (most_keys, cursor) = (most_keys.filter(|most| *most > 0), from.cursor());
        let mut lookup =
            job.in_time(KeyLookup::new(&mut connection, &plan.shape, &key, most_keys.is_some())).await?;
        let (mut writer, columns) = (job.sink.clone().writer(snapshot.position), plan.read_columns());
        for keys in touched.between(from.position, snapshot.position)? {
            let keys = keys?;
            copy.forget(&keys.before(plan)?).await?;
            for keys in keys.after().chunks(most_keys.unwrap_or(usize::MAX)) {
                if let Some(chunk) =
                    job.in_time(lookup.chunk(&mut connection, keys, &cursor, &columns)).await?
                {
                    self.read(&mut connection, &mut *writer, job, &chunk, |_| ()).await?;
                }
            }
        }
        writer.close().await
    }

    async fn drive(&self, snapshot: &ExportedSnapshot, queue: &Mutex<Queue>) {
        let mut lane = Lane::default();
        loop {
            let next = queue.lock().unwrap_or_else(PoisonError::into_inner).next(Instant::now());
            let continues = |job: &Arc<Job>| next.as_ref().is_some_and(|(next, _)| Arc::ptr_eq(job, next));
            if let Some((job, writer, chunks)) = lane.open.take_if(|(job, ..)| !continues(job)) {
                match job.ended.run_until_cancelled(writer.close()).await {
                    Some(Err(fault)) => self.settle(&job, Err(fault)),
                    Some(Ok(())) if job.unfinished.fetch_sub(chunks, Ordering::AcqRel) == chunks => {
                        self.settle(&job, Ok(Outcome::Whole(snapshot.position)));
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
        let count = |rows| _ = job.counters.copied_rows.fetch_add(rows, Ordering::Relaxed);
        self.read(&mut connection, &mut *writer, job, chunk, count).await?;
        failpoint("copy-chunk-written");
        *lane = Lane { connection: Some(connection), open: Some((job.clone(), writer, chunks + 1)) };
        Ok(())
    }

    async fn read(
        &self,
        connection: &mut CopyConnection,
        writer: &mut dyn CopyWriter,
        job: &Job,
        chunk: &Chunk,
        count: impl Fn(u64),
    ) -> Result<(), Fault> {
        let shaper = Shaper { plan: &job.plan, policy: self.policy, counters: &job.counters };
        let mut builder = job.plan.rows_builder();
        let mut more = true;
        while more {
            more = job.in_time(connection.read(chunk, &mut builder, self.pace.batch_bytes())).await?;
            let (rows, blemishes) = builder.finish()?;
            for part in shaper.copied_in_parts(&rows, &blemishes) {
                writer.write(part?).await?;
            }
            count(rows.num_rows() as u64);
            self.status.lock().totals.copied_rows += rows.num_rows() as u64;
            self.pace.pay_for(connection.take_received()).await;
        }
        Ok(())
    }
}
