//! Takes rows as the source has them to rows as the destination is to have them.

mod parts;
mod shaped;

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{filter_record_batch, nullif};
use tailrace_capture::text::ConversionError;
use tailrace_capture::{ConversionErrors, Unfit};
use tailrace_change::{Changes, Fault, Op, arrow_schema, internal};
use tailrace_crds::{Mode, OnUnrepresentable, Operation};
use tailrace_transform::{Evaluated, Failure};

pub use self::shaped::{KeptText, Shaped};
use self::shaped::{unfit_fault, unrepresentable};
use crate::counters::TableCounters;
use crate::plan::Plan;

/// Shapes one table's rows, and deals with the values that cannot be kept.
#[derive(Clone, Copy)]
pub struct Shaper<'a> {
    pub plan: &'a Plan,
    pub counters: &'a TableCounters,
}

impl Shaper<'_> {
    pub fn copied(&self, rows: &RecordBatch, errors: &ConversionErrors) -> Result<RecordBatch, Fault> {
        let Evaluated { columns, keep, failures } = self.evaluate(rows, errors)?;
        let shaped = self.batch(columns, rows.num_rows())?;
        let lands = |row: usize| keep.as_ref().is_none_or(|keep| keep[row]);
        self.judge(&shaped, errors, &failures, |_| true, lands, |_| false)?;
        match keep {
            Some(keep) => filter_record_batch(&shaped, &keep.into()).map_err(internal),
            None => Ok(shaped),
        }
    }

    pub fn streamed(&self, changes: Changes, errors: &ConversionErrors) -> Result<Shaped, Fault> {
        let Changes { rows, mut events, absent } = changes;
        let Evaluated { mut columns, keep: passes, mut failures } = self.evaluate(&rows, errors)?;
        let mut absent_outputs = Vec::new();
        for (row, input) in absent {
            let readers =
                self.plan.outputs.iter().zip(0..).filter(|(output, _)| output.reads.contains(&input));
            absent_outputs.extend(readers.map(|(_, output)| (row, output)));
        }
        if !failures.is_empty() {
            let absent: HashSet<_> = absent_outputs.iter().collect();
            failures.retain(|failure| {
                failure.output.is_none_or(|output| !absent.contains(&(failure.row, output)))
            });
        }
        if self.plan.table.mode == Mode::Changelog && self.plan.transform.is_some() {
            self.forget_unsent(&mut columns, events.iter().map(|event| event.key_only).collect())?;
        }
        let shaped = self.batch(columns, events.len())?;

        let applied = Op::ALL.map(|op| self.plan.applies(operation(op)));
        let mut keep: Vec<bool> = events.iter().map(|event| applied[event.op as usize]).collect();
        let is_new = |row: usize| keep[row] && events[row].op.is_new_image();
        let lands = |row: usize| passes.as_ref().is_none_or(|passes| passes[row]);
        self.judge(&shaped, errors, &failures, is_new, lands, |unfit| self.text_of(unfit).is_some())?;
        let kept = errors.unfit.iter().flat_map(|unfit| self.keep_as_text(unfit)).collect();

        if let Some(passes) = passes {
            for row in 0..events.len() {
                if !keep[row] {
                    continue;
                }
                let follows_before = row > 0 && events[row - 1].op == Op::Before;
                match events[row].op {
                    Op::Truncate => {}
                    Op::Insert => keep[row] = passes[row],
                    // Of a bare key the WHERE can tell nothing, and deleting a row that is not there is harmless.
                    Op::Before | Op::Delete => keep[row] = passes[row] || events[row].key_only,
                    Op::Update if follows_before => match (keep[row - 1], passes[row]) {
                        (true, true) => {}
                        (true, false) => (events[row - 1].op, keep[row]) = (Op::Delete, false),
                        (false, true) => events[row].op = Op::Insert,
                        (false, false) => keep[row] = false,
                    },
                    Op::Update if passes[row] => {}
                    Op::Update => (events[row].op, events[row].key_only) = (Op::Delete, true),
                }
            }
        }
        Shaped { changes: Changes { rows: shaped, events, absent: absent_outputs }, kept }.filter(&keep)
    }

    /// The text of a value that stops the table, if it can wait for a mending: no expression needs it.
    fn text_of<'a>(&self, unfit: &'a Unfit) -> Option<&'a str> {
        let plan = self.plan;
        let stops =
            plan.on_unrepresentable == OnUnrepresentable::Stall || plan.key_inputs().contains(&unfit.column);
        let computed =
            plan.outputs.iter().filter(|output| !output.passthrough).flat_map(|output| &output.reads);
        let is_needed =
            computed.chain(plan.filter_reads().unwrap_or_default()).any(|input| *input == unfit.column);
        std::str::from_utf8(&unfit.value).ok().filter(|_| stops && !is_needed)
    }

    fn keep_as_text(&self, unfit: &Unfit) -> Vec<KeptText> {
        let Some(text) = self.text_of(unfit) else { return Vec::new() };
        let outputs = self.plan.outputs.iter().zip(0..).filter(|(output, _)| output.reads == [unfit.column]);
        let kept =
            |column| KeptText { row: unfit.row, column, text: text.into(), cause: unfit.cause.to_string() };
        outputs.map(|(_, column)| kept(column)).collect()
    }

    fn evaluate(&self, rows: &RecordBatch, errors: &ConversionErrors) -> Result<Evaluated, Fault> {
        self.counters.objects.note(self.plan, rows);
        let live = rows.project(&Vec::from_iter(0..self.plan.live_inputs().len())).map_err(internal)?;
        let mut evaluated = match &self.plan.transform {
            Some(transform) => transform.evaluate_clamped(&live, &clamped(errors, live.num_columns()))?,
            None => Evaluated { columns: live.columns().to_vec(), keep: None, failures: Vec::new() },
        };
        evaluated.columns.extend(self.plan.retained_values(rows));
        Ok(evaluated)
    }

    fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, Fault> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(arrow_schema(&self.plan.table.columns), columns, &options)
            .map_err(internal)
    }

    /// An expression over values that were not sent would make something up.
    fn forget_unsent(&self, columns: &mut [ArrayRef], key_only: Vec<bool>) -> Result<(), Fault> {
        let key_only = BooleanArray::from(key_only);
        let is_sent = |&input: &usize| self.plan.schema.key.contains(&self.plan.inputs[input].column.attnum);
        for (column, output) in columns.iter_mut().zip(&self.plan.outputs) {
            if !output.reads.iter().all(is_sent) {
                *column = nullif(column, &key_only).map_err(internal)?;
            }
        }
        Ok(())
    }

    /// Only new values count: an old image was judged when it was new.
    fn judge(
        &self,
        shaped: &RecordBatch,
        errors: &ConversionErrors,
        failures: &[Failure],
        is_new: impl Fn(usize) -> bool,
        passes: impl Fn(usize) -> bool,
        can_wait: impl Fn(&Unfit) -> bool,
    ) -> Result<(), Fault> {
        let plan = self.plan;
        let fault = |what: String, row, cause: &dyn std::fmt::Display, fix: String| {
            unrepresentable(plan, shaped, row, &what, cause, fix)
        };
        let stalls = plan.on_unrepresentable == OnUnrepresentable::Stall;
        let mut nulled = 0;
        for unfit in errors.unfit.iter().filter(|unfit| is_new(unfit.row) && !can_wait(unfit)) {
            if !passes(unfit.row) && !plan.filter_reads().is_some_and(|reads| reads.contains(&unfit.column)) {
                continue;
            }
            if stalls || plan.key_inputs().contains(&unfit.column) {
                let is_text = unfit.cause != ConversionError::NotUtf8;
                return Err(unfit_fault(plan, shaped, unfit.row, unfit.column, &unfit.cause, is_text));
            }
            nulled += 1;
        }
        for failure in failures.iter().filter(|failure| is_new(failure.row)) {
            if stalls {
                let what = failure
                    .output
                    .map_or("the WHERE".into(), |at| format!("column {}", plan.outputs[at].name));
                let fix = format!(
                    "change the transform so that it allows for this value, or set {}",
                    plan.set_null_field()
                );
                return Err(fault(what + " in the transform", failure.row, &failure.cause, fix));
            }
            nulled += 1;
        }
        if let Some(clash) = self.counters.key_bounds.first_clash(plan, &errors.at_bounds) {
            let column = &plan.inputs[clash.column].column.name;
            return Err(fault(
                format!("column {column}"),
                clash.row,
                &"the key has held both this value and an infinity or 24:00:00 that lands as it",
                format!("add {column} to the table's textColumns to keep it as text"),
            ));
        }
        let clamped =
            errors.at_bounds.iter().filter(|at| at.clamped && is_new(at.row) && passes(at.row)).count();
        self.counters.clamped.fetch_add(clamped as u64, Ordering::Relaxed);
        self.counters.nulled.fetch_add(nulled, Ordering::Relaxed);
        if nulled > 0 {
            tracing::warn!(table = %plan.schema.name, count = nulled, "stored NULL for values that the lake cannot hold");
        }
        if clamped > 0 {
            tracing::info!(table = %plan.schema.name, count = clamped, "stored the nearest date or time that the lake has");
        }
        Ok(())
    }
}

fn clamped(errors: &ConversionErrors, columns: usize) -> Vec<(usize, usize)> {
    errors
        .at_bounds
        .iter()
        .filter(|at| at.clamped && at.column < columns)
        .map(|at| (at.row, at.column))
        .collect()
}

fn operation(op: Op) -> Operation {
    match op {
        Op::Insert => Operation::Insert,
        Op::Before | Op::Update => Operation::Update,
        Op::Delete => Operation::Delete,
        Op::Truncate => Operation::Truncate,
    }
}
