//! The sink as a [`Destination`].

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use tailrace_change::{
    Changes, Checkpoint, CopySink, Destination, EventSink, Existing, Fault, Lsn, Merge, Notes, RowStream,
    Sink, TableDef, TableName, Written, internal,
};

use crate::RabbitMq;

#[async_trait]
impl Destination for RabbitMq {
    fn notes(&self) -> Arc<dyn Notes> {
        Sink::notes(self)
    }

    async fn check(&mut self, tables: &[TableDef]) -> Vec<Fault> {
        Sink::check(self, tables).await
    }

    async fn open(&mut self, target: &TableName) -> Result<Existing, Fault> {
        Ok(Sink::open(self, target).await?.existing)
    }

    fn close(&mut self, target: &TableName) {
        Sink::close(self, target);
    }

    async fn define(&mut self, table: &TableDef) -> Result<bool, Fault> {
        Sink::define(self, table).await
    }

    async fn begin_copy(&mut self, table: &TableDef) -> Result<Arc<dyn CopySink>, Fault> {
        Sink::begin_copy(self, table).await
    }

    async fn finish_copy(&mut self, _target: &TableName, _merge: Merge, _position: Lsn) -> Result<(), Fault> {
        Ok(())
    }

    async fn write(&mut self, changes: Vec<(TableName, Changes)>) -> Result<Vec<Written>, Fault> {
        self.send(changes).await
    }

    async fn commit(&mut self, tables: Vec<(TableName, Checkpoint)>) -> Result<(), Fault> {
        self.confirm(tables).await
    }

    async fn maintain(&mut self) -> Result<(), Fault> {
        self.finish().await
    }

    fn scan(&self, target: &TableName) -> Result<(SchemaRef, RowStream), Fault> {
        Err(internal(format!("the messages of {target} cannot be read back")))
    }
}
