//! Connections to a lake's catalog in PostgreSQL or SQLite, which many tasks share.
//!
//! A connection goes back to the pool only when its user says that all went well. After a fault or a cancelled call it
//! is closed, which rolls it back, and the next call connects again.

mod postgres;
mod sqlite;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tailrace_change::internal;
use tailrace_crds::{Fault, Reason};
use tailrace_postgres::Endpoint;
use tokio::sync::{Semaphore, SemaphorePermit};

/// However many tables commit at once, the catalog's server has other clients too.
const MAX_CONNECTIONS: usize = 8;

/// Each value as text. Bytes come as `\x` and hex digits.
pub type Row = Vec<Option<String>>;

/// What differs from one kind of catalog to another.
pub struct Settings {
    /// For messages, as in "the SQL catalog".
    pub name: &'static str,
    /// The fix for a refusal by PostgreSQL.
    pub postgres_fix: &'static str,
    /// The fix for a file that is not SQLite.
    pub format_fix: &'static str,
    /// How long to wait for an answer, a lock or a free connection.
    pub timeout: Duration,
}

enum Address {
    /// With the statements that each new connection runs first.
    Postgres(Endpoint, String),
    Sqlite(PathBuf),
}

enum Connection {
    Postgres(postgres::Connection),
    Sqlite(sqlite::Connection),
}

pub struct Pool {
    settings: &'static Settings,
    address: Address,
    idle: Mutex<Vec<Connection>>,
    places: Semaphore,
}

/// One connection, for as long as it is held.
pub struct Session<'a> {
    pool: &'a Pool,
    connection: Connection,
    _place: SemaphorePermit<'a>,
}

impl Pool {
    /// `setup` gives the statements that each new connection runs first.
    pub fn postgres(
        settings: &'static Settings,
        uri: &str,
        setup: impl FnOnce(&Endpoint) -> String,
    ) -> Result<Self, Fault> {
        let endpoint = Endpoint::from_uri(uri).map_err(|fault| postgres::of_catalog(settings, fault))?;
        let setup = setup(&endpoint);
        Ok(Self::new(settings, Address::Postgres(endpoint, setup)))
    }

    /// The first session makes the file, if there is none.
    pub fn sqlite(settings: &'static Settings, file: PathBuf) -> Self {
        Self::new(settings, Address::Sqlite(file))
    }

    fn new(settings: &'static Settings, address: Address) -> Self {
        Self { settings, address, idle: Mutex::default(), places: Semaphore::new(MAX_CONNECTIONS) }
    }

    pub fn is_sqlite(&self) -> bool {
        matches!(self.address, Address::Sqlite(_))
    }

    /// Whether connecting would make a file.
    pub fn is_absent(&self) -> bool {
        matches!(&self.address, Address::Sqlite(file) if !file.exists())
    }

    /// A session that has run `opening`, which may be empty. It must be safe to repeat, as `BEGIN` is: if an idle
    /// connection turns out to be lost, it runs again on a new one.
    pub async fn session(&self, opening: &str) -> Result<Session<'_>, Fault> {
        let place = tokio::time::timeout(self.settings.timeout, self.places.acquire()).await;
        let place = place.map_err(|_| self.busy())?.map_err(internal)?;
        let idle = self.idle().pop();
        if let Some(connection) = idle {
            match self.run(&connection, Request::Script(opening)).await {
                Ok(_) => return Ok(Session { pool: self, connection, _place: place }),
                Err(_) if matches!(&connection, Connection::Postgres(postgres) if postgres.is_lost()) => {}
                Err(fault) => return Err(fault),
            }
        }
        let connection = match &self.address {
            Address::Postgres(endpoint, setup) => {
                Connection::Postgres(postgres::Connection::open(self.settings, endpoint, setup).await?)
            }
            Address::Sqlite(file) => Connection::Sqlite(sqlite::Connection::open(self.settings, file).await?),
        };
        self.run(&connection, Request::Script(opening)).await?;
        Ok(Session { pool: self, connection, _place: place })
    }

    /// Runs one statement outside any transaction. It is never sent twice, so after a fault it may have taken effect.
    pub async fn query(&self, statement: &str, values: &[&str]) -> Result<Vec<Row>, Fault> {
        let session = self.session("").await?;
        let rows = session.query(statement, values).await?;
        session.release();
        Ok(rows)
    }

    async fn run(&self, connection: &Connection, request: Request<'_>) -> Result<Vec<Row>, Fault> {
        let rows = match connection {
            Connection::Postgres(postgres) => postgres.run(request).await,
            Connection::Sqlite(sqlite) => sqlite.run(request).await,
        };
        // After a failover or a cut in the network the others are no better, and each would take a fault to find out.
        rows.inspect_err(|_| self.idle().clear())
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn busy(&self) -> Fault {
        let Settings { name, timeout, .. } = self.settings;
        let message =
            format!("all {MAX_CONNECTIONS} connections to {name} were busy for {} s", timeout.as_secs());
        Fault::retry(Reason::DestinationUnreachable, message, "check the catalog's database")
    }
}

#[derive(Clone, Copy)]
enum Request<'a> {
    Script(&'a str),
    Query(&'a str, &'a [&'a str]),
}

impl Session<'_> {
    /// Runs one statement. If it has `values`, for `$1` and so on, its results must be of a text type.
    pub async fn query(&self, statement: &str, values: &[&str]) -> Result<Vec<Row>, Fault> {
        self.pool.run(&self.connection, Request::Query(statement, values)).await
    }

    /// Runs any number of statements.
    pub async fn execute(&self, statements: &str) -> Result<(), Fault> {
        self.pool.run(&self.connection, Request::Script(statements)).await.map(drop)
    }

    pub async fn commit(self) -> Result<(), Fault> {
        self.execute("COMMIT").await?;
        self.release();
        Ok(())
    }

    fn release(self) {
        self.pool.idle().push(self.connection);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tailrace_crds::Class;
    use tempfile::TempDir;

    use super::*;

    const SETTINGS: Settings = Settings {
        name: "the catalog",
        postgres_fix: "",
        format_fix: "name another file",
        timeout: Duration::from_secs(60),
    };

    async fn counter() -> (Pool, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let pool = Pool::sqlite(&SETTINGS, folder.path().join("new/catalog.db"));
        assert!(pool.is_absent());
        pool.query("CREATE TABLE t AS SELECT 0 AS n", &[]).await.unwrap();
        assert!(!pool.is_absent());
        (pool, folder)
    }

    async fn count(pool: &Pool) -> String {
        pool.query("SELECT n FROM t", &[]).await.unwrap()[0][0].clone().unwrap()
    }

    #[tokio::test]
    async fn values_are_bound_by_number_and_come_back_as_text() {
        let (pool, _folder) = counter().await;
        let rows = pool.query("SELECT $2, $1, 7, NULL, X'00ff'", &["it's", "$1"]).await.unwrap();
        let row: Vec<_> = rows[0].iter().map(Option::as_deref).collect();
        assert_eq!(row, [Some("$1"), Some("it's"), Some("7"), None, Some(r"\x00ff")]);
        assert_eq!(pool.query("SELECT '$1'", &[]).await.unwrap(), [[Some("$1".to_owned())]]);
    }

    #[tokio::test]
    async fn many_tasks_share_a_few_connections_and_lose_no_write() {
        let (pool, _folder) = counter().await;
        let add = async || {
            let session = pool.session("BEGIN IMMEDIATE").await?;
            session.execute("UPDATE t SET n = n + 1").await?;
            session.commit().await
        };
        futures::future::try_join_all((0..30).map(|_| add())).await.unwrap();
        assert_eq!(count(&pool).await, "30");
        assert!(pool.idle().len() <= MAX_CONNECTIONS);
    }

    #[tokio::test]
    async fn a_session_waits_for_a_place_and_a_dropped_one_frees_its_own() {
        let (pool, _folder) = counter().await;
        let mut held =
            futures::future::try_join_all((0..MAX_CONNECTIONS).map(|_| pool.session(""))).await.unwrap();
        let mut next = std::pin::pin!(pool.session(""));
        assert!((&mut next).now_or_never().is_none());
        assert_eq!(pool.places.available_permits(), 0);
        held.pop();
        next.await.unwrap();
    }

    #[tokio::test]
    async fn a_fault_rolls_back_quotes_no_statement_and_leaves_the_pool_usable() {
        let (pool, _folder) = counter().await;
        let session = pool.session("BEGIN IMMEDIATE").await.unwrap();
        let fault =
            session.execute("UPDATE t SET n = 1; SELECT 'a secret', nothing_here FROM t").await.unwrap_err();
        assert!(fault.message.contains("nothing_here") && !fault.message.contains("secret"), "{fault}");
        drop(session);
        assert_eq!(count(&pool).await, "0");
    }

    #[tokio::test]
    async fn a_file_of_another_kind_stalls() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "not a database".repeat(100)).unwrap();
        let fault =
            Pool::sqlite(&SETTINGS, file.path().into()).query("SELECT * FROM t", &[]).await.unwrap_err();
        assert_eq!((fault.class, fault.fix.as_str()), (Class::Stall, "name another file"));
    }
}
