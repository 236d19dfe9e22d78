//! What the lake formats share.

mod format;
mod storage;

pub use format::*;
pub use storage::{Storage, local_path};
