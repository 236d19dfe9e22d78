//! Sends the rows of a copy as they are read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use tailrace_change::{CopySink, CopyWriter, Fault, Lsn, internal};
use tokio_util::sync::CancellationToken;

use crate::encoder::Encoder;
use crate::envelope::{Stamp, copy_token};
use crate::publisher::Publisher;

pub struct TableCopy {
    encoder: Arc<Encoder>,
    publisher: Arc<Publisher>,
    /// Once the copy is given up, none of its rows may follow what the table sends next.
    given_up: CancellationToken,
    token: String,
    rows: AtomicU64,
}

impl TableCopy {
    pub fn new(encoder: Arc<Encoder>, publisher: Arc<Publisher>, given_up: CancellationToken) -> Self {
        Self { encoder, publisher, given_up, token: copy_token(), rows: AtomicU64::new(0) }
    }

    async fn send(&self, rows: &RecordBatch, lsn: Lsn) -> Result<(), Fault> {
        let first = self.rows.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
        let mut batch = self.publisher.batch();
        for row in 0..rows.num_rows() {
            let stamp = Stamp::of_copy(lsn, &self.token, first + row as u64);
            batch.push(self.encoder.copied(rows, row, stamp)?).await?;
        }
        batch.send().await
    }
}

impl CopySink for TableCopy {
    fn writer(self: Arc<Self>, lsn: Lsn) -> Box<dyn CopyWriter> {
        Box::new(Writer { copy: self, lsn })
    }
}

struct Writer {
    copy: Arc<TableCopy>,
    lsn: Lsn,
}

#[async_trait]
impl CopyWriter for Writer {
    async fn write(&mut self, rows: RecordBatch) -> Result<(), Fault> {
        tokio::select! {
            biased;
            () = self.copy.given_up.cancelled() => Err(internal("a copy was written to after it was given up")),
            sent = self.copy.send(&rows, self.lsn) => sent,
        }
    }

    async fn close(self: Box<Self>) -> Result<(), Fault> {
        Ok(())
    }
}
