//! What a table's live rows span, found without its own statistics.
//!
//! `ducklake_rewrite_data_files` computes those afresh, and too narrowly: it compares inlined values as the catalog
//! stores them, and overlooks the NULLs of a column that a file is older than.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use tailrace_change::{Fault, Scalar};
use tailrace_lake::Field;

use super::{Range, TableStatistics, is_float, leaf_id};
use crate::catalog::Transaction;
use crate::value::Value;

/// By leaf id. None for a column that has values with no known bounds.
pub struct Survey(BTreeMap<i32, Option<Range>>);

impl Survey {
    pub async fn of_files(
        transaction: &Transaction<'_>,
        table_id: i64,
        fields: &[Field],
        live_files: usize,
    ) -> Result<Self, Fault> {
        let query = format!(
            "SELECT column_id, null_count, value_count, min_value, max_value, contains_nan
             FROM ducklake_file_column_stats JOIN ducklake_data_file f USING (data_file_id)
             WHERE f.table_id = {table_id} AND end_snapshot IS NULL"
        );
        let mut by_id: BTreeMap<i32, Vec<_>> = BTreeMap::new();
        for row in transaction.query(&query).await? {
            by_id.entry(row.get(0)?).or_default().push(row);
        }
        let span = |field: &Field| {
            let (rows, scalar) = (by_id.get(&leaf_id(field)).map_or(&[][..], Vec::as_slice), field.ty.scalar);
            let mut range = Range { has_null: rows.len() < live_files, ..Range::default() };
            for row in rows {
                range.has_null |= row.text(1) != Some("0");
                if row.text(2) != Some("0") && scalar != Scalar::Binary {
                    let bound = |at| Value::parse(row.text(at)?, scalar.into());
                    range.has_nan |= is_float(scalar) && row.truth(5) != Some(false);
                    range.widen(Some(bound(3).zip(bound(4))?));
                }
            }
            Some(range)
        };
        Ok(Self(fields.iter().map(|field| (leaf_id(field), span(field))).collect()))
    }

    pub fn add_inlined(&mut self, fields: &[Field], columns: &[ArrayRef]) {
        for (id, range) in self.0.iter_mut().filter_map(|(id, range)| Some((id, range.as_mut()?))) {
            match fields.iter().zip(columns).find(|(field, _)| leaf_id(field) == *id) {
                Some((field, column)) => {
                    (0..column.len()).for_each(|row| include(range, Value::at(column, row), field.ty.scalar));
                }
                None => range.has_null = true,
            }
        }
    }

    pub fn widen(self, table: &mut TableStatistics) {
        for (id, found) in self.0 {
            let Some((_, range)) = table.columns.get_mut(&id) else { continue };
            if let Some(found) = found {
                range.cover(&found);
            } else {
                table.columns.remove(&id);
                table.unbounded.push(id);
            }
        }
    }
}

fn include(range: &mut Range, value: Option<Value>, scalar: Scalar) {
    match value {
        None => range.has_null = true,
        Some(Value::List(items)) => items.into_iter().for_each(|item| include(range, item, scalar)),
        Some(Value::Float(number)) if number.is_nan() => range.has_nan = true,
        Some(value) => range.widen((scalar != Scalar::Binary).then(|| (value.clone(), value))),
    }
}
