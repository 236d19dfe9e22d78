//! Finds the pages of a column chunk, so that each can be fetched and decoded by itself.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parquet::arrow::async_reader::{AsyncFileReader, ParquetObjectReader};
use parquet::column::page::{PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

/// A chunk that unpacks to no more than this is not worth a request for each page's header.
pub(super) const SMALL_CHUNK_BYTES: i64 = 4 << 20;
const HEADER_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Dictionary,
    Page,
    /// Pages that could not be told apart.
    WholeChunk,
}

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub kind: Kind,
    pub bytes: Range<u64>,
    /// Within the row group. A dictionary serves them all.
    pub rows: Range<usize>,
}

/// The chunk's spans, in order. Our own files have an index of their pages, and another engine's may not.
pub(super) async fn spans(
    object: &mut ParquetObjectReader,
    chunk: &ColumnChunkMetaData,
    index: Option<&OffsetIndexMetaData>,
    rows: usize,
) -> Result<Vec<Span>> {
    let (start, length) = chunk.byte_range();
    let bytes = start..start + length;
    if let Some(pages @ [first, ..]) = index.map(|index| &index.page_locations()[..]) {
        let dictionary = Span { kind: Kind::Dictionary, bytes: start..first.offset as u64, rows: 0..rows };
        let ends = pages[1..].iter().map(|next| next.first_row_index as usize).chain([rows]);
        let pages = pages.iter().zip(ends).map(|(page, end)| Span {
            kind: Kind::Page,
            bytes: page.offset as u64..page.offset as u64 + page.compressed_page_size as u64,
            rows: page.first_row_index as usize..end,
        });
        return Ok([dictionary].into_iter().chain(pages).filter(|span| !span.bytes.is_empty()).collect());
    }
    // The header of a list's page does not say how many rows it has.
    if chunk.uncompressed_size() > SMALL_CHUNK_BYTES
        && chunk.column_descr().max_rep_level() == 0
        && let Some(spans) = follow_headers(object, chunk, bytes.clone(), rows).await?
    {
        return Ok(spans);
    }
    Ok(vec![Span { kind: Kind::WholeChunk, bytes, rows: 0..rows }])
}

async fn follow_headers(
    object: &mut ParquetObjectReader,
    chunk: &ColumnChunkMetaData,
    mut rest: Range<u64>,
    rows: usize,
) -> Result<Option<Vec<Span>>> {
    let (mut spans, mut row) = (Vec::new(), 0);
    while !rest.is_empty() {
        let start = object.get_bytes(rest.start..rest.end.min(rest.start + HEADER_BYTES)).await?;
        let Some((page, length)) = header(start, chunk, rest.end - rest.start) else { return Ok(None) };
        let bytes = rest.start..rest.start + length;
        rest.start = bytes.end;
        let end = row + page.num_levels.unwrap_or(0);
        spans.push(match page.is_dict {
            true => Span { kind: Kind::Dictionary, bytes, rows: 0..rows },
            false => Span { kind: Kind::Page, bytes, rows: row..end },
        });
        row = end;
    }
    Ok((row == rows).then_some(spans))
}

/// What the page at `start` is, and its length with its header.
fn header(start: Bytes, chunk: &ColumnChunkMetaData, left: u64) -> Option<(PageMetadata, u64)> {
    let source = Arc::new(HeaderOnly { start, page_length: AtomicU64::new(0) });
    let mut pages = pages_of(source.clone(), left, chunk).ok()?;
    let page = pages.peek_next_page().ok()??;
    pages.get_next_page().err()?;
    Some((page, source.page_length.load(Ordering::Relaxed))).filter(|(_, length)| *length > 0)
}

/// The library keeps a header's sizes to itself, so this notes which bytes it asks for next.
struct HeaderOnly {
    start: Bytes,
    page_length: AtomicU64,
}

impl Length for HeaderOnly {
    fn len(&self) -> u64 {
        self.start.len() as u64
    }
}

impl ChunkReader for HeaderOnly {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.start.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.page_length.store(start + length as u64, Ordering::Relaxed);
        Err(ParquetError::General("only the header was fetched".into()))
    }
}

/// Reads the first `length` bytes of `source` as pages of the chunk.
pub(super) fn pages_of<R: ChunkReader>(
    source: Arc<R>,
    length: u64,
    chunk: &ColumnChunkMetaData,
) -> Result<SerializedPageReader<R>> {
    let part = ColumnChunkMetaData::builder(chunk.column_descr_ptr())
        .set_compression(chunk.compression())
        .set_total_compressed_size(length as i64)
        .build()?;
    SerializedPageReader::new(source, &part, 0, None)
}
