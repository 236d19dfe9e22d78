//! Writes one Parquet data file.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use object_store::buffered::BufWriter;
use parquet::arrow::AsyncArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::async_writer::ParquetObjectWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tailrace_change::{Fault, Scalar, internal};

use crate::columns::{conform, file_schema};
use crate::{DataFile, FloatStatistics, Layout, NewFile, Partition};

const ROW_GROUP_ROWS: usize = 1 << 19;
/// A column whose dictionary outgrows this has too many values to gain from one.
const DICTIONARY_BYTES: usize = 128 << 10;
/// S3 takes no smaller parts.
const UPLOAD_PART_BYTES: usize = 5 << 20;

/// How long ago a data file was begun, which its name tells.
pub(crate) fn age(path: &str) -> Option<Duration> {
    let stem = path.strip_suffix(".parquet")?;
    let id: uuid::Uuid = stem.get(stem.len().checked_sub(uuid::fmt::Hyphenated::LENGTH)?..)?.parse().ok()?;
    let (seconds, _) = id.get_timestamp()?.to_unix();
    SystemTime::UNIX_EPOCH.elapsed().ok()?.checked_sub(Duration::from_secs(seconds))
}

pub(crate) struct DataFileWriter {
    layout: Arc<Layout>,
    schema: SchemaRef,
    path: String,
    parquet: AsyncArrowWriter<ParquetObjectWriter>,
    rows: u64,
    floats: BTreeMap<i32, FloatStatistics>,
}

impl DataFileWriter {
    pub fn new(layout: Arc<Layout>, in_memory: bool) -> Result<Self, Fault> {
        let path = format!("{}{}.parquet", layout.data_prefix, uuid::Uuid::now_v7());
        if in_memory {
            layout.storage.hold(&path);
        }
        let (store, key) = layout.storage.locate(&path)?;
        let upload = BufWriter::with_capacity(store, key, UPLOAD_PART_BYTES).with_max_concurrency(2);
        let mut properties = WriterProperties::builder()
            .set_compression(layout.compression)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let (schema, mut floats) = (file_schema(&layout.fields), BTreeMap::new());
        for (field, column) in layout.fields.iter().zip(schema.fields()) {
            if column.data_type().is_floating() {
                floats.insert(field.id, FloatStatistics::default());
                let path = column.name().as_str().into();
                properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
            }
            if field.ty == Scalar::Uuid.into() && !layout.orders_uuids {
                // A range is also compared with a dictionary's values.
                properties = properties
                    .set_column_statistics_enabled(column.name().as_str().into(), EnabledStatistics::None)
                    .set_column_dictionary_enabled(column.name().as_str().into(), false);
            }
        }
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let upload = ParquetObjectWriter::from_buf_writer(upload);
        let parquet =
            AsyncArrowWriter::try_new_with_options(upload, schema.clone(), options).map_err(internal)?;
        Ok(Self { layout, schema, path, parquet, rows: 0, floats })
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<(), Fault> {
        let rows = conform(&self.schema, rows.columns(), rows.num_rows())?;
        for (field, column) in self.layout.fields.iter().zip(rows.columns()) {
            self.floats.entry(field.id).and_modify(|floats| floats.add(column));
        }
        self.rows += rows.num_rows() as u64;
        self.parquet.write(&rows).await.map_err(|cause| self.layout.storage.fault(&self.path, &cause))
    }

    pub fn memory(&self) -> usize {
        self.parquet.memory_size() + self.parquet.bytes_written().min(UPLOAD_PART_BYTES)
    }

    /// The memory that [`Self::end_row_group`] frees.
    pub fn row_group_memory(&self) -> usize {
        self.parquet.memory_size()
    }

    /// Roughly the size that the file would have now.
    pub fn size(&self) -> u64 {
        (self.parquet.bytes_written() + self.parquet.in_progress_size()) as u64
    }

    pub async fn end_row_group(&mut self) -> Result<(), Fault> {
        self.parquet.flush().await.map_err(|cause| self.layout.storage.fault(&self.path, &cause))
    }

    pub async fn close(mut self, partition: Partition) -> Result<NewFile, Fault> {
        let storage = &self.layout.storage;
        let footer = self.parquet.finish().await.map_err(|cause| storage.fault(&self.path, &cause))?;
        let bytes = self.parquet.bytes_written() as u64;
        if !storage.account(&self.path, bytes) {
            storage.make_durable(&self.path).await?;
        }
        Ok(NewFile {
            file: DataFile { path: self.path, rows: self.rows, bytes, partition },
            fields: self.layout.fields.clone(),
            footer: Arc::new(footer),
            floats: self.floats,
        })
    }
}
