//! The worker's durable state, in two SQLite files.
//!
//! The tables' file stays in one transaction from commit to commit, so the remembered columns are always those of
//! the checkpoints. Notes are written in between, and by other processes, so they have a file of their own.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use tailrace_change::{Checkpoint, Fault, Note, Notes, Reason, TableName, internal, scratch_fault};
use tailrace_crds::CdcPipeline;

const VERSION: u32 = 1;
const NOTES_FILE: &str = "notes.sqlite";
const NOTES_SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, revision INTEGER, text TEXT)";
const TABLES_FILE: &str = "tables.sqlite";
const TABLES_SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS checkpoints (target TEXT PRIMARY KEY, checkpoint TEXT);
    CREATE TABLE IF NOT EXISTS maps (id INTEGER PRIMARY KEY, target TEXT UNIQUE, keyed_by TEXT);
    CREATE TABLE IF NOT EXISTS remembered (map INTEGER, key BLOB, columns BLOB, PRIMARY KEY (map, key)) WITHOUT ROWID";
/// Without `secure_delete`, the values of a column that is now excluded would stay in free pages.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -16384";

pub fn folder(pipeline: &CdcPipeline, state_dir: &Path) -> PathBuf {
    state_dir.join(pipeline.id())
}

/// Whether a worker of this pipeline has run with this `--state-dir`.
pub fn has_state(pipeline: &CdcPipeline, state_dir: &Path) -> bool {
    folder(pipeline, state_dir).join(NOTES_FILE).exists()
}

/// A database that is made at the first write.
struct File {
    path: PathBuf,
    schema: &'static str,
    connection: Mutex<Option<Connection>>,
}

impl File {
    fn new(path: PathBuf, schema: &'static str) -> Self {
        Self { path, schema, connection: Mutex::new(None) }
    }

    fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<Option<T>, Fault> {
        if !self.path.try_exists().map_err(scratch_fault)? {
            return Ok(None);
        }
        self.with(|connection| query(connection).optional())
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Fault> {
        let mut opened = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let connection = match &mut *opened {
            Some(connection) => connection,
            none => none.insert(self.open()?),
        };
        work(connection).map_err(|error| self.fault(&error))
    }

    fn open(&self) -> Result<Connection, Fault> {
        let folder = self.path.parent().unwrap_or(&self.path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(scratch_fault)?;
        let fault = |error| self.fault(&error);
        let connection = Connection::open(&self.path).map_err(fault)?;
        let version: u32 =
            connection.query_row("PRAGMA user_version", [], |row| row.get(0)).map_err(fault)?;
        if version > VERSION {
            return Err(Fault::stall(
                Reason::DestinationUnwritable,
                format!(
                    "{} has format version {version}, and this release reads up to {VERSION}",
                    self.path.display()
                ),
                "run the release of Tailrace that wrote it, or a later one",
            ));
        }
        connection.execute_batch(SETTINGS).map_err(fault)?;
        if version == 0 {
            let create = format!("BEGIN IMMEDIATE; {}; PRAGMA user_version = {VERSION}; COMMIT", self.schema);
            connection.execute_batch(&create).map_err(fault)?;
        }
        Ok(connection)
    }

    fn fault(&self, error: &rusqlite::Error) -> Fault {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => self.damaged(error),
            _ => scratch_fault(format!("{}: {error}", self.path.display())),
        }
    }

    fn damaged(&self, cause: &dyn std::error::Error) -> Fault {
        Fault::stall(
            Reason::StateLost,
            format!("{} cannot be read: {cause}", self.path.display()),
            "remove its folder, or in a cluster the worker's claim and pod; every table's rows are then sent again",
        )
    }
}

pub struct NoteFile(File);

impl NoteFile {
    pub fn new(folder: &Path) -> Self {
        Self(File::new(folder.join(NOTES_FILE), NOTES_SCHEMA))
    }
}

#[async_trait]
impl Notes for NoteFile {
    async fn read(&self, name: &str) -> Result<Option<Note>, Fault> {
        let note =
            |row: &rusqlite::Row| Ok(Note { revision: row.get::<_, i64>(0)? as u64, text: row.get(1)? });
        self.0.read(|notes| notes.query_row("SELECT revision, text FROM notes WHERE name = ?", [name], note))
    }

    async fn write(&self, name: &str, note: &Note) -> Result<bool, Fault> {
        let sql = "INSERT INTO notes VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET revision = ?2, text = ?3 WHERE revision = ?2 - 1";
        self.0.with(|notes| Ok(notes.execute(sql, params![name, note.revision as i64, note.text])? == 1))
    }
}

#[derive(Clone, Copy)]
pub struct MapId(i64);

pub struct TableFile(File);

impl TableFile {
    pub fn new(folder: &Path) -> Self {
        Self(File::new(folder.join(TABLES_FILE), TABLES_SCHEMA))
    }

    pub fn checkpoint(&self, target: &TableName) -> Result<Option<Checkpoint>, Fault> {
        let sql = "SELECT checkpoint FROM checkpoints WHERE target = ?";
        let text: Option<String> =
            self.0.read(|tables| tables.query_row(sql, [target.quoted()], |row| row.get(0)))?;
        text.map(|text| serde_json::from_str(&text).map_err(|error| self.0.damaged(&error))).transpose()
    }

    /// The target's map, emptied if it was keyed by other columns. With no key, the map is removed.
    pub fn map(&self, target: &TableName, keyed_by: Option<&str>) -> Result<Option<MapId>, Fault> {
        let target = target.quoted();
        let sql = "SELECT id, keyed_by FROM maps WHERE target = ?";
        let known: Option<(i64, String)> =
            self.0.read(|tables| tables.query_row(sql, [&target], |row| Ok((row.get(0)?, row.get(1)?))))?;
        if let Some((id, known)) = known {
            if keyed_by == Some(&known) {
                return Ok(Some(MapId(id)));
            }
            self.clear(MapId(id))?;
            self.change(|tables| tables.execute("DELETE FROM maps WHERE id = ?", [id]))?;
        }
        let sql = "INSERT INTO maps (target, keyed_by) VALUES (?, ?) RETURNING id";
        let make = |keyed_by: &str| {
            self.change(|tables| tables.query_row(sql, params![target, keyed_by], |row| row.get(0)))
        };
        Ok(keyed_by.map(make).transpose()?.map(MapId))
    }

    pub fn put(&self, map: MapId, key: &[u8], columns: &[u8]) -> Result<(), Fault> {
        let sql = "INSERT INTO remembered VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET columns = ?3 WHERE columns <> ?3";
        self.change(|tables| tables.prepare_cached(sql)?.execute(params![map.0, key, columns]).map(drop))
    }

    pub fn take(&self, map: MapId, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let sql = "DELETE FROM remembered WHERE map = ? AND key = ? RETURNING columns";
        self.change(|tables| {
            tables.prepare_cached(sql)?.query_row(params![map.0, key], |row| row.get(0)).optional()
        })
    }

    pub fn clear(&self, map: MapId) -> Result<(), Fault> {
        self.change(|tables| tables.execute("DELETE FROM remembered WHERE map = ?", [map.0]).map(drop))
    }

    pub fn commit(&self, checkpoints: &[(TableName, Checkpoint)]) -> Result<(), Fault> {
        for (target, checkpoint) in checkpoints {
            let row = [target.quoted(), serde_json::to_string(checkpoint).map_err(internal)?];
            self.change(|tables| tables.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", row))?;
        }
        self.0.with(|tables| if tables.is_autocommit() { Ok(()) } else { tables.execute_batch("COMMIT") })
    }

    /// Does the work in the transaction that the next commit ends.
    fn change<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Fault> {
        self.0.with(|tables| {
            if tables.is_autocommit() {
                tables.execute_batch("BEGIN IMMEDIATE")?;
            }
            work(tables)
        })
    }
}
