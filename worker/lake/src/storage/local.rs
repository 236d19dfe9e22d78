//! Local writes that outlast a power cut, which object_store's do not.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Result, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// What the name of a file starts with until [`DurableFolders::write`] has finished it.
const STAGED: &str = ".tmp";

pub fn is_unfinished(name: &str) -> bool {
    name.starts_with(STAGED)
}

/// object_store writes a file as `NAME#N` and then renames it.
pub fn delete_unfinished(folder: &Path, start: &str) -> Result<()> {
    if !folder.try_exists()? {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_unfinished(&name) || (name.starts_with(start) && name.contains('#')) {
            match fs::remove_file(entry.path()) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

/// The folders whose own entries are known to be on disk.
#[derive(Default)]
pub struct DurableFolders(Mutex<HashSet<PathBuf>>);

impl DurableFolders {
    pub fn sync(&self, file: &Path) -> Result<()> {
        File::open(file)?.sync_all()?;
        self.sync_name(file)
    }

    /// The content is on disk before the name appears. False if the name is taken and not to be replaced.
    pub fn write(&self, file: &Path, content: &[u8], replace: bool) -> Result<bool> {
        let folder = file.parent().unwrap_or(file);
        fs::create_dir_all(folder)?;
        let mut staged = tempfile::Builder::new()
            .prefix(STAGED)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        staged.write_all(content)?;
        staged.as_file().sync_all()?;
        match if replace { staged.persist(file) } else { staged.persist_noclobber(file) } {
            Ok(_) => self.sync_name(file).map(|()| true),
            Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(refusal) => Err(refusal.error),
        }
    }

    fn sync_name(&self, file: &Path) -> Result<()> {
        let folder = file.parent().unwrap_or(file);
        File::open(folder)?.sync_all()?;
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.insert(folder.to_owned()) {
            // A folder that is closed to us is not one that we made.
            for above in folder.ancestors().skip(1) {
                let _ = File::open(above).and_then(|above| above.sync_all());
            }
        }
        Ok(())
    }
}
