//! The lake behind the trait that drives all tables from one task.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use tailrace_change::{
    Changes, Checkpoint, Column, CopySink, Destination, Existing, Fault, Lsn, Merge, Notes, Rewrite,
    RowStream, Sink, TableDef, TableName, TableSink, Written,
};

use crate::Lake;

impl Lake {
    async fn compact_all(&self, to_the_end: bool) -> Result<(), Fault> {
        let names: Vec<TableName> = self.targets().keys().cloned().collect();
        let steps: Vec<_> = names.iter().map(|name| TableSink::compact(self, name, to_the_end)).collect();
        try_join_all(steps).await.map(drop)
    }
}

#[async_trait]
impl Destination for Lake {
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

    fn stored_columns(&self, target: &TableName) -> Vec<Column> {
        let columns = self.target(target).and_then(|target| {
            let mut call = target.try_call()?;
            let columns = call.table().own_columns();
            call.end(Ok(columns))
        });
        columns.unwrap_or_default()
    }

    async fn rewrite(&mut self, table: &TableDef, rewrite: Rewrite<'_>) -> Result<(), Fault> {
        TableSink::rewrite(self, table, rewrite).await
    }

    async fn repeated_key(&mut self, target: &TableName) -> Result<Option<String>, Fault> {
        TableSink::repeated_key(self, target).await
    }

    async fn begin_copy(&mut self, table: &TableDef) -> Result<Arc<dyn CopySink>, Fault> {
        Sink::begin_copy(self, table).await
    }

    async fn resume_copy(
        &mut self,
        table: &TableDef,
        saved: &serde_json::Value,
    ) -> Result<Option<Arc<dyn CopySink>>, Fault> {
        TableSink::resume_copy(self, table, saved).await
    }

    async fn finish_copy(&mut self, target: &TableName, merge: Merge, position: Lsn) -> Result<(), Fault> {
        TableSink::finish_copy(self, target, merge, position).await
    }

    async fn write(&mut self, changes: Vec<(TableName, Changes)>) -> Result<Vec<Written>, Fault> {
        let mut written = Vec::new();
        for (target, changes) in changes {
            written.push(TableSink::write(self, &target, changes).await?);
        }
        // `stored_columns` cannot wait for an eviction.
        let targets: Vec<_> = self.targets().values().cloned().collect();
        for target in targets {
            while target.is_evicting() {
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            target.call().await?.end(Ok(()))?;
        }
        Ok(written)
    }

    async fn commit(&mut self, tables: Vec<(TableName, Checkpoint)>) -> Result<(), Fault> {
        let (mut names, mut preparing) = (Vec::new(), Vec::new());
        for (name, checkpoint) in &tables {
            names.push(name.clone());
            preparing.push(TableSink::prepare(self, name, checkpoint.clone()));
        }
        join_all(preparing).await.into_iter().collect::<Result<(), _>>()?;
        names.sort();
        TableSink::publish(self, &names).await.into_iter().collect::<Result<(), _>>()?;
        self.compact_all(false).await
    }

    async fn maintain(&mut self) -> Result<(), Fault> {
        self.compact_all(true).await?;
        Sink::finish(self).await
    }

    async fn purge(&mut self, target: &TableName) -> Result<(), Fault> {
        TableSink::purge(self, target).await
    }

    fn scan(&self, name: &TableName) -> Result<(SchemaRef, RowStream), Fault> {
        let target = self.target(name)?;
        let mut call = target.try_call()?;
        let outcome = call.table().scan(name);
        call.end(outcome)
    }
}
