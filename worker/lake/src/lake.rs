//! A table format as a destination.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tailrace_change::{
    Changes, Checkpoint, Column, CopySink, Destination, Existing, Fault, Lsn, Merge, Notes, Reason, Rewrite,
    RowStream, TableDef, TableName, Written, internal,
};

use crate::columns::{memory_schema, wanted};
use crate::compaction::Compactor;
use crate::contents::{Contents, Resources};
use crate::copy::SavedCopy;
use crate::data_file::age;
use crate::table::Table;
use crate::{Commit, Format};

const CONCURRENT_TABLES: usize = 8;
const CONCURRENT_REQUESTS: usize = 16;
/// No engine takes a younger file for an orphan, unless it is told to take them all.
const ORPHAN_SUSPECT_AGE: Duration = Duration::from_secs(60);
/// The store dates files by its own clock.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

pub struct Lake {
    format: Arc<dyn Format>,
    pipeline: String,
    resources: Resources,
    tables: HashMap<TableName, Table>,
}

impl Lake {
    /// `pipeline` is the id that the format records as a table's owner.
    pub fn new(format: Arc<dyn Format>, pipeline: String, resources: Resources) -> Self {
        Self { format, pipeline, resources, tables: HashMap::new() }
    }

    async fn compact(&mut self, to_the_end: bool) -> Result<(), Fault> {
        if !self.format.rewriting().compaction {
            return Ok(());
        }
        let all = self.tables.values_mut().filter_map(|table| table.contents.as_mut());
        let steps: Vec<_> =
            all.map(|contents| Box::pin(contents.compact(&*self.format, to_the_end))).collect();
        stream::iter(steps).buffer_unordered(CONCURRENT_TABLES).try_collect().await
    }

    /// Each table keeps to the budgets by itself. This holds them to it together.
    async fn keep_to_budgets(&mut self) -> Result<(), Fault> {
        let mut all: Vec<&mut Contents> =
            self.tables.values_mut().filter_map(|t| t.contents.as_mut()).collect();
        for index in largest_beyond(all.iter().map(|c| c.index_memory()), self.resources.index_bytes) {
            all[index].shrink_index_to(0)?;
        }
        let memory: Vec<usize> = all.iter().map(|contents| contents.writer.memory()).collect();
        for index in largest_beyond(memory.iter().copied(), self.resources.writer_bytes) {
            all[index].writer.shrink_to(memory[index] / 2).await?;
        }
        Ok(())
    }
}

/// The indexes of the largest sizes, as many as have to go for the rest to fit.
fn largest_beyond(sizes: impl Iterator<Item = usize>, budget: usize) -> Vec<usize> {
    let mut sizes: Vec<(usize, usize)> = sizes.zip(0..).collect();
    sizes.sort_unstable();
    let mut total = 0;
    let beyond = sizes.into_iter().skip_while(|(size, _)| {
        total += size;
        total <= budget
    });
    beyond.map(|(_, index)| index).collect()
}

/// Another engine's cleanup may have taken the files of a long copy or transaction for orphans.
async fn require_files(commit: &Commit) -> Result<(), Fault> {
    let paths = commit.added.iter().map(|new| new.file.path.clone());
    let suspects: Vec<_> =
        paths.filter(|path| commit.clear || age(path).is_none_or(|age| age >= ORPHAN_SUSPECT_AGE)).collect();
    let require = |path: String| async move {
        if commit.layout.storage.exists(&path).await? {
            return Ok(());
        }
        Err(Fault::retry(
            Reason::CommitConflict,
            format!("{path} was deleted before it could be committed to {}", commit.target),
            "have other engines remove only orphans that are older than the longest copy",
        ))
    };
    stream::iter(suspects).map(require).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
}

fn opened<'a>(tables: &'a mut HashMap<TableName, Table>, target: &TableName) -> Result<&'a mut Table, Fault> {
    tables.get_mut(target).ok_or_else(|| internal(format!("{target} was not opened")))
}

#[async_trait]
impl Destination for Lake {
    fn notes(&self) -> Arc<dyn Notes> {
        self.format.notes()
    }

    async fn check(&mut self, tables: &[TableDef]) -> Vec<Fault> {
        let fresh = |table: &TableDef| {
            let no_fields = vec![None; table.stored_columns().len()];
            (table.target.clone(), wanted(&*self.format, table, &no_fields, false))
        };
        self.format.check(&tables.iter().map(fresh).collect::<Vec<_>>()).await
    }

    async fn open(&mut self, target: &TableName) -> Result<Existing, Fault> {
        let (table, existing) = Table::load(target, self.format.load(target).await?, &self.pipeline)?;
        self.tables.insert(target.clone(), table);
        Ok(existing)
    }

    fn close(&mut self, target: &TableName) {
        self.tables.remove(target);
        self.format.release(target);
    }

    async fn define(&mut self, table: &TableDef) -> Result<bool, Fault> {
        opened(&mut self.tables, &table.target)?.define(&*self.format, table, &self.resources).await
    }

    fn stored_columns(&self, target: &TableName) -> Vec<Column> {
        self.tables
            .get(target)
            .map_or(Vec::new(), |table| table.columns.ours().map(|(_, column)| column).collect())
    }

    async fn rewrite(&mut self, table: &TableDef, rewrite: Rewrite<'_>) -> Result<(), Fault> {
        opened(&mut self.tables, &table.target)?.rewrite(&*self.format, table, rewrite, &self.resources).await
    }

    async fn repeated_key(&mut self, target: &TableName) -> Result<Option<String>, Fault> {
        let contents = opened(&mut self.tables, target)?.contents.as_mut();
        contents.ok_or_else(|| internal(format!("{target} was not defined")))?.repeated_key().await
    }

    async fn begin_copy(&mut self, table: &TableDef) -> Result<Arc<dyn CopySink>, Fault> {
        let target = opened(&mut self.tables, &table.target)?;
        let copy = target.new_copy(&*self.format, table, &self.resources).await?;
        Ok(target.begin_copy(copy))
    }

    async fn resume_copy(
        &mut self,
        table: &TableDef,
        saved: &serde_json::Value,
    ) -> Result<Option<Arc<dyn CopySink>>, Fault> {
        let Ok(saved) = SavedCopy::deserialize(saved) else { return Ok(None) };
        self.format.spare_files_since(saved.begun - CLOCK_SKEW).await;
        let target = opened(&mut self.tables, &table.target)?;
        let copy = target.new_copy(&*self.format, table, &self.resources).await?;
        Ok(copy.resuming(saved).await?.map(|copy| target.begin_copy(copy)))
    }

    async fn finish_copy(&mut self, target: &TableName, merge: Merge, position: Lsn) -> Result<(), Fault> {
        opened(&mut self.tables, target)?.finish_copy(merge, position, &self.resources).await
    }

    async fn write(&mut self, changes: Vec<(TableName, Changes)>) -> Result<Vec<Written>, Fault> {
        let mut written = Vec::new();
        for (target, changes) in changes {
            let contents = opened(&mut self.tables, &target)?.contents.as_mut();
            let contents = contents.ok_or_else(|| internal(format!("{target} was not defined")))?;
            let before = contents.index_memory();
            written.push(contents.apply(&changes).await?);
            // A new index can take the whole budget, and the next table may build another.
            if contents.index_memory() > before + self.resources.index_bytes / 8 {
                self.keep_to_budgets().await?;
            }
        }
        self.keep_to_budgets().await?;
        Ok(written)
    }

    async fn commit(&mut self, tables: Vec<(TableName, Checkpoint)>) -> Result<(), Fault> {
        let mut checkpoints: HashMap<TableName, Checkpoint> = tables.into_iter().collect();
        let mut preparing = Vec::new();
        for (target, table) in &mut self.tables {
            preparing.extend(
                checkpoints
                    .remove(target)
                    .map(|checkpoint| Box::pin(table.prepare_commit(&*self.format, checkpoint))),
            );
        }
        let prepared: Vec<_> =
            stream::iter(preparing).buffer_unordered(CONCURRENT_TABLES).try_collect().await?;
        let mut commits = Vec::new();
        for (commit, unused) in prepared {
            commit.layout.storage.discard(&unused).await;
            require_files(&commit).await?;
            commits.push(commit);
        }
        commits.sort_by(|a, b| a.target.cmp(&b.target));
        self.format.commit(commits).await?;
        self.compact(false).await
    }

    async fn maintain(&mut self) -> Result<(), Fault> {
        self.compact(true).await?;
        self.format.maintain().await
    }

    async fn purge(&mut self, target: &TableName) -> Result<(), Fault> {
        let table = opened(&mut self.tables, target)?;
        if !table.is_committed() {
            return Err(internal(format!("{target} was purged while it had uncommitted files")));
        }
        if let Some(contents) = &mut table.contents {
            // The files of a compaction that is under way would pass for orphans.
            contents.compactor = Compactor::default();
        }
        self.format.purge(target).await
    }

    fn scan(&self, target: &TableName) -> Result<(SchemaRef, RowStream), Fault> {
        let table = self.tables.get(target).ok_or_else(|| internal(format!("{target} was not opened")))?;
        Ok((memory_schema(&table.columns.fields), table.scan(target)?))
    }
}
