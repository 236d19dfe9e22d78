//! Opens the destination that a manifest names.

use std::path::PathBuf;
use std::sync::Arc;

use tailrace_change::{Destination, Fault};
use tailrace_crds::Manifest;
use tailrace_iceberg::Iceberg;
use tailrace_lake::{Lake, Resources};

pub const DEFAULT_MEMORY_LIMIT: u64 = 512 << 20;

/// Shares out the worker's memory. The rest is for batches, the stream's read-ahead and the allocator's slack.
pub fn resources(manifest: &Manifest, scratch: PathBuf, memory_limit: u64) -> Resources {
    Resources {
        scratch,
        index_bytes: memory_limit as usize / 4,
        writer_bytes: memory_limit as usize / 6,
        copy_writers: manifest.pipeline.spec.source.copy.parallelism as usize,
    }
}

pub async fn open(manifest: &Manifest, resources: Resources) -> Result<Box<dyn Destination>, Fault> {
    let format = Iceberg::new(&manifest.pipeline, &manifest.secrets).await?;
    Ok(Box::new(Lake::new(Arc::new(format), manifest.pipeline.id(), resources)))
}

/// For a command that writes no rows.
pub async fn open_to_read(manifest: &Manifest) -> Result<Box<dyn Destination>, Fault> {
    open(manifest, resources(manifest, std::env::temp_dir(), DEFAULT_MEMORY_LIMIT)).await
}
