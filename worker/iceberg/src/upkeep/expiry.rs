//! Which snapshots a table can do without.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention, TableMetadata};
use tailrace_change::{Fault, internal};

use super::Policy;
use crate::seal::ancestry;

/// The policy's retention, or the table's own if that is longer.
pub fn retention_ms(table: &TableMetadata, policy: &Policy) -> i64 {
    let own = table.properties().get("history.expire.max-snapshot-age-ms").and_then(|age| age.parse().ok());
    policy.retention_ms.max(own.unwrap_or(0))
}

/// A branch keeps a snapshot until the retention has passed since its child replaced it.
pub fn expired(table: &TableMetadata, policy: &Policy, now_ms: i64) -> Result<Vec<SnapshotRef>, Fault> {
    let retention = retention_ms(table, policy);
    let fewest = table.properties().get("history.expire.min-snapshots-to-keep").and_then(|n| n.parse().ok());
    let (mut kept, mut on_a_branch) = (HashSet::new(), HashSet::new());
    for (name, reference) in references(table)? {
        kept.insert(reference.snapshot_id);
        let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } =
            reference.retention
        else {
            continue;
        };
        let history: Vec<_> = ancestry(table, Some(reference.snapshot_id)).collect();
        on_a_branch.extend(history.iter().map(|snapshot| snapshot.snapshot_id()));
        let fewest = usize::try_from(min_snapshots_to_keep.or(fewest).unwrap_or(1)).unwrap_or(1);
        let cutoff = now_ms.saturating_sub(retention.max(max_snapshot_age_ms.unwrap_or(0)));
        let mut count = 1 + history.iter().take_while(|child| child.timestamp_ms() > cutoff).count();
        if name == MAIN_BRANCH && history.len() > policy.max_snapshots {
            // Some room, so that this is not due again at the next commit.
            count = count.min(policy.max_snapshots - policy.max_snapshots / 10);
        }
        kept.extend(history.iter().take(count.max(fewest)).map(|snapshot| snapshot.snapshot_id()));
    }
    let expired = table.snapshots().filter(|snapshot| {
        let id = snapshot.snapshot_id();
        !kept.contains(&id)
            && (on_a_branch.contains(&id) || snapshot.timestamp_ms() <= now_ms.saturating_sub(retention))
    });
    Ok(expired.cloned().collect())
}

/// iceberg shows branches and tags only in the JSON.
pub fn references(table: &TableMetadata) -> Result<HashMap<String, SnapshotReference>, Fault> {
    #[derive(serde::Deserialize)]
    struct Shown {
        #[serde(default)]
        refs: HashMap<String, SnapshotReference>,
    }
    let shown = serde_json::to_vec(table).and_then(|json| serde_json::from_slice::<Shown>(&json));
    Ok(shown.map_err(internal)?.refs)
}
