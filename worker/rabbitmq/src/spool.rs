//! The spool, as files beside the state.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tailrace_change::{Fault, SpoolStore, internal, scratch_fault};
use tokio::sync::Mutex;

/// Where an object is written before it gets its name. No name has a dot.
const INCOMING: &str = "incoming.tmp";
const LARGEST_RESERVE: u64 = 1 << 30;

pub struct SpoolFolder {
    /// Locked until the work on disk has ended, so that a cancelled call cannot overtake the next.
    folder: Arc<Mutex<PathBuf>>,
}

impl SpoolFolder {
    pub fn new(state_folder: &Path) -> Self {
        Self { folder: Arc::new(Mutex::new(state_folder.join("spool"))) }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let folder = self.folder.clone().lock_owned().await;
        let work =
            move || work(&folder).map_err(|error| scratch_fault(format!("{}: {error}", folder.display())));
        tokio::task::spawn_blocking(work).await.map_err(internal)?
    }
}

#[async_trait]
impl SpoolStore for SpoolFolder {
    async fn put(&self, name: &str, bytes: Bytes) -> Result<(), Fault> {
        let name = checked(name)?;
        self.with(move |folder| {
            create(folder)?;
            let incoming = folder.join(INCOMING);
            if_found(fs::remove_file(&incoming))?;
            let volume = rustix::fs::statvfs(folder)?;
            let [size, free] =
                [volume.f_blocks, volume.f_bavail].map(|blocks| blocks.saturating_mul(volume.f_frsize));
            check_room(size, free, bytes.len() as u64)?;
            let mut file = File::create(&incoming)?;
            file.write_all(&bytes)
                .and_then(|()| file.sync_all())
                .inspect_err(|_| _ = fs::remove_file(&incoming))?;
            fs::rename(&incoming, folder.join(name))?;
            File::open(folder)?.sync_all()
        })
        .await
    }

    async fn get(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>, Fault> {
        let name = checked(name)?;
        self.with(move |folder| {
            let Some(file) = if_found(File::open(folder.join(name)))? else { return Ok(None) };
            let mut bytes =
                vec![0; range.end.min(file.metadata()?.len()).saturating_sub(range.start) as usize];
            file.read_exact_at(&mut bytes, range.start)?;
            Ok(Some(bytes.into()))
        })
        .await
    }

    async fn list(&self) -> Result<Vec<(String, u64)>, Fault> {
        self.with(|folder| {
            let mut objects = Vec::new();
            for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
                let entry = entry?;
                if let Some(name) = entry.file_name().to_str().filter(|name| is_name(name))
                    && let Some(metadata) = if_found(entry.metadata())?
                {
                    objects.push((name.to_owned(), metadata.len()));
                }
            }
            objects.sort();
            Ok(objects)
        })
        .await
    }

    async fn delete(&self, names: &[String]) -> Result<(), Fault> {
        let names = names.iter().map(|name| checked(name)).collect::<Result<Vec<_>, _>>()?;
        self.with(move |folder| {
            for name in names.iter().map(String::as_str).chain([INCOMING]) {
                if_found(fs::remove_file(folder.join(name)))?;
            }
            if_found(File::open(folder))?.map_or(Ok(()), |folder| folder.sync_all())
        })
        .await
    }
}

/// SQLite shares the volume, and only its commits let the spool shrink again.
fn check_room(size: u64, free: u64, wanted: u64) -> io::Result<()> {
    let reserve = (size / 5).min(LARGEST_RESERVE);
    if free >= reserve + wanted {
        return Ok(());
    }
    let (free, reserve) = (free >> 20, reserve >> 20);
    Err(io::Error::other(format!(
        "{free} MiB are free, and the spool must leave {reserve} MiB for the worker's state"
    )))
}

/// Makes a folder and its parents so that they outlast a power cut.
fn create(folder: &Path) -> io::Result<()> {
    if folder.try_exists()? {
        return Ok(());
    }
    let parent = folder.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(parent)?.sync_all()
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn checked(name: &str) -> Result<String, Fault> {
    if is_name(name) {
        Ok(name.into())
    } else {
        Err(internal(format!("{name:?} cannot name a spool object")))
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn objects_are_replaced_read_in_part_and_deleted() {
        let state = tempfile::tempdir().unwrap();
        let spool = SpoolFolder::new(&state.path().join("namespace/name"));
        for (name, text) in [("b-1", "something longer"), ("a", "x"), ("b-1", "012345")] {
            spool.put(name, text.into()).await.unwrap();
        }
        fs::write(state.path().join("namespace/name/spool").join(INCOMING), "cut short").unwrap();
        assert_eq!(spool.list().await.unwrap(), [("a".into(), 1), ("b-1".into(), 6)]);
        for (range, text) in [(1..3, "12"), (4..u64::MAX, "45"), (9..12, "")] {
            assert_eq!(spool.get("b-1", range).await.unwrap().unwrap(), text);
        }
        spool.delete(&["a".into(), "b-1".into(), "c".into()]).await.unwrap();
        assert_eq!(fs::read_dir(state.path().join("namespace/name/spool")).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn only_a_put_makes_the_folder() {
        let state = tempfile::tempdir().unwrap();
        let spool = SpoolFolder::new(state.path());
        assert_eq!((spool.list().await, spool.get("a", 0..1).await), (Ok(Vec::new()), Ok(None)));
        spool.delete(&["a".into()]).await.unwrap();
        assert!(spool.put("a.b", Bytes::new()).await.is_err());
        assert_eq!(fs::read_dir(state.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_fifth_of_the_volume_or_a_gibibyte_stays_free() {
        for (size, reserve) in [(1000, 200), (100 << 30, 1 << 30)] {
            assert!(check_room(size, reserve + 50, 50).is_ok());
            assert!(check_room(size, reserve + 50, 51).is_err());
        }
    }
}
