//! Deleted row positions: in a Parquet file for each data file under format 2, and in deletion vectors under 3.

mod position_deletes;
mod vectors;

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat, FormatVersion, Struct};
use roaring::RoaringBitmap;
use tailrace_change::{Fault, internal};
use tailrace_lake::Storage;
use uuid::Uuid;

use crate::catalog::Version;
use crate::failure::unreadable;
use crate::listing::{CONCURRENCY, Listing, is_data};

/// All the deleted row positions of one data file.
pub struct Deleted {
    pub path: String,
    pub partition: Struct,
    pub positions: RoaringBitmap,
}

impl Deleted {
    fn entry(&self, path: &str, format: DataFileFormat) -> DataFileBuilder {
        let mut entry = DataFileBuilder::default();
        entry
            .content(DataContentType::PositionDeletes)
            .file_path(path.to_owned())
            .file_format(format)
            .partition(self.partition.clone())
            .record_count(self.positions.len())
            .referenced_data_file(Some(self.path.clone()));
        entry
    }
}

/// What a table's delete files say of one live data file.
#[derive(Clone, Default)]
pub struct Covered {
    pub count: u64,
    /// The delete files and vector offsets that reach it. Ours reach one data file each; another engine's may
    /// reach several.
    pub by: Vec<(String, Option<i64>)>,
}

/// A delete file's entry for each of `deleted`, in order.
pub async fn write(
    version: &Version,
    format: FormatVersion,
    deleted: Vec<Deleted>,
) -> Result<Vec<DataFile>, Fault> {
    let folder = version.data_folder();
    let new_path = |ending: &str| format!("{folder}/{}-deletes.{ending}", Uuid::now_v7().simple());
    if format == FormatVersion::V3 && !deleted.is_empty() {
        let path = new_path("puffin");
        let (content, entries) = vectors::encode(&path, deleted)?;
        version.storage.write(&path, content.into()).await?;
        return Ok(entries);
    }
    let written = stream::iter(deleted).map(|deleted| {
        let path = new_path("parquet");
        async move {
            let encoded = tokio::task::spawn_blocking(move || position_deletes::encode(&path, &deleted));
            let (content, entry) = encoded.await.map_err(internal)??;
            version.storage.write(entry.file_path(), content.into()).await.map(|()| entry)
        }
    });
    written.buffered(CONCURRENCY).try_collect().await
}

/// By the path of each live data file that has deleted rows.
pub async fn read(
    storage: &Storage,
    listing: &Listing,
) -> Result<HashMap<String, (RoaringBitmap, Covered)>, Fault> {
    let (data, deletes): (Vec<_>, Vec<_>) =
        listing.entries().map(|(_, entry)| entry).partition(|entry| is_data(&entry.data_file));
    let data: HashMap<&str, _> = data.into_iter().map(|entry| (entry.file_path(), entry)).collect();
    let reads = deletes.into_iter().filter(|entry| is_readable(&entry.data_file));
    let reads: Vec<_> = reads
        .map(|entry| async move { read_one(storage, &entry.data_file).await.map(|found| (entry, found)) })
        .collect();
    let mut reads = stream::iter(reads).buffer_unordered(CONCURRENCY);
    let mut all: HashMap<String, (RoaringBitmap, Covered)> = HashMap::new();
    while let Some((entry, found)) = reads.try_next().await? {
        for (path, mut positions) in found {
            let reached =
                data.get(path.as_str()).filter(|file| file.sequence_number <= entry.sequence_number);
            let Some(file) = reached else { continue };
            if let Ok(rows) = u32::try_from(file.record_count()) {
                positions.remove_range(rows..);
            }
            let (deleted, covered) = all.entry(path).or_default();
            *deleted |= positions;
            covered.count = deleted.len();
            covered.by.push((entry.file_path().to_owned(), entry.data_file.content_offset()));
        }
    }
    Ok(all)
}

pub fn is_readable(file: &DataFile) -> bool {
    file.content_type() != DataContentType::EqualityDeletes
        && file.key_metadata().is_none()
        && matches!(file.file_format(), DataFileFormat::Parquet | DataFileFormat::Puffin)
}

async fn read_one(storage: &Storage, file: &DataFile) -> Result<HashMap<String, RoaringBitmap>, Fault> {
    if file.file_format() == DataFileFormat::Puffin {
        return vectors::read(storage, file).await.map(|found| [found].into());
    }
    let content = storage.read(file.file_path()).await?;
    let decoded =
        tokio::task::spawn_blocking(|| position_deletes::decode(content)).await.map_err(internal)?;
    decoded.map_err(|error| unreadable(file.file_path(), error))
}
