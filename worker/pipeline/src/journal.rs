//! The pipeline's records in the destination that belong to no table: its progress, resync requests, and
//! the bookmarks of unfinished copies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_change::{Fault, Lsn, Note, Notes, Reason, SourceIdentity, TableName, internal, read_versioned};
use tailrace_crds::CdcPipeline;

use crate::bookmark::Bookmark;

const VERSION: u32 = 1;
const PROGRESS: &str = "progress";
const RESYNC: &str = "resync";
const COPIES: &str = "copies";

/// Written before each acknowledgement, so a slot that is further on was moved by someone else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    version: u32,
    pub source: SourceIdentity,
    pub position: Lsn,
    pub tables: Vec<ListedTable>,
    /// The requests to copy every table that have been acted on.
    pub full_resyncs: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedTable {
    pub source: TableName,
    pub target: TableName,
    /// The table's own position, if it had no change from there to [`Progress::position`].
    pub committed: Option<Lsn>,
    /// A position by which the source table was gone.
    pub gone_by: Option<Lsn>,
}

impl Progress {
    pub fn new(
        source: SourceIdentity,
        position: Lsn,
        tables: Vec<ListedTable>,
        full_resyncs: BTreeSet<String>,
    ) -> Self {
        Self { version: VERSION, source, position, tables, full_resyncs }
    }
}

/// The latest request for all tables, and for each single one, as tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Resyncs {
    version: u32,
    all: Option<String>,
    tables: BTreeMap<String, String>,
}

impl Default for Resyncs {
    fn default() -> Self {
        Self { version: VERSION, all: None, tables: BTreeMap::new() }
    }
}

#[derive(Serialize, Deserialize)]
struct Copies {
    version: u32,
    bookmarks: Vec<Bookmark>,
}

pub struct Journal {
    notes: Arc<dyn Notes>,
    revision: u64,
    /// `None` before the pipeline's first commit round.
    pub progress: Option<Progress>,
    resyncs: Resyncs,
    annotation: Option<tailrace_crds::ResyncRequest>,
}

async fn read<T: DeserializeOwned>(notes: &dyn Notes, name: &str) -> Result<(u64, Option<T>), Fault> {
    let Some(note) = notes.read(name).await? else { return Ok((0, None)) };
    Ok((note.revision, Some(read_versioned(&format!("the pipeline's {name} note"), &note.text, VERSION)?)))
}

async fn write(notes: &dyn Notes, name: &str, revision: u64, value: &impl Serialize) -> Result<bool, Fault> {
    notes.write(name, &Note { revision, text: serde_json::to_string(value).map_err(internal)? }).await
}

fn fenced() -> Fault {
    Fault::retry(
        Reason::Fenced,
        "another worker has recorded progress for this pipeline",
        "none, unless two workers run this pipeline: then stop one",
    )
}

impl Journal {
    pub async fn read(notes: Arc<dyn Notes>, pipeline: &CdcPipeline) -> Result<Self, Fault> {
        let (revision, progress) = read(&*notes, PROGRESS).await?;
        let annotation = pipeline.resync_request();
        let mut journal = Self { notes, revision, progress, resyncs: Resyncs::default(), annotation };
        journal.poll_resyncs().await?;
        Ok(journal)
    }

    pub async fn reread_progress(&self) -> Result<Option<Progress>, Fault> {
        Ok(read(&*self.notes, PROGRESS).await?.1)
    }

    pub async fn record(&mut self, progress: Progress) -> Result<(), Fault> {
        if !write(&*self.notes, PROGRESS, self.revision + 1, &progress).await? {
            return Err(fenced());
        }
        self.revision += 1;
        self.progress = Some(progress);
        Ok(())
    }

    pub async fn bookmarks(&self) -> Result<Vec<Bookmark>, Fault> {
        Ok(read::<Copies>(&*self.notes, COPIES).await?.1.map_or(Vec::new(), |copies| copies.bookmarks))
    }

    pub async fn record_bookmarks(&self, bookmarks: Vec<Bookmark>) -> Result<(), Fault> {
        let revision = self.notes.read(COPIES).await?.map_or(0, |note| note.revision);
        let written =
            write(&*self.notes, COPIES, revision + 1, &Copies { version: VERSION, bookmarks }).await?;
        if written { Ok(()) } else { Err(fenced()) }
    }

    /// True if there are new requests.
    pub async fn poll_resyncs(&mut self) -> Result<bool, Fault> {
        let resyncs = read(&*self.notes, RESYNC).await?.1.unwrap_or_default();
        Ok(std::mem::replace(&mut self.resyncs, resyncs) != self.resyncs)
    }

    pub fn full_resyncs(&self) -> BTreeSet<String> {
        let annotated = self.annotation.iter().filter(|request| request.tables.is_empty());
        annotated.map(|request| request.token.clone()).chain(self.resyncs.all.clone()).collect()
    }

    /// Whether a person has asked to copy every table again, which also accepts a lost slot or a new source.
    pub fn wants_fresh_start(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| !self.full_resyncs().is_subset(&progress.full_resyncs))
    }

    /// The tokens that a table's copy must have answered.
    pub fn resyncs_of(&self, table: &TableName) -> BTreeSet<String> {
        let mut tokens = self.full_resyncs();
        let annotated = self.annotation.iter().filter(|request| request.tables.contains(table));
        tokens.extend(annotated.map(|request| request.token.clone()));
        tokens.extend(self.resyncs.tables.get(&table.to_string()).cloned());
        tokens
    }

    /// Whether a table has a request that is not among those which its last copy answered.
    pub fn resync_is_due(&self, table: &TableName, answered: &BTreeSet<String>) -> bool {
        !self.resyncs_of(table).is_subset(answered)
    }

    /// Whether the target had no change from `position` to the recorded progress.
    pub fn vouches_for(&self, target: &TableName, position: Lsn) -> bool {
        let mut listed = self.listed().iter().filter(|listed| listed.target == *target);
        listed.any(|listed| listed.committed.is_some_and(|committed| committed <= position))
    }

    pub fn listed(&self) -> &[ListedTable] {
        self.progress.as_ref().map_or(&[], |progress| &progress.tables)
    }
}

/// Asks the worker to copy these source tables again, or with none, all. It need not be running.
pub async fn request_resync(notes: &dyn Notes, tables: &[TableName]) -> Result<(), Fault> {
    let token = uuid::Uuid::now_v7().to_string();
    loop {
        let (revision, resyncs) = read::<Resyncs>(notes, RESYNC).await?;
        let mut resyncs = resyncs.unwrap_or_default();
        if tables.is_empty() {
            resyncs = Resyncs { all: Some(token.clone()), ..Resyncs::default() };
        }
        resyncs.tables.extend(tables.iter().map(|table| (table.to_string(), token.clone())));
        if write(notes, RESYNC, revision + 1, &resyncs).await? {
            return Ok(());
        }
    }
}
