//! Connections to the catalog's database.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::ErrorCode;
use rusqlite::types::ValueRef;
use tailrace_change::internal;
use tailrace_crds::{Class, DuckLakeDestination, Fault, Reason, Secrets};
use tailrace_postgres::Endpoint;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::dialect::Dialect;
use super::sql::Row;
use crate::failure::{WHAT_WORKS, unsupported};

const PATIENCE: Duration = Duration::from_secs(60);

enum Address {
    Postgres(Endpoint),
    Sqlite(PathBuf),
}

enum Connection {
    Postgres(Client, Endpoint),
    Sqlite(Arc<Mutex<rusqlite::Connection>>, PathBuf),
}

pub struct Database {
    pub dialect: Dialect,
    address: Address,
    idle: Mutex<Vec<Connection>>,
}

/// Dropping it closes the connection, which rolls it back.
pub struct Transaction<'a> {
    database: &'a Database,
    connection: Connection,
}

impl Database {
    pub fn new(spec: &DuckLakeDestination, secrets: &Secrets) -> Result<Self, Fault> {
        let catalog = spec.catalog.as_ref();
        let uri = match catalog.map(|catalog| (&catalog.uri, &catalog.uri_secret_ref)) {
            Some((_, Some(secret))) => secrets.get(secret)?.trim().to_owned(),
            Some((Some(uri), _)) => uri.clone(),
            _ => format!("sqlite://{}catalog.sqlite", spec.folder()),
        };
        let schema = catalog.and_then(|catalog| catalog.schema.clone());
        let refuse = |why: &str| {
            Err(Fault::stall(Reason::InvalidSpec, format!("the DuckLake catalog {why}"), WHAT_WORKS))
        };
        let (dialect, address) = match uri.split_once("://") {
            Some(("postgres" | "postgresql", _)) => (
                Dialect::Postgres { schema: schema.unwrap_or_else(|| "public".into()) },
                Address::Postgres(Endpoint::from_uri(&uri).map_err(of_postgres)?),
            ),
            Some(("sqlite", _)) if schema.is_some() => {
                return refuse("is in SQLite, which has no catalog.schema");
            }
            Some(("sqlite", path)) if path.starts_with('/') => {
                (Dialect::Sqlite, Address::Sqlite(path.into()))
            }
            _ if uri.starts_with("sqlite:") => return refuse("needs an absolute path"),
            _ if uri.starts_with("mysql:") => return refuse("cannot be in MySQL"),
            _ if uri.starts_with("duckdb:") || uri.ends_with(".ducklake") || uri.ends_with(".duckdb") => {
                return refuse("cannot be a DuckDB file");
            }
            _ => return refuse("has a URI of an unknown kind"),
        };
        Ok(Self { dialect, address, idle: Mutex::default() })
    }

    /// Whether connecting would make a file.
    pub fn is_absent(&self) -> bool {
        matches!(&self.address, Address::Sqlite(file) if !file.exists())
    }

    pub async fn read(&self) -> Result<Transaction<'_>, Fault> {
        self.begin(self.dialect.begin_reading()).await
    }

    pub async fn write(&self) -> Result<Transaction<'_>, Fault> {
        self.begin(self.dialect.begin_writing()).await
    }

    /// Runs a statement that no transaction may contain.
    pub async fn run_alone(&self, statement: &str) -> Result<Option<Row>, Fault> {
        let session = self.begin("").await?;
        let row = session.first(statement).await?;
        session.release();
        Ok(row)
    }

    pub async fn begin(&self, statements: &str) -> Result<Transaction<'_>, Fault> {
        let idle = {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            idle.retain(
                |connection| !matches!(connection, Connection::Postgres(client, _) if client.is_closed()),
            );
            idle.pop()
        };
        let transaction = match idle {
            Some(connection) => Transaction { database: self, connection },
            None => {
                let fresh = Transaction { database: self, connection: self.connect().await? };
                fresh.execute(&self.dialect.session_settings()).await?;
                fresh
            }
        };
        transaction.execute(statements).await?;
        Ok(transaction)
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        match &self.address {
            Address::Postgres(endpoint) => {
                Ok(Connection::Postgres(endpoint.connect().await.map_err(of_postgres)?, endpoint.clone()))
            }
            Address::Sqlite(file) => {
                // If this fails, so does opening the file.
                let _ = file.parent().map(std::fs::create_dir_all);
                let opened = rusqlite::Connection::open(file).and_then(|opened| {
                    opened.busy_timeout(PATIENCE)?;
                    Ok(Connection::Sqlite(Arc::new(opened.into()), file.clone()))
                });
                opened.map_err(|error| of_sqlite(file, &error))
            }
        }
    }
}

impl Transaction<'_> {
    pub fn dialect(&self) -> &Dialect {
        &self.database.dialect
    }

    pub async fn query(&self, statement: &str) -> Result<Vec<Row>, Fault> {
        self.run(statement, sqlite_rows).await
    }

    pub async fn first(&self, statement: &str) -> Result<Option<Row>, Fault> {
        Ok(self.query(statement).await?.into_iter().next())
    }

    pub async fn has_table(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.first(&self.dialect().find_table(name)).await?.is_some())
    }

    pub async fn execute(&self, statements: &str) -> Result<(), Fault> {
        self.run(statements, |sqlite, sql| sqlite.execute_batch(sql).map(|()| Vec::new())).await.map(drop)
    }

    pub async fn commit(self) -> Result<(), Fault> {
        self.execute("COMMIT").await?;
        self.release();
        Ok(())
    }

    fn release(self) {
        self.database.idle.lock().unwrap_or_else(PoisonError::into_inner).push(self.connection);
    }

    async fn run(
        &self,
        sql: &str,
        on_sqlite: fn(&rusqlite::Connection, &str) -> rusqlite::Result<Vec<Row>>,
    ) -> Result<Vec<Row>, Fault> {
        match &self.connection {
            Connection::Postgres(client, endpoint) => {
                postgres_rows(client, endpoint, sql).await.map_err(of_postgres)
            }
            Connection::Sqlite(shared, file) => {
                let (shared, sql) = (shared.clone(), sql.to_owned());
                let run = move || on_sqlite(&shared.lock().unwrap_or_else(PoisonError::into_inner), &sql);
                tokio::task::spawn_blocking(run)
                    .await
                    .map_err(internal)?
                    .map_err(|error| of_sqlite(file, &error))
            }
        }
    }
}

async fn postgres_rows(client: &Client, endpoint: &Endpoint, sql: &str) -> Result<Vec<Row>, Fault> {
    let passing = |message| Fault::retry(Reason::DestinationUnreachable, message, "");
    let asking = tokio::time::timeout(PATIENCE, client.simple_query(sql));
    let answer = tailrace_change::await_answer("the DuckLake catalog", asking, Result::is_ok).await;
    let messages = answer.map_err(|_| passing(format!("{endpoint} does not answer")))?.map_err(|error| {
        match error.as_db_error() {
            // A deadlock, a timeout, or a table that another writer has just dropped or made.
            Some(cause)
                if ["40", "25P03", "55P03", "42P01", "23505"]
                    .iter()
                    .any(|c| cause.code().code().starts_with(c)) =>
            {
                passing(format!("{endpoint}: {}", cause.message()))
            }
            _ => endpoint.fault(&error),
        }
    })?;
    let rows = messages.into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some(Row((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect()))
        }
        _ => None,
    });
    Ok(rows.collect())
}

fn sqlite_rows(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Vec<Row>> {
    let mut statement = connection.prepare(sql)?;
    let columns = statement.column_count();
    let text = |value: ValueRef| match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Some(format!("\\x{}", hex::encode(bytes))),
    };
    let row = |row: &rusqlite::Row| {
        (0..columns).map(|at| row.get_ref(at).map(text)).collect::<Result<_, _>>().map(Row)
    };
    statement.query_map([], row)?.collect()
}

fn of_sqlite(file: &Path, error: &rusqlite::Error) -> Fault {
    let catalog = format!("the DuckLake catalog {}", file.display());
    // The text of a statement may hold rows.
    let message = match error {
        rusqlite::Error::SqlInputError { msg, .. } => format!("{catalog}: {msg}"),
        _ => format!("{catalog}: {error}"),
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => {
            unsupported(format!("{catalog} is not SQLite; it may be a DuckDB file"))
        }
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

/// The connection's faults speak of the source.
fn of_postgres(fault: Fault) -> Fault {
    let (reason, fix) = match fault.class {
        Class::Retry => (Reason::DestinationUnreachable, "check the catalog's database"),
        Class::Stall => (
            Reason::DestinationUnwritable,
            "correct ducklake.catalog, and let its role create tables and write to those of the lake",
        ),
    };
    Fault { reason, message: format!("the DuckLake catalog: {}", fault.message), fix: fix.into(), ..fault }
}
