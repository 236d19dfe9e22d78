//! Hangs up a copy's connection when another session waits for its lock.
//!
//! A chunk holds its lock until the destination has taken its rows, and every query of the application queues behind an
//! `ALTER TABLE` that waits for it. The connection's owner may be stuck in the destination, so a task of its own looks.
//!
//! `CREATE INDEX CONCURRENTLY` waits for the snapshot itself. Giving that up costs the copy, so it is done only while
//! nothing is being read.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use tailrace_change::{Fault, Reason};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::connection::Origin;
use crate::wire::Wire;

const POLL: Duration = Duration::from_secs(1);

/// After this many polls with no reading, a copy is taken to be waiting for its destination.
const IDLE_POLLS: u32 = 15;

/// The sessions that another waits for, each with whether it is this one. Only one mode conflicts with a reader's.
const BLOCKERS_SQL: &str = "
    WITH locks AS MATERIALIZED (
        SELECT pid, granted, mode, locktype, coalesce(virtualxid, database || ' ' || relation) AS object
        FROM pg_locks WHERE locktype IN ('relation', 'virtualxid'))
    SELECT DISTINCT held.pid, held.pid = pg_backend_pid() FROM locks held JOIN locks wanted USING (locktype, object)
    WHERE held.granted AND NOT wanted.granted AND (locktype = 'virtualxid' OR wanted.mode = 'AccessExclusiveLock')";

/// A connection that can be taken from its owner.
pub(super) struct Line {
    pid: String,
    wire: Mutex<Option<Wire>>,
    hung_up: CancellationToken,
}

#[derive(Default)]
pub(super) struct Lines {
    all: std::sync::Mutex<Vec<Weak<Line>>>,
    /// Whether one was used since the last poll.
    used: AtomicBool,
    given_up: AtomicBool,
}

impl Lines {
    pub fn add(&self, wire: Wire, pid: String) -> Arc<Line> {
        let line = Arc::new(Line { pid, wire: Mutex::new(Some(wire)), hung_up: CancellationToken::new() });
        self.all.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&line));
        line
    }

    /// Comes before each use of the snapshot, and fails once that is given up.
    pub fn note_use(&self) -> Result<(), Fault> {
        self.used.store(true, Ordering::Relaxed);
        if self.given_up.load(Ordering::Relaxed) {
            let message =
                "a copy that stood still gave up its snapshot, which another session was waiting for";
            return Err(Fault::retry(Reason::SourceBusy, message, "none: the rows are read again"));
        }
        Ok(())
    }

    /// Those whose owners are still there.
    fn open(&self) -> Vec<Arc<Line>> {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|line| line.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }

    /// A line that is locked is waiting for the server.
    fn were_used(&self) -> bool {
        self.used.swap(false, Ordering::Relaxed)
            || self.open().iter().any(|line| line.wire.try_lock().is_err())
    }
}

impl Line {
    pub fn is_hung_up(&self) -> bool {
        self.hung_up.is_cancelled()
    }

    pub async fn wire(&self) -> tokio::sync::MutexGuard<'_, Option<Wire>> {
        self.wire.lock().await
    }

    /// `None` if it is hung up first. `work` is then dropped, and lets go of the wire.
    pub async fn unless_hung_up<T>(&self, work: impl Future<Output = Option<T>>) -> Option<T> {
        self.hung_up.run_until_cancelled(work).await.flatten()
    }

    async fn hang_up(&self) {
        self.hung_up.cancel();
        *self.wire().await = None;
    }
}

/// `holder` is the connection that keeps the snapshot. If it fails the snapshot is gone, and all are hung up.
pub(super) async fn yield_to_waiters(holder: Arc<Mutex<Wire>>, origin: Arc<Origin>) {
    let (lines, mut idle_polls) = (&origin.lines, 0);
    loop {
        tokio::time::sleep(POLL).await;
        idle_polls = if lines.were_used() { 0 } else { idle_polls + 1 };
        let mut holder = holder.lock().await;
        let blockers = match holder.query(BLOCKERS_SQL).await {
            Ok(blockers) => blockers,
            Err(fault) => {
                tracing::warn!("cannot tell whether a copy is in anyone's way: {fault}");
                break;
            }
        };
        let lists =
            |column: usize, value: &str| blockers.iter().any(|row| row[column].as_deref() == Some(value));
        if idle_polls >= IDLE_POLLS && lists(1, "t") {
            lines.given_up.store(true, Ordering::Relaxed);
            // If this fails, the transaction has ended with its connection.
            let _ = holder.query("ROLLBACK").await;
            break;
        }
        for line in lines.open().iter().filter(|line| lists(0, &line.pid)) {
            tracing::info!("a copy gives way to a session that waits for its lock");
            line.hang_up().await;
        }
    }
    for line in lines.open() {
        line.hang_up().await;
    }
}
