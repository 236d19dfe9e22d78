//! Applies changes to a table: deletes the rows that they replace, and appends what they leave.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{interleave, take};
use tailrace_change::{Changes, Event, Fault, Op, Written, describe_key, internal};
use tailrace_crds::Mode;

use crate::columns::{conform, memory_schema};
use crate::contents::Contents;
use crate::files::Location;
use crate::marks::{Mark, mark_columns};
use crate::trace::{Earlier, Trace, trace};

/// Values that are read back may be huge, so they are taken in slices of about this size.
const SLICE_BYTES: usize = 8 << 20;
const SLICE_ROWS: (usize, usize) = (8, 8192);

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Row(usize),
    /// An index into the lookups.
    Stored(usize),
    Nowhere,
}

/// Changes with no TRUNCATE among them, unless the table is a changelog.
struct Run<'a> {
    rows: RecordBatch,
    events: &'a [Event],
    trace: Trace,
    /// For each column that has gaps, the source of each row's value.
    sources: Vec<(usize, Vec<Source>)>,
    found: Vec<Option<Location>>,
}

impl Run<'_> {
    fn location(&self, source: Source) -> Option<Location> {
        match source {
            Source::Stored(lookup) => self.found[lookup],
            _ => None,
        }
    }

    fn stored_row_behind(&self, row: usize) -> Option<Location> {
        self.sources.iter().find_map(|(_, sources)| self.location(sources[row]))
    }

    fn gap_in(&self, row: usize) -> Option<usize> {
        let is_gap = |source| !matches!(source, Source::Row(_)) && self.location(source).is_none();
        self.sources.iter().find(|(_, sources)| is_gap(sources[row])).map(|(column, _)| *column)
    }
}

impl Contents {
    pub async fn apply(&mut self, changes: &Changes) -> Result<Written, Fault> {
        let schema = memory_schema(&self.layout.fields[..self.table.columns.len()]);
        let rows = conform(&schema, changes.rows.columns(), changes.len())?;
        let mut written = Written::default();
        let mut start = 0;
        for (row, event) in changes.events.iter().enumerate() {
            if event.op == Op::Truncate && self.table.mode != Mode::Changelog {
                if self.table.mode == Mode::SoftDelete {
                    self.apply_run(&rows, changes, start..row, &mut written).await?;
                    self.mark_all_deleted(event.committed_at).await?;
                } else {
                    self.clear().await?;
                }
                start = row + 1;
            }
        }
        self.apply_run(&rows, changes, start..changes.len(), &mut written).await?;
        Ok(written)
    }

    async fn apply_run(
        &mut self,
        rows: &RecordBatch,
        changes: &Changes,
        range: Range<usize>,
        written: &mut Written,
    ) -> Result<(), Fault> {
        let (rows, events) = (rows.slice(range.start, range.len()), &changes.events[range.clone()]);
        let absent = changes.absent.iter().filter(|(row, _)| range.contains(row));
        let absent: HashSet<(usize, usize)> =
            absent.map(|(row, column)| (row - range.start, *column)).collect();
        let mode = self.table.mode;
        if mode == Mode::Mirror
            && !self.table.upsert
            && absent.is_empty()
            && events.iter().all(|e| e.op == Op::Insert)
        {
            return self.append(&rows).await;
        }

        let trace = trace(mode, self.table.upsert, events, &self.fingerprints(&rows)?);
        let sources = self.sources(&trace, events, &absent);
        let found = self.look_up(&trace, &sources).await?;
        let run = Run { rows, events, trace, sources, found };

        let (mut complete, mut incomplete) = (Vec::new(), Vec::new());
        for (row, letter) in
            run.trace.output.iter().enumerate().filter_map(|(row, letter)| Some((row, (*letter)?)))
        {
            match run.gap_in(row) {
                // The row was never here, so there is nothing to mark as deleted.
                Some(_) if letter == "d" => continue,
                Some(column) => {
                    written.unfilled += 1;
                    written.first_unfilled.get_or_insert_with(|| {
                        let key = describe_key(&run.rows, &self.table.key, row);
                        format!("column {} of the row with {key}", self.table.columns[column].name)
                    });
                }
                None => {}
            }
            match run.stored_row_behind(row) {
                Some(at) => incomplete.push((at, row)),
                None => complete.push(row),
            }
        }
        self.append_from(&run, &complete).await?;
        incomplete.sort_unstable();
        let incomplete: Vec<usize> = incomplete.into_iter().map(|(_, row)| row).collect();
        let (mut rest, mut slice_rows) = (&incomplete[..], SLICE_ROWS.0);
        while let Some(slice) = rest.split_off(..slice_rows.min(rest.len())).filter(|slice| !slice.is_empty())
        {
            let row_bytes = self.append_from(&run, slice).await? / slice.len();
            slice_rows = (SLICE_BYTES / row_bytes.max(1)).clamp(1, SLICE_ROWS.1.min(slice_rows * 4));
        }
        Ok(())
    }

    /// A value that PostgreSQL did not send is the one that the row had before.
    fn sources(
        &self,
        trace: &Trace,
        events: &[Event],
        absent: &HashSet<(usize, usize)>,
    ) -> Vec<(usize, Vec<Source>)> {
        let soft_delete = self.table.mode == Mode::SoftDelete;
        let mut columns: BTreeSet<usize> = absent.iter().map(|(_, column)| *column).collect();
        if soft_delete && events.iter().any(|event| event.key_only) {
            columns.extend(0..self.table.columns.len());
        }
        // Even a whole old row lacks the columns that the source has dropped.
        let retained = self.table.live_columns().end..self.table.columns.len();
        let lacks = |event: &Event, column| {
            event.key_only || (retained.contains(&column) && !event.op.is_new_image())
        };
        if soft_delete && events.iter().any(|event| !event.op.is_new_image()) {
            columns.extend(retained.clone());
        }
        let of_column = |column| {
            let mut sources = Vec::with_capacity(events.len());
            for (row, event) in events.iter().enumerate() {
                let inherits = (soft_delete && lacks(event, column)) || absent.contains(&(row, column));
                sources.push(match trace.earlier[row] {
                    _ if !inherits => Source::Row(row),
                    Earlier::Row(earlier) => sources[earlier],
                    Earlier::Stored(lookup) => Source::Stored(lookup),
                    Earlier::None => Source::Nowhere,
                });
            }
            (column, sources)
        };
        columns.into_iter().map(of_column).collect()
    }

    /// Finds the stored rows that the changes met, and deletes them unless the table keeps every version.
    async fn look_up(
        &mut self,
        trace: &Trace,
        sources: &[(usize, Vec<Source>)],
    ) -> Result<Vec<Option<Location>>, Fault> {
        if self.table.mode != Mode::Changelog {
            let found = self.find(&trace.lookups).await?;
            let mut replaced: Vec<Location> = found.iter().flatten().copied().collect();
            replaced.sort_unstable();
            replaced.into_iter().for_each(|at| self.files.delete(at));
            return Ok(found);
        }
        let needed = sources.iter().flat_map(|(_, sources)| sources).filter_map(|source| match source {
            Source::Stored(lookup) if !self.table.key.is_empty() => Some(*lookup),
            _ => None,
        });
        let needed: BTreeSet<usize> = needed.collect();
        let keys: Vec<u128> = needed.iter().map(|&lookup| trace.lookups[lookup]).collect();
        let mut found = vec![None; trace.lookups.len()];
        for (lookup, at) in needed.into_iter().zip(self.find(&keys).await?) {
            found[lookup] = at;
        }
        Ok(found)
    }

    /// Appends some of the run's rows with their gaps filled, and says how many bytes they took.
    async fn append_from(&mut self, run: &Run<'_>, rows: &[usize]) -> Result<usize, Fault> {
        if rows.is_empty() {
            return Ok(0);
        }
        let locations: BTreeSet<Location> =
            rows.iter().filter_map(|&row| run.stored_row_behind(row)).collect();
        let locations = Vec::from_iter(locations);
        let gappy: Vec<usize> = run.sources.iter().map(|(column, _)| *column).collect();
        let stored = self.read_at(&locations, &gappy).await?;

        let indices = UInt32Array::from_iter_values(rows.iter().map(|&row| row as u32));
        let column = |(column, own): (usize, &ArrayRef)| {
            let Ok(place) = gappy.binary_search(&column) else { return take(own, &indices, None) };
            let picks = rows.iter().map(|&row| match run.sources[place].1[row] {
                Source::Row(from) => (0, from),
                source => match run.location(source).and_then(|at| locations.binary_search(&at).ok()) {
                    Some(from) => (1, from),
                    None => (0, row),
                },
            });
            let arrays: [&dyn Array; 2] = [own, stored.column(place)];
            interleave(&arrays, &picks.collect::<Vec<_>>())
        };
        let columns = run.rows.columns().iter().enumerate().map(column);
        let mut columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>().map_err(internal)?;
        let mark = |&row: &usize| {
            let Event { commit, seq, committed_at, .. } = run.events[row];
            Mark { op: run.trace.output[row].unwrap_or_default(), lsn: commit, seq, at: committed_at }
        };
        columns.extend(mark_columns(&self.table, rows.iter().map(mark)));
        let batch = conform(&self.schema, &columns, rows.len())?;
        self.append(&batch).await?;
        Ok(batch.get_array_memory_size())
    }
}
