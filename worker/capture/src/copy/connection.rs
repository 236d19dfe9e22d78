//! One connection of a copy, which turns chunks into rows.

use postgres_protocol::message::backend::Message;
use tailrace_change::{Fault, Reason};
use tailrace_crds::quote_literal;
use tailrace_postgres::Endpoint;

use super::{BEGIN, Chunk};
use crate::builder::RowsBuilder;
use crate::types::binary_prefix;
use crate::wire::{Row, Wire, split_body};
use crate::{binary, text};

pub struct CopyConnection {
    wire: Wire,
    snapshot: String,
    /// The types of the started chunk's fields, until its COPY is sent.
    types: Option<Vec<u32>>,
    /// While a chunk comes in binary, the bytes to skip in each field.
    prefixes: Option<Vec<usize>>,
    unescaped: Vec<u8>,
    received: usize,
}

impl CopyConnection {
    pub(super) async fn open(endpoint: Endpoint, snapshot: String) -> Result<Self, Fault> {
        let mut wire = Wire::connect(&endpoint, false).await?;
        wire.query("SET max_parallel_workers_per_gather = 0").await?;
        Ok(Self { wire, snapshot, types: None, prefixes: None, unescaped: Vec::new(), received: 0 })
    }

    /// The bytes of rows that have been read since the last call.
    pub fn take_received(&mut self) -> usize {
        std::mem::take(&mut self.received)
    }

    /// Runs one statement under the snapshot.
    pub(crate) async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Fault> {
        self.wire.query(&format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}; {sql}; COMMIT", self.snapshot)).await
    }

    /// Binary values do not show their type, so the types are asked for under the lock that the chunk is read with.
    pub async fn start(&mut self, chunk: &Chunk) -> Result<(), Fault> {
        let sql = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}; {}", self.snapshot, chunk.probe);
        self.types = Some(self.wire.result_types(&sql).await?);
        Ok(())
    }

    /// Adds rows of the started chunk until `rows` holds `bytes`. False once the chunk has ended.
    pub async fn read(&mut self, chunk: &Chunk, rows: &mut RowsBuilder, bytes: usize) -> Result<bool, Fault> {
        if let Some(types) = self.types.take() {
            let prefix = |(oid, column): (u32, &usize)| binary_prefix(oid, rows.column_type(*column));
            self.prefixes = types.into_iter().zip(&chunk.columns).map(prefix).collect();
            let format = if self.prefixes.is_some() { "binary" } else { "text" };
            self.wire.start_copy(&format!("COPY ({}) TO STDOUT (FORMAT {format})", chunk.select)).await?;
        }
        let unread: Vec<usize> = (0..rows.width()).filter(|column| !chunk.columns.contains(column)).collect();
        while rows.bytes() < bytes {
            let data = self.wire.take_copy_data();
            self.received += data.len();
            let mut rest = &data[..];
            while let Some((message, after)) = split_body(rest) {
                rest = after;
                if self.push_fields(message, &chunk.columns, rows)? {
                    unread.iter().for_each(|&column| rows.push(column, None));
                    rows.end_row();
                }
            }
            match self.wire.take_message()? {
                Some(Message::CopyDone) => return self.finish(chunk).await.map(|()| false),
                Some(_) => {}
                None => self.wire.fill().await?,
            }
        }
        Ok(true)
    }

    /// False if the message is no row.
    fn push_fields(
        &mut self,
        message: &[u8],
        columns: &[usize],
        rows: &mut RowsBuilder,
    ) -> Result<bool, Fault> {
        let Some(prefixes) = &self.prefixes else {
            let mut columns = columns.iter();
            text::copy_line(message, &mut self.unescaped, |text| {
                if let Some(&column) = columns.next() {
                    rows.push(column, text);
                }
            });
            return Ok(true);
        };
        let is_row = binary::copy_row(message, prefixes.len(), |place, bytes| {
            rows.push_binary(
                columns[place],
                bytes.map(|bytes| bytes.get(prefixes[place]..).unwrap_or(bytes)),
            );
        });
        is_row.map_err(|_| self.wire.broken("a copied row that makes no sense"))
    }

    /// COPY goes by name, so make sure, while its lock is still held, which table that was.
    async fn finish(&mut self, chunk: &Chunk) -> Result<(), Fault> {
        self.wire.results().await?;
        let sql = format!("SELECT {}::regclass::oid; COMMIT", quote_literal(&chunk.table));
        let rows = self.wire.query(&sql).await?;
        if self.wire.value::<u32>(&rows, 0)? == chunk.oid {
            return Ok(());
        }
        let message = format!("another table took the name {} during its copy", chunk.table);
        Err(Fault::retry(Reason::SchemaChanged, message, "none: it is copied again"))
    }
}
