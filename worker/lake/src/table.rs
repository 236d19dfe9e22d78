//! One target: what is stored under it, how its columns change, and what its next commit holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::new_null_array;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tailrace_change::{
    Checkpoint, CopySink, Existing, Fault, Lsn, Merge, Reason, Rewrite, RowStream, TableDef, TableName,
    internal, read_versioned,
};
use tailrace_crds::Mode;

use crate::carry::{Carry, OldRows};
use crate::columns::{Columns, conform, continues, wanted};
use crate::contents::{Contents, Resources};
use crate::copy::TableCopy;
use crate::files::Files;
use crate::marks::{Mark, mark_columns};
use crate::reader::{DataFileReader, live_rows};
use crate::{Commit, Field, Format, Layout, Storage, Stored};

const STATE_VERSION: u32 = 1;

/// Stored with each commit.
#[derive(Serialize, Deserialize)]
struct State {
    version: u32,
    checkpoint: Checkpoint,
    /// Field ids by origin.
    origins: BTreeMap<String, i32>,
}

#[derive(Default)]
pub(crate) struct Table {
    pub columns: Columns,
    /// The files as loaded, until `contents` takes them.
    loaded: Files,
    storage: Option<Storage>,
    unreadable: Option<String>,
    pub contents: Option<Contents>,
    copy: Option<Arc<TableCopy>>,
    /// The fields added since the last commit. The rows from before have no value in them to compare.
    new_fields: Vec<i32>,
}

impl Table {
    pub fn load(
        target: &TableName,
        stored: Option<Stored>,
        pipeline: &str,
    ) -> Result<(Self, Existing), Fault> {
        let Some(stored) = stored else { return Ok((Self::default(), Existing::Nothing)) };
        let mut columns = Columns { fields: stored.fields, origins: BTreeMap::new() };
        let existing = match (stored.owner, stored.state) {
            (None, _) => Existing::Foreign,
            (Some(owner), _) if owner != pipeline => Existing::OtherPipeline(owner),
            (Some(_), None) => Existing::Nothing,
            (Some(_), Some(state)) => {
                let state: State =
                    read_versioned(&format!("the checkpoint of {target}"), &state, STATE_VERSION)?;
                let lost_a_column =
                    state.origins.values().any(|id| columns.fields.iter().all(|f| f.id != *id));
                columns.origins = state.origins;
                let tampered = stored.tampered || stored.unreadable.is_some() || lost_a_column;
                Existing::Ours { checkpoint: state.checkpoint, tampered }
            }
        };
        let table = Self {
            columns,
            loaded: Files::committed(stored.files),
            storage: Some(stored.storage),
            unreadable: stored.unreadable,
            ..Self::default()
        };
        Ok((table, existing))
    }

    fn files(&self) -> &Files {
        self.contents.as_ref().map_or(&self.loaded, |contents| &contents.files)
    }

    /// Whether all that was written for it is committed.
    pub fn is_committed(&self) -> bool {
        self.copy.is_none() && self.files().is_committed()
    }

    /// Moves the files under another layout, and gives back what was left of the old one.
    async fn relayout(
        &mut self,
        table: &TableDef,
        layout: Arc<Layout>,
        resources: &Resources,
    ) -> Result<(&mut Contents, Option<Contents>), Fault> {
        let mut earlier = self.contents.take();
        let files = match &mut earlier {
            Some(earlier) => {
                earlier.close_files().await?;
                std::mem::take(&mut earlier.files)
            }
            None => std::mem::take(&mut self.loaded),
        };
        self.columns = Columns::new(table, layout.fields.clone());
        Ok((self.contents.insert(Contents::new(table.clone(), layout, files, resources.clone())), earlier))
    }

    pub async fn define(
        &mut self,
        format: &dyn Format,
        table: &TableDef,
        resources: &Resources,
    ) -> Result<bool, Fault> {
        if self.contents.as_ref().is_some_and(|contents| contents.table == *table) {
            return Ok(false);
        }
        self.require_readable(&table.target)?;
        let fields = self.columns.predecessors(&table.stored_columns(), false);
        let layout =
            format.prepare(&table.target, &wanted(format, table, &fields, !self.files().is_empty())).await?;
        let (uncommitted, in_place) = (layout.uncommitted, continues(&fields, &layout.fields));
        self.note_new_fields(&fields, &layout);
        let (contents, earlier) = self.relayout(table, Arc::new(layout), resources).await?;
        if !in_place {
            let old = OldRows { files: contents.files.closed(), fields };
            contents.clear().await?;
            contents.carry(old, Carry::All, None).await?;
        } else if let Some(earlier) = earlier {
            contents.inherit_index(earlier);
        }
        Ok(uncommitted)
    }

    fn note_new_fields(&mut self, predecessors: &[Option<Field>], layout: &Layout) {
        let new = layout.fields.iter().zip(predecessors).filter(|(_, before)| before.is_none());
        self.new_fields.extend(new.map(|(field, _)| field.id));
    }

    pub async fn rewrite(
        &mut self,
        format: &dyn Format,
        table: &TableDef,
        rewrite: Rewrite<'_>,
        resources: &Resources,
    ) -> Result<(), Fault> {
        self.require_readable(&table.target)?;
        let fields = self.columns.predecessors(&table.stored_columns(), false);
        let stored: Vec<Field> = self.columns.ours().map(|(field, _)| field.clone()).collect();
        let layout = format.prepare(&table.target, &wanted(format, table, &fields, true)).await?;
        self.note_new_fields(&fields, &layout);
        let (contents, _) = self.relayout(table, Arc::new(layout), resources).await?;
        contents.rewrite_rows(&stored, rewrite).await
    }

    pub async fn new_copy(
        &mut self,
        format: &dyn Format,
        table: &TableDef,
        resources: &Resources,
    ) -> Result<TableCopy, Fault> {
        let fields = self.columns.predecessors(&table.stored_columns(), true);
        let layout = format.prepare(&table.target, &wanted(format, table, &fields, false)).await?;
        Ok(TableCopy::new(table.clone(), Arc::new(layout), resources))
    }

    /// In place of any that is under way.
    pub fn begin_copy(&mut self, copy: TableCopy) -> Arc<dyn CopySink> {
        self.copy.insert(Arc::new(copy)).clone()
    }

    pub async fn finish_copy(
        &mut self,
        merge: Merge,
        position: Lsn,
        resources: &Resources,
    ) -> Result<(), Fault> {
        let copy = self.copy.take().ok_or_else(|| internal("no copy was begun"))?;
        let table = &copy.table;
        let replaces = merge == Merge::Replace || (merge == Merge::Refresh && table.mode == Mode::Mirror);
        let fields = self.columns.predecessors(&table.stored_columns(), true);
        if !replaces {
            self.require_adoptable(table, &fields)?;
        }
        let is_comparable = |&column: &usize| {
            fields[column].as_ref().is_some_and(|field| !self.new_fields.contains(&field.id))
        };
        let comparable: Vec<usize> = table.live_columns().filter(is_comparable).collect();
        let (contents, _) = self.relayout(table, copy.layout.clone(), resources).await?;
        let mut old = OldRows { files: if replaces { Vec::new() } else { contents.files.closed() }, fields };
        let changelog = table.mode == Mode::Changelog && !old.files.is_empty();
        let files_stay = changelog && continues(&old.fields, &copy.layout.fields);
        if !files_stay {
            contents.clear().await?;
        }
        contents.files.absorb(copy.take_files().await);
        let start = Mark::of_copy("t", position, 0);
        // An old row has what its copy lacks: the time of its last change, and the values of retained columns.
        let keeps_unchanged = table.mode == Mode::SoftDelete || table.retained > 0;
        match merge {
            _ if files_stay || replaces => {}
            _ if changelog => contents.carry(old, Carry::All, None).await?,
            Merge::Underlay if table.match_whole_row => contents.carry_over_twins(old, comparable).await?,
            Merge::Underlay => contents.carry(old, Carry::Displacing, None).await?,
            Merge::Refresh | Merge::Overlay | Merge::Replace => {
                if keeps_unchanged {
                    contents.carry_unchanged(&mut old).await?;
                }
                contents.carry(old, Carry::Unmatched, (merge == Merge::Refresh).then_some(start.at)).await?;
            }
        }
        if changelog && merge == Merge::Refresh {
            let nulls = table.columns.iter().map(|column| new_null_array(&column.ty.arrow(), 1));
            let row: Vec<_> = nulls.chain(mark_columns(table, std::iter::once(start))).collect();
            contents.append(&conform(&contents.schema, &row, 1)?).await?;
        }
        self.unreadable = None;
        Ok(())
    }

    fn require_readable(&self, target: &TableName) -> Result<(), Fault> {
        let Some(cause) = &self.unreadable else { return Ok(()) };
        Err(Fault::stall(
            Reason::TargetExists,
            format!("the rows of {target} cannot be kept: {cause}"),
            "rewrite the table's data files with another engine, or choose another target",
        ))
    }

    /// Keeping another writer's rows must not drop any of its columns.
    fn require_adoptable(&self, table: &TableDef, kept: &[Option<Field>]) -> Result<(), Fault> {
        self.require_readable(&table.target)?;
        let is_kept = |field: &&Field| kept.iter().flatten().any(|kept| kept.id == field.id);
        match self.columns.fields.iter().find(|field| !is_kept(field)) {
            Some(field) if self.columns.origins.is_empty() => Err(Fault::stall(
                Reason::TargetExists,
                format!("{} cannot be adopted: {} has no column {}", table.target, table.source, field.name),
                "drop that column from the target, add it in a transform, or set spec.ifTargetExists: Replace",
            )),
            _ => Ok(()),
        }
    }

    /// The commit, and the files that were written for nothing.
    pub async fn prepare_commit(
        &mut self,
        format: &dyn Format,
        checkpoint: Checkpoint,
    ) -> Result<(Commit, Vec<String>), Fault> {
        let contents =
            self.contents.as_mut().ok_or_else(|| internal("a table with no columns was committed"))?;
        contents.close_files().await?;
        if format.rewriting().copy_on_write {
            contents.copy_on_write(format).await?;
        }
        contents.compactor.note_commit();
        self.new_fields.clear();
        let delta = contents.files.take_delta();
        let state = State { version: STATE_VERSION, checkpoint, origins: self.columns.origins.clone() };
        let commit = Commit {
            target: contents.table.target.clone(),
            layout: Layout::clone(&contents.layout),
            clear: delta.clear,
            added: delta.added,
            removed: delta.removed,
            deletes: delta.deletes,
            state: serde_json::to_string(&state).map_err(internal)?,
            checkpoint: state.checkpoint,
        };
        Ok((commit, delta.unused))
    }

    pub fn scan(&self, target: &TableName) -> Result<RowStream, Fault> {
        self.require_readable(target)?;
        let storage =
            self.contents.as_ref().map(|contents| &contents.layout.storage).or(self.storage.as_ref());
        let Some(storage) = storage.cloned() else { return Ok(stream::empty().boxed()) };
        let fields = self.columns.fields.clone();
        let files =
            stream::iter(self.files().closed()).then(move |(_, file, deleted)| {
                let (storage, fields) = (storage.clone(), fields.clone());
                async move {
                    DataFileReader::open(&storage, &file).await?.read(&fields, &live_rows(&file, &deleted))
                }
            });
        Ok(files.try_flatten().boxed())
    }
}
