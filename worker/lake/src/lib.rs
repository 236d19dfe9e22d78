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
mod contents;
mod copy;
mod data_file;
mod files;
mod format;
mod index;
mod lake;
mod marks;
mod reader;
mod storage;
mod table;
mod trace;
mod writer;

pub use contents::Resources;
pub use format::*;
pub use lake::Lake;
pub use storage::{Storage, local_path};
