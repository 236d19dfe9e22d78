//! What the worker knows of itself, shared with whoever serves or draws it.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tailrace_change::{Fault, Reason, silent_server};
use tailrace_crds::WorkerReport;

use crate::key_bounds::KeyBounds;
use crate::objects::NamedObjects;
use crate::stall;

/// A worker that waits still turns its loop, so only one that hangs is silent for this long.
const STUCK_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct TableCounters {
    pub copied_rows: AtomicU64,
    /// Zero while unknown.
    pub estimated_rows: AtomicU64,
    pub changes: AtomicU64,
    pub clamped: AtomicU64,
    pub nulled: AtomicU64,
    pub unmapped: AtomicU64,
    pub key_bounds: KeyBounds,
    pub objects: NamedObjects,
}

/// Counts since the process started.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub commits: u64,
    pub copied_rows: u64,
    pub last_commit: Duration,
    pub faults: BTreeMap<Reason, u64>,
}

pub(crate) struct Shared {
    pub report: WorkerReport,
    pub totals: Totals,
    /// When the oldest thing happened that the destination lacks.
    pub behind_since: Option<SystemTime>,
    pub other_shards: Vec<u32>,
    pub stall_note: stall::Known,
    /// See [`Status::wait_for_source`].
    source_waits: BTreeMap<Reason, (SystemTime, Option<Fault>)>,
    counters: HashMap<String, Arc<TableCounters>>,
    last_turn: Instant,
}

#[derive(Clone)]
pub struct Status(Arc<Mutex<Shared>>);

impl Default for Status {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Shared {
            report: WorkerReport::default(),
            totals: Totals::default(),
            behind_since: None,
            other_shards: Vec::new(),
            stall_note: stall::Known::default(),
            source_waits: BTreeMap::new(),
            counters: HashMap::new(),
            last_turn: Instant::now(),
        })))
    }
}

impl Status {
    pub fn report(&self) -> WorkerReport {
        let shared = self.lock();
        let mut report = shared.report.clone();
        let count = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        for table in &mut report.tables {
            let Some(counters) = shared.counters.get(&table.name) else { continue };
            table.copied_rows = count(&counters.copied_rows);
            table.estimated_rows = Some(count(&counters.estimated_rows)).filter(|rows| *rows > 0);
            table.changes = count(&counters.changes);
            table.clamped = count(&counters.clamped);
            table.nulled = count(&counters.nulled);
            table.unmapped = count(&counters.unmapped);
        }
        report.changes = shared.counters.values().map(|counters| count(&counters.changes)).sum();
        let waits = shared.source_waits.values();
        let since = waits.clone().map(|(since, _)| *since).chain(shared.behind_since).min();
        let (silence, silent_for) = silent_server(Instant::now()).unzip();
        let lag = since.map(|since| since.elapsed().unwrap_or_default()).max(silent_for);
        report.lag_seconds = lag.map(|lag| lag.as_secs()).or(report.synced_lsn.map(|_| 0));

        if let Some(fault) = report.fault.take().or(silence) {
            report.halt(fault);
        } else if let Some(fault) = waits.clone().find_map(|(_, fault)| fault.clone()) {
            report.fault = Some(fault.clone());
            if !report.makes_rounds() {
                report.halt(fault);
            }
        }
        report
    }

    /// Since when the source has kept the worker waiting, and why if that is known. Rounds go on meanwhile, and
    /// only `None` for the same reason ends it.
    pub fn wait_for_source(&self, reason: Reason, wait: Option<(SystemTime, Option<Fault>)>) {
        let waits = &mut self.lock().source_waits;
        match wait {
            Some(wait) => drop(waits.insert(reason, wait)),
            None => drop(waits.remove(&reason)),
        }
    }

    pub fn totals(&self) -> Totals {
        self.lock().totals.clone()
    }

    /// The shards that may have tables or a slot, as the last session found them.
    pub fn other_shards(&self) -> Vec<u32> {
        self.lock().other_shards.clone()
    }

    pub fn is_stuck(&self) -> bool {
        self.lock().last_turn.elapsed() > STUCK_AFTER
    }

    /// For a destination that waits out a fault by itself. It says so again and again, and then says `None`.
    pub fn hold_up(&self, fault: Option<&Fault>) {
        self.turn();
        let known = self.lock().report.fault.as_ref().map(|known| known.reason);
        match fault {
            Some(fault) if known != Some(fault.reason) => self.fail(fault),
            _ => self.lock().report.fault = fault.cloned(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn turn(&self) {
        self.lock().last_turn = Instant::now();
    }

    pub(crate) fn counters(&self, table: String) -> Arc<TableCounters> {
        self.lock().counters.entry(table).or_default().clone()
    }

    /// Every table that a session has taken on, in order.
    pub(crate) fn table_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.lock().counters.keys().cloned().collect();
        names.sort();
        names
    }

    pub(crate) fn fall_behind(&self, since: SystemTime) {
        self.lock().behind_since.get_or_insert(since);
    }

    pub(crate) fn fail(&self, fault: &Fault) {
        let mut shared = self.lock();
        *shared.totals.faults.entry(fault.reason).or_default() += 1;
        shared.report.fault = Some(fault.clone());
        shared.behind_since.get_or_insert_with(SystemTime::now);
    }
}
