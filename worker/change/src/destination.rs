//! What the pipeline asks of wherever rows go.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use async_trait::async_trait;
use futures::stream::BoxStream;
use tailrace_crds::{Fault, Lsn, TableName};

use crate::{Changes, Checkpoint, Column, TableDef};

/// What a destination holds under a target's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Existing {
    /// Nothing, or a table of this pipeline whose first copy never landed.
    Nothing,
    /// A table that no pipeline wrote.
    Foreign,
    OtherPipeline(String),
    Ours {
        checkpoint: Checkpoint,
        /// Another engine has changed its rows since.
        tampered: bool,
    },
}

/// What becomes of a table's present rows when a copy lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Replace,
    /// The copy is laid over them, and rows that it lacks stay.
    Overlay,
    /// They all stay, and only the rows that they lack come from the copy.
    Underlay,
    /// The copy is all that the source has. A mode that keeps history records the rest as deleted.
    Refresh,
}

/// What [`Destination::write`] could not do for one table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// Absent TOAST values that no earlier row supplied. They stand as NULL unless the table is discarded.
    pub unfilled: u64,
    /// The column and key of the first of them.
    pub first_unfilled: Option<String>,
    /// Deletes that were sent without the columns that should have been remembered.
    pub unmapped: u64,
    /// A change named its row by a key that several rows have, so it may have met the wrong one.
    pub ambiguous: bool,
}

/// Takes the rows of one table's copy, from several tasks at once.
pub trait CopySink: Send + Sync {
    fn writer(self: Arc<Self>, position: Lsn) -> Box<dyn CopyWriter>;

    /// `None` if rows cannot be taken back once they are written.
    fn resumable(&self) -> Option<&dyn ResumableCopy> {
        None
    }
}

/// A copy that goes on under one snapshot after another.
#[async_trait]
pub trait ResumableCopy: Send + Sync {
    /// Makes what the closed writers were given durable, and describes it for [`Destination::resume_copy`].
    async fn save(&self) -> Result<serde_json::Value, Fault>;

    /// Takes the saved rows with these keys out of the copy. `keys` has the columns of the table's key.
    async fn forget(&self, keys: &RecordBatch) -> Result<(), Fault>;
}

#[async_trait]
pub trait CopyWriter: Send {
    async fn write(&mut self, rows: RecordBatch) -> Result<(), Fault>;
    async fn close(self: Box<Self>) -> Result<(), Fault>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// Counts from 1.
    pub revision: u64,
    pub text: String,
}

/// Small durable records of one pipeline that belong to no table.
#[async_trait]
pub trait Notes: Send + Sync {
    async fn read(&self, name: &str) -> Result<Option<Note>, Fault>;

    /// Stores the revision after the one last read. False if another writer stored it first; a write from
    /// further behind never hides a later revision.
    async fn write(&self, name: &str, note: &Note) -> Result<bool, Fault>;
}

/// Takes rows that have [`Destination::stored_columns`] to the values of [`TableDef::columns`].
pub type Rewrite<'a> = &'a (dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>, Fault> + Sync);

pub type RowStream = BoxStream<'static, Result<RecordBatch, Fault>>;

/// Nothing given to a lake shows before [`Destination::commit`], while a broker is sent everything at once.
/// After any error a destination is dropped, and a new one resumes from what was committed.
#[async_trait]
pub trait Destination: Send {
    fn notes(&self) -> Arc<dyn Notes>;

    /// Everything that stands in the way of writing these tables. Leaves nothing behind.
    async fn check(&mut self, tables: &[TableDef]) -> Vec<Fault>;

    /// Loads a target as last committed, forgetting whatever was given for it since.
    async fn open(&mut self, target: &TableName) -> Result<Existing, Fault>;

    /// Lets go of a target. Its committed rows stay.
    fn close(&mut self, target: &TableName);

    /// Makes later changes to an opened target have these columns, keeping its rows. A new column is NULL
    /// in old rows. True if there is something to commit.
    async fn define(&mut self, table: &TableDef) -> Result<bool, Fault>;

    /// The columns that this pipeline gave an opened target, and those that its mode adds.
    fn stored_columns(&self, _target: &TableName) -> Vec<Column> {
        Vec::new()
    }

    /// Like `define` in the same mode, and writes every row again. A destination that keeps no rows only defines.
    async fn rewrite(&mut self, table: &TableDef, _rewrite: Rewrite<'_>) -> Result<(), Fault> {
        self.define(table).await.map(drop)
    }

    /// A key that several rows of a defined target have, if there is one.
    async fn repeated_key(&mut self, _target: &TableName) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// Starts a copy into an opened target, in place of any that is under way.
    async fn begin_copy(&mut self, table: &TableDef) -> Result<Arc<dyn CopySink>, Fault>;

    /// Like `begin_copy`, with the rows of a saved copy. `None` if they are gone or no longer fit the target.
    async fn resume_copy(
        &mut self,
        _table: &TableDef,
        _saved: &serde_json::Value,
    ) -> Result<Option<Arc<dyn CopySink>>, Fault> {
        Ok(None)
    }

    /// Takes in the copy, made at `position`, once all its writers are closed. Its columns now hold.
    async fn finish_copy(&mut self, target: &TableName, merge: Merge, position: Lsn) -> Result<(), Fault>;

    /// Applies changes, and answers for each table in turn. They may end inside a transaction.
    async fn write(&mut self, changes: Vec<(TableName, Changes)>) -> Result<Vec<Written>, Fault>;

    /// Makes all that these targets were given durable and visible. Called between transactions, once a
    /// round, with no tables if none changed.
    async fn commit(&mut self, tables: Vec<(TableName, Checkpoint)>) -> Result<(), Fault>;

    /// Finishes the maintenance that commits do in the background, for a run that is about to end.
    async fn maintain(&mut self) -> Result<(), Fault>;

    /// Removes all that an opened target held before its last commit, whatever the retention. The target must have
    /// nothing uncommitted and no copy under way. After a fault or a crash it is called again.
    async fn purge(&mut self, _target: &TableName) -> Result<(), Fault> {
        Ok(())
    }

    /// The committed rows of an opened target, with the columns that its mode adds.
    fn scan(&self, target: &TableName) -> Result<(arrow::datatypes::SchemaRef, RowStream), Fault>;
}
