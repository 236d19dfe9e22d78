//! Telling rows apart: by a hash for the program, and by their key for a person.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use tailrace_crds::Fault;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::internal;

/// Differs in each process, so that no one can prepare rows that collide. Hashes are never stored.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// A 128-bit hash of each row. Rows of the same column types hash alike exactly when they are the same.
pub fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u128>, Fault> {
    if columns.is_empty() {
        return Ok(vec![0; rows]);
    }
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let encoded = RowConverter::new(fields).and_then(|c| c.convert_columns(columns)).map_err(internal)?;
    let seed = *SEED;
    Ok(encoded.iter().map(|row| xxh3_128_with_seed(row.data(), seed)).collect())
}

/// A row's key as `id=7, region=north`.
pub fn describe_key(rows: &RecordBatch, key: &[usize], row: usize) -> String {
    if key.is_empty() {
        return "no key".into();
    }
    let parts = key.iter().map(|&index| {
        let column = rows.column(index);
        let value = match column.data_type() {
            DataType::FixedSizeBinary(16) => uuid::Uuid::from_slice(column.as_fixed_size_binary().value(row))
                .map(|uuid| uuid.to_string())
                .unwrap_or_default(),
            _ => array_value_to_string(column, row).unwrap_or_else(|_| "?".into()),
        };
        format!("{}={}", rows.schema_ref().field(index).name(), value.chars().take(200).collect::<String>())
    });
    parts.collect::<Vec<_>>().join(", ")
}
