//! Running a transform over a batch, and finding the rows on which it fails.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion_common::DataFusionError;
use datafusion_physical_expr::PhysicalExpr;
use tailrace_change::{Fault, internal};

use crate::term::RowError;
use crate::{Evaluated, Failure, Transform};

impl Transform {
    /// Evaluates rows that have the columns given to [`Transform::compile`].
    pub fn evaluate(&self, rows: &RecordBatch) -> Result<Evaluated, Fault> {
        let expected = self.input.fields().iter().map(|field| field.data_type());
        if !expected.eq(rows.columns().iter().map(|column| column.data_type())) {
            return Err(internal("a transform was given rows with other columns than it was compiled for"));
        }
        let mut failures = Vec::new();
        let mut keep: Option<Vec<bool>> = None;
        if let Some((filter, _)) = &self.filter {
            let (verdicts, failed) = evaluate(filter.as_ref(), &DataType::Boolean, rows)?;
            failures.extend(failed.into_iter().map(|(row, cause)| Failure { row, output: None, cause }));
            keep = Some(verdicts.as_boolean().iter().map(|verdict| verdict == Some(true)).collect());
        }
        let mut columns = Vec::with_capacity(self.outputs.len());
        for (index, (output, expression)) in self.outputs.iter().zip(&self.expressions).enumerate() {
            let (values, failed) = evaluate(expression.as_ref(), &output.ty.arrow(), rows)?;
            let kept = failed.into_iter().filter(|(row, _)| keep.as_ref().is_none_or(|keep| keep[*row]));
            failures.extend(kept.map(|(row, cause)| Failure { row, output: Some(index), cause }));
            columns.push(values);
        }
        failures.sort_by_key(|failure| failure.row);
        Ok(Evaluated { columns, keep, failures })
    }
}

/// One bad row fails a whole batch, so a batch that fails is halved until each such row stands alone.
fn evaluate(
    expression: &dyn PhysicalExpr,
    ty: &DataType,
    rows: &RecordBatch,
) -> Result<(ArrayRef, Vec<(usize, String)>), Fault> {
    if rows.num_rows() == 0 {
        return Ok((new_null_array(ty, 0), Vec::new()));
    }
    let (mut pieces, mut failed) = (Vec::new(), Vec::new());
    let mut pending = vec![Range { start: 0, end: rows.num_rows() }];
    while let Some(range) = pending.pop() {
        let slice = rows.slice(range.start, range.len());
        match expression.evaluate(&slice).and_then(|values| values.into_array(range.len())) {
            Ok(values) => pieces.push(values),
            Err(error) if range.len() == 1 => {
                failed.push((range.start, cause(&error)));
                pieces.push(new_null_array(ty, 1));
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

/// Only our own words are passed on: those of a library may quote the value.
pub fn cause(error: &DataFusionError) -> String {
    let ours = match error.find_root() {
        DataFusionError::External(cause) => cause.downcast_ref::<RowError>(),
        _ => None,
    };
    ours.map_or("the expression cannot be evaluated", |error| error.0).into()
}
