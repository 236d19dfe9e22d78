//! Where a table of any name lives.

use tailrace_crds::TableName;
use tailrace_lake::folder;

/// The levels of a table's namespace.
pub fn levels(table: &TableName) -> Vec<&str> {
    let levels: Vec<&str> = table.schema.split('.').collect();
    if levels.contains(&"") { vec![&table.schema] } else { levels }
}

pub fn table_location(warehouse: &str, table: &TableName) -> String {
    let folders: Vec<String> = levels(table).into_iter().chain([table.name.as_str()]).map(folder).collect();
    format!("{warehouse}/{}", folders.join("/"))
}
