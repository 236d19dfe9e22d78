//! Keeps a table's changes on the scratch disk while it is being copied.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, RecordBatch, UInt64Array};
use arrow::datatypes::{UInt32Type, UInt64Type};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tailrace_change::{Changes, Event, Fault, Lsn, Op, scratch_fault};

/// The event's fields and the absent columns follow the row's own.
const EXTRA_COLUMNS: usize = 5;

pub struct Spool {
    scratch: PathBuf,
    writer: Option<StreamWriter<BufWriter<File>>>,
}

/// A spool that takes no more changes.
pub struct Spooled(Option<File>);

impl Spool {
    pub fn new(scratch: PathBuf) -> Self {
        Self { scratch, writer: None }
    }

    pub fn push(&mut self, changes: &Changes) -> Result<(), Fault> {
        let mut write = || {
            let batch = pack(changes)?;
            let writer = match &mut self.writer {
                Some(writer) => writer,
                none => {
                    let file = tempfile::tempfile_in(&self.scratch)?;
                    none.insert(StreamWriter::try_new_buffered(file, batch.schema_ref())?)
                }
            };
            writer.write(&batch)
        };
        write().map_err(scratch_fault)
    }

    pub fn finish(self) -> Result<Spooled, Fault> {
        let file = |writer: StreamWriter<BufWriter<File>>| {
            writer.into_inner().map_err(scratch_fault)?.into_inner().map_err(scratch_fault)
        };
        Ok(Spooled(self.writer.map(file).transpose()?))
    }
}

impl Spooled {
    /// The changes from the first on. One reading must end before the next starts.
    pub fn read(&self) -> Result<impl Iterator<Item = Result<Changes, Fault>> + use<>, Fault> {
        let open = |file: &File| -> Result<StreamReader<BufReader<File>>, ArrowError> {
            let mut file = file.try_clone()?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)
        };
        let reader = self.0.as_ref().map(open).transpose().map_err(scratch_fault)?;
        Ok(reader.into_iter().flatten().map(|batch| batch.and_then(unpack).map_err(scratch_fault)))
    }
}

fn pack(changes: &Changes) -> Result<RecordBatch, ArrowError> {
    let field = |value: fn(&Event) -> u64| -> ArrayRef {
        Arc::new(UInt64Array::from_iter_values(changes.events.iter().map(value)))
    };
    let mut absent = vec![Vec::new(); changes.len()];
    for &(row, column) in &changes.absent {
        absent[row].push(Some(column as u32));
    }
    let extra: [ArrayRef; EXTRA_COLUMNS] = [
        field(|event| u64::from(event.xid) << 32 | u64::from(event.key_only) << 8 | event.op as u64),
        field(|event| event.commit.0),
        field(|event| event.seq),
        field(|event| event.committed_at as u64),
        Arc::new(ListArray::from_iter_primitive::<UInt32Type, _, _>(absent.into_iter().map(Some))),
    ];
    let names = changes.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let names = names.chain([""; EXTRA_COLUMNS]);
    let columns = changes.rows.columns().iter().cloned().chain(extra);
    RecordBatch::try_from_iter_with_nullable(names.zip(columns).map(|(name, column)| (name, column, true)))
}

fn unpack(batch: RecordBatch) -> Result<Changes, ArrowError> {
    let width = batch.num_columns() - EXTRA_COLUMNS;
    let [kind, commit, seq, at] =
        [0, 1, 2, 3].map(|n| batch.column(width + n).as_primitive::<UInt64Type>().values());
    let event = |row: usize| Event {
        op: Op::ALL[kind[row] as u8 as usize],
        key_only: kind[row] >> 8 & 1 == 1,
        commit: Lsn(commit[row]),
        seq: seq[row],
        xid: (kind[row] >> 32) as u32,
        committed_at: at[row] as i64,
    };
    let lists = batch.column(width + 4).as_list::<i32>();
    let columns = lists.values().as_primitive::<UInt32Type>().values();
    let absent = lists.offsets().windows(2).zip(0..).flat_map(|(ends, row)| {
        columns[ends[0] as usize..ends[1] as usize].iter().map(move |&column| (row, column as usize))
    });
    Ok(Changes {
        rows: batch.project(&Vec::from_iter(0..width))?,
        events: (0..batch.num_rows()).map(event).collect(),
        absent: absent.collect(),
    })
}
