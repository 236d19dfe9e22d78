//! Shapes a batch in parts, where a transform makes it too large to hold at once.

use std::ops::Range;

use arrow::array::RecordBatch;
use tailrace_capture::{AtBound, ConversionErrors, Unfit};
use tailrace_change::{Changes, Fault, Op};
use tailrace_transform::is_too_large;

use super::{Shaped, Shaper};

impl Shaper<'_> {
    pub fn copied_in_parts(
        self,
        rows: &RecordBatch,
        errors: &ConversionErrors,
    ) -> impl Iterator<Item = Result<RecordBatch, Fault>> {
        let shape = move |part: &Range<usize>| {
            self.copied(&rows.slice(part.start, part.len()), &within(errors, part))
        };
        self.in_parts(rows.num_rows(), |_| true, shape)
    }

    pub fn streamed_in_parts(
        self,
        changes: &Changes,
        errors: &ConversionErrors,
    ) -> impl Iterator<Item = Result<Shaped, Fault>> {
        let shape = move |part: &Range<usize>| {
            let absent = changes.absent.iter().filter(|(row, _)| part.contains(row));
            let changes = Changes {
                rows: changes.rows.slice(part.start, part.len()),
                events: changes.events[part.clone()].to_vec(),
                absent: absent.map(|(row, column)| (row - part.start, *column)).collect(),
            };
            self.streamed(changes, &within(errors, part))
        };
        self.in_parts(changes.len(), |row| changes.events[row].op != Op::Before, shape)
    }

    /// Halves the rows until they fit.
    fn in_parts<T>(
        self,
        rows: usize,
        may_end_with: impl Fn(usize) -> bool,
        shape: impl Fn(&Range<usize>) -> Result<T, Fault>,
    ) -> impl Iterator<Item = Result<T, Fault>> {
        let mut pending = vec![Range { start: 0, end: rows }];
        std::iter::from_fn(move || {
            loop {
                let part = pending.pop()?;
                match shape(&part) {
                    Err(fault) if is_too_large(&fault) && part.len() > 2 => {
                        let middle = part.start + part.len() / 2;
                        let middle = middle + usize::from(!may_end_with(middle - 1));
                        pending.extend([middle..part.end, part.start..middle]);
                    }
                    Err(fault) if is_too_large(&fault) => {
                        let message =
                            format!("the transform of {}: {}", self.plan.schema.name, fault.message);
                        return Some(Err(Fault { message, ..fault }));
                    }
                    shaped => return Some(shaped),
                }
            }
        })
    }
}

fn within(errors: &ConversionErrors, part: &Range<usize>) -> ConversionErrors {
    let unfit = errors.unfit.iter().filter(|value| part.contains(&value.row));
    let at_bounds = errors.at_bounds.iter().filter(|value| part.contains(&value.row));
    ConversionErrors {
        unfit: unfit.map(|value| Unfit { row: value.row - part.start, ..value.clone() }).collect(),
        at_bounds: at_bounds.map(|value| AtBound { row: value.row - part.start, ..*value }).collect(),
    }
}
