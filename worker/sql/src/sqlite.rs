//! One connection to SQLite, and its errors as faults.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::types::ValueRef;
use rusqlite::{Error, ErrorCode};
use tailrace_change::internal;
use tailrace_crds::{Fault, Reason};

use crate::{Request, Row, Settings};

pub struct Connection {
    settings: &'static Settings,
    file: PathBuf,
    shared: Arc<Mutex<rusqlite::Connection>>,
}

impl Connection {
    pub async fn open(settings: &'static Settings, file: &Path) -> Result<Self, Fault> {
        let path = file.to_owned();
        let opened = blocking(settings, file, move || {
            // If this fails, so does opening the file.
            _ = path.parent().map(std::fs::create_dir_all);
            let opened = rusqlite::Connection::open(path)?;
            opened.busy_timeout(settings.timeout)?;
            opened.execute_batch("PRAGMA synchronous = FULL").map(|()| opened)
        });
        Ok(Self { settings, file: file.into(), shared: Arc::new(opened.await?.into()) })
    }

    pub async fn run(&self, request: Request<'_>) -> Result<Vec<Row>, Fault> {
        let (sql, values) = match request {
            Request::Script("") => return Ok(Vec::new()),
            Request::Script(sql) => (sql.to_owned(), None),
            Request::Query(sql, []) => (sql.to_owned(), Some(Vec::new())),
            // SQLite would number `$2` by where it first appears.
            Request::Query(sql, values) => {
                (sql.replace('$', "?"), Some(values.iter().map(|&value| value.to_owned()).collect()))
            }
        };
        let shared = self.shared.clone();
        blocking(self.settings, &self.file, move || {
            let connection = shared.lock().unwrap_or_else(PoisonError::into_inner);
            match values {
                Some(values) => rows(&connection, &sql, values),
                None => connection.execute_batch(&sql).map(|()| Vec::new()),
            }
        })
        .await
    }
}

/// Reads to the end, since outside a transaction a failure to commit comes only after the last row.
fn rows(connection: &rusqlite::Connection, sql: &str, values: Vec<String>) -> rusqlite::Result<Vec<Row>> {
    let mut statement = connection.prepare(sql)?;
    let columns = statement.column_count();
    let text = |value: ValueRef| match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Some(format!("\\x{}", hex::encode(bytes))),
    };
    let row = |row: &rusqlite::Row| (0..columns).map(|at| row.get_ref(at).map(text)).collect();
    statement.query_map(rusqlite::params_from_iter(values), row)?.collect()
}

async fn blocking<T: Send + 'static>(
    settings: &Settings,
    file: &Path,
    work: impl FnOnce() -> rusqlite::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(internal)?.map_err(|error| fault(settings, file, &error))
}

fn fault(settings: &Settings, file: &Path, error: &Error) -> Fault {
    let catalog = format!("{} {}", settings.name, file.display());
    // The text of a statement may hold rows.
    let message = match error {
        Error::SqlInputError { msg, .. } => format!("{catalog}: {msg}"),
        _ => format!("{catalog}: {error}"),
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => Fault::stall(
            Reason::DestinationUnwritable,
            format!("{catalog} is not SQLite; it may be a DuckDB file"),
            settings.format_fix,
        ),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::DatabaseCorrupt) => Fault::stall(
            Reason::DestinationUnwritable,
            message,
            "name a sound file that the worker may write to",
        ),
        _ => Fault::retry(
            Reason::DestinationUnreachable,
            message,
            "end other writers' long transactions, or free space",
        ),
    }
}
