//! Sends each change to a RabbitMQ exchange as it arrives.
//!
//! ```text
//! Changes -> encoder (with the remembered columns) -> publisher task -> confirms -> commit of the state
//! ```
//!
//! The state is committed only once all before it is confirmed, so a replay finds the remembered columns as they were.

mod broker;
mod copy;
mod encoder;
mod envelope;
mod image;
mod json;
mod message;
mod publisher;
mod routing;
mod state;
mod topology;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tailrace_change::{
    Changes, Checkpoint, CopySink, Destination, Existing, Fault, Lsn, Merge, Notes, Patience, RowStream,
    TableDef, TableName, Written, internal,
};
use tailrace_crds::{CdcPipeline, Secrets};

use crate::broker::Broker;
use crate::copy::TableCopy;
use crate::encoder::Encoder;
use crate::envelope::Origin;
use crate::publisher::Publisher;
pub use crate::state::has_state;
use crate::state::{NoteFile, TableFile};

pub struct RabbitMq {
    broker: Arc<Broker>,
    publisher: Arc<Publisher>,
    origin: Origin,
    notes: Arc<NoteFile>,
    state: Arc<TableFile>,
    encoders: HashMap<TableName, Arc<Encoder>>,
}

impl RabbitMq {
    /// Neither connects nor makes a file until it has to. `database` is the source's name, for the envelopes.
    pub fn new(
        pipeline: &CdcPipeline,
        secrets: &Secrets,
        database: String,
        state_dir: &Path,
        patience: Patience,
    ) -> Result<Self, Fault> {
        let broker = Arc::new(Broker::new(pipeline, secrets)?);
        let folder = state::folder(pipeline, state_dir);
        Ok(Self {
            publisher: Arc::new(Publisher::start(broker.clone(), patience)),
            broker,
            origin: Origin { pipeline: pipeline.metadata.name.clone().unwrap_or_default(), database },
            notes: Arc::new(NoteFile::new(&folder)),
            state: Arc::new(TableFile::new(&folder)),
            encoders: HashMap::new(),
        })
    }

    fn encoder_for(&mut self, table: &TableDef) -> Result<Arc<Encoder>, Fault> {
        let encoder = Arc::new(Encoder::new(table, &self.origin, self.state.clone())?);
        self.encoders.insert(table.target.clone(), encoder.clone());
        Ok(encoder)
    }
}

#[async_trait]
impl Destination for RabbitMq {
    fn notes(&self) -> Arc<dyn Notes> {
        self.notes.clone()
    }

    async fn check(&mut self, _tables: &[TableDef]) -> Vec<Fault> {
        topology::check(&self.broker).await.unwrap_or_else(|fault| vec![fault])
    }

    async fn open(&mut self, target: &TableName) -> Result<Existing, Fault> {
        let checkpoint = self.state.checkpoint(target)?;
        Ok(checkpoint.map_or(Existing::Nothing, |checkpoint| Existing::Ours { checkpoint, tampered: false }))
    }

    fn close(&mut self, target: &TableName) {
        self.encoders.remove(target);
    }

    async fn define(&mut self, table: &TableDef) -> Result<bool, Fault> {
        self.encoder_for(table).map(|_| false)
    }

    async fn begin_copy(&mut self, table: &TableDef) -> Result<Arc<dyn CopySink>, Fault> {
        let encoder = self.encoder_for(table)?;
        encoder.forget_all()?;
        Ok(Arc::new(TableCopy::new(encoder, self.publisher.clone())))
    }

    async fn finish_copy(&mut self, _target: &TableName, _merge: Merge, _position: Lsn) -> Result<(), Fault> {
        Ok(())
    }

    async fn write(&mut self, tables: Vec<(TableName, Changes)>) -> Result<Vec<Written>, Fault> {
        let encoder = |(target, _): &(TableName, Changes)| {
            self.encoders.get(target).ok_or_else(|| internal(format!("{target} is not defined")))
        };
        let encoders = tables.iter().map(encoder).collect::<Result<Vec<_>, _>>()?;
        let mut order = Vec::new();
        for (table, (_, changes)) in tables.iter().enumerate() {
            order.extend(
                changes.events.iter().enumerate().map(|(row, event)| (event.commit, event.seq, table, row)),
            );
        }
        order.sort();
        let mut written = vec![Written::default(); tables.len()];
        let mut batch = self.publisher.batch();
        for (_, _, table, row) in order {
            for message in encoders[table].change(&tables[table].1, row)?.into_iter().flatten() {
                written[table].unmapped += u64::from(message.unmapped);
                batch.push(message).await?;
            }
        }
        batch.send().await.map(|()| written)
    }

    async fn commit(&mut self, tables: Vec<(TableName, Checkpoint)>) -> Result<(), Fault> {
        self.publisher.settle().await?;
        self.state.commit(&tables)
    }

    async fn maintain(&mut self) -> Result<(), Fault> {
        self.publisher.close().await;
        Ok(())
    }

    fn scan(&self, target: &TableName) -> Result<(SchemaRef, RowStream), Fault> {
        Err(internal(format!("the messages of {target} cannot be read back")))
    }
}
