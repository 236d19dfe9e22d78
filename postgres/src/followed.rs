//! The mark by which a worker that keeps its state on its own disk knows that it has lost that state.

use tailrace_crds::Fault;
use tokio_postgres::types::Type;

use crate::ownership::Claim;
use crate::{Database, session::Session};

impl Database {
    /// Whether a worker has read the slot before. Without a publication of ours, only the statistics can tell.
    pub async fn was_followed(&self) -> Result<bool, Fault> {
        if self.manages_publication() {
            return Ok(self.stored_claim(self.session()).await?.is_some_and(|(_, claim)| claim.followed));
        }
        let sql = "SELECT FROM pg_stat_replication_slots WHERE slot_name = $1 AND total_txns > 0";
        Ok(!self.session().query(sql, &[(&self.pipeline.slot_name(), Type::TEXT)]).await?.is_empty())
    }

    pub async fn mark_followed(&self) -> Result<(), Fault> {
        if !self.manages_publication() || self.was_followed().await? {
            return Ok(());
        }
        let turn = self.take_turn().await?;
        let Some((publication, mut claim)) = self.stored_claim(turn.session()).await? else { return Ok(()) };
        claim.followed = true;
        let doing = format!("recording in publication {publication} that its slot is being read");
        turn.alter(&claim.statement(&publication), &doing).await
    }

    /// With the publication's name.
    async fn stored_claim(&self, session: Session<'_>) -> Result<Option<(String, Claim)>, Fault> {
        let Some(publication) = self.publication(session).await? else { return Ok(None) };
        Ok(Claim::parse(publication.comment.as_deref()).map(|claim| (publication.name, claim)))
    }
}
