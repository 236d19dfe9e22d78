//! No catalog: to commit is to create `metadata/vN.metadata.json`.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use iceberg::spec::{TableMetadata, TableMetadataBuildResult};
use tailrace_change::{Fault, TableName, internal};
use tailrace_lake::Storage;

use super::{Catalog, Outcome, Version, read_metadata, remove_old_metadata};
use crate::names::table_location;

pub struct Hadoop {
    pub storage: Storage,
    pub warehouse: String,
}

impl Hadoop {
    fn version(&self, location: Option<String>, metadata: Arc<TableMetadata>) -> Version {
        // The folder is this table's alone, so the mark need not change when a first copy starts over.
        Version { location, metadata, storage: self.storage.clone(), mark: "tailrace".to_owned() }
    }

    fn metadata_folder(&self, table: &TableName) -> String {
        format!("{}/metadata", table_location(&self.warehouse, table))
    }

    /// Points the hint, which readers go by, at `location`. False if it names a later version.
    async fn hint_at(&self, location: &str) -> Result<bool, Fault> {
        let (folder, file) = location.rsplit_once('/').unwrap_or_default();
        let (hint, version) = (format!("{folder}/version-hint.text"), number(file));
        let content = self.storage.read_if_present(&hint).await?.unwrap_or_default();
        let hinted: Option<u64> = String::from_utf8_lossy(&content).trim().parse().ok();
        if let Some(later) = hinted.filter(|_| hinted > version) {
            // A hint can outlive a table that was removed by hand.
            if self.storage.exists(&format!("{folder}/v{later}.metadata.json")).await? {
                return Ok(false);
            }
        }
        if hinted != version {
            self.storage.write(&hint, version.unwrap_or_default().to_string().into()).await?;
        }
        Ok(true)
    }
}

fn number(location: &str) -> Option<u64> {
    let (digits, ending) = location.rsplit('/').next()?.strip_prefix('v')?.split_once('.')?;
    ["metadata.json", "gz.metadata.json", "metadata.json.gz"]
        .contains(&ending)
        .then(|| digits.parse().ok())?
}

#[async_trait]
impl Catalog for Hadoop {
    /// Goes by a listing, since the hint may lag.
    async fn load(&self, table: &TableName, known: Option<&Version>) -> Result<Option<Version>, Fault> {
        let folder = self.metadata_folder(table);
        let (store, path) = self.storage.locate(&folder)?;
        let listing = store.list_with_offset(Some(&path), &path.clone().join("v"));
        let files: Vec<_> =
            listing.try_collect().await.map_err(|error| self.storage.fault(&folder, &error))?;
        let numbered = files.iter().filter_map(|file| {
            let name = file.location.filename().filter(|name| file.location == path.clone().join(*name))?;
            Some((number(name)?, name))
        });
        let Some((_, newest)) = numbered.max() else { return Ok(None) };
        let location = format!("{folder}/{newest}");
        let metadata = read_metadata(&self.storage, &location, known).await?;
        Ok(Some(self.version(Some(location), metadata)))
    }

    async fn create(&self, _: &TableName, draft: TableMetadata) -> Result<Version, Fault> {
        Ok(self.version(None, Arc::new(draft)))
    }

    async fn commit(
        &self,
        table: &TableName,
        base: &Version,
        next: TableMetadataBuildResult,
    ) -> Result<Outcome, Fault> {
        let previous = base.location.as_deref().and_then(number).unwrap_or(0);
        let location = format!("{}/v{}.metadata.json", self.metadata_folder(table), previous + 1);
        let content = serde_json::to_vec(&next.metadata).map_err(internal)?;
        if !self.storage.create(&location, content.into()).await? {
            return Ok(Outcome::InDoubt(None));
        }
        // Old versions are removed, so a writer from far behind finds its number free again.
        if let Some(base) = &base.location
            && !self.storage.exists(base).await?
        {
            self.storage.delete(&[location]).await?;
            return Ok(Outcome::InDoubt(None));
        }
        if !self.hint_at(&location).await? {
            return Ok(Outcome::InDoubt(None));
        }
        let version = self.version(Some(location), Arc::new(next.metadata));
        remove_old_metadata(&version, next.expired_metadata_logs).await;
        Ok(Outcome::Committed(version))
    }

    async fn complete(&self, version: &Version) -> Result<(), Fault> {
        match &version.location {
            Some(location) => self.hint_at(location).await.map(drop),
            None => Ok(()),
        }
    }

    async fn home(&self, _: bool) -> Result<Option<(Storage, String)>, Fault> {
        Ok(Some((self.storage.clone(), self.warehouse.clone())))
    }
}
