use std::path::Path;

use arrow::array::{
    Array, AsArray, BinaryArray, Int32Array, ListArray, ListBuilder, StringArray, StringBuilder,
};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::Int32Type;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use tailrace_change::{ColumnType, Scalar};

use super::*;
use crate::Partition;
use crate::columns::file_schema;

fn fields(types: &[(Scalar, bool)]) -> Vec<Field> {
    let field = |(&(scalar, list), id): (&(Scalar, bool), i32)| Field {
        id,
        element_id: list.then_some(100 + id),
        name: format!("c{id}"),
        ty: ColumnType { scalar, list },
        required: false,
    };
    types.iter().zip(1..).map(field).collect()
}

/// With an index of pages as we write it, and without one as DuckDB does.
fn writers() -> [WriterPropertiesBuilder; 3] {
    let ours = || {
        WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_dictionary_page_size_limit(128 << 10)
            .set_statistics_enabled(EnabledStatistics::Chunk)
    };
    [ours(), ours().set_offset_index_disabled(true), ours().set_writer_version(WriterVersion::PARQUET_2_0)]
}

async fn written(
    folder: &Path,
    fields: &[Field],
    batches: &[RecordBatch],
    properties: WriterPropertiesBuilder,
) -> DataFileReader {
    let (path, schema) = (folder.join("rows.parquet"), file_schema(fields));
    let file = std::fs::File::create(&path).unwrap();
    let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build())).unwrap();
    for batch in batches {
        writer.write(&conform(&schema, batch.columns(), batch.num_rows()).unwrap()).unwrap();
    }
    let file = DataFile {
        rows: writer.close().unwrap().file_metadata().num_rows() as u64,
        bytes: path.metadata().unwrap().len(),
        path: path.to_str().unwrap().into(),
        partition: Partition { spec_id: 0, values: Vec::new() },
    };
    let storage = Storage::new(&file.path, None, &Default::default()).unwrap();
    DataFileReader::open(&storage, &file).await.unwrap()
}

fn batch(fields: &[Field], columns: &[ArrayRef]) -> RecordBatch {
    conform(&memory_schema(fields), columns, columns[0].len()).unwrap()
}

/// Every third row alone, all but every tenth, and all.
fn selections(rows: u32) -> [RoaringBitmap; 3] {
    [(0..rows).step_by(3).collect(), (0..rows).filter(|row| row % 10 > 0).collect(), (0..rows).collect()]
}

/// Checks that `positions` are read whole and in order, in batches that keep to the limit.
async fn assert_bounded(reader: &DataFileReader, fields: &[Field], positions: &RoaringBitmap) {
    let mut batches = reader.read(fields, positions).unwrap();
    let mut ids = Vec::new();
    while let Some(batch) = batches.try_next().await.unwrap() {
        let bytes = batch.get_array_memory_size();
        assert!(bytes <= 2 * BATCH_BYTES, "{} rows take {bytes} bytes", batch.num_rows());
        ids.extend(batch.column(0).as_primitive::<Int32Type>().values().iter().map(|&id| id as u32));
    }
    assert_eq!(ids, Vec::from_iter(positions));
}

#[tokio::test]
async fn large_values_among_many_small_ones_come_in_small_batches() {
    let (folder, fields) =
        (tempfile::tempdir().unwrap(), fields(&[(Scalar::Int, false), (Scalar::String, false)]));
    let rows = |ids: Range<i32>, length: usize| {
        let values =
            StringArray::from_iter_values(ids.clone().map(|id| id.to_string() + &"x".repeat(length)));
        batch(&fields, &[Arc::new(Int32Array::from_iter_values(ids)), Arc::new(values)])
    };
    let mut batches = vec![rows(0..50_000, 1)];
    batches.extend((50_000..50_040).map(|id| rows(id..id + 1, 1 << 20)));
    for properties in writers() {
        let reader = written(folder.path(), &fields, &batches, properties).await;
        for positions in selections(50_040) {
            assert_bounded(&reader, &fields, &positions).await;
        }
    }
}

#[tokio::test]
async fn values_that_a_dictionary_shrinks_come_in_small_batches() {
    let folder = tempfile::tempdir().unwrap();
    let mut words = ListBuilder::new(StringBuilder::new());
    (0..1000).for_each(|row| words.append_value((row >= 700).then(|| Some("x".repeat(100_000)))));
    let zeros = (0..1000).map(|row| Some(vec![Some(0); if row < 970 { 1 } else { 100_000 }]));
    let blobs = (0..1000).map(|row| (row >= 700).then(|| vec![7; 100_000]));
    let columns: [(_, ArrayRef); 3] = [
        ((Scalar::Binary, false), Arc::new(BinaryArray::from_iter(blobs))),
        ((Scalar::String, true), Arc::new(words.finish())),
        ((Scalar::Int, true), Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(zeros))),
    ];
    for (ty, values) in columns {
        let fields = fields(&[(Scalar::Int, false), ty]);
        let batches = [batch(&fields, &[Arc::new(Int32Array::from_iter_values(0..1000)), values])];
        for properties in writers().into_iter().take(2) {
            let reader = written(folder.path(), &fields, &batches, properties).await;
            assert_bounded(&reader, &fields, &(0..1000).collect()).await;
        }
    }
}

#[tokio::test]
async fn any_rows_are_read_rightly_across_pages_and_row_groups() {
    const ROWS: i32 = 3000;
    let folder = tempfile::tempdir().unwrap();
    let fields =
        fields(&[(Scalar::Int, false), (Scalar::String, false), (Scalar::Int, true), (Scalar::Long, false)]);
    let texts = (0..ROWS).map(|id| (id % 7 > 0).then(|| format!("{:1$}", id / 3, id as usize % 40)));
    let lists = (0..ROWS).map(|id| (id % 5 > 0).then(|| (0..id % 4).map(move |n| (n > 0).then_some(id))));
    let rows = batch(
        &fields,
        &[
            Arc::new(Int32Array::from_iter_values(0..ROWS)),
            Arc::new(StringArray::from_iter(texts)),
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
            new_null_array(&Scalar::Long.arrow(), ROWS as usize),
        ],
    );
    for properties in writers() {
        let properties = properties
            .set_max_row_group_row_count(Some(1100))
            .set_write_batch_size(50)
            .set_data_page_size_limit(700)
            .set_dictionary_page_size_limit(3000);
        // The last field is newer than the file.
        let reader = written(folder.path(), &fields[..3], std::slice::from_ref(&rows), properties).await;
        let few = [RoaringBitmap::new(), [2999].into(), [0, 1099, 1100, 2500].into()];
        for positions in selections(ROWS as u32).into_iter().chain(few) {
            let read: Vec<_> = reader.read(&fields, &positions).unwrap().try_collect().await.unwrap();
            let indices = arrow::array::UInt32Array::from_iter_values(&positions);
            assert_eq!(
                concat_batches(&rows.schema(), &read).unwrap(),
                take_record_batch(&rows, &indices).unwrap()
            );
            let newer: Vec<_> = reader.read(&fields[3..], &positions).unwrap().try_collect().await.unwrap();
            assert_eq!(newer.iter().map(RecordBatch::num_rows).sum::<usize>(), indices.len());
        }
    }
}

#[test]
fn runs_are_cut_by_the_size_of_each_item() {
    let runs = cut(&[1, 1, 9, 30, 4, 6, 1], 10, |size| *size);
    assert_eq!(runs, [&[1, 1][..], &[9], &[30], &[4, 6], &[1]]);
}
