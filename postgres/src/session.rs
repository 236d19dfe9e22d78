//! Statements with a time limit, whose errors are faults.

use std::time::Duration;

use tailrace_crds::Fault;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::Endpoint;

const ANSWER_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub endpoint: &'a Endpoint,
    client: &'a Client,
    limit: Duration,
}

impl<'a> Session<'a> {
    pub fn new(endpoint: &'a Endpoint, client: &'a Client) -> Self {
        Self { endpoint, client, limit: ANSWER_LIMIT }
    }

    pub async fn query(
        self,
        sql: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Fault> {
        self.limited(self.client.query_typed(sql, parameters)).await
    }

    pub async fn query_one(
        self,
        sql: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Row, Fault> {
        self.limited(self.client.query_typed_one(sql, parameters)).await
    }

    /// Runs the statements as one transaction, waiting no longer than `wait` for any lock.
    pub async fn execute(self, statements: &str, wait: Duration) -> Result<(), Fault> {
        let sql = format!("SET LOCAL lock_timeout = {}; {statements}", wait.as_millis());
        Self { limit: self.limit + wait, ..self }.limited(self.client.batch_execute(&sql)).await
    }

    async fn limited<T>(
        self,
        answer: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        self.endpoint
            .within(self.limit, async { answer.await.map_err(|error| self.endpoint.fault(&error)) })
            .await
    }
}
