//! Runs single statements on PostgreSQL or SQLite.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension};
use tailrace_change::internal;
use tailrace_crds::{Class, Fault, Reason};
use tailrace_postgres::Endpoint;
use tokio::sync::Mutex;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

const PATIENCE: Duration = Duration::from_secs(30);
/// Our sessions pin the search path, and the catalog's other clients find its tables by their own.
const RESTORE_SEARCH_PATH: &str = r#"SELECT set_config('search_path', coalesce(
    substring($1 FROM 'search_path=(\S+)'),
    (SELECT substring(setting FROM '=(.*)') FROM pg_db_role_setting, unnest(setconfig) setting
     WHERE setting LIKE 'search_path=%' AND setrole IN (0, quote_ident(session_user)::regrole::oid)
       AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
     ORDER BY setrole DESC, setdatabase DESC LIMIT 1),
    '"$user", public'), false)"#;

pub enum Database {
    Postgres { endpoint: Endpoint, client: Mutex<Option<Arc<Client>>> },
    Sqlite(PathBuf),
}

impl Database {
    pub fn new(uri: &str) -> Result<Self, Fault> {
        match uri.strip_prefix("sqlite://") {
            Some(path) if path.starts_with('/') => Ok(Self::Sqlite(path.into())),
            Some(_) => Err(Fault::stall(
                Reason::InvalidSpec,
                "the SQLite catalog's path is not absolute",
                "write catalog.sql.uri as sqlite:///absolute/path",
            )),
            None => {
                let endpoint = Endpoint::from_uri(uri).map_err(of_catalog)?;
                Ok(Self::Postgres { endpoint, client: Mutex::default() })
            }
        }
    }

    pub async fn has_catalog(&self) -> Result<bool, Fault> {
        let lookup = match self {
            Self::Postgres { .. } => "SELECT to_regclass('iceberg_tables')::text",
            Self::Sqlite(file) if !file.exists() => return Ok(false),
            Self::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE name = 'iceberg_tables'",
        };
        Ok(self.run(lookup, &[]).await?.is_some())
    }

    /// The text that the statement returns, if any.
    pub async fn run(&self, statement: &'static str, values: &[&str]) -> Result<Option<String>, Fault> {
        match self {
            Self::Postgres { endpoint, client } => {
                let running =
                    tokio::time::timeout(PATIENCE, on_postgres(endpoint, client, statement, values));
                let outcome = tailrace_change::await_answer("the SQL catalog", running, Result::is_ok).await;
                let outcome = outcome.unwrap_or_else(|_| {
                    Err(Fault::retry(Reason::SourceUnreachable, format!("{endpoint} does not answer"), ""))
                });
                if outcome.is_err() {
                    client.lock().await.take();
                }
                outcome.map_err(of_catalog)
            }
            Self::Sqlite(file) => {
                let (file, values): (_, Vec<_>) =
                    (file.clone(), values.iter().map(|&v| v.to_owned()).collect());
                let run =
                    move || on_sqlite(&file, statement, &values).map_err(|error| of_sqlite(&file, &error));
                tokio::task::spawn_blocking(run).await.map_err(internal)?
            }
        }
    }
}

async fn on_postgres(
    endpoint: &Endpoint,
    shared: &Mutex<Option<Arc<Client>>>,
    statement: &str,
    values: &[&str],
) -> Result<Option<String>, Fault> {
    let client = {
        let mut shared = shared.lock().await;
        match shared.as_ref().filter(|client| !client.is_closed()) {
            Some(client) => client.clone(),
            None => shared.insert(Arc::new(connect(endpoint).await?)).clone(),
        }
    };
    let values: Vec<_> = values.iter().map(|value| (value as &(dyn ToSql + Sync), Type::TEXT)).collect();
    let rows = client.query_typed(statement, &values).await.map_err(|error| endpoint.fault(&error))?;
    rows.first().map_or(Ok(None), |row| row.try_get(0)).map_err(|error| endpoint.fault(&error))
}

async fn connect(endpoint: &Endpoint) -> Result<Client, Fault> {
    let (client, options) = (endpoint.connect().await?, endpoint.options());
    let restored = client.query_typed(RESTORE_SEARCH_PATH, &[(&options, Type::TEXT)]).await;
    restored.map(|_| client).map_err(|error| endpoint.fault(&error))
}

fn on_sqlite(file: &Path, statement: &str, values: &[String]) -> rusqlite::Result<Option<String>> {
    let mut connection = Connection::open(file)?;
    connection.busy_timeout(PATIENCE)?;
    // Without a transaction, a failure to commit would come after the row was returned, and go unseen.
    let transaction = connection.transaction()?;
    let values = rusqlite::params_from_iter(values);
    let text = transaction.query_row(&statement.replace('$', "?"), values, |row| row.get(0)).optional()?;
    transaction.commit().map(|()| text.flatten())
}

fn of_sqlite(file: &Path, error: &rusqlite::Error) -> Fault {
    let message = format!("cannot use the SQLite catalog {}: {error}", file.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Fault::retry(
            Reason::DestinationUnreachable,
            message,
            "end other long transactions, or free space",
        ),
        _ => Fault::stall(
            Reason::DestinationUnwritable,
            message,
            "name a file in a folder that exists and that the worker may write to",
        ),
    }
}

/// The connection's faults speak of the source.
fn of_catalog(fault: Fault) -> Fault {
    let message = format!("the SQL catalog: {}", fault.message);
    match fault.class {
        Class::Retry => Fault::retry(Reason::DestinationUnreachable, message, "check the catalog's database"),
        Class::Stall => Fault::stall(
            Reason::DestinationUnwritable,
            message,
            "correct catalog.sql, and let its role read and write iceberg_tables and iceberg_namespace_properties",
        ),
    }
}
