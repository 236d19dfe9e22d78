//! The values of the columns that a mode adds.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray};
use tailrace_change::{Lsn, Scalar, TableDef};
use tailrace_crds::Mode;

/// What happened to a row, and when.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    /// `r`, `c`, `u`, `d` or `t`.
    pub op: &'static str,
    pub lsn: Lsn,
    pub seq: u64,
    pub at: i64,
}

impl Mark {
    /// A copy sorts after every transaction that it holds, and before the first that it lacks.
    pub fn of_copy(op: &'static str, lsn: Lsn, seq: u64) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { op, lsn: Lsn(lsn.0.saturating_sub(1)), seq, at: now.as_micros() as i64 }
    }
}

pub(crate) fn mark_columns(table: &TableDef, marks: impl Iterator<Item = Mark> + Clone) -> Vec<ArrayRef> {
    let longs = |value: &dyn Fn(Mark) -> u64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(marks.clone().map(|mark| value(mark) as i64)))
    };
    let changed_at = || -> ArrayRef {
        let times = TimestampMicrosecondArray::from_iter_values(marks.clone().map(|mark| mark.at));
        Arc::new(times.with_data_type(Scalar::TimestampTz.arrow()))
    };
    match table.mode {
        Mode::Mirror => Vec::new(),
        Mode::SoftDelete => {
            let deleted: Vec<bool> = marks.clone().map(|mark| matches!(mark.op, "d" | "t")).collect();
            vec![Arc::new(BooleanArray::from(deleted)), changed_at()]
        }
        Mode::Changelog => {
            let ops = StringArray::from_iter_values(marks.clone().map(|mark| mark.op));
            vec![
                Arc::new(ops),
                longs(&|mark| mark.lsn.0 + table.lsn_offset),
                longs(&|mark| mark.seq),
                changed_at(),
            ]
        }
    }
}
