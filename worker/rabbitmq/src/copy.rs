//! Sends the rows of a copy as they are read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tailrace_change::{CopySink, CopyWriter, Fault, Lsn};

use crate::encoder::Encoder;
use crate::envelope::{Stamp, copy_token};
use crate::publisher::Publisher;

pub struct TableCopy {
    encoder: Arc<Encoder>,
    publisher: Arc<Publisher>,
    token: String,
    rows: AtomicU64,
}

impl TableCopy {
    pub fn new(encoder: Arc<Encoder>, publisher: Arc<Publisher>) -> Self {
        Self { encoder, publisher, token: copy_token(), rows: AtomicU64::new(0) }
    }
}

impl CopySink for TableCopy {
    fn writer(self: Arc<Self>, position: Lsn) -> Box<dyn CopyWriter> {
        Box::new(Writer { copy: self, position })
    }
}

struct Writer {
    copy: Arc<TableCopy>,
    position: Lsn,
}

#[async_trait]
impl CopyWriter for Writer {
    async fn write(&mut self, rows: RecordBatch) -> Result<(), Fault> {
        let copy = &self.copy;
        let first = copy.rows.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
        let mut batch = copy.publisher.batch();
        for row in 0..rows.num_rows() {
            let stamp = Stamp::of_copy(self.position, &copy.token, first + row as u64);
            batch.push(copy.encoder.copied(&rows, row, stamp)?).await?;
        }
        batch.send().await
    }

    async fn close(self: Box<Self>) -> Result<(), Fault> {
        Ok(())
    }
}
