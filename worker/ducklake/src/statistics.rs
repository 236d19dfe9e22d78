//! Statistics of files and tables. DuckDB skips files by them, so a bound that is too narrow hides rows.

use parquet::file::statistics::Statistics;
use tailrace_change::{Fault, Scalar};
use tailrace_lake::{Field, NewFile};

use crate::catalog::Transaction;
use crate::catalog::sql::{Script, list, nullable};
use crate::value::Value;

fn leaf_id(field: &Field) -> i32 {
    field.element_id.unwrap_or(field.id)
}

fn is_float(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::Float | Scalar::Double)
}

#[derive(Default)]
struct Range {
    /// None where there is no value, for a blob, or beside NaN.
    bounds: Option<(Value, Value)>,
    has_nan: bool,
}

impl Range {
    fn widen(&mut self, other: Option<(Value, Value)>) {
        self.bounds = match (self.bounds.take(), other) {
            (Some((min, max)), Some((low, high))) => {
                Some((if low < min { low } else { min }, if high > max { high } else { max }))
            }
            (ours, theirs) => ours.or(theirs),
        };
    }

    /// The literals of the lower bound, the upper one and `contains_nan`.
    fn literals(&self, scalar: Scalar) -> [String; 3] {
        let (min, max) = self.bounds.as_ref().map(|(min, max)| (min.text(scalar), max.text(scalar))).unzip();
        // PostgreSQL's text holds no NUL.
        let cut = |text: String, end: &str| {
            text.split_once('\0').map_or(text.clone(), |(start, _)| format!("{start}{end}"))
        };
        let (min, max) = (min.map(|min| cut(min, "")), max.map(|max| cut(max, "\u{1}")));
        [nullable(min), nullable(max), nullable(is_float(scalar).then_some(u8::from(self.has_nan)))]
    }
}

struct Leaf {
    id: i32,
    scalar: Scalar,
    range: Range,
    bytes: i64,
    values: u64,
    nulls: u64,
}

pub struct FileStatistics(Vec<Leaf>);

impl FileStatistics {
    pub fn of(new: &NewFile) -> Self {
        let leaves = new.fields.iter().enumerate().map(|(at, field)| {
            let scalar = field.ty.scalar;
            let mut leaf =
                Leaf { id: leaf_id(field), scalar, range: Range::default(), bytes: 0, values: 0, nulls: 0 };
            for chunk in new.footer.row_groups().iter().map(|group| group.column(at)) {
                let nulls = chunk.statistics().and_then(Statistics::null_count_opt).unwrap_or_default();
                leaf.bytes += chunk.compressed_size();
                leaf.values += chunk.num_values().unsigned_abs() - nulls;
                leaf.nulls += nulls;
                leaf.range.widen(chunk.statistics().and_then(|found| bounds(found, scalar)));
            }
            // The NaNs of a list are not counted.
            leaf.range.has_nan = is_float(scalar);
            if let Some(floats) = new.floats.get(&field.id) {
                (leaf.values, leaf.nulls) = (new.file.rows - floats.nulls, floats.nulls);
                leaf.range.bounds = floats.bounds.map(|(low, high)| (Value::Float(low), Value::Float(high)));
                leaf.range.has_nan = floats.nans > 0;
            }
            leaf
        });
        Self(leaves.collect())
    }

    /// Rows of `ducklake_file_column_stats`.
    pub fn rows(&self, file_id: i64, table_id: i64) -> impl Iterator<Item = String> {
        self.0.iter().map(move |Leaf { id, scalar, range, bytes, values, nulls }| {
            format!(
                "{file_id}, {table_id}, {id}, {bytes}, {values}, {nulls}, {}, NULL",
                list(range.literals(*scalar))
            )
        })
    }
}

fn bounds(statistics: &Statistics, scalar: Scalar) -> Option<(Value, Value)> {
    let value = |bytes: &[u8]| {
        Some(match (statistics, scalar) {
            (_, Scalar::Binary) => return None,
            (_, Scalar::String | Scalar::Uuid) => Value::Bytes(bytes.into()),
            (Statistics::Boolean(_), _) => Value::Integer((*bytes.first()?).into()),
            (Statistics::Int32(_), _) => Value::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            (Statistics::Int64(_), _) => Value::Integer(i64::from_le_bytes(bytes.try_into().ok()?).into()),
            (Statistics::Float(_), _) => Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
            (Statistics::Double(_), _) => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
            _ => {
                let (first, rest) = bytes.split_first()?;
                Value::Integer(
                    rest.iter()
                        .fold(first.cast_signed().into(), |high: i128, low| high << 8 | i128::from(*low)),
                )
            }
        })
    };
    value(statistics.min_bytes_opt()?).zip(value(statistics.max_bytes_opt()?))
}

/// No column has this id. Not every DuckDB reads the totals of a table that has no row of column statistics.
const NO_COLUMN: i32 = 0;

/// A table's totals.
///
/// Its columns get no bounds. DuckDB updates any that exist in `ducklake_rewrite_data_files`, and too narrowly: it
/// compares inlined values as the catalog stores them, and overlooks the NULLs of a column that a file is older than.
#[derive(Default)]
pub struct TableStatistics {
    /// All that were ever added.
    pub rows: u64,
    pub next_row_id: i64,
    pub bytes: u64,
}

impl TableStatistics {
    pub async fn read(transaction: &Transaction<'_>, table_id: i64) -> Result<Self, Fault> {
        let query = format!(
            "SELECT record_count, next_row_id, file_size_bytes FROM ducklake_table_stats WHERE table_id = {table_id}"
        );
        let Some(row) = transaction.first(&query).await? else { return Ok(Self::default()) };
        Ok(Self { rows: row.get(0)?, next_row_id: row.get(1)?, bytes: row.get(2)? })
    }

    /// Whether the table has bounds, which the next commit removes.
    pub async fn has_bounds(transaction: &Transaction<'_>, table_id: i64) -> Result<bool, Fault> {
        let query = format!(
            "SELECT 1 FROM ducklake_table_column_stats WHERE table_id = {table_id} AND column_id <> {NO_COLUMN}"
        );
        Ok(transaction.first(&query).await?.is_some())
    }

    pub fn write(&self, script: &mut Script, table_id: i64) {
        for table in ["ducklake_table_stats", "ducklake_table_column_stats"] {
            script.push(format!("DELETE FROM {table} WHERE table_id = {table_id}"));
        }
        script.insert(
            "ducklake_table_stats",
            [list([table_id, self.rows as i64, self.next_row_id, self.bytes as i64])],
        );
        script.insert(
            "ducklake_table_column_stats",
            [format!("{table_id}, {NO_COLUMN}, NULL, NULL, NULL, NULL, NULL")],
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_cut_at_a_nul_and_still_enclose_the_values() {
        let mut range = Range::default();
        for bounds in [Some(("m", "x\0y")), None, Some(("a\0b", "n"))] {
            range.widen(bounds.map(|(low, high)| (Value::Bytes(low.into()), Value::Bytes(high.into()))));
        }
        assert_eq!(range.literals(Scalar::String), ["'a'", "'x\u{1}'", "NULL"]);
    }

    #[test]
    fn a_wide_decimals_bounds_keep_their_sign() {
        let [low, high] = [-300i128, 300].map(|bound| Some(bound.to_be_bytes()[4..].to_vec().into()));
        let statistics = Statistics::fixed_len_byte_array(low, high, None, None, false);
        let found = bounds(&statistics, Scalar::Decimal { precision: 28, scale: 0 });
        assert_eq!(found, Some((Value::Integer(-300), Value::Integer(300))));
    }
}
