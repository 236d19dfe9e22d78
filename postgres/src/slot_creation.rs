//! Names the transaction that a new slot is waiting for. Every copy's snapshot comes from a new slot.

use std::convert::Infallible;
use std::time::Duration;

use tailrace_crds::{Fault, Reason, quote_literal, spell_ident};
use tokio_postgres::types::Type;

use crate::Endpoint;
use crate::endpoint::Login;
use crate::session::Session;

/// A shorter wait is usual, and costs no connection.
const POLL: Duration = Duration::from_secs(2);

/// Only a role with `pg_read_all_stats` sees when another role's transaction began.
const AWAITED_SQL: &str = "
    SELECT p.gid, a.pid, coalesce(p.database, a.datname)::text,
           date_trunc('second', coalesce(p.prepared, a.xact_start))::text
    FROM pg_replication_slots s JOIN pg_locks l ON l.pid = s.active_pid AND NOT l.granted
    LEFT JOIN pg_prepared_xacts p ON p.transaction = l.transactionid
    LEFT JOIN pg_stat_activity a ON a.backend_xid = l.transactionid
    WHERE s.slot_name = $1 AND s.confirmed_flush_lsn IS NULL AND (p.gid IS NOT NULL OR a.pid IS NOT NULL)";

pub struct SlotCreation {
    endpoint: Endpoint,
    slot: String,
    /// The subject of the message.
    waiter: String,
    login: Option<Login>,
    awaited: Option<Fault>,
}

impl SlotCreation {
    pub fn of_pipeline(endpoint: &Endpoint, slot: &str) -> Self {
        Self::new(endpoint, slot, format!("the creation of slot {slot}"))
    }

    pub fn of_copy(endpoint: &Endpoint, slot: &str) -> Self {
        Self::new(endpoint, slot, "the snapshot for a copy".into())
    }

    fn new(endpoint: &Endpoint, slot: &str, waiter: String) -> Self {
        Self { endpoint: endpoint.clone(), slot: slot.to_owned(), waiter, login: None, awaited: None }
    }

    /// Returns once the slot waits for another transaction than before, or for none, and logs that.
    pub async fn changed(&mut self) -> Option<Fault> {
        loop {
            tokio::time::sleep(POLL).await;
            // Whoever creates the slot meets the same fault, and reports it.
            let awaited = self.look().await.unwrap_or_default();
            if awaited != self.awaited {
                if let Some(fault) = &awaited {
                    tracing::warn!(fix = fault.fix, "{fault}");
                }
                self.awaited.clone_from(&awaited);
                return awaited;
            }
        }
    }

    /// Passes each change to `tell` until it is dropped.
    pub async fn report(mut self, tell: impl Fn(Option<Fault>)) -> Infallible {
        loop {
            tell(self.changed().await);
        }
    }

    async fn look(&mut self) -> Result<Option<Fault>, Fault> {
        let login = match self.login.take() {
            Some(login) => login,
            None => self.endpoint.log_in().await?,
        };
        let session = Session::new(&self.endpoint, &login.client);
        let rows = session.query(AWAITED_SQL, &[(&self.slot, Type::TEXT)]).await?;
        self.login = Some(login);
        Ok(rows.first().map(|row| {
            let database = spell_ident(row.get::<_, Option<&str>>(2).unwrap_or_default());
            let since = row.get::<_, Option<&str>>(3).map_or(String::new(), |at| format!(", open since {at}"));
            let (transaction, fix) = match row.get::<_, Option<&str>>(0).map(quote_literal) {
                Some(gid) => (
                    format!("the prepared transaction {gid}"),
                    format!(
                        "have its coordinator finish it, or in database {database} run COMMIT PREPARED {gid} or \
                         ROLLBACK PREPARED {gid}, whichever the coordinator decided"
                    ),
                ),
                None => {
                    let pid = row.get::<_, Option<i32>>(1).unwrap_or_default();
                    (
                        format!("the transaction of process {pid}"),
                        format!("let it finish, or roll it back with SELECT pg_terminate_backend({pid});"),
                    )
                }
            };
            let message = format!("{} waits for {transaction} in database {database}{since}", self.waiter);
            Fault::retry(Reason::SourceBusy, message, fix)
        }))
    }
}
