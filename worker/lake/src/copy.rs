//! Collects the files of a table's copy, apart from the table until the copy is whole.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tailrace_change::{CopySink, CopyWriter, Fault, Lsn, TableDef};

use crate::columns::{conform, memory_schema};
use crate::files::FileId;
use crate::marks::{Mark, mark_columns};
use crate::writer::TableWriter;
use crate::{Layout, NewFile};

pub(crate) struct TableCopy {
    pub table: TableDef,
    pub layout: Arc<Layout>,
    schema: SchemaRef,
    writer_bytes: usize,
    /// Starts at 1, after the `t` row that may come before a changelog's copy.
    next_seq: AtomicU64,
    files: Mutex<Vec<(FileId, NewFile)>>,
}

impl TableCopy {
    pub fn new(table: TableDef, layout: Arc<Layout>, writer_bytes: usize) -> Self {
        let schema = memory_schema(&layout.fields);
        Self { table, layout, schema, writer_bytes, next_seq: AtomicU64::new(1), files: Mutex::default() }
    }

    pub fn take_files(&self) -> Vec<(FileId, NewFile)> {
        std::mem::take(&mut self.files.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl CopySink for TableCopy {
    fn writer(self: Arc<Self>, position: Lsn) -> Box<dyn CopyWriter> {
        let mark = Mark::of_copy("r", position, 0);
        Box::new(Writer { files: TableWriter::new(self.layout.clone()), copy: self, mark })
    }
}

struct Writer {
    copy: Arc<TableCopy>,
    files: TableWriter,
    mark: Mark,
}

#[async_trait]
impl CopyWriter for Writer {
    async fn write(&mut self, rows: RecordBatch) -> Result<(), Fault> {
        let count = rows.num_rows() as u64;
        let first = self.copy.next_seq.fetch_add(count, Ordering::Relaxed);
        let mut columns = rows.columns().to_vec();
        columns.extend(mark_columns(
            self.copy.table.mode,
            (first..first + count).map(|seq| Mark { seq, ..self.mark }),
        ));
        let rows = conform(&self.copy.schema, &columns, rows.num_rows())?;
        self.files.write(&rows, self.copy.writer_bytes).await.map(drop)
    }

    async fn close(mut self: Box<Self>) -> Result<(), Fault> {
        let files = self.files.close().await?;
        self.copy.files.lock().unwrap_or_else(PoisonError::into_inner).extend(files);
        Ok(())
    }
}
