//! The lake's fields as rows of `ducklake_column`, and back.

use tailrace_change::{ColumnType, Fault, Scalar};
use tailrace_lake::Field;

use crate::catalog::Transaction;
use crate::catalog::sql::{Row, Script, nullable, quote};

const NAMES: [(Scalar, &str); 14] = [
    (Scalar::Boolean, "boolean"),
    (Scalar::SmallInt, "int16"),
    (Scalar::Int, "int32"),
    (Scalar::Long, "int64"),
    (Scalar::Float, "float32"),
    (Scalar::Double, "float64"),
    (Scalar::Date, "date"),
    (Scalar::Time, "time"),
    (Scalar::Timestamp, "timestamp"),
    (Scalar::TimestampTz, "timestamptz"),
    (Scalar::String, "varchar"),
    (Scalar::String, "json"),
    (Scalar::Uuid, "uuid"),
    (Scalar::Binary, "blob"),
];

/// DuckLake also widens floats, but DuckDB's statistics of a float are wrong once they are read as doubles.
pub fn promotes(from: ColumnType, to: ColumnType) -> bool {
    let widens = matches!(
        (from.scalar, to.scalar),
        (Scalar::SmallInt, Scalar::Int | Scalar::Long) | (Scalar::Int, Scalar::Long)
    );
    widens && !from.list && !to.list
}

fn type_name(scalar: Scalar) -> String {
    NAMES
        .iter()
        .find(|(ours, _)| *ours == scalar)
        .map_or_else(|| scalar.to_string(), |(_, name)| (*name).into())
}

fn scalar(name: &str) -> Option<Scalar> {
    if let Some(arguments) = name.strip_prefix("decimal(") {
        let (precision, scale) = arguments.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.parse().ok()?, scale.trim().parse().ok()?);
        return (scale <= precision && precision <= 38).then_some(Scalar::Decimal { precision, scale });
    }
    NAMES.iter().find(|(_, theirs)| *theirs == name).map(|(ours, _)| *ours)
}

/// A table's columns at one snapshot.
#[derive(Default)]
pub struct Columns {
    pub fields: Vec<Field>,
    /// Why the fields do not give the table's rows.
    pub unreadable: Option<String>,
}

pub async fn read(transaction: &Transaction<'_>, table_id: i64, snapshot: i64) -> Result<Columns, Fault> {
    let query = format!(
        "SELECT column_id, column_name, column_type, nulls_allowed, parent_column, initial_default FROM ducklake_column
         WHERE table_id = {table_id} AND begin_snapshot <= {snapshot} AND (end_snapshot IS NULL OR end_snapshot > {snapshot})
         ORDER BY column_order"
    );
    let (rows, mut columns) = (transaction.query(&query).await?, Columns::default());
    for row in rows.iter().filter(|row| row.text(4).is_none()) {
        let name: String = row.get(1)?;
        let element: Option<&Row> =
            rows.iter().find(|child| row.text(2) == Some("list") && child.text(4) == row.text(0));
        let type_name = element.unwrap_or(row).text(2).unwrap_or_default();
        let Some(scalar) = scalar(type_name) else {
            columns.unreadable = Some(format!("its column {name} has the type {type_name}"));
            continue;
        };
        if row.text(5).is_some() {
            columns.unreadable = Some(format!("its column {name} was added with a default"));
        }
        columns.fields.push(Field {
            id: row.get(0)?,
            element_id: element.map(|element| element.get(0)).transpose()?,
            name,
            ty: ColumnType { scalar, list: element.is_some() },
            required: row.truth(3) == Some(false),
        });
    }
    Ok(columns)
}

/// Makes `fields` the table's columns from `snapshot` on.
pub fn write(script: &mut Script, table_id: i64, snapshot: i64, fields: &[Field]) {
    script.push(format!(
        "UPDATE ducklake_column SET end_snapshot = {snapshot} WHERE table_id = {table_id} AND end_snapshot IS NULL"
    ));
    let mut rows = Vec::new();
    let mut add = |id: i32, name: &str, ty: &str, required: bool, parent: Option<i32>| {
        let (order, name, parent) = (rows.len() + 1, quote(name), nullable(parent));
        let default_kind = if ty == "list" { "" } else { "literal" };
        rows.push(format!(
            "{id}, {snapshot}, NULL, {table_id}, {order}, {name}, '{ty}', NULL, 'NULL', {}, {parent}, '{default_kind}', 'duckdb'",
            !required
        ));
    };
    for Field { id, element_id, name, ty, required } in fields {
        let scalar = type_name(ty.scalar);
        add(*id, name, if ty.list { "list" } else { &scalar }, *required, None);
        if let Some(element_id) = element_id {
            add(*element_id, "element", &scalar, false, Some(*id));
        }
    }
    script.insert("ducklake_column", rows);
}
