//! Reads a data file as a table's present fields, whatever they were when it was written.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::async_reader::ParquetObjectReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use parquet::schema::types::TypePtr;
use roaring::RoaringBitmap;
use tailrace_change::{Fault, RowStream};

use crate::columns::{conform, memory_schema};
use crate::{DataFile, Field, Storage};

const BATCH_BYTES: u64 = 4 << 20;
const BATCH_ROWS: u64 = 32_768;

pub(crate) struct DataFileReader {
    storage: Storage,
    path: String,
    object: ParquetObjectReader,
    metadata: ArrowReaderMetadata,
}

impl DataFileReader {
    pub async fn open(storage: &Storage, file: &DataFile) -> Result<Self, Fault> {
        let (store, key) = storage.locate(&file.path)?;
        let mut object =
            ParquetObjectReader::new(store, key).with_file_size(file.bytes).with_footer_size_hint(64 << 10);
        let options = ArrowReaderOptions::new()
            .with_skip_arrow_metadata(true)
            .with_offset_index_policy(PageIndexPolicy::Optional);
        let metadata = ArrowReaderMetadata::load_async(&mut object, options).await;
        let metadata = metadata.map_err(|cause| storage.fault(&file.path, &cause))?;
        Ok(Self { storage: storage.clone(), path: file.path.clone(), object, metadata })
    }

    pub fn footer(&self) -> Arc<ParquetMetaData> {
        self.metadata.metadata().clone()
    }

    /// The rows at `positions`, in order.
    pub fn read(&self, fields: &[Field], positions: &RoaringBitmap) -> Result<RowStream, Fault> {
        let parquet = self.metadata.metadata().file_metadata().schema_descr();
        let roots: Vec<Option<usize>> =
            fields.iter().map(|f| find(parquet.root_schema().get_fields(), f)).collect();
        let mut projected: Vec<usize> = roots.iter().flatten().copied().collect();
        projected.sort_unstable();
        projected.dedup();
        let sources: Vec<_> = roots.iter().map(|root| projected.binary_search(root.as_ref()?).ok()).collect();

        let mask = ProjectionMask::roots(parquet, projected);
        let mut builder =
            ParquetRecordBatchStreamBuilder::new_with_metadata(self.object.clone(), self.metadata.clone())
                .with_batch_size(self.batch_rows(&mask))
                .with_projection(mask);
        let rows = self.metadata.metadata().file_metadata().num_rows() as usize;
        if positions.len() < rows as u64 {
            let ranges = positions.iter().map(|row| row as usize..row as usize + 1);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows));
        }
        let (storage, path, schema) = (self.storage.clone(), self.path.clone(), memory_schema(fields));
        let batches = builder.build().map_err(|cause| storage.fault(&path, &cause))?;
        let batches = batches.map_err(move |cause| storage.fault(&path, &cause));
        Ok(batches.map(move |batch| arrange(&batch?, &sources, &schema)).boxed())
    }

    fn batch_rows(&self, mask: &ProjectionMask) -> usize {
        let row_bytes = self.metadata.metadata().row_groups().iter().map(|group| {
            let columns = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
            let sizes =
                columns.map(|(_, c)| c.unencoded_byte_array_data_bytes().unwrap_or(c.uncompressed_size()));
            (sizes.sum::<i64>() / group.num_rows().max(1)) as u64
        });
        (BATCH_BYTES / row_bytes.max().unwrap_or(0).max(1)).clamp(1, BATCH_ROWS) as usize
    }
}

/// The positions of a file's rows that are not deleted.
pub(crate) fn live_rows(file: &DataFile, deleted: &RoaringBitmap) -> RoaringBitmap {
    let mut live = RoaringBitmap::new();
    live.insert_range(0..file.rows as u32);
    live - deleted
}

/// By id, or by name in a file that was written without ids.
fn find(roots: &[TypePtr], field: &Field) -> Option<usize> {
    roots.iter().map(|root| root.get_basic_info()).position(|root| match root.has_id() {
        true => root.id() == field.id,
        false => root.name() == field.name,
    })
}

fn arrange(batch: &RecordBatch, sources: &[Option<usize>], schema: &SchemaRef) -> Result<RecordBatch, Fault> {
    let columns = sources.iter().zip(schema.fields()).map(|(source, field)| match source {
        Some(index) => batch.column(*index).clone(),
        None => new_null_array(field.data_type(), batch.num_rows()),
    });
    conform(schema, &columns.collect::<Vec<_>>(), batch.num_rows())
}
