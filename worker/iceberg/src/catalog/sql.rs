//! The JDBC catalog's tables: to commit is to swap a row's `metadata_location`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::{TableMetadata, TableMetadataBuildResult};
use tailrace_change::internal;
use tailrace_crds::{Class, Fault, Reason, Secrets, SqlCatalog, TableName, quote_literal};
use tailrace_lake::Storage;
use tailrace_sql::{Pool, Settings};
use tokio::sync::Mutex;
use uuid::Uuid;

use super::{Catalog, Outcome, Version, read_metadata, remove_old_metadata};
use crate::failure::conflict;

const SETTINGS: Settings = Settings {
    name: "the SQL catalog",
    postgres_fix: "correct catalog.sql, and let its role read and write iceberg_tables and iceberg_namespace_properties",
    format_fix: "name a SQLite file in catalog.sql.uri, or one that does not exist yet",
    timeout: Duration::from_secs(30),
};
/// Our sessions pin the search path, and the catalog's other clients find its tables by their own.
const RESTORE_SEARCH_PATH: &str = r#"SELECT set_config('search_path', coalesce(
    substring($1 FROM 'search_path=(\S+)'),
    (SELECT substring(setting FROM '=(.*)') FROM pg_db_role_setting, unnest(setconfig) setting
     WHERE setting LIKE 'search_path=%' AND setrole IN (0, quote_ident(session_user)::regrole::oid)
       AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
     ORDER BY setrole DESC, setdatabase DESC LIMIT 1),
    '"$user", public'), false)"#;

/// Other statements leave out `iceberg_type`, which older catalogs lack and in which NULL means a table.
const CREATE_TABLES: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (catalog_name VARCHAR(255) NOT NULL, \
     namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000), \
     PRIMARY KEY (catalog_name, namespace, property_key))",
    "CREATE TABLE IF NOT EXISTS iceberg_tables (catalog_name VARCHAR(255) NOT NULL, \
     table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL, \
     metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5), \
     PRIMARY KEY (catalog_name, table_namespace, table_name))",
];
const INSERT_NAMESPACE: &str = "INSERT INTO iceberg_namespace_properties \
    (catalog_name, namespace, property_key, property_value) VALUES ($1, $2, 'exists', 'true') \
    ON CONFLICT DO NOTHING";
const INSERT_TABLE: &str = "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, \
    metadata_location) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING metadata_location";
const SELECT_TABLE: &str = "SELECT metadata_location FROM iceberg_tables \
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
const SWAP: &str = "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5 \
    WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5 \
    RETURNING metadata_location";

pub struct Sql {
    pool: Pool,
    /// PostgreSQL fails one of two sessions that create a table at once, even with `IF NOT EXISTS`.
    creating: Mutex<()>,
    name: String,
    storage: Storage,
    warehouse: String,
}

impl Sql {
    pub fn new(
        spec: &SqlCatalog,
        secrets: &Secrets,
        storage: Storage,
        warehouse: String,
    ) -> Result<Self, Fault> {
        let uri = match &spec.uri_secret_ref {
            Some(secret) => secrets.get(secret)?.trim(),
            None => spec.uri.as_deref().unwrap_or_default(),
        };
        let pool = match uri.strip_prefix("sqlite://") {
            Some(path) if path.starts_with('/') => Pool::sqlite(&SETTINGS, path.into()),
            Some(_) => {
                return Err(Fault::stall(
                    Reason::InvalidSpec,
                    "the SQLite catalog's path is not absolute",
                    "write catalog.sql.uri as sqlite:///absolute/path",
                ));
            }
            None => Pool::postgres(&SETTINGS, uri, |endpoint| {
                RESTORE_SEARCH_PATH.replace("$1", &quote_literal(endpoint.options().unwrap_or_default()))
            })?,
        };
        Ok(Self { pool, creating: Mutex::default(), name: spec.name.clone(), storage, warehouse })
    }

    /// The text that the statement returns, if any.
    async fn run(&self, statement: &str, values: &[&str]) -> Result<Option<String>, Fault> {
        Ok(self.pool.query(statement, values).await?.into_iter().flatten().next().flatten())
    }

    async fn has_catalog(&self) -> Result<bool, Fault> {
        let lookup = if self.pool.is_sqlite() {
            "SELECT name FROM sqlite_schema WHERE name = 'iceberg_tables'"
        } else {
            "SELECT to_regclass('iceberg_tables')::text"
        };
        Ok(!self.pool.is_absent() && self.run(lookup, &[]).await?.is_some())
    }

    async fn create_catalog(&self) -> Result<(), Fault> {
        let _alone = self.creating.lock().await;
        // PostgreSQL asks for the CREATE privilege even where the tables exist.
        if !self.has_catalog().await? {
            for statement in CREATE_TABLES {
                self.run(statement, &[]).await?;
            }
        }
        Ok(())
    }

    async fn about(
        &self,
        table: &TableName,
        statement: &'static str,
        more: &[&str],
    ) -> Result<Option<String>, Fault> {
        self.run(statement, &[&[self.name.as_str(), &table.schema, &table.name], more].concat()).await
    }

    async fn write(&self, number: u64, metadata: TableMetadata) -> Result<(String, Version), Fault> {
        let location =
            format!("{}/metadata/{number:05}-{}.metadata.json", metadata.location(), Uuid::new_v4());
        self.storage.write(&location, serde_json::to_vec(&metadata).map_err(internal)?.into()).await?;
        Ok((location.clone(), Version::in_catalog(location, Arc::new(metadata), self.storage.clone())))
    }
}

#[async_trait]
impl Catalog for Sql {
    async fn load(&self, table: &TableName, known: Option<&Version>) -> Result<Option<Version>, Fault> {
        if known.is_none() && !self.has_catalog().await? {
            return Ok(None);
        }
        let Some(location) = self.about(table, SELECT_TABLE, &[]).await? else { return Ok(None) };
        let metadata = read_metadata(&self.storage, &location, known).await?;
        Ok(Some(Version::in_catalog(location, metadata, self.storage.clone())))
    }

    async fn create(&self, table: &TableName, draft: TableMetadata) -> Result<Version, Fault> {
        self.create_catalog().await?;
        self.run(INSERT_NAMESPACE, &[&self.name, &table.schema]).await?;
        let (location, version) = self.write(0, draft).await?;
        let inserted = self.about(table, INSERT_TABLE, &[&location]).await?;
        inserted.map(|_| version).ok_or_else(|| conflict(table, "has just created"))
    }

    async fn commit(
        &self,
        table: &TableName,
        base: &Version,
        next: TableMetadataBuildResult,
    ) -> Result<Outcome, Fault> {
        let previous = base.location.as_deref().unwrap_or_default();
        let number = previous.rsplit('/').next().and_then(|file| file.split('-').next()?.parse::<u32>().ok());
        let (location, version) =
            self.write(number.map_or(0, |number| u64::from(number) + 1), next.metadata).await?;
        match self.about(table, SWAP, &[&location, previous]).await {
            Ok(Some(_)) => {
                remove_old_metadata(&version, next.expired_metadata_logs).await;
                Ok(Outcome::Committed(version))
            }
            Ok(None) => {
                self.storage.delete(&[location]).await?;
                Ok(Outcome::InDoubt(None))
            }
            Err(fault) if fault.class == Class::Retry => Ok(Outcome::InDoubt(Some(fault))),
            Err(fault) => Err(fault),
        }
    }

    async fn home(&self, _: bool) -> Result<Option<(Storage, String)>, Fault> {
        Ok(Some((self.storage.clone(), self.warehouse.clone())))
    }
}
