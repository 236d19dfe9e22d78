//! Folders for any name.

use std::fmt::Write;

/// The folder of the warehouse that holds notes and spools, and no table.
pub const OWN_FOLDER: &str = "_tailrace";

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
