//! A table's rows under one layout: adding them, finding them by key and reading them back.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use futures::TryStreamExt;
use roaring::RoaringBitmap;
use tailrace_change::{Fault, RowStream, TableDef, internal, scratch_fault};
use tailrace_crds::Mode;

use crate::columns::memory_schema;
use crate::compaction::Compactor;
use crate::files::{FileId, Files, Location};
use crate::index::{KeyIndex, Probe, fingerprints};
use crate::reader::{DataFileReader, live_rows};
use crate::writer::TableWriter;
use crate::{DataFile, Field, Layout, NewFile};

/// What the lake may use of the worker's disk and memory.
#[derive(Clone, Debug)]
pub struct Resources {
    pub scratch: PathBuf,
    /// For all key indexes together.
    pub index_bytes: usize,
    /// For the stream's open files together, and as much again for a copy's.
    pub writer_bytes: usize,
    /// How many writers a copy has at once.
    pub copy_writers: usize,
}

pub(crate) struct Contents {
    pub table: TableDef,
    pub layout: Arc<Layout>,
    pub schema: SchemaRef,
    pub files: Files,
    pub writer: TableWriter,
    pub resources: Resources,
    pub compactor: Compactor,
    /// Built at the first lookup, so a table that only grows never has one.
    index: Option<KeyIndex>,
    /// A changelog's rows that are known not to be the latest of their key.
    superseded: HashMap<FileId, RoaringBitmap>,
    /// The file that was last read from.
    reader: Option<(FileId, DataFileReader)>,
}

impl Contents {
    pub fn new(table: TableDef, layout: Arc<Layout>, files: Files, resources: Resources) -> Self {
        Self {
            table,
            schema: memory_schema(&layout.fields),
            writer: TableWriter::new(layout.clone()),
            layout,
            files,
            resources,
            compactor: Compactor::default(),
            index: None,
            superseded: HashMap::new(),
            reader: None,
        }
    }

    /// Keeps the index of the same files under an earlier layout, if rows keep their fingerprints.
    pub fn inherit_index(&mut self, earlier: Self) {
        let matched =
            |contents: &Self| Vec::from_iter(contents.matched_fields().iter().map(|f| (f.id, f.ty)));
        if matched(self) == matched(&earlier) {
            (self.index, self.superseded) = (earlier.index, earlier.superseded);
        }
    }

    fn matched_columns(&self) -> Vec<usize> {
        match self.table.match_whole_row {
            true => self.table.live_columns().collect(),
            false => self.table.key.clone(),
        }
    }

    pub fn matched_fields(&self) -> Vec<Field> {
        self.matched_columns().into_iter().map(|column| self.layout.fields[column].clone()).collect()
    }

    pub fn fingerprints(&self, rows: &RecordBatch) -> Result<Vec<u128>, Fault> {
        let columns: Vec<ArrayRef> =
            self.matched_columns().into_iter().map(|c| rows.column(c).clone()).collect();
        fingerprints(&columns, rows.num_rows())
    }

    pub async fn append(&mut self, rows: &RecordBatch) -> Result<(), Fault> {
        let placed = self.writer.write(rows, self.resources.writer_bytes).await?;
        for placed in &placed {
            self.files.open(placed.first.file);
        }
        let keys = self.index.is_some().then(|| self.fingerprints(rows)).transpose()?;
        let (Some(index), Some(keys)) = (&mut self.index, keys) else { return Ok(()) };
        for placed in placed {
            for (row, member) in (placed.first.row..).zip(placed.rows) {
                index.insert(keys[member as usize], Location { file: placed.first.file, row });
            }
        }
        self.shrink_index_to(self.resources.index_bytes)
    }

    pub async fn close_files(&mut self) -> Result<(), Fault> {
        self.reader = None;
        self.files.add(self.writer.close().await?);
        Ok(())
    }

    pub async fn clear(&mut self) -> Result<(), Fault> {
        self.close_files().await?;
        self.files.clear();
        self.drop_index();
        Ok(())
    }

    pub fn drop_index(&mut self) {
        self.index = None;
        self.superseded.clear();
    }

    /// None while there is no index.
    pub fn indexed_columns(&self) -> Option<Vec<usize>> {
        self.index.as_ref().map(|_| self.matched_columns())
    }

    /// Follows rows from the `replaced` files to others, of which `moved` is the index.
    pub fn reindex(&mut self, replaced: &[FileId], moved: Option<KeyIndex>) {
        self.superseded.retain(|id, _| !replaced.contains(id));
        match self.index.as_mut().zip(moved) {
            Some((index, moved)) => index.absorb(moved),
            None => self.drop_index(),
        }
    }

    pub fn index_memory(&self) -> usize {
        self.index.as_ref().map_or(0, KeyIndex::memory)
    }

    pub fn shrink_index_to(&mut self, budget: usize) -> Result<(), Fault> {
        match &mut self.index {
            Some(index) if index.memory() > budget => {
                index.spill(&|at| self.files.is_live(at)).map_err(scratch_fault)
            }
            _ => Ok(()),
        }
    }

    async fn build_index(&mut self) -> Result<KeyIndex, Fault> {
        self.close_files().await?;
        let mut index = KeyIndex::new(self.resources.scratch.clone());
        let (files, started) = (self.files.closed(), Instant::now());
        let rows: u64 = files.iter().map(|(_, file, _)| file.rows).sum();
        self.index_files(&mut index, files).await?;
        // Now, while no entry needs checking.
        index.merge_runs(&|_| true).map_err(scratch_fault)?;
        tracing::info!(table = %self.table.target, rows, took = ?started.elapsed(), "built the key index");
        Ok(index)
    }

    /// Takes in files that were written elsewhere.
    pub async fn add_files(&mut self, files: Vec<(FileId, NewFile)>) -> Result<(), Fault> {
        let whole = files.iter().map(|(id, new)| (*id, new.file.clone(), RoaringBitmap::new())).collect();
        self.files.add(files);
        if let Some(mut index) = self.index.take() {
            self.index_files(&mut index, whole).await?;
            self.index = Some(index);
        }
        Ok(())
    }

    async fn index_files(
        &mut self,
        index: &mut KeyIndex,
        files: Vec<(FileId, DataFile, RoaringBitmap)>,
    ) -> Result<(), Fault> {
        let fields = self.matched_fields();
        for (id, file, deleted) in files {
            // Reading deleted rows too is quicker than skipping them.
            let all = live_rows(&file, &RoaringBitmap::new());
            let mut batches = DataFileReader::open(&self.layout.storage, &file).await?.read(&fields, &all)?;
            let mut start = 0;
            while let Some(rows) = batches.try_next().await? {
                for (row, key) in (start..).zip(fingerprints(rows.columns(), rows.num_rows())?) {
                    if !deleted.contains(row) {
                        index.insert(key, Location { file: id, row });
                    }
                }
                start += rows.num_rows() as u32;
                if index.memory() > self.resources.index_bytes {
                    index.spill(&|_| true).map_err(scratch_fault)?;
                }
            }
        }
        Ok(())
    }

    /// A row for each fingerprint, and a different one each time that it repeats. In a changelog, the latest.
    pub async fn find(&mut self, keys: &[u128]) -> Result<Vec<Option<Location>>, Fault> {
        let mut answers = vec![None; keys.len()];
        if keys.is_empty() {
            return Ok(answers);
        }
        let mut index = match self.index.take() {
            Some(index) => index,
            None => self.build_index().await?,
        };
        let changelog = self.table.mode == Mode::Changelog;
        let mut asked: Vec<(u128, usize)> = keys.iter().copied().zip(0..).collect();
        asked.sort_unstable();
        let mut askers: Vec<_> = asked.chunk_by(|a, b| a.0 == b.0).collect();
        let probes = askers
            .iter()
            .map(|alike| Probe { key: alike[0].0, wanted: if changelog { usize::MAX } else { alike.len() } });
        let is_live = |at: Location| {
            self.files.is_live(at) && !self.superseded.get(&at.file).is_some_and(|rows| rows.contains(at.row))
        };
        let found = index.find(&probes.collect::<Vec<_>>(), &is_live).map_err(scratch_fault)?;
        self.index = Some(index);
        let found = if changelog { self.latest_of(found).await? } else { found };
        for (probe, at) in found {
            if let Some((_, asker)) = askers[probe].split_off_first() {
                answers[*asker] = Some(at);
            }
        }
        Ok(answers)
    }

    /// Files are in no order of time, so only `_lsn` and `_seq` tell which row of a key is the latest.
    async fn latest_of(
        &mut self,
        mut found: Vec<(usize, Location)>,
    ) -> Result<Vec<(usize, Location)>, Fault> {
        found.sort_unstable_by_key(|(_, at)| *at);
        let locations: Vec<Location> = found.iter().map(|(_, at)| *at).collect();
        let lsn_column = self.table.columns.len() + 1;
        let mut found = found.into_iter();
        let mut latest: HashMap<usize, ((i64, i64), Location)> = HashMap::new();
        for in_file in locations.chunk_by(|a, b| a.file == b.file) {
            let mut batches = self.read_at(in_file, &[lsn_column, lsn_column + 1]).await?;
            while let Some(order) = batches.try_next().await? {
                let [lsn, seq] =
                    [0, 1].map(|column| order.column(column).as_primitive::<Int64Type>().values());
                for (rank, (probe, at)) in lsn.iter().copied().zip(seq.iter().copied()).zip(found.by_ref()) {
                    let best = latest.entry(probe).or_insert((rank, at));
                    if best.1 != at {
                        let (_, earlier) = (*best).min((rank, at));
                        *best = (*best).max((rank, at));
                        self.superseded.entry(earlier.file).or_default().insert(earlier.row);
                    }
                }
            }
        }
        Ok(latest.into_iter().map(|(probe, (_, at))| (probe, at)).collect())
    }

    /// Some columns of the rows at `locations`, which are sorted, distinct and in one file. The rows may be deleted.
    pub async fn read_at(&mut self, locations: &[Location], columns: &[usize]) -> Result<RowStream, Fault> {
        let fields: Vec<Field> = columns.iter().map(|&column| self.layout.fields[column].clone()).collect();
        let id = locations.first().ok_or_else(|| internal("no row is to be read"))?.file;
        if self.files.file(id).is_none() {
            self.close_files().await?;
        }
        let file = self.files.file(id).ok_or_else(|| internal("the key index names an unknown file"))?;
        let reader = match self.reader.take() {
            Some((open, reader)) if open == id => reader,
            _ => DataFileReader::open(&self.layout.storage, file).await?,
        };
        let rows = reader.read(&fields, &locations.iter().map(|at| at.row).collect());
        self.reader = Some((id, reader));
        rows
    }
}
