//! A pipeline's notes, as numbered objects of which the highest counts.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Arc;
use tailrace_change::{Fault, Note, Notes, internal, read_versioned};
use tailrace_lake::Storage;
use uuid::Uuid;

use crate::catalog::Catalog;
use crate::names::{OWN_FOLDER, folder};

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

pub struct NumberedNotes {
    pub catalog: Arc<dyn Catalog>,
    pub pipeline: String,
}

impl NumberedNotes {
    async fn root(&self, writing: bool) -> Result<Option<(Storage, String)>, Fault> {
        let below: Vec<String> = self.pipeline.split('/').map(folder).collect();
        let home = self.catalog.home(writing).await?;
        Ok(home.map(|(storage, root)| (storage, format!("{root}/{OWN_FOLDER}/{}", below.join("/")))))
    }

    async fn place(&self, name: &str, writing: bool) -> Result<Option<(Storage, String)>, Fault> {
        Ok(self.root(writing).await?.map(|(storage, root)| (storage, format!("{root}/{}", folder(name)))))
    }

    /// A copy's bookmark has the bounds of some columns, and a reader finds only a note's latest revision.
    pub async fn delete_old_revisions(&self) -> Result<(), Fault> {
        let Some((storage, root)) = self.root(false).await? else { return Ok(()) };
        let mut by_note: HashMap<String, Vec<String>> = HashMap::new();
        for (_, uri) in revisions(&storage, &root).await? {
            by_note.entry(uri.rsplit_once('/').unwrap_or_default().0.to_owned()).or_default().push(uri);
        }
        let old = by_note.into_values().flat_map(|revisions| revisions.into_iter().rev().skip(1));
        storage.delete(&old.collect::<Vec<_>>()).await
    }
}

/// Oldest first.
async fn revisions(storage: &Storage, folder: &str) -> Result<Vec<(u64, String)>, Fault> {
    let numbered = storage.list(folder).await?.into_iter().filter_map(|(uri, file)| {
        Some((file.location.filename()?.strip_suffix(".json")?.parse().ok()?, uri))
    });
    let mut revisions: Vec<_> = numbered.collect();
    revisions.sort();
    Ok(revisions)
}

#[async_trait]
impl Notes for NumberedNotes {
    async fn read(&self, name: &str) -> Result<Option<Note>, Fault> {
        let Some((storage, folder)) = self.place(name, false).await? else { return Ok(None) };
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
        Ok(Some(Note { revision, text }))
    }

    async fn write(&self, name: &str, note: &Note) -> Result<bool, Fault> {
        let (storage, folder) =
            self.place(name, true).await?.ok_or_else(|| internal("notes have no home"))?;
        let envelope =
            Envelope { version: VERSION, nonce: Uuid::new_v4().to_string(), text: note.text.clone() };
        let content = serde_json::to_vec(&envelope).map_err(internal)?;
        if !storage.create(&format!("{folder}/{:012}.json", note.revision), content.into()).await? {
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
