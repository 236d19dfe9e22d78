//! One attempt at running the pipeline, from connecting to the first fault.
//!
//! Changes flow into the destination as they arrive, unseen until a round commits them. A round cuts the
//! stream between two transactions, reads the catalog, which is then at least as new as the cut, and commits
//! the tables that the catalog proves right. The others are copied again.

mod copying;
mod glance;
mod history;
mod intake;
mod messages;
mod renaming;
mod report;
mod resuming;
mod retiring;
mod review;
mod round;
mod sharing;
pub mod source_waits;
mod start;
mod survey;
mod visibility;
pub mod withdrawal;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tailrace_capture::pgoutput::Relation;
use tailrace_capture::{ExportedSnapshot, Frames, ReplicationStream, ServerNews, Transaction};
use tailrace_change::{Destination, Fault, Lsn, TableName};
use tailrace_postgres::Database;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::glance::Stamp;
use self::sharing::Moves;
use self::source_waits::watch_lag;
use self::withdrawal::withdrawing;
use crate::Worker;
use crate::continuity::History;
use crate::journal::{Journal, ListedTable};
use crate::proof::Proof;
use crate::table::Table;
use crate::witness::Witness;

/// How long the catalog may take to answer before its connection is taken for dead.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(PartialEq)]
pub enum Ending {
    Finished,
    Stopped,
    /// The next session is to start at once.
    Again,
    /// A surplus shard has handed over its tables and dropped its slot.
    Retired,
}

pub struct Session<'a> {
    worker: &'a Worker,
    database: Arc<Database>,
    destination: Box<dyn Destination>,
    journal: Journal,
    /// Whether the journal's word on its tables still holds, as it does not after a lost slot.
    journal_holds: bool,
    history: History,
    proof: Proof,
    witness: Witness,
    /// `None` under `SnapshotOnly`.
    stream: Option<ReplicationStream>,
    /// Where tables start that the pipeline's first review finds, if they are not to be copied.
    uncopied_start: Option<Lsn>,

    tables: Vec<Table>,
    by_oid: HashMap<u32, Vec<usize>>,
    /// Tables whose source is gone, and that need no more attention.
    gone: Vec<ListedTable>,
    moves: Moves,
    skipped: BTreeMap<TableName, Fault>,
    preflight_warnings: Vec<Fault>,
    exclusion_warnings: Vec<Fault>,

    relations: HashMap<u32, Relation>,
    /// The relation described since the last change. Before a partition's first change, that is the partition.
    just_described: Option<u32>,
    transaction: Option<Transaction>,
    /// The transactions that have arrived, and that the catalog may not show yet.
    unseen: Vec<u32>,
    /// Every transaction that commits below this has been taken in.
    position: Lsn,
    buffered_bytes: usize,
    /// Whether a transaction has arrived since the last round.
    behind: bool,

    /// The position of the last round, or at first the slot's.
    cut: Lsn,
    reviewed: bool,
    stamp: Option<Stamp>,
    next_round: Instant,
    last_recorded: Instant,
    /// Under `--once`, the position to reach.
    goal: Option<Lsn>,
    wave: Option<AbortOnDropHandle<()>>,
    wave_news: Arc<Notify>,
    /// Tells copies of `position`.
    reached: watch::Sender<Lsn>,
    /// The positions of the bookmarks that the destination has.
    bookmarked: Vec<Lsn>,
    /// For messages, the snapshot at which the stream is to stop for a copy.
    snapshot: Option<ExportedSnapshot>,
    /// Whether messages were sent before, and the record of that is gone.
    state_lost: bool,
}

impl Session<'_> {
    /// Returns when the work is done, or the worker is asked to stop.
    pub async fn run(mut self) -> Result<Ending, Fault> {
        let (worker, sends_messages) = (self.worker, self.sends_messages());
        let ((server, seen), reached) = (watch::channel(None), self.reached.subscribe());
        let outcome = tokio::select! {
            outcome = Box::pin(self.follow(&server)) => outcome,
            // The stream has hung up by then. A lake's commit may as well finish, but a broker can block for ever.
            Some(fault) = async { watch_lag(seen, reached, &worker.status).await.filter(|_| sends_messages) } => Err(fault),
            never = keep_turning(), if sends_messages => match never {},
        };
        self.wave = None;
        if let Some(stream) = self.stream.take() {
            stream.close().await;
        }
        outcome.map(|()| match self {
            _ if self.must_start_again() => Ending::Again,
            _ if self.is_done() => Ending::Finished,
            _ => Ending::Stopped,
        })
    }

    /// `server` is kept at the news of the stream that is being read, which may be replaced.
    async fn follow(&mut self, server: &watch::Sender<Option<ServerNews>>) -> Result<(), Fault> {
        let (worker, stop) = (self.worker, self.worker.stop.clone());
        let news = self.wave_news.clone();
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.is_done() && !self.must_start_again() {
            if let Some(news) = self.stream.as_ref().map(ReplicationStream::server) {
                server.send_if_modified(|last| {
                    !last.replace(news.clone()).is_some_and(|last| last.same_channel(&news))
                });
            }
            if self.round_is_due() {
                withdrawing(worker, self.round()).await?;
                continue;
            }
            let between_transactions = self.transaction.is_none();
            if between_transactions && withdrawing(worker, self.send_copies(self.position)).await? {
                continue;
            }
            tokio::select! {
                biased;
                () = stop.cancelled() => {
                    if between_transactions {
                        self.round().await?;
                    }
                    break;
                }
                () = news.notified() => self.next_round = Instant::now(),
                _ = ticks.tick() => self.check_catalog_connection()?,
                frames = next_frames(&mut self.stream) => withdrawing(worker, self.take_in(frames?)).await?,
                () = tokio::time::sleep_until(self.next_round), if between_transactions => {}
            }
        }
        self.record_progress(true).await?;
        if self.must_start_again() {
            return Ok(());
        }
        if self.is_done() {
            tracing::info!("caught up; finishing maintenance");
        }
        stop.run_until_cancelled(self.destination.maintain()).await.unwrap_or(Ok(()))
    }

    fn is_copying(&self) -> bool {
        self.tables.iter().any(Table::owes_copy)
    }

    fn is_done(&self) -> bool {
        let has_work =
            self.is_copying() || self.moves.are_under_way() || self.worker.pipeline.is_surplus_shard();
        self.reviewed && self.goal.is_some_and(|goal| self.cut >= goal) && !has_work
    }

    fn must_start_again(&self) -> bool {
        self.moves.needs_new_session || self.may_retire()
    }

    fn round_is_due(&self) -> bool {
        let reached = |goal| self.cut < goal && goal <= self.position;
        self.transaction.is_none() && (self.goal.is_some_and(reached) || Instant::now() >= self.next_round)
    }

    fn check_catalog_connection(&self) -> Result<(), Fault> {
        if self.database.client.is_closed() {
            return Err(self.database.endpoint.lost("the server closed it"));
        }
        Ok(())
    }
}

/// Shows the health check that a session is alive while it sends a long copy.
async fn keep_turning() -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn next_frames(stream: &mut Option<ReplicationStream>) -> Result<Frames, Fault> {
    match stream {
        Some(stream) => stream.next().await,
        None => std::future::pending().await,
    }
}

async fn in_time<T>(database: &Database, query: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    database.endpoint.within(CATALOG_TIMEOUT, query).await
}
