//! The types whose values are the names of the database's own objects.

use std::collections::HashMap;

use tailrace_change::Fault;
use tailrace_postgres::Endpoint;
use tokio_postgres::Client;
use tokio_postgres::types::{Kind, Type};

const CATALOGS: [(&str, &str); 11] = [
    ("regclass", "pg_class"),
    ("regcollation", "pg_collation"),
    ("regconfig", "pg_ts_config"),
    ("regdictionary", "pg_ts_dict"),
    ("regnamespace", "pg_namespace"),
    ("regoper", "pg_operator"),
    ("regoperator", "pg_operator"),
    ("regproc", "pg_proc"),
    ("regprocedure", "pg_proc"),
    ("regrole", "pg_roles"),
    ("regtype", "pg_type"),
];

fn type_and_catalog(type_oid: u32) -> Option<(&'static str, &'static str)> {
    let ty = Type::from_oid(type_oid)?;
    CATALOGS.into_iter().find(|(name, _)| *name == ty.name())
}

/// Such a type, given it or its array.
pub fn object_type(type_oid: u32) -> Option<u32> {
    let element = match Type::from_oid(type_oid)?.kind() {
        Kind::Array(element) => element.oid(),
        _ => type_oid,
    };
    type_and_catalog(element).map(|_| element)
}

/// The objects that print as these names. Printing needs no privilege, as looking up a name would.
pub async fn objects_named(
    endpoint: &Endpoint,
    client: &Client,
    type_oid: u32,
    names: &[&str],
) -> Result<HashMap<String, u32>, Fault> {
    let Some((ty, catalog)) = type_and_catalog(type_oid) else { return Ok(HashMap::new()) };
    let sql = format!("SELECT oid::{ty}::text, oid FROM {catalog} WHERE oid::{ty}::text = ANY($1)");
    let rows = client.query_typed(&sql, &[(&names, Type::TEXT_ARRAY)]).await;
    Ok(rows.map_err(|error| endpoint.fault(&error))?.iter().map(|row| (row.get(0), row.get(1))).collect())
}
