//! Since when the destination lacks something.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use tailrace_change::Lsn;

const MOST_ARRIVALS: usize = 4096;

#[derive(Default)]
pub struct Lag {
    /// The first transaction after each checkpoint: its commit, and when that was.
    arrivals: VecDeque<(Lsn, SystemTime)>,
    has_arrival: bool,
    stale_since: Option<SystemTime>,
}

impl Lag {
    /// When the transaction was committed, if it is the first since the last checkpoint.
    pub fn arrive(&mut self, commit: Lsn, committed_at: i64) -> Option<SystemTime> {
        if std::mem::replace(&mut self.has_arrival, true) {
            return None;
        }
        if self.arrivals.len() == MOST_ARRIVALS {
            self.arrivals = self.arrivals.iter().step_by(2).copied().collect();
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_micros(committed_at.max(0) as u64);
        self.arrivals.push_back((commit, time));
        Some(time)
    }

    pub fn checkpoint(&mut self) {
        self.has_arrival = false;
    }

    /// `has_stale_table` while one lacks its copy or has failed.
    pub fn since(&mut self, synced: Option<Lsn>, has_stale_table: bool) -> Option<SystemTime> {
        self.arrivals.retain(|(commit, _)| Some(*commit) >= synced);
        self.stale_since = has_stale_table.then(|| self.stale_since.unwrap_or_else(SystemTime::now));
        self.arrivals.iter().map(|(_, time)| *time).chain(self.stale_since).min()
    }
}
