//! A published table that loses its replica identity refuses the application's updates until it is withdrawn. A round
//! does that, but the application must not wait for a destination that holds the round up.

use std::convert::Infallible;
use std::time::Duration;

use tailrace_change::Fault;
use tailrace_postgres::Database;

use crate::Worker;

const INTERVAL: Duration = Duration::from_secs(5);

/// Withdraws such tables, on a connection of its own, for as long as `work` takes.
pub fn withdrawing<T>(worker: &Worker, work: impl Future<Output = T>) -> impl Future<Output = T> {
    // A session's futures are large, and each level that holds one by value takes that much stack again.
    let work = Box::pin(work);
    async move {
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = keep_withdrawing(worker), if worker.pipeline.streams() => match never {},
        }
    }
}

async fn keep_withdrawing(worker: &Worker) -> Infallible {
    let mut database = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        // The session meets the same fault, and reports it.
        database =
            Box::pin(withdraw(worker, database)).await.inspect_err(|fault| tracing::debug!("{fault}")).ok();
    }
}

async fn withdraw(worker: &Worker, database: Option<Database>) -> Result<Database, Fault> {
    let database = match database {
        Some(database) => database,
        None => Database::connect(&worker.pipeline, &worker.secrets).await?,
    };
    database.withdraw_harmed_tables().await.map(|()| database)
}
