//! Keeps the progress notes in the data path while the catalog is down, so that the slot can still advance.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tailrace_change::{Fault, Reason, StateEntry, StateStore};
use tailrace_lake::ObjectNotes;
use tokio::time::timeout;

/// How long one of the two places may take, where the other will do.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A write to the catalog succeeds only once the objects are gone. So an object that is there is at least as new
/// as any note that its writer has acted on.
pub struct FallbackNotes {
    catalog: Arc<dyn StateStore>,
    objects: ObjectNotes,
    known: Mutex<HashMap<String, Known>>,
}

/// What this process last saw of a note.
#[derive(Clone, Copy, Default)]
struct Known {
    in_catalog: u64,
    has_no_object: bool,
}

impl FallbackNotes {
    pub fn new(catalog: Arc<dyn StateStore>, objects: ObjectNotes) -> Self {
        Self { catalog, objects, known: Mutex::default() }
    }

    fn all_known(&self) -> MutexGuard<'_, HashMap<String, Known>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn known(&self, name: &str) -> Known {
        self.all_known().get(name).copied().unwrap_or_default()
    }

    fn learn(&self, name: &str, change: impl FnOnce(&mut Known)) {
        change(self.all_known().entry(name.to_owned()).or_default());
    }

    /// An outage of the store does not stop a writer that has left nothing there.
    async fn object_revisions(&self, name: &str) -> Result<Vec<u64>, Fault> {
        let listing = self.objects.revisions(name);
        if self.known(name).has_no_object {
            return Ok(unless_down(listing).await?.unwrap_or_default());
        }
        listing.await
    }
}

fn falls_back(name: &str) -> bool {
    name.starts_with("progress")
}

async fn unless_down<T>(request: impl Future<Output = Result<T, Fault>>) -> Result<Option<T>, Fault> {
    match timeout(TIMEOUT, request).await {
        Ok(Err(fault)) if fault.reason == Reason::DestinationUnreachable => Ok(None),
        Ok(answer) => answer.map(Some),
        Err(_) => Ok(None),
    }
}

#[async_trait]
impl StateStore for FallbackNotes {
    async fn read(&self, name: &str) -> Result<Option<StateEntry>, Fault> {
        if !falls_back(name) {
            return self.catalog.read(name).await;
        }
        // The object comes first, since it is removed only after the catalog has caught up.
        let object = self.objects.read(name).await?;
        let row = match object {
            Some(_) => unless_down(self.catalog.read(name)).await?.flatten(),
            None => self.catalog.read(name).await?,
        };
        self.learn(name, |known| {
            known.has_no_object = object.is_none();
            known.in_catalog = row.as_ref().map_or(0, |row| row.revision);
        });
        // On a tie the object counts, as the last of equals.
        Ok(row.into_iter().chain(object).max_by_key(|note| note.revision))
    }

    async fn write(&self, name: &str, note: &StateEntry) -> Result<bool, Fault> {
        if !falls_back(name) {
            return self.catalog.write(name, note).await;
        }
        let objects = self.object_revisions(name).await?;
        self.learn(name, |known| known.has_no_object = objects.is_empty());
        if objects.last().is_some_and(|latest| *latest >= note.revision) {
            return Ok(false);
        }
        match unless_down(self.catalog.write(name, note)).await? {
            Some(stored) => {
                self.learn(name, |known| known.in_catalog = known.in_catalog.max(note.revision));
                if stored {
                    self.objects.delete(name, &objects).await?;
                    self.learn(name, |known| known.has_no_object = true);
                }
                Ok(stored)
            }
            None if self.known(name).in_catalog >= note.revision => Ok(false),
            None => {
                self.learn(name, |known| known.has_no_object = false);
                self.objects.write(name, note).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use tailrace_lake::{OwnFolder, Storage};
    use tempfile::TempDir;

    use super::*;

    #[derive(Default)]
    struct FakeCatalog {
        down: AtomicBool,
        notes: Mutex<HashMap<String, StateEntry>>,
    }

    impl FakeCatalog {
        fn reach(&self) -> Result<MutexGuard<'_, HashMap<String, StateEntry>>, Fault> {
            match self.down.load(Ordering::Relaxed) {
                true => Err(Fault::retry(Reason::DestinationUnreachable, "down", "")),
                false => Ok(self.notes.lock().unwrap()),
            }
        }
    }

    #[async_trait]
    impl StateStore for FakeCatalog {
        async fn read(&self, name: &str) -> Result<Option<StateEntry>, Fault> {
            Ok(self.reach()?.get(name).cloned())
        }

        async fn write(&self, name: &str, note: &StateEntry) -> Result<bool, Fault> {
            let mut notes = self.reach()?;
            let is_later = notes.get(name).is_none_or(|stored| stored.revision < note.revision);
            notes.extend(is_later.then(|| (name.to_owned(), note.clone())));
            Ok(is_later)
        }
    }

    fn worker(catalog: &Arc<FakeCatalog>, folder: &TempDir) -> FallbackNotes {
        let path = folder.path().to_str().unwrap().to_owned();
        let storage = Storage::new(&path, None, &Default::default()).unwrap();
        FallbackNotes::new(
            catalog.clone(),
            ObjectNotes::new(OwnFolder::new(Arc::new((storage, path)), "a/b")),
        )
    }

    fn note(revision: u64, text: &str) -> StateEntry {
        StateEntry { revision, text: text.into() }
    }

    #[tokio::test]
    async fn progress_goes_on_through_an_outage_and_the_catalog_catches_up() {
        let (catalog, folder) = (Arc::<FakeCatalog>::default(), TempDir::new().unwrap());
        let first = worker(&catalog, &folder);
        assert!(first.write("progress-1", &note(1, "a")).await.unwrap());
        catalog.down.store(true, Ordering::Relaxed);
        assert!(first.read("progress-1").await.is_err(), "unknown is not absent");
        assert!(first.write("copies", &note(1, "a")).await.is_err());
        assert!(first.write("progress-1", &note(2, "b")).await.unwrap());
        assert!(first.write("progress-1", &note(3, "c")).await.unwrap());

        let second = worker(&catalog, &folder);
        assert_eq!(second.read("progress-1").await.unwrap(), Some(note(3, "c")));
        catalog.down.store(false, Ordering::Relaxed);
        assert_eq!(second.read("progress-1").await.unwrap(), Some(note(3, "c")));
        assert!(second.write("progress-1", &note(4, "d")).await.unwrap());
        assert_eq!(catalog.read("progress-1").await.unwrap(), Some(note(4, "d")));
        assert!(second.objects.revisions("progress-1").await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_stale_writer_is_refused_in_either_place() {
        let (catalog, folder) = (Arc::<FakeCatalog>::default(), TempDir::new().unwrap());
        let (current, stale) = (worker(&catalog, &folder), worker(&catalog, &folder));
        assert!(current.write("progress", &note(1, "current")).await.unwrap());
        assert!(!stale.write("progress", &note(1, "stale")).await.unwrap());
        catalog.down.store(true, Ordering::Relaxed);
        assert!(!stale.write("progress", &note(1, "stale")).await.unwrap());
        assert!(current.write("progress", &note(2, "current")).await.unwrap());
        for down in [true, false] {
            catalog.down.store(down, Ordering::Relaxed);
            assert!(!stale.write("progress", &note(2, "stale")).await.unwrap());
            assert_eq!(stale.read("progress").await.unwrap(), Some(note(2, "current")));
        }
    }
}
