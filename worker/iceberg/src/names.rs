//! Where a table of any name lives.

use std::fmt::Write;

use tailrace_crds::TableName;

/// The folder of the warehouse that holds notes, and no table.
pub const OWN_FOLDER: &str = "_tailrace";

/// The levels of a table's namespace.
pub fn levels(table: &TableName) -> Vec<&str> {
    let levels: Vec<&str> = table.schema.split('.').collect();
    if levels.contains(&"") { vec![&table.schema] } else { levels }
}

pub fn table_location(warehouse: &str, table: &TableName) -> String {
    let folders: Vec<String> = levels(table).into_iter().chain([table.name.as_str()]).map(folder).collect();
    format!("{warehouse}/{}", folders.join("/"))
}

/// Spells other bytes than letters, digits, `_` and `-` as `~XX`. Readers disagree on whether to decode `%XX`.
pub fn folder(name: &str) -> String {
    let mut spelt = String::new();
    for (at, byte) in name.bytes().enumerate() {
        if (byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) && (at > 0 || name != OWN_FOLDER) {
            spelt.push(byte.into());
        } else {
            let _ = write!(spelt, "~{byte:02X}");
        }
    }
    spelt
}
