//! Takes a table's unneeded files and inlined rows out of the catalog.

use chrono::Utc;
use tailrace_change::Fault;

use crate::catalog::sql::{Script, identifier, instant, list, nullable, path_below};
use crate::catalog::{Catalog, Transaction};
use crate::inlined;
use crate::table::inlined_tables;

/// `unneeded` gives the condition for the rows of the catalog table that it is named. Their files are scheduled for
/// deletion.
pub async fn forget(
    transaction: &Transaction<'_>,
    catalog: &Catalog,
    table_id: i64,
    folder: &str,
    unneeded: fn(&str) -> String,
) -> Result<(), Fault> {
    let mut script = Script::default();
    let take = async |kind: &str, or_else: String| {
        let table = format!("ducklake_{kind}_file");
        let condition = format!("table_id = {table_id} AND ({} OR {or_else})", unneeded(&table));
        let delete =
            format!("DELETE FROM {table} WHERE {condition} RETURNING {kind}_file_id, path, path_is_relative");
        transaction.query(&delete).await
    };
    let data_files = take("data", "false".into()).await?;
    let ids = list(data_files.iter().filter_map(|row| row.text(0)).chain(["-1"]));
    let delete_files = take("delete", format!("data_file_id IN ({ids})")).await?;
    let now = instant(Utc::now());
    let scheduled = data_files.iter().chain(&delete_files).map(|row| {
        format!("{}, {}, {now}", nullable(row.text(0)), path_below(&catalog.data_path, &row.path(1, folder)))
    });
    script.insert("ducklake_files_scheduled_for_deletion", scheduled);
    if !data_files.is_empty() {
        for table in ["column_stats", "variant_stats", "partition_value"] {
            script.push(format!("DELETE FROM ducklake_file_{table} WHERE data_file_id IN ({ids})"));
        }
        // DuckDB's expiry leaves these behind.
        let deletes = inlined::deletes_table(table_id);
        if transaction.has_table(&deletes).await? {
            script.push(format!(
                "DELETE FROM {deletes} WHERE NOT EXISTS (SELECT 1 FROM ducklake_data_file WHERE data_file_id = file_id)"
            ));
        }
    }
    for (name, _) in inlined_tables(transaction, table_id).await? {
        script.push(format!("DELETE FROM {} WHERE {}", identifier(&name), unneeded(&identifier(&name))));
    }
    transaction.execute(&script.0).await
}
