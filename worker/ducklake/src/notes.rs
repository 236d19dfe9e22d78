//! A pipeline's notes, as rows of the catalog.

mod fallback;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tailrace_change::{Fault, StateEntry, StateStore, internal, read_versioned};

pub use self::fallback::FallbackNotes;
use crate::catalog::sql::quote;
use crate::catalog::{Catalog, Found, NOTES};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    text: String,
}

#[async_trait]
impl StateStore for Catalog {
    async fn read(&self, name: &str) -> Result<Option<StateEntry>, Fault> {
        if self.find().await? != Found::Ready {
            return Ok(None);
        }
        let (transaction, pipeline) = (self.database.read().await?, quote(&self.pipeline));
        let query = format!(
            "SELECT revision, record FROM {NOTES} WHERE pipeline = {pipeline} AND name = {}",
            quote(name)
        );
        let row = transaction.first(&query).await?;
        transaction.commit().await?;
        let Some(row) = row else { return Ok(None) };
        let what = format!("the note {name} in {NOTES}");
        let Record { text, .. } = read_versioned(&what, row.text(1).unwrap_or_default(), VERSION)?;
        Ok(Some(StateEntry { revision: row.get(0)?, text }))
    }

    async fn write(&self, name: &str, note: &StateEntry) -> Result<bool, Fault> {
        self.ready().await?;
        let record =
            serde_json::to_string(&Record { version: VERSION, text: note.text.clone() }).map_err(internal)?;
        let [pipeline, name, record] = [&self.pipeline, name, &record].map(quote);
        let upsert = format!(
            "INSERT INTO {NOTES} VALUES ({pipeline}, {name}, {}, {record}) ON CONFLICT (pipeline, name)
             DO UPDATE SET revision = excluded.revision, record = excluded.record
             WHERE {NOTES}.revision < excluded.revision RETURNING revision",
            note.revision
        );
        let transaction = self.database.write().await?;
        let stored = transaction.first(&upsert).await?.is_some();
        transaction.commit().await.map(|()| stored)
    }
}
