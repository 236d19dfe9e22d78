//! Reads tables under an exported snapshot, in ranges of pages that several connections share.

mod connection;

use tailrace_change::{Fault, Lsn};
use tailrace_crds::{quote_ident, quote_literal};
use tailrace_postgres::Endpoint;

pub use self::connection::CopyConnection;
use crate::replication::ReplicationConnection;
use crate::shape::Shape;
use crate::wire::Wire;

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const SMALLEST_CHUNK_BYTES: u64 = 8 << 20;

/// A view of the database that has exactly the transactions before `position`. It lasts until dropped.
pub struct ExportedSnapshot {
    holder: Wire,
    name: String,
    pub position: Lsn,
}

/// One query's worth of a table.
#[derive(Clone, Debug)]
pub struct Chunk {
    select: String,
    /// The same columns, and no row.
    probe: String,
    /// The builder column that each field goes to.
    columns: Vec<usize>,
    table: String,
    oid: u32,
    /// Where it starts, in each partition.
    pub first_page: u64,
}

impl Chunk {
    /// The rows that are published and meet the conditions, in which the table is `t`.
    pub(crate) fn new(
        shape: &Shape,
        columns: &[(&str, usize)],
        conditions: &[String],
        first_page: u64,
    ) -> Self {
        let list = columns.iter().map(|(name, _)| quote_ident(name)).collect::<Vec<_>>().join(", ");
        Self {
            select: format!("SELECT {list} {}", from_where(shape, conditions)),
            probe: format!("SELECT {list} {} LIMIT 0", from_where(shape, &[])),
            columns: columns.iter().map(|(_, column)| *column).collect(),
            table: shape.name.quoted(),
            oid: shape.oid,
            first_page,
        }
    }
}

pub(crate) fn from_where(shape: &Shape, conditions: &[String]) -> String {
    let only = if shape.partitioned { "" } else { "ONLY " };
    let conditions: String = conditions.iter().map(|condition| format!(" AND {condition}")).collect();
    format!(
        "FROM {only}{} t WHERE ({}){conditions}",
        shape.name.quoted(),
        shape.row_filter.as_deref().unwrap_or("true")
    )
}

impl ExportedSnapshot {
    pub async fn take(endpoint: &Endpoint, meets_stream: bool) -> Result<Self, Fault> {
        if meets_stream { Self::at_stream_position(endpoint).await } else { Self::standalone(endpoint).await }
    }

    /// Waits for the write transactions that are running to end.
    pub async fn at_stream_position(endpoint: &Endpoint) -> Result<Self, Fault> {
        let mut holder = Wire::connect(endpoint, false).await?;
        let mut replication = ReplicationConnection::connect(endpoint).await?;
        let (name, position) = replication.export_snapshot().await?;
        // Handed on, so that the temporary slot goes at once and holds no WAL during the copy.
        let sql = format!("{BEGIN}; SET TRANSACTION SNAPSHOT {name}; SELECT pg_export_snapshot()");
        let rows = holder.query(&sql).await?;
        replication.close().await;
        Ok(Self { name: quote_literal(&holder.value::<String>(&rows, 0)?), holder, position })
    }

    /// For a copy that no stream follows. It needs no slot, and its position is only approximate.
    pub async fn standalone(endpoint: &Endpoint) -> Result<Self, Fault> {
        let mut holder = Wire::connect(endpoint, false).await?;
        let rows =
            holder.query(&format!("{BEGIN}; SELECT pg_export_snapshot(), pg_current_wal_lsn()")).await?;
        let (name, position) = (holder.value::<String>(&rows, 0)?, holder.value(&rows, 1)?);
        Ok(Self { name: quote_literal(&name), holder, position })
    }

    /// Splits a table for `parallelism` connections into chunks of about `most_bytes` or less, and estimates its
    /// rows.
    ///
    /// `columns` pairs each name to read with the builder column that takes it.
    pub async fn chunks(
        &mut self,
        shape: &Shape,
        columns: &[(&str, usize)],
        parallelism: usize,
        most_bytes: u64,
    ) -> Result<(Vec<Chunk>, Option<u64>), Fault> {
        self.chunks_from(0, shape, columns, parallelism, most_bytes).await
    }

    /// Those from a page on. There is at least one.
    pub async fn chunks_from(
        &mut self,
        first_page: u64,
        shape: &Shape,
        columns: &[(&str, usize)],
        parallelism: usize,
        most_bytes: u64,
    ) -> Result<(Vec<Chunk>, Option<u64>), Fault> {
        let leaves = shape.leaves.iter().map(|leaf| leaf.oid.to_string()).collect::<Vec<_>>().join(",");
        let sizes = format!(
            "SELECT coalesce(sum(heap + coalesce(pg_relation_size(reltoastrelid), 0)), 0), coalesce(max(pages), 0),
                    coalesce(sum(reltuples::float8 / nullif(relpages, 0) * pages), -1)::bigint
             FROM pg_class, pg_relation_size(oid) heap, div(heap, current_setting('block_size')::int) pages
             WHERE oid = ANY('{{{leaves}}}')"
        );
        let rows = self.holder.query(&sizes).await?;
        let (table_bytes, longest): (u64, u64) = (self.holder.value(&rows, 0)?, self.holder.value(&rows, 1)?);
        let estimate = self.holder.value::<i64>(&rows, 2)?.try_into().ok();

        let even_share = table_bytes / (parallelism.max(1) as u64 * 4);
        let count = table_bytes.div_ceil(even_share.max(SMALLEST_CHUNK_BYTES).min(most_bytes)).max(1);
        // Read through the parent, which may be all that the role can read, a range spans every partition.
        let step = longest.div_ceil(count).max(1);
        let chunks = (first_page..longest.max(first_page + 1)).step_by(step as usize).map(|start| {
            let from = (start > 0).then(|| format!("ctid >= '({start},0)'"));
            let to = (start + step < longest).then(|| format!("ctid < '({},0)'", start + step));
            Chunk::new(shape, columns, &Vec::from_iter(from.into_iter().chain(to)), start)
        });
        Ok((chunks.collect(), estimate))
    }

    /// A connection that reads under this snapshot, for as long as the snapshot lasts.
    pub fn connect(
        &self,
        endpoint: &Endpoint,
    ) -> impl Future<Output = Result<CopyConnection, Fault>> + use<> {
        CopyConnection::open(endpoint.clone(), self.name.clone())
    }
}
