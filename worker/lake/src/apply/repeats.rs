//! Notices a change that names its row by a key which several rows have.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use tailrace_change::{Event, Fault, Op};
use tailrace_crds::Mode;

use crate::contents::Contents;

impl Contents {
    /// Whether any of these changes, which are yet to be applied, could meet the wrong row.
    pub(super) async fn is_ambiguous(&mut self, rows: &RecordBatch, events: &[Event]) -> Result<bool, Fault> {
        if !self.table.key_per_partition || self.table.mode != Mode::Mirror {
            return Ok(false);
        }
        let keys = self.fingerprints(rows)?;
        let mut counts: HashMap<u128, usize> = keys.iter().map(|&key| (key, 0)).collect();
        let twice: Vec<u128> = counts.keys().flat_map(|&key| [key, key]).collect();
        for (key, at) in twice.iter().zip(self.find(&twice).await?) {
            *counts.entry(*key).or_default() += usize::from(at.is_some());
        }
        Ok(meets_repeat(counts, self.table.upsert, events.iter().map(|event| event.op).zip(keys)))
    }
}

/// `counts` has the number of stored rows with each key. With `upsert`, a second row would replace the first.
fn meets_repeat(
    mut counts: HashMap<u128, usize>,
    upsert: bool,
    mut changes: impl Iterator<Item = (Op, u128)>,
) -> bool {
    let mut last = None;
    changes.any(|(op, key)| {
        let count = counts.entry(key).or_default();
        let (before, follows_old_image) = (*count, last.replace(op) == Some(Op::Before));
        if op == Op::Insert || (op == Op::Update && follows_old_image) {
            *count += 1;
            return upsert && before > 0;
        }
        *count = usize::from(op == Op::Update);
        before > 1
    })
}

#[cfg(test)]
mod tests {
    use Op::{Before, Delete, Insert, Update};

    use super::*;

    fn is_ambiguous(stored: usize, upsert: bool, ops: &[Op]) -> bool {
        meets_repeat(HashMap::from([(7, stored)]), upsert, ops.iter().map(|&op| (op, 7)))
    }

    #[test]
    fn a_key_is_ambiguous_only_while_two_rows_have_it() {
        assert!(!is_ambiguous(1, false, &[Update, Before, Update, Delete, Insert, Update, Insert]));
        assert!(is_ambiguous(2, false, &[Update]));
        assert!(is_ambiguous(1, false, &[Insert, Delete]));
        assert!(is_ambiguous(0, false, &[Insert, Insert, Before, Update]));
    }

    #[test]
    fn an_upsert_may_not_replace_another_partitions_row() {
        assert!(!is_ambiguous(1, true, &[Delete, Insert, Before, Update]));
        assert!(is_ambiguous(1, true, &[Insert]));
    }
}
