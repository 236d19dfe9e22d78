//! What a worker says of itself at `GET /status`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Class, Fault, Lsn};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkerReport {
    pub phase: WorkerPhase,
    /// Of class `Stall` while stalled, and `Retry` while retrying.
    pub fault: Option<Fault>,
    pub warnings: Vec<Fault>,
    /// All that was committed before this position, DDL and copies too, is in the destination.
    pub synced_lsn: Option<Lsn>,
    pub lag_seconds: Option<u64>,
    /// Changes applied since the process started.
    pub changes: u64,
    /// The token of a resync request, once its tables are copied.
    pub handled_resync: Option<String>,
    /// What it waits for, while tables move between shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resharding: Option<String>,
    pub tables: Vec<TableReport>,
}

impl WorkerReport {
    /// What holds of two shards together. One that has completed has handed over its tables.
    pub fn merge(mut self, other: Self) -> Self {
        let changes = self.changes + other.changes;
        if other.phase == WorkerPhase::Completed {
            return Self { changes, ..self };
        }
        let new: Vec<Fault> = other.warnings.into_iter().filter(|new| !self.warnings.contains(new)).collect();
        self.warnings.extend(new);
        self.tables.extend(other.tables);
        self.tables.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            phase: self.phase.min(other.phase),
            fault: self.fault.into_iter().chain(other.fault).min_by_key(|fault| fault.class != Class::Stall),
            synced_lsn: self.synced_lsn.min(other.synced_lsn),
            lag_seconds: self.lag_seconds.max(other.lag_seconds),
            changes,
            handled_resync: self.handled_resync.filter(|token| Some(token) == other.handled_resync.as_ref()),
            resharding: self.resharding.or(other.resharding),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum WorkerPhase {
    #[default]
    Starting,
    Copying,
    Streaming,
    Completed,
}

/// The state of one table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableReport {
    /// The table's name in the source.
    pub name: String,
    /// The table's name in the destination.
    pub target: String,
    /// What the worker is doing with the table. `Stopped` is a copied table whose changes are not seen to flow.
    pub state: TableState,
    /// Rows that the current or last copy has read.
    #[serde(default)]
    pub copied_rows: u64,
    /// PostgreSQL's estimate of the table's rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_rows: Option<u64>,
    /// Changes applied since the worker started.
    #[serde(default)]
    pub changes: u64,
    /// Infinite dates and times stored as the nearest value that the lake has.
    #[serde(default)]
    pub clamped: u64,
    /// Values stored as NULL under `onUnrepresentable: SetNull`.
    #[serde(default)]
    pub nulled: u64,
    /// Deletes sent to RabbitMQ without the columns that `remember` should have supplied.
    #[serde(default)]
    pub unmapped: u64,
    /// Why the table is in this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The shard that has it, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TableState {
    #[default]
    Pending,
    Copying,
    Streaming,
    Stopped,
    Copied,
    Skipped,
    Dropped,
}
