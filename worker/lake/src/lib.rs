//! What the lake formats share: Parquet files, the key index, and applying changes with position deletes.
//!
//! ```text
//! Changes -> trace -> key index -> deleted positions -\
//!                  \-> new rows -> data files ---------> Format::commit
//! ```

mod apply;
mod carry;
mod columns;
mod compaction;
mod compression;
mod contents;
mod copy;
mod data_file;
mod files;
mod floats;
mod format;
mod index;
mod inlining;
mod lake;
mod marks;
mod names;
pub mod positions;
mod reader;
mod storage;
mod table;
mod trace;
mod writer;

pub use columns::assign_ids;
pub use compression::{CODECS, WrongCompression, compression};
pub use contents::Resources;
pub use floats::FloatStatistics;
pub use format::*;
pub use lake::Lake;
pub use names::{OWN_FOLDER, folder};
pub use storage::{Storage, local_path};
