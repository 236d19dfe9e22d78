//! The catalog's database, and transactions in its dialect.

use std::time::Duration;

use tailrace_crds::{DuckLakeDestination, Fault, Reason, Secrets};
use tailrace_sql::{Pool, Session, Settings};

use super::dialect::Dialect;
use super::sql::{Row, identifier};
use crate::failure::WHAT_WORKS;

const SETTINGS: Settings = Settings {
    name: "the DuckLake catalog",
    postgres_fix: "correct ducklake.catalog, and let its role create tables and write to those of the lake",
    format_fix: WHAT_WORKS,
    timeout: Duration::from_secs(60),
};
/// A frozen worker must not keep other writers out.
const TIMEOUTS: &str = "SET idle_in_transaction_session_timeout = '15s'; SET lock_timeout = '30s'";

pub struct Database {
    pub dialect: Dialect,
    pool: Pool,
}

/// Dropping it rolls it back.
pub struct Transaction<'a> {
    dialect: &'a Dialect,
    session: Session<'a>,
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
        let (dialect, pool) = match uri.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                let schema = schema.unwrap_or_else(|| "public".into());
                let setup = format!("SET search_path = {}; {TIMEOUTS}", identifier(&schema));
                (Dialect::Postgres { schema }, Pool::postgres(&SETTINGS, &uri, |_| setup)?)
            }
            Some(("sqlite", _)) if schema.is_some() => {
                return refuse("is in SQLite, which has no catalog.schema");
            }
            Some(("sqlite", path)) if path.starts_with('/') => {
                (Dialect::Sqlite, Pool::sqlite(&SETTINGS, path.into()))
            }
            _ if uri.starts_with("sqlite:") => return refuse("needs an absolute path"),
            _ if uri.starts_with("mysql:") => return refuse("cannot be in MySQL"),
            _ if uri.starts_with("duckdb:") || uri.ends_with(".ducklake") || uri.ends_with(".duckdb") => {
                return refuse("cannot be a DuckDB file");
            }
            _ => return refuse("has a URI of an unknown kind"),
        };
        Ok(Self { dialect, pool })
    }

    /// Whether connecting would make a file.
    pub fn is_absent(&self) -> bool {
        self.pool.is_absent()
    }

    pub async fn read(&self) -> Result<Transaction<'_>, Fault> {
        self.begin(self.dialect.begin_reading()).await
    }

    pub async fn write(&self) -> Result<Transaction<'_>, Fault> {
        self.begin(self.dialect.begin_writing()).await
    }

    /// Runs a statement that no transaction may contain.
    pub async fn run_alone(&self, statement: &str) -> Result<Option<Row>, Fault> {
        Ok(self.pool.query(statement, &[]).await?.into_iter().next().map(Row))
    }

    pub async fn begin(&self, statements: &str) -> Result<Transaction<'_>, Fault> {
        Ok(Transaction { dialect: &self.dialect, session: self.pool.session(statements).await? })
    }
}

impl Transaction<'_> {
    pub fn dialect(&self) -> &Dialect {
        self.dialect
    }

    pub async fn query(&self, statement: &str) -> Result<Vec<Row>, Fault> {
        Ok(self.session.query(statement, &[]).await?.into_iter().map(Row).collect())
    }

    pub async fn first(&self, statement: &str) -> Result<Option<Row>, Fault> {
        Ok(self.query(statement).await?.into_iter().next())
    }

    pub async fn has_table(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.first(&self.dialect().find_table(name)).await?.is_some())
    }

    pub async fn execute(&self, statements: &str) -> Result<(), Fault> {
        self.session.execute(statements).await
    }

    pub async fn commit(self) -> Result<(), Fault> {
        self.session.commit().await
    }
}
