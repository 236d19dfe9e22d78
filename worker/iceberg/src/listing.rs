//! A snapshot's manifests, with their live entries.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, ManifestEntry, ManifestFile, ManifestList, Snapshot,
};
use tailrace_change::{Fault, internal};
use tailrace_lake::Storage;

use crate::catalog::Version;
use crate::failure::unreadable;

/// How many small files are read or written at once, for each table.
pub const CONCURRENCY: usize = 16;

/// A file, or one deletion vector in it.
pub type FileKey<'a> = (&'a str, Option<i64>);

pub fn key(file: &DataFile) -> FileKey<'_> {
    (file.file_path(), file.content_offset())
}

pub fn is_data(file: &DataFile) -> bool {
    file.content_type() == DataContentType::Data
}

pub struct Manifest {
    pub file: ManifestFile,
    /// With all that they inherit filled in, so that they can go into another manifest.
    pub live: Vec<Arc<ManifestEntry>>,
}

impl Manifest {
    pub fn new(file: ManifestFile, entries: Vec<Arc<ManifestEntry>>) -> Result<Self, Fault> {
        let mut live: Vec<_> = entries.into_iter().filter(|entry| entry.is_alive()).collect();
        let mut next_row_id = file.first_row_id.map(u64::cast_signed);
        for entry in &mut live {
            if entry.snapshot_id.and(entry.sequence_number).and(entry.file_sequence_number).is_none() {
                let entry = Arc::make_mut(entry);
                entry.snapshot_id.get_or_insert(file.added_snapshot_id);
                entry.sequence_number.get_or_insert(file.sequence_number);
                entry.file_sequence_number.get_or_insert(file.sequence_number);
            }
            let unnumbered = is_data(&entry.data_file) && entry.data_file.first_row_id().is_none();
            if let Some(next) = next_row_id.as_mut().filter(|_| unnumbered) {
                let numbered = rebuild(&entry.data_file).first_row_id(Some(*next)).build();
                *next = next.saturating_add_unsigned(entry.record_count());
                Arc::make_mut(entry).data_file = numbered.map_err(internal)?;
            }
        }
        Ok(Self { file, live })
    }

    pub async fn read(storage: &Storage, file: ManifestFile) -> Result<Self, Fault> {
        let content = storage.read(&file.manifest_path).await?;
        let parsed = tokio::task::spawn_blocking(move || iceberg::spec::Manifest::parse_avro(&content));
        let parsed =
            parsed.await.map_err(internal)?.map_err(|error| unreadable(&file.manifest_path, error))?;
        Self::new(file, parsed.into_parts().0)
    }
}

#[derive(Clone, Default)]
pub struct Listing {
    pub snapshot_id: Option<i64>,
    pub manifests: Vec<Arc<Manifest>>,
}

impl Listing {
    /// The current snapshot's.
    pub async fn read(version: &Version) -> Result<Self, Fault> {
        let Some(snapshot) = version.metadata.current_snapshot() else { return Ok(Self::default()) };
        let files = stream::iter(manifest_list(version, snapshot).await?);
        let manifests = files.map(|file| Manifest::read(&version.storage, file)).buffered(CONCURRENCY);
        let manifests = manifests.map_ok(Arc::new).try_collect().await?;
        Ok(Self { snapshot_id: Some(snapshot.snapshot_id()), manifests })
    }

    /// Each live entry, with the id of its partition spec.
    pub fn entries(&self) -> impl Iterator<Item = (i32, &Arc<ManifestEntry>)> {
        self.manifests
            .iter()
            .flat_map(|manifest| manifest.live.iter().map(|entry| (manifest.file.partition_spec_id, entry)))
    }

    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.entries().map(|(_, entry)| &entry.data_file)
    }

    pub fn keys(&self) -> HashSet<FileKey<'_>> {
        self.files().map(key).collect()
    }
}

pub async fn manifest_list(version: &Version, snapshot: &Snapshot) -> Result<Vec<ManifestFile>, Fault> {
    let content = version.storage.read(snapshot.manifest_list()).await?;
    // A list from before an upgrade has an older format than its table.
    let list =
        ManifestList::parse_with_version(&content, version.metadata.format_version()).or_else(|error| {
            ManifestList::parse_with_version(&content, iceberg::spec::FormatVersion::V1).or(Err(error))
        });
    Ok(list
        .map_err(|error| unreadable(snapshot.manifest_list(), error))?
        .consume_entries()
        .into_iter()
        .collect())
}

/// iceberg's `DataFile` has no setters.
pub fn rebuild(file: &DataFile) -> DataFileBuilder {
    let mut copy = DataFileBuilder::default();
    copy.content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .partition(file.partition().clone())
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(<[u8]>::to_vec))
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .equality_ids(file.equality_ids())
        .first_row_id(file.first_row_id())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(order) = file.sort_order_id() {
        copy.sort_order_id(order);
    }
    copy
}
