//! A pipeline's notes, as numbered objects of which the highest counts.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tailrace_change::{Fault, StateEntry, StateStore, internal, read_versioned};
use uuid::Uuid;

use crate::spool::SPOOL_FOLDER;
use crate::{OwnFolder, Storage};

const VERSION: u32 = 1;
/// Old revisions are removed this many at a time.
const BATCH: usize = 16;

#[derive(Serialize, Deserialize)]
struct Envelope {
    version: u32,
    /// Tells our own write from another worker's equal one.
    nonce: String,
    text: String,
}

pub struct ObjectNotes(OwnFolder);

impl ObjectNotes {
    pub fn new(folder: OwnFolder) -> Self {
        Self(folder)
    }

    /// The revisions of a note that are stored, oldest first.
    pub async fn revisions(&self, name: &str) -> Result<Vec<u64>, Fault> {
        let Some((storage, folder)) = self.0.child(name).to_read().await? else { return Ok(Vec::new()) };
        Ok(revisions(&storage, &folder).await?.into_iter().map(|(revision, _)| revision).collect())
    }

    /// One after the other, so that a crash never leaves an earlier one as the latest.
    pub async fn delete(&self, name: &str, oldest_first: &[u64]) -> Result<(), Fault> {
        let (storage, folder) = self.0.child(name).to_write().await?;
        for revision in oldest_first {
            storage.delete(&[uri(&folder, *revision)]).await?;
        }
        Ok(())
    }

    /// A copy's bookmark has the bounds of some columns, and a reader finds only a note's latest revision.
    pub async fn delete_old_revisions(&self) -> Result<(), Fault> {
        let Some((storage, root)) = self.0.to_read().await? else { return Ok(()) };
        let mut old = Vec::new();
        for folder in storage.list_level(&root).await?.common_prefixes {
            if let Some(note) = folder.filename().filter(|name| *name != SPOOL_FOLDER) {
                let revisions = revisions(&storage, &format!("{root}/{note}")).await?;
                old.extend(revisions.into_iter().rev().skip(1).map(|(_, uri)| uri));
            }
        }
        storage.delete(&old).await
    }
}

fn uri(folder: &str, revision: u64) -> String {
    format!("{folder}/{revision:012}.json")
}

/// Oldest first.
async fn revisions(storage: &Storage, folder: &str) -> Result<Vec<(u64, String)>, Fault> {
    let numbered = storage.list_level(folder).await?.objects.into_iter().filter_map(|file| {
        let name = file.location.filename()?;
        Some((name.strip_suffix(".json")?.parse().ok()?, format!("{folder}/{name}")))
    });
    let mut revisions: Vec<_> = numbered.collect();
    revisions.sort();
    Ok(revisions)
}

#[async_trait]
impl StateStore for ObjectNotes {
    async fn read(&self, name: &str) -> Result<Option<StateEntry>, Fault> {
        let Some((storage, folder)) = self.0.child(name).to_read().await? else { return Ok(None) };
        let mut missing = None;
        let (revision, uri, content) = loop {
            let Some((revision, uri)) = revisions(&storage, &folder).await?.pop() else { return Ok(None) };
            // Another shard may have replaced it, and deleted it, since the listing.
            let content = match missing.replace(revision) == Some(revision) {
                true => Some(storage.read(&uri).await?),
                false => storage.read_if_present(&uri).await?,
            };
            if let Some(content) = content {
                break (revision, uri, content);
            }
        };
        let Envelope { text, .. } = read_versioned(&uri, &String::from_utf8_lossy(&content), VERSION)?;
        Ok(Some(StateEntry { revision, text }))
    }

    async fn write(&self, name: &str, note: &StateEntry) -> Result<bool, Fault> {
        let (storage, folder) = self.0.child(name).to_write().await?;
        let envelope =
            Envelope { version: VERSION, nonce: Uuid::new_v4().to_string(), text: note.text.clone() };
        let content = serde_json::to_vec(&envelope).map_err(internal)?;
        if !storage.create(&uri(&folder, note.revision), content.into()).await? {
            return Ok(false);
        }
        // A writer from far behind finds its number free again.
        let revisions = revisions(&storage, &folder).await?;
        if revisions.last().is_some_and(|(newest, _)| *newest > note.revision) {
            return Ok(false);
        }
        if revisions.len() > BATCH + 1 {
            let old: Vec<String> = revisions.into_iter().rev().skip(2).map(|(_, uri)| uri).collect();
            storage.delete(&old).await?;
        }
        Ok(true)
    }
}
