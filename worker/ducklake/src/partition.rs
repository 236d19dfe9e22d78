//! Partition keys, and the values that they give rows.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use tailrace_change::{Fault, Reason, Scalar, TableName};
use tailrace_crds::{PartitionTerm, PartitionTransform as Transform};
use tailrace_lake::{Field, Partition, Partitioner};

use crate::value::{MICROS_A_DAY, Value, array, civil};

/// Each key's column id and transform, as the catalog has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keys(pub Vec<(i32, String)>);

impl Keys {
    /// What the lake knows the keys by, within this process.
    pub fn handle(&self) -> i64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish().cast_signed()
    }

    /// A stored file's partition, equal to that of a new file with such rows.
    pub fn partition(&self, fields: &[Field], texts: &[Option<String>]) -> Partition {
        let values = self.0.iter().zip(texts).map(|((id, transform), text)| {
            let field = fields.iter().find(|field| field.id == *id && transform == "identity");
            let ty = field.map_or(Scalar::Long.into(), |field| field.ty);
            let value = text.as_ref().map_or(Some(None), |text| Value::parse(text, ty).map(Some));
            value
                .and_then(|value| array(&[value], ty))
                .unwrap_or_else(|| Arc::new(StringArray::from(vec![text.clone()])))
        });
        Partition { spec_id: self.handle(), values: values.collect() }
    }
}

#[derive(Clone, Default)]
pub struct Terms {
    pub keys: Keys,
    columns: Vec<(usize, Scalar, Transform)>,
}

impl Terms {
    pub fn resolve(table: &TableName, terms: &[PartitionTerm], fields: &[Field]) -> Result<Self, Fault> {
        let mut resolved = Self::default();
        for &PartitionTerm { ref column, transform } in terms {
            let refuse = |reason, why: &str| {
                Fault::stall(
                    reason,
                    format!("DuckLake cannot partition {table} by column {column}: {why}"),
                    "correct partitionBy",
                )
            };
            let at = fields.iter().position(|field| field.name == *column);
            let at = at.ok_or_else(|| refuse(Reason::ColumnNotFound, "it has no such column"))?;
            let Field { id, ty, .. } = fields[at];
            let has_time = matches!(ty.scalar, Scalar::Timestamp | Scalar::TimestampTz);
            let applies = match transform {
                Transform::Truncate(_) => {
                    return Err(refuse(Reason::InvalidSpec, "the format has no truncate"));
                }
                Transform::Identity => true,
                Transform::Bucket(_) => !matches!(ty.scalar, Scalar::Float | Scalar::Double),
                Transform::Year | Transform::Month | Transform::Day => has_time || ty.scalar == Scalar::Date,
                Transform::Hour => has_time,
            };
            let name = format!("{transform:?}").to_lowercase();
            if ty.list || !applies {
                return Err(refuse(Reason::InvalidSpec, &format!("{name} does not apply to {ty}")));
            }
            resolved.keys.0.push((id, name));
            resolved.columns.push((at, ty.scalar, transform));
        }
        Ok(resolved)
    }

    pub fn bucketed_column(&self) -> Option<usize> {
        self.columns
            .iter()
            .find(|(.., transform)| matches!(transform, Transform::Bucket(_)))
            .map(|(at, ..)| *at)
    }

    /// The values of a partition under these terms, as the catalog has them.
    pub fn texts(&self, partition: &Partition) -> Vec<Option<String>> {
        let texts = self.columns.iter().zip(&partition.values).map(|(&(_, scalar, transform), value)| {
            let value = Value::at(value, 0)?;
            Some(match (transform, scalar) {
                (Transform::Identity, Scalar::Boolean) => (value != Value::Integer(0)).to_string(),
                (Transform::Identity, _) => value.text(scalar),
                _ => value.text(Scalar::Long),
            })
        });
        texts.collect()
    }
}

impl Partitioner for Terms {
    fn spec_id(&self) -> i64 {
        self.keys.handle()
    }

    fn values(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>, Fault> {
        let values = self.columns.iter().map(|&(at, scalar, transform)| {
            let column = rows.column(at);
            let each = (0..column.len()).map(|row| apply(transform, &Value::at(column, row)?, scalar));
            if transform == Transform::Identity {
                column.clone()
            } else {
                Arc::new(Int64Array::from_iter(each))
            }
        });
        Ok(values.collect())
    }
}

/// Unlike Iceberg's, `month`, `day` and `hour` are parts of the calendar, and start again.
fn apply(transform: Transform, value: &Value, scalar: Scalar) -> Option<i64> {
    let date =
        || Some(civil(value.integer()?.div_euclid(if scalar == Scalar::Date { 1 } else { MICROS_A_DAY })));
    Some(match transform {
        Transform::Year => date()?.0 as i64,
        Transform::Month => date()?.1.into(),
        Transform::Day => date()?.2.into(),
        Transform::Hour => (value.integer()?.rem_euclid(MICROS_A_DAY) * 24 / MICROS_A_DAY) as i64,
        Transform::Bucket(count) => {
            // DuckDB hashes the text of what it stores in 128 bits, and there a fraction may have no leading zero.
            let bytes = match (value, scalar) {
                (_, Scalar::Decimal { precision: precision @ 19.., scale }) if precision == scale => {
                    value.text(scalar).replacen("0.", ".", 1).into_bytes()
                }
                (_, Scalar::Uuid | Scalar::Decimal { precision: 19.., .. }) => {
                    value.text(scalar).into_bytes()
                }
                (Value::Integer(number), _) => (*number as i64).to_le_bytes().into(),
                _ => value.bytes()?.into(),
            };
            ((murmur3::murmur3_32(&mut &bytes[..], 0).ok()? & 0x7fff_ffff) % count).into()
        }
        Transform::Identity | Transform::Truncate(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_cut_into_parts_of_the_calendar() {
        let parts = [Transform::Year, Transform::Month, Transform::Day, Transform::Hour];
        let of_last_instant_of_1969 = |part| apply(part, &Value::Integer(-1), Scalar::Timestamp).unwrap();
        assert_eq!(parts.map(of_last_instant_of_1969), [1969, 12, 31, 23]);
    }

    /// The hashes are the examples of Iceberg's specification.
    #[test]
    fn buckets_hash_as_icebergs_do() {
        let hash = |value, scalar| apply(Transform::Bucket(u32::MAX), &value, scalar);
        assert_eq!(hash(Value::Integer(34), Scalar::Int), Some(2_017_239_379));
        assert_eq!(hash(Value::Bytes("iceberg".into()), Scalar::String), Some(1_210_000_089));
    }
}
