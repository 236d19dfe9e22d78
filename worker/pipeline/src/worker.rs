//! Runs sessions one after another. Each starts from what the destination holds, so any fault is met the same way.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tailrace_change::{Destination, Fault, Reason};
use tailrace_crds::{CdcPipeline, Class, Secrets, WorkerPhase, WorkerReport};
use tokio_util::sync::CancellationToken;

use crate::session::source_waits::watch_slot_creation;
use crate::session::withdrawal::withdrawing;
use crate::session::{Ending, Session};
use crate::status::Status;

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// About 15 s of trying.
const ATTEMPTS_ONCE: u32 = 7;
/// How long a last commit may take after SIGTERM. Kubernetes waits 30 s.
const STOP_GRACE: Duration = Duration::from_secs(20);

pub type OpenDestination =
    Box<dyn Fn() -> BoxFuture<'static, Result<Box<dyn Destination>, Fault>> + Send + Sync>;

pub struct Worker {
    pub pipeline: CdcPipeline,
    pub secrets: Secrets,
    pub open_destination: OpenDestination,
    pub scratch: PathBuf,
    /// How much of the stream is decoded before it goes to the destination.
    pub batch_bytes: usize,
    /// Ends when all that was committed before the start is in the destination.
    pub once: bool,
    /// Keeps trying after a fault that needs a person, instead of ending with it.
    pub wait_on_stall: bool,
    pub status: Status,
    pub stop: CancellationToken,
}

impl Worker {
    pub async fn run(&self) -> Result<(), Fault> {
        let has_an_end = self.once || !self.pipeline.streams();
        match self.keep_trying().await? {
            Ending::Stopped if has_an_end => {
                let message = "the worker was stopped before it had finished";
                Err(Fault::retry(Reason::Interrupted, message, "run it again"))
            }
            Ending::Retired => {
                self.retire().await;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn retire(&self) {
        tracing::info!("shard {} has no table left, and no slot", self.pipeline.shard());
        {
            let mut shared = self.status.lock();
            (shared.report, shared.behind_since) =
                (WorkerReport { phase: WorkerPhase::Completed, ..WorkerReport::default() }, None);
        }
        // A pod that exited would be started again, and the operator has yet to read this report.
        while self.wait_on_stall && !self.once && !self.stop.is_cancelled() {
            self.stop.run_until_cancelled(self.pause(LONGEST_DELAY)).await;
        }
    }

    async fn keep_trying(&self) -> Result<Ending, Fault> {
        let mut failures = 0;
        loop {
            let (started, synced) = (Instant::now(), self.status.lock().report.synced_lsn);
            let fault = match self.attempt().await {
                Ok(Ending::Again) => continue,
                Ok(ending) => return Ok(ending),
                Err(fault) => {
                    Fault { fix: self.pipeline.adapt_resync_command(&fault.fix, &self.scratch), ..fault }
                }
            };
            if self.stop.is_cancelled() {
                tracing::warn!("stopped without a last commit, which loses nothing: {fault}");
                return Ok(Ending::Stopped);
            }
            let advanced = self.status.lock().report.synced_lsn > synced;
            failures = if advanced { 1 } else { failures + 1 };
            self.status.fail(&fault);
            let gives_up = fault.class == Class::Stall || (self.once && failures >= ATTEMPTS_ONCE);
            if gives_up && !self.wait_on_stall {
                return Err(fault);
            }
            let mut delay = (FIRST_DELAY * (1 << (failures - 1).min(8))).min(LONGEST_DELAY);
            if fault.class == Class::Stall {
                // Reading a large table up to the same bad row, over and over, would weigh on the source.
                let wasted = if failures > 1 { started.elapsed() * 4 } else { Duration::ZERO };
                delay = delay.max(Duration::from_secs(2)).max(wasted.min(Duration::from_secs(3600)));
                tracing::error!(fix = fault.fix, "{fault}");
            } else {
                tracing::warn!(retry_in = ?delay, "{fault}");
            }
            if self.stop.run_until_cancelled(self.pause(delay)).await.is_none() {
                return Ok(Ending::Stopped);
            }
        }
    }

    async fn attempt(&self) -> Result<Ending, Fault> {
        let start = async {
            tokio::select! {
                session = withdrawing(self, Session::start(self)) => session,
                never = watch_slot_creation(self) => match never {},
            }
        };
        let mut session = pin!(async {
            match self.stop.run_until_cancelled(start).await {
                Some(Ok(Some(session))) => Box::pin(session.run()).await,
                Some(Ok(None)) => Ok(Ending::Retired),
                Some(Err(fault)) => Err(fault),
                None => Ok(Ending::Stopped),
            }
        });
        let watched = std::future::poll_fn(|context| {
            self.status.turn();
            session.as_mut().poll(context)
        });
        let out_of_time = async {
            self.stop.cancelled().await;
            tokio::time::sleep(STOP_GRACE).await;
        };
        tokio::select! {
            outcome = watched => outcome,
            () = out_of_time => Ok(Ending::Stopped),
        }
    }

    async fn pause(&self, delay: Duration) {
        let end = Instant::now() + delay;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.status.turn();
            tokio::time::sleep(left.min(Duration::from_secs(10))).await;
        }
    }
}
