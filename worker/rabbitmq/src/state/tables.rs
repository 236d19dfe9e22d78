//! Each table's checkpoint, and the remembered columns as of that checkpoint.
//!
//! A map holds remembered columns by key. What a table is given after its checkpoint goes to a pending map, which has
//! no target, so it counts for nothing after a crash. The table's next checkpoint merges it into the committed map. After
//! a copy or a TRUNCATE it takes that map's place instead, which costs the same for any number of rows.
//!
//! A map that is no longer needed is deleted a little at a time, so that no other table waits for it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use tailrace_change::{Checkpoint, Fault, TableName, internal};
use tokio::sync::Notify;

use super::File;

const FILE: &str = "tables.sqlite";
/// In a pending map, a row with NULL for `columns` is one that was deleted.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS checkpoints (target TEXT PRIMARY KEY, checkpoint TEXT);
    CREATE TABLE IF NOT EXISTS maps (id INTEGER PRIMARY KEY, target TEXT UNIQUE, keyed_by TEXT);
    CREATE TABLE IF NOT EXISTS remembered (map INTEGER, key BLOB, columns BLOB, PRIMARY KEY (map, key)) WITHOUT ROWID";

/// Bounds SQLite's log during a copy, and what another table's checkpoint has to sync.
const TRANSACTION_BYTES: usize = 4 << 20;
const ROW_OVERHEAD: usize = 64;
const GC_ROWS: u32 = 4096;
/// The lock is not fair, so without a pause the collector could keep it.
const GC_PAUSE: Duration = Duration::from_millis(5);

type MapId = i64;

/// Lets its holder use a table's remembered columns, until the table is rolled back or starts again.
pub struct Handle {
    target: TableName,
    generation: u64,
}

/// A table's remembered columns as they stand now.
struct Draft {
    generation: u64,
    /// `None` if nothing is to be remembered.
    keyed_by: Option<String>,
    /// The committed map, unless it has been forgotten.
    base: Option<MapId>,
    pending: Option<MapId>,
}

#[derive(Default)]
struct Drafts {
    by_target: HashMap<TableName, Draft>,
    generations: u64,
    unsynced_bytes: usize,
    /// A failed write may have rolled back any table's pending rows, so none may be committed after it.
    failure: Option<Fault>,
}

pub struct TableFile {
    file: File,
    drafts: Mutex<Drafts>,
    /// Not told before the first write, since `check` opens the file beside a running worker.
    garbage: Notify,
}

impl TableFile {
    pub fn new(folder: &Path) -> Self {
        Self { file: File::new(folder.join(FILE), SCHEMA), drafts: Mutex::default(), garbage: Notify::new() }
    }

    pub fn checkpoint(&self, target: &TableName) -> Result<Option<Checkpoint>, Fault> {
        let sql = "SELECT checkpoint FROM checkpoints WHERE target = ?";
        let text: Option<String> =
            self.file.read(|db| db.query_row(sql, [target.quoted()], |row| row.get(0)))?;
        text.map(|text| serde_json::from_str(&text).map_err(|error| self.file.damaged(&error))).transpose()
    }

    /// Goes on from what the target remembers, unless that is keyed by other columns.
    pub fn resume(&self, target: &TableName, keyed_by: Option<String>) -> Result<Handle, Fault> {
        let mut drafts = self.drafts();
        let base = match drafts.by_target.get(target) {
            Some(draft) if draft.keyed_by == keyed_by => {
                return Ok(Handle { target: target.clone(), generation: draft.generation });
            }
            Some(_) => None,
            None => {
                let sql = "SELECT id FROM maps WHERE target = ? AND keyed_by = ?";
                self.file
                    .read(|db| db.query_row(sql, params![target.quoted(), keyed_by], |row| row.get(0)))?
            }
        };
        Ok(self.replace(&mut drafts, target, keyed_by, base))
    }

    /// Starts the target again with nothing remembered.
    pub fn restart(&self, target: &TableName, keyed_by: Option<String>) -> Handle {
        self.replace(&mut self.drafts(), target, keyed_by, None)
    }

    fn replace(
        &self,
        drafts: &mut Drafts,
        target: &TableName,
        keyed_by: Option<String>,
        base: Option<MapId>,
    ) -> Handle {
        drafts.generations += 1;
        let generation = drafts.generations;
        self.discard(
            drafts.by_target.insert(target.clone(), Draft { generation, keyed_by, base, pending: None }),
        );
        Handle { target: target.clone(), generation }
    }

    /// Forgets what the target was given since its checkpoint.
    pub fn roll_back(&self, target: &TableName) {
        self.discard(self.drafts().by_target.remove(target));
    }

    fn discard(&self, draft: Option<Draft>) {
        if draft.is_some_and(|draft| draft.pending.is_some()) {
            self.garbage.notify_one();
        }
    }

    pub fn put(&self, handle: &Handle, key: &[u8], columns: &[u8]) -> Result<(), Fault> {
        self.edit(handle, key.len() + columns.len(), |db, draft| {
            put(db, draft.pending(db)?, key, Some(columns))
        })
    }

    /// Forgets a row, and gives what it had.
    pub fn take(&self, handle: &Handle, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        self.edit(handle, key.len(), |db, draft| {
            let pending = draft.pending(db)?;
            let columns = match (get(db, pending, key)?, draft.base) {
                (None, Some(base)) => get(db, base, key)?,
                (found, _) => found,
            };
            match draft.base {
                Some(_) => put(db, pending, key, None)?,
                None => delete(db, pending, key)?,
            }
            Ok(columns.flatten())
        })
    }

    pub fn clear(&self, handle: &Handle) -> Result<(), Fault> {
        self.edit(handle, 0, |_, draft| {
            (draft.base, draft.pending) = (None, None);
            self.garbage.notify_one();
            Ok(())
        })
    }

    /// Stores the checkpoints, together with what those tables remember, and nothing of any other table.
    pub fn commit(&self, checkpoints: &[(TableName, Checkpoint)]) -> Result<(), Fault> {
        if checkpoints.is_empty() {
            return Ok(());
        }
        let texts = checkpoints.iter().map(|(_, checkpoint)| serde_json::to_string(checkpoint));
        let texts = texts.collect::<Result<Vec<_>, _>>().map_err(internal)?;
        self.write(&mut self.drafts(), |db, drafts| {
            for ((target, _), text) in checkpoints.iter().zip(&texts) {
                let name = target.quoted();
                db.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", [&name, text])?;
                if let Some(draft) = drafts.by_target.get_mut(target) {
                    draft.commit(db, &name)?;
                }
            }
            drafts.sync(db)
        })?;
        self.garbage.notify_one();
        Ok(())
    }

    /// Collects garbage whenever there may be some. A fault is kept, and meets the next write.
    pub async fn keep_collecting(self: Arc<Self>) {
        loop {
            self.garbage.notified().await;
            if self.collect().await.is_err() {
                return;
            }
        }
    }

    /// Deletes the maps that no table has, among them those that a crash left pending.
    pub async fn collect(self: &Arc<Self>) -> Result<(), Fault> {
        loop {
            let file = self.clone();
            if !tokio::task::spawn_blocking(move || file.collect_some()).await.map_err(internal)?? {
                return Ok(());
            }
            tokio::time::sleep(GC_PAUSE).await;
        }
    }

    /// False if there was nothing to delete.
    fn collect_some(&self) -> Result<bool, Fault> {
        let mut drafts = self.drafts();
        let unowned = self.file.read(|db| {
            let mut query = db.prepare_cached("SELECT id FROM maps WHERE target IS NULL")?;
            query.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<Vec<MapId>>>()
        })?;
        let is_garbage = |map: &MapId| drafts.by_target.values().all(|draft| draft.pending != Some(*map));
        let Some(map) = unowned.into_iter().flatten().find(is_garbage) else { return Ok(false) };
        self.write(&mut drafts, |db, drafts| {
            let sql = "SELECT key FROM remembered WHERE map = ? ORDER BY key LIMIT 1 OFFSET ?";
            match db.query_row(sql, params![map, GC_ROWS], |row| row.get::<_, Vec<u8>>(0)).optional()? {
                Some(end) => {
                    _ = db.execute("DELETE FROM remembered WHERE map = ? AND key < ?", params![map, end])?
                }
                None => {
                    drop_map(db, map)?;
                    drafts.sync(db)?;
                    // SQLite's log would keep the values, and an edit may have excluded them.
                    return db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").map(|()| true);
                }
            }
            drafts.sync(db).map(|()| true)
        })
    }

    /// Lets go of the file at once, for a successor, though a copy's writer may still hold this.
    pub fn close(&self) {
        self.drafts().failure.get_or_insert(internal("the state file is closed"));
        self.file.close();
    }

    fn drafts(&self) -> MutexGuard<'_, Drafts> {
        self.drafts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn edit<T>(
        &self,
        handle: &Handle,
        bytes: usize,
        work: impl FnOnce(&Connection, &mut Draft) -> rusqlite::Result<T>,
    ) -> Result<T, Fault> {
        let done = self.write(&mut self.drafts(), |db, drafts| {
            let draft = drafts.by_target.get_mut(&handle.target);
            let draft = draft.filter(|draft| draft.generation == handle.generation);
            let done = draft.map(|draft| work(db, draft)).transpose()?;
            drafts.unsynced_bytes += bytes + ROW_OVERHEAD;
            if drafts.unsynced_bytes > TRANSACTION_BYTES {
                drafts.sync(db)?;
            }
            Ok(done)
        })?;
        done.ok_or_else(|| internal(format!("{} was given rows after it was rolled back", handle.target)))
    }

    /// Does the work in a transaction that stays open until [`Drafts::sync`].
    fn write<T>(
        &self,
        drafts: &mut Drafts,
        work: impl FnOnce(&Connection, &mut Drafts) -> rusqlite::Result<T>,
    ) -> Result<T, Fault> {
        if let Some(fault) = &drafts.failure {
            return Err(fault.clone());
        }
        let done = self.file.with(|db| {
            if db.is_autocommit() {
                db.execute_batch("BEGIN IMMEDIATE")?;
            }
            work(db, drafts)
        });
        done.inspect_err(|fault| {
            drafts.failure = Some(fault.clone());
            self.file.close();
        })
    }
}

impl Drafts {
    fn sync(&mut self, db: &Connection) -> rusqlite::Result<()> {
        self.unsynced_bytes = 0;
        db.execute_batch("COMMIT")
    }
}

impl Draft {
    fn pending(&mut self, db: &Connection) -> rusqlite::Result<MapId> {
        if let Some(map) = self.pending {
            return Ok(map);
        }
        db.prepare_cached("INSERT INTO maps (keyed_by) VALUES (?)")?.execute([&self.keyed_by])?;
        Ok(*self.pending.insert(db.last_insert_rowid()))
    }

    fn commit(&mut self, db: &Connection, target: &str) -> rusqlite::Result<()> {
        match (self.base, self.pending.take()) {
            (Some(_), None) => {}
            (Some(base), Some(pending)) => merge(db, pending, base)?,
            (None, pending) => {
                db.execute("UPDATE maps SET target = NULL WHERE target = ?", [target])?;
                db.execute("UPDATE maps SET target = ? WHERE id = ?", params![target, pending])?;
                self.base = pending;
            }
        }
        Ok(())
    }
}

/// Row by row, since one statement would copy all the rows to a temporary file first.
fn merge(db: &Connection, pending: MapId, base: MapId) -> rusqlite::Result<()> {
    let mut query = db.prepare_cached("SELECT key, columns FROM remembered WHERE map = ?")?;
    let mut rows = query.query([pending])?;
    while let Some(row) = rows.next()? {
        let key: Vec<u8> = row.get(0)?;
        match row.get::<_, Option<Vec<u8>>>(1)? {
            Some(columns) => put(db, base, &key, Some(&columns))?,
            None => delete(db, base, &key)?,
        }
    }
    drop_map(db, pending)
}

fn get(db: &Connection, map: MapId, key: &[u8]) -> rusqlite::Result<Option<Option<Vec<u8>>>> {
    let sql = "SELECT columns FROM remembered WHERE map = ? AND key = ?";
    db.prepare_cached(sql)?.query_row(params![map, key], |row| row.get(0)).optional()
}

fn put(db: &Connection, map: MapId, key: &[u8], columns: Option<&[u8]>) -> rusqlite::Result<()> {
    let sql = "INSERT INTO remembered VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET columns = ?3 WHERE columns IS NOT ?3";
    db.prepare_cached(sql)?.execute(params![map, key, columns]).map(drop)
}

fn delete(db: &Connection, map: MapId, key: &[u8]) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM remembered WHERE map = ? AND key = ?")?
        .execute(params![map, key])
        .map(drop)
}

fn drop_map(db: &Connection, map: MapId) -> rusqlite::Result<()> {
    db.prepare_cached("DELETE FROM remembered WHERE map = ?")?.execute([map])?;
    db.prepare_cached("DELETE FROM maps WHERE id = ?")?.execute([map]).map(drop)
}

#[cfg(test)]
mod tests;
