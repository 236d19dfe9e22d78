//! What the reader, a table's task and its copy note of one table as rows pass.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tailrace_change::TableName;

use crate::key_bounds::KeyBounds;
use crate::objects::NamedObjects;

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

/// By source table. They last as long as the process.
#[derive(Clone, Default)]
pub struct Counters(Arc<Mutex<BTreeMap<String, Arc<TableCounters>>>>);

impl Counters {
    pub fn of(&self, table: &TableName) -> Arc<TableCounters> {
        self.all().entry(table.to_string()).or_default().clone()
    }

    pub fn all(&self) -> MutexGuard<'_, BTreeMap<String, Arc<TableCounters>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
