//! A pipeline's spool, as objects in its own folder.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use tailrace_change::{Fault, SpoolStore, internal};

use crate::OwnFolder;
use crate::storage::is_unfinished;

pub(crate) const SPOOL_FOLDER: &str = "spool";
/// A younger half-written file may be another shard's, and still growing.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct ObjectSpool(OwnFolder);

impl ObjectSpool {
    pub fn new(folder: &OwnFolder) -> Self {
        Self(folder.child(SPOOL_FOLDER))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn uri(folder: &str, name: &str) -> Result<String, Fault> {
    match is_name(name) {
        true => Ok(format!("{folder}/{name}")),
        false => Err(internal(format!("{name:?} cannot name an object of the spool"))),
    }
}

#[async_trait]
impl SpoolStore for ObjectSpool {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Fault> {
        let (storage, folder) = self.0.to_write().await?;
        storage.write(&uri(&folder, name)?, bytes).await
    }

    async fn get(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>, Fault> {
        let Some((storage, folder)) = self.0.to_read().await? else { return Ok(None) };
        storage.read_range(&uri(&folder, name)?, range).await
    }

    async fn list(&self) -> Result<Vec<(String, u64)>, Fault> {
        let Some((storage, folder)) = self.0.to_read().await? else { return Ok(Vec::new()) };
        let (mut objects, mut abandoned) = (Vec::new(), Vec::new());
        for file in storage.list_level(&folder).await?.objects {
            let name = file.location.filename().unwrap_or_default();
            let age = SystemTime::from(file.last_modified).elapsed().unwrap_or_default();
            if is_name(name) {
                objects.push((name.to_owned(), file.size));
            } else if is_unfinished(name) && age >= ABANDONED_AFTER {
                abandoned.push(format!("{folder}/{name}"));
            }
        }
        storage.discard(&abandoned).await;
        objects.sort();
        Ok(objects)
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        let Some((storage, folder)) = self.0.to_read().await? else { return Ok(()) };
        storage.delete(&names.iter().map(|name| uri(&folder, name)).collect::<Result<Vec<_>, _>>()?).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tailrace_change::{StateEntry, StateStore};

    use super::*;
    use crate::{ObjectNotes, Storage};

    #[tokio::test]
    async fn objects_are_read_by_range_and_outlast_the_cleanup_of_notes() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().to_str().unwrap().to_owned();
        let storage = Storage::new(&path, None, &Default::default()).unwrap();
        let folder = OwnFolder::new(Arc::new((storage, path)), "shop/orders");
        let (spool, notes) = (ObjectSpool::new(&folder), ObjectNotes::new(folder));
        assert_eq!(spool.list().await.unwrap(), []);
        for (name, content) in [("0-1", "old"), ("0-1", "abcdef"), ("0-2", "")] {
            spool.put(name, content.into()).await.unwrap();
        }
        for (range, expected) in
            [(1..3, "bc"), (4..99, "ef"), (0..u64::MAX, "abcdef"), (6..9, ""), (2..2, "")]
        {
            assert_eq!(spool.get("0-1", range).await.unwrap().unwrap(), expected);
        }
        assert_eq!(spool.get("0-2", 0..9).await.unwrap().unwrap(), "");
        assert_eq!(spool.get("0-3", 0..9).await.unwrap(), None);
        assert!(spool.put("a/b", Bytes::new()).await.is_err());

        for revision in 1..=3 {
            assert!(notes.write("progress", &StateEntry { revision, text: "x".into() }).await.unwrap());
        }
        notes.delete_old_revisions().await.unwrap();
        assert_eq!(home.path().join("_tailrace/shop/orders/progress").read_dir().unwrap().count(), 1);
        spool.delete(&["0-2".into(), "0-3".into()]).await.unwrap();
        assert_eq!(spool.list().await.unwrap(), [("0-1".to_owned(), 6)]);
    }
}
