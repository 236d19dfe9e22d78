//! Statistics of a float column, which data files do not carry.
//!
//! Parquet's bounds leave NaN out, while PostgreSQL and DuckDB sort it above every number. DuckDB would skip a row
//! group by those bounds and miss the row, so only the table's metadata has them, beside a count of NaNs.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};

#[derive(Clone, Copy, Debug, Default)]
pub struct FloatStatistics {
    pub nulls: u64,
    pub nans: u64,
    /// Of the numbers, with -0 below 0.
    pub bounds: Option<(f64, f64)>,
}

impl FloatStatistics {
    pub(crate) fn add(&mut self, column: &dyn Array) {
        self.nulls += column.null_count() as u64;
        if *column.data_type() == DataType::Float32 {
            column
                .as_primitive::<Float32Type>()
                .iter()
                .flatten()
                .for_each(|value| self.include(value.into()));
        } else {
            column.as_primitive::<Float64Type>().iter().flatten().for_each(|value| self.include(value));
        }
    }

    fn include(&mut self, value: f64) {
        if value.is_nan() {
            self.nans += 1;
            return;
        }
        let (low, high) = self.bounds.unwrap_or((value, value));
        self.bounds = Some((
            std::cmp::min_by(low, value, f64::total_cmp),
            std::cmp::max_by(high, value, f64::total_cmp),
        ));
    }
}
