//! Running a transform over a batch, and finding the rows on which it fails.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion_common::DataFusionError;
use datafusion_physical_expr::PhysicalExpr;
use tailrace_change::{Fault, internal};

use crate::term::{RowError, Term};
use crate::{Evaluated, Failure, Transform, budget, infinity, refuse};

/// Slices of about this size seldom exceed the budget, and have to be halved.
const SLICE_BYTES: usize = 1 << 20;
const SLICE_ROWS: usize = 8192;

#[derive(Debug)]
pub struct Compiled {
    expression: Arc<dyn PhysicalExpr>,
    ty: DataType,
    /// Constants are repeated for each row before a kernel can count them.
    most_rows: usize,
}

impl Transform {
    /// Evaluates rows that have the columns given to [`Transform::compile`]. See [`is_too_large`] for one way to fail.
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<Evaluated, Fault> {
        self.evaluate_clamped(rows, &[])
    }

    /// `clamped` holds the `(row, column)` of each value that stands in for an infinity or 24:00:00.
    pub fn evaluate_clamped(
        &self,
        rows: &RecordBatch,
        clamped: &[(usize, usize)],
    ) -> Result<Evaluated, Fault> {
        let expected = self.input.fields().iter().map(|field| field.data_type());
        if !expected.eq(rows.columns().iter().map(|column| column.data_type())) {
            return Err(internal("a transform was given rows with other columns than it was compiled for"));
        }
        let real = restored(rows, clamped)?;
        let bytes = size(rows);
        let step = (rows.num_rows() * SLICE_BYTES / bytes.max(1)).clamp(1, SLICE_ROWS);
        // The two images of an update are never parted.
        let mut room = if rows.num_rows() > 2 {
            budget::BYTES + bytes
        } else {
            2 * budget::BYTES + budget::GROWTH * bytes
        };
        let mut failures = Vec::new();
        let mut keep: Option<Vec<bool>> = None;
        if let Some((filter, _)) = &self.filter {
            let (verdicts, failed) = filter.evaluate(&real, step, &mut room)?;
            failures.extend(failed.into_iter().map(|(row, cause)| Failure { row, output: None, cause }));
            keep = Some(verdicts.as_boolean().iter().map(|verdict| verdict == Some(true)).collect());
        }
        let mut columns = Vec::with_capacity(self.outputs.len());
        let mut passed = HashSet::new();
        for (index, (output, compiled)) in self.outputs.iter().zip(&self.expressions).enumerate() {
            if output.passthrough {
                // A second output of one column shares its values only until the rows are filtered or written.
                let values = rows.column(output.reads[0]);
                let copied = if passed.insert(output.reads[0]) { 0 } else { budget::size(values) };
                room = room.checked_sub(copied).ok_or_else(too_large)?;
                columns.push(values.clone());
                continue;
            }
            let (values, failed) = compiled.evaluate(&real, step, &mut room)?;
            let kept = failed.into_iter().filter(|(row, _)| keep.as_ref().is_none_or(|keep| keep[*row]));
            failures.extend(kept.map(|(row, cause)| Failure { row, output: Some(index), cause }));
            columns.push(infinity::land(&values).map_err(internal)?);
        }
        failures.sort_by_key(|failure| failure.row);
        Ok(Evaluated { columns, keep, failures })
    }
}

/// Values, and each row that failed with its cause.
type Results = (ArrayRef, Vec<(usize, String)>);

impl Compiled {
    pub fn new(term: Term) -> Result<Self, Fault> {
        let (ty, most_rows) = (term.ty.in_lake().arrow(), (SLICE_BYTES / term.constant_bytes.max(1)).max(1));
        Ok(Self { expression: term.stored()?, ty, most_rows })
    }

    /// One bad row fails a whole slice, so a slice that fails is halved until each such row stands alone.
    fn evaluate(&self, rows: &RecordBatch, step: usize, room: &mut usize) -> Result<Results, Fault> {
        let (count, step) = (rows.num_rows(), step.min(self.most_rows));
        if count == 0 {
            return Ok((new_null_array(&self.ty, 0), Vec::new()));
        }
        let (mut pieces, mut failed) = (Vec::new(), Vec::new());
        let mut pending: Vec<Range<usize>> =
            (0..count).step_by(step).rev().map(|at| at..count.min(at + step)).collect();
        while let Some(range) = pending.pop() {
            let slice = rows.slice(range.start, range.len());
            // Whether a row fails must not depend on its neighbours, so only a row by itself gets more.
            let allowed = budget::BYTES + if range.len() == 1 { budget::GROWTH * size(&slice) } else { 0 };
            let values =
                budget::within(allowed, || self.expression.evaluate(&slice)?.into_array(range.len()));
            match values {
                Ok(values) => {
                    *room = room.checked_sub(budget::size(&values)).ok_or_else(too_large)?;
                    pieces.push(values);
                }
                Err(error) if range.len() == 1 => {
                    failed.push((range.start, cause(&error)));
                    pieces.push(new_null_array(&self.ty, 1));
                }
                Err(_) => {
                    let middle = range.start + range.len() / 2;
                    pending.extend([middle..range.end, range.start..middle]);
                }
            }
        }
        let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
        Ok((concat(&pieces).map_err(internal)?, failed))
    }
}

fn too_large() -> Fault {
    refuse(
        "the results of one change take more than the limit of 32 MiB plus 32 times its size",
        "make fewer or shorter outputs of the row",
    )
}

/// Whether the results were too large to be held together, so that fewer rows may succeed.
pub fn is_too_large(fault: &Fault) -> bool {
    *fault == too_large()
}

fn size(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|column| budget::size(column)).sum()
}

fn restored(rows: &RecordBatch, clamped: &[(usize, usize)]) -> Result<RecordBatch, Fault> {
    let mut by_column: BTreeMap<usize, HashSet<usize>> = BTreeMap::new();
    for &(row, column) in clamped {
        by_column.entry(column).or_default().insert(row);
    }
    if by_column.is_empty() {
        return Ok(rows.clone());
    }
    let mut columns = rows.columns().to_vec();
    for (column, rows) in by_column {
        columns[column] =
            infinity::restore(&columns[column], &|row| rows.contains(&row)).map_err(internal)?;
    }
    RecordBatch::try_new(rows.schema(), columns).map_err(internal)
}

/// Only our own words are passed on: those of a library may quote the value.
pub fn cause(error: &DataFusionError) -> String {
    let ours = match error.find_root() {
        DataFusionError::External(cause) => cause.downcast_ref::<RowError>(),
        _ => None,
    };
    ours.map_or("the expression cannot be evaluated", |error| error.0).into()
}
