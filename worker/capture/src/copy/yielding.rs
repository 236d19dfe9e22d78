//! Hangs up a copy's connection when another session waits for its lock.
//!
//! A chunk holds its lock until the destination has taken its rows, and every query of the application queues behind an
//! `ALTER TABLE` that waits for it. The connection's owner may be stuck in the destination, so a task of its own looks.

use std::sync::{Arc, PoisonError, Weak};
use std::time::Duration;

use tailrace_change::Fault;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::connection::Origin;
use crate::wire::Wire;

const POLL: Duration = Duration::from_secs(1);

/// Only this mode conflicts with a reader's.
const BLOCKERS_SQL: &str = "
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE locktype = 'relation')
    SELECT DISTINCT held.pid FROM locks held JOIN locks wanted USING (database, relation)
    WHERE held.granted AND NOT wanted.granted AND wanted.mode = 'AccessExclusiveLock'";

/// A connection that can be taken from its owner.
pub(super) struct Line {
    pid: String,
    wire: Mutex<Option<Wire>>,
    hung_up: CancellationToken,
}

#[derive(Default)]
pub(super) struct Lines(std::sync::Mutex<Vec<Weak<Line>>>);

impl Lines {
    pub fn add(&self, wire: Wire, pid: String) -> Arc<Line> {
        let line = Arc::new(Line { pid, wire: Mutex::new(Some(wire)), hung_up: CancellationToken::new() });
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::downgrade(&line));
        line
    }

    /// Of those whose owners are still there.
    fn any(&self) -> bool {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        lines.retain(|line| line.strong_count() > 0);
        !lines.is_empty()
    }

    fn open(&self) -> Vec<Arc<Line>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade).collect()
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
    loop {
        tokio::time::sleep(POLL).await;
        if !origin.lines.any() {
            continue;
        }
        let blockers = blockers(&mut *holder.lock().await).await;
        for line in origin.lines.open() {
            match &blockers {
                Ok(pids) if !pids.contains(&line.pid) => continue,
                Ok(_) => tracing::info!("a copy gives way to a session that waits for its lock"),
                Err(fault) => tracing::warn!("cannot tell whether a copy is in anyone's way: {fault}"),
            }
            line.hang_up().await;
        }
    }
}

async fn blockers(holder: &mut Wire) -> Result<Vec<String>, Fault> {
    Ok(holder.query(BLOCKERS_SQL).await?.into_iter().flatten().flatten().collect())
}
