//! Column statistics of files and tables. DuckDB skips files by the first and plans by the second, so a bound
//! that is too narrow hides rows.

mod survey;

use std::collections::BTreeMap;

use parquet::file::statistics::Statistics;
use tailrace_change::{Fault, Scalar};
use tailrace_lake::{Field, NewFile};

pub use self::survey::Survey;
use crate::catalog::Transaction;
use crate::catalog::sql::{Script, list, nullable};
use crate::value::Value;

fn leaf_id(field: &Field) -> i32 {
    field.element_id.unwrap_or(field.id)
}

fn is_float(scalar: Scalar) -> bool {
    matches!(scalar, Scalar::Float | Scalar::Double)
}

#[derive(Clone, Default, PartialEq)]
struct Range {
    /// None where there is no value, for a blob, or beside NaN.
    bounds: Option<(Value, Value)>,
    has_null: bool,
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

    fn cover(&mut self, other: &Self) {
        self.has_null |= other.has_null;
        self.has_nan |= other.has_nan;
        self.widen(other.bounds.clone());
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
            leaf.range.has_null = leaf.nulls > 0;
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

/// They only ever widen, since time travel plans by them too.
#[derive(Default)]
pub struct TableStatistics {
    /// All that were ever added. While that is also the live count, DuckDB takes the bounds for exact.
    pub rows: u64,
    pub next_row_id: i64,
    pub bytes: u64,
    columns: BTreeMap<i32, (Scalar, Range)>,
    /// Columns that another writer left with bounds that cannot be widened, such as `infinity`. Missing bounds
    /// also mean that there is no value yet, so these are told apart by `contains_nan`.
    unbounded: Vec<i32>,
}

impl TableStatistics {
    /// Those of the columns that the table is about to have.
    pub async fn read(transaction: &Transaction<'_>, table_id: i64, fields: &[Field]) -> Result<Self, Fault> {
        let query = format!(
            "SELECT record_count, next_row_id, file_size_bytes, column_id, contains_null, contains_nan, min_value, max_value
             FROM ducklake_table_stats LEFT JOIN ducklake_table_column_stats USING (table_id) WHERE table_id = {table_id}"
        );
        let (rows, mut table) = (transaction.query(&query).await?, Self::default());
        if let Some(row) = rows.first() {
            (table.rows, table.next_row_id, table.bytes) = (row.get(0)?, row.get(1)?, row.get(2)?);
        }
        let by_id: BTreeMap<i32, _> =
            rows.iter().filter_map(|row| Some((row.text(3)?.parse().ok()?, row))).collect();
        for field in fields {
            let (id, scalar) = (leaf_id(field), field.ty.scalar);
            let range = match by_id.get(&id) {
                None => Range { has_null: table.next_row_id > 0, ..Range::default() },
                Some(row) => {
                    let bound =
                        |at| Value::parse(row.text(at).filter(|_| scalar != Scalar::Binary)?, scalar.into());
                    let bounds = bound(6).zip(bound(7));
                    let is_marked = !is_float(scalar) && row.truth(5) == Some(true);
                    if is_marked || (bounds.is_none() && row.text(6).or(row.text(7)).is_some()) {
                        table.unbounded.push(id);
                        continue;
                    }
                    Range {
                        bounds,
                        has_null: row.truth(4) != Some(false),
                        has_nan: row.truth(5) != Some(false),
                    }
                }
            };
            table.columns.insert(id, (scalar, range));
        }
        Ok(table)
    }

    /// Another writer that changes the statistics changes these.
    pub fn totals(&self) -> [u64; 2] {
        [self.rows, self.bytes]
    }

    pub fn widen(&mut self, file: &FileStatistics) {
        for (id, (_, range)) in &mut self.columns {
            match file.0.iter().find(|leaf| leaf.id == *id) {
                Some(leaf) => range.cover(&leaf.range),
                None => range.has_null = true,
            }
        }
    }

    pub fn write(&self, script: &mut Script, table_id: i64) {
        for table in ["ducklake_table_stats", "ducklake_table_column_stats"] {
            script.push(format!("DELETE FROM {table} WHERE table_id = {table_id}"));
        }
        script.insert(
            "ducklake_table_stats",
            [list([table_id, self.rows as i64, self.next_row_id, self.bytes as i64])],
        );
        let columns = self.columns.iter().map(|(id, (scalar, range))| {
            let [min, max, has_nan] = range.literals(*scalar);
            format!("{table_id}, {id}, {}, {has_nan}, {min}, {max}, NULL", range.has_null)
        });
        let unbounded =
            self.unbounded.iter().map(|id| format!("{table_id}, {id}, true, true, NULL, NULL, NULL"));
        script.insert("ducklake_table_column_stats", columns.chain(unbounded));
    }
}
