//! The table properties that the writer obeys, and those that it keeps for itself.

use std::collections::HashMap;

use iceberg::spec::TableProperties;
use parquet::basic::Compression;
use tailrace_crds::{Fault, Reason, TableName};
use tailrace_lake::{CODECS, Wanted, WrongCompression, compression};

pub type Properties = HashMap<String, String>;

pub const OWNER: &str = "tailrace.pipeline";
pub const STATE: &str = "tailrace.state";
/// A [`crate::commit_marker::CommitMarker`].
pub const COMMIT_MARKER: &str = "tailrace.seal";
pub const DELETE_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
pub const GC_ENABLED: &str = "gc.enabled";
const CODEC: &str = "write.parquet.compression-codec";
const LEVEL: &str = "write.parquet.compression-level";
const FILE_SIZE: &str = "write.target-file-size-bytes";

pub struct Writing {
    pub compression: Compression,
    pub target_file_bytes: u64,
}

/// What a new table starts with, unless its entry says otherwise.
pub fn defaults() -> Properties {
    [(CODEC, "zstd"), (DELETE_OLD_METADATA, "true")].map(|(key, value)| (key.into(), value.into())).into()
}

/// What every commit keeps set.
pub fn standing(table: &TableName, wanted: &Wanted, pipeline: &str) -> Result<Properties, Fault> {
    let reserved = |key: &&String| {
        key.starts_with("tailrace.") || TableProperties::RESERVED_PROPERTIES.contains(&key.as_str())
    };
    if let Some(key) = wanted.properties.keys().find(reserved) {
        return Err(Fault::stall(
            Reason::InvalidSpec,
            format!("the property {key} of {table} is reserved"),
            "remove it from properties; the format version follows from `deletes`",
        ));
    }
    let own =
        [(OWNER, pipeline), ("tailrace.target.schema", &table.schema), ("tailrace.target.name", &table.name)];
    Ok(wanted
        .properties
        .clone()
        .into_iter()
        .chain(own.map(|(key, value)| (key.into(), value.into())))
        .collect())
}

pub fn writing(table: &TableName, properties: &Properties) -> Result<Writing, Fault> {
    let refuse = |key: &str, expected: &str| {
        let found = properties.get(key).map_or("", String::as_str);
        let message = format!("the property {key} of {table} is {found:?}, which is not {expected}");
        Fault::stall(Reason::InvalidSpec, message, format!("correct {key} in the table's properties"))
    };
    let [codec, level] = [CODEC, LEVEL].map(|key| properties.get(key).map(String::as_str));
    let compression = compression(codec, level).map_err(|wrong| match wrong {
        WrongCompression::Codec => refuse(CODEC, CODECS),
        WrongCompression::Level => refuse(LEVEL, "a level of that codec"),
    })?;
    let size = properties.get(FILE_SIZE).map_or(Some(128 << 20), |size| size.parse().ok());
    Ok(Writing {
        compression,
        target_file_bytes: size
            .filter(|size| *size > 0)
            .ok_or_else(|| refuse(FILE_SIZE, "a number of bytes"))?,
    })
}
