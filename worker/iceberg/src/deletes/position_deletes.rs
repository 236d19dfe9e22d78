//! Position delete files.

use iceberg::metadata_columns::{RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS};
use iceberg::spec::{DataFile, DataFileFormat, Datum};
use tailrace_change::{Fault, internal};
pub use tailrace_lake::position_deletes::decode;

use super::Deleted;

const PATH: i32 = RESERVED_FIELD_ID_DELETE_FILE_PATH;
const POSITION: i32 = RESERVED_FIELD_ID_DELETE_FILE_POS;

pub fn encode(path: &str, deleted: &Deleted) -> Result<(Vec<u8>, DataFile), Fault> {
    let content =
        tailrace_lake::position_deletes::encode([PATH, POSITION], &deleted.path, &deleted.positions, None);
    let content = content.map_err(internal)?;
    // Readers match a delete file to its data file by these bounds, so the path is whole.
    let bounds = |position: Option<u32>| {
        [(PATH, Datum::string(&deleted.path)), (POSITION, Datum::long(position.unwrap_or_default()))].into()
    };
    let entry = deleted
        .entry(path, DataFileFormat::Parquet)
        .file_size_in_bytes(content.len() as u64)
        .lower_bounds(bounds(deleted.positions.min()))
        .upper_bounds(bounds(deleted.positions.max()))
        .build();
    Ok((content, entry.map_err(internal)?))
}
