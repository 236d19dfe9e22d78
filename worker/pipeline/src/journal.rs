//! The pipeline's records in the destination that belong to no table: its progress, resync requests, and
//! the bookmarks of unfinished copies. Each shard has its own progress and bookmarks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_change::{Fault, Lsn, Note, Notes, Reason, SourceIdentity, TableName, internal, read_versioned};
use tailrace_crds::CdcPipeline;

use crate::bookmark::Bookmark;
use crate::exclusions::Withheld;
use crate::handover::{Hold, Waiting};
use crate::witness::Witness;

const VERSION: u32 = 1;
const PROGRESS: &str = "progress";
const RESYNC: &str = "resync";
const COPIES: &str = "copies";
const SHARDS: &str = "shards";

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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Waiting>,
    /// The shard has handed over all its tables, and may drop its slot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retired: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// The slot is being made anew, so it no longer goes on from `position`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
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
    /// The position of a checkpoint that cannot be trusted until a copy has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubted: Option<Lsn>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
}

impl Progress {
    pub fn new(
        source: SourceIdentity,
        position: Lsn,
        tables: Vec<ListedTable>,
        full_resyncs: BTreeSet<String>,
    ) -> Self {
        let (waiting, retired, witness, abandoned) = Default::default();
        Self {
            version: VERSION,
            source,
            position,
            tables,
            full_resyncs,
            waiting,
            retired,
            witness,
            abandoned,
        }
    }

    pub fn holds(&self) -> impl Iterator<Item = (&TableName, Hold)> {
        let followed = self.tables.iter().filter(|listed| listed.gone_by.is_none());
        let followed = followed.map(|listed| (&listed.target, Hold::Follows(self.position)));
        followed.chain(self.waiting.iter().map(|waiting| (&waiting.target, waiting.hold())))
    }
}

/// The latest request for all tables, and for each single one, as tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Resyncs {
    version: u32,
    all: Option<String>,
    tables: BTreeMap<String, String>,
    /// Those that also give up the table's history.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    discards: BTreeMap<String, String>,
}

impl Default for Resyncs {
    fn default() -> Self {
        Self { version: VERSION, all: None, tables: BTreeMap::new(), discards: BTreeMap::new() }
    }
}

#[derive(Serialize, Deserialize)]
struct Copies {
    version: u32,
    bookmarks: Vec<Bookmark>,
}

/// The most that the pipeline has ever had.
#[derive(Serialize, Deserialize)]
struct Shards {
    version: u32,
    count: u32,
}

pub struct Journal {
    shard: u32,
    /// The other shards' progress, as it was last polled.
    pub peers: BTreeMap<u32, Progress>,
    notes: Arc<dyn Notes>,
    revision: u64,
    /// `None` before the pipeline's first commit round.
    pub progress: Option<Progress>,
    resyncs: Resyncs,
    annotation: Vec<tailrace_crds::ResyncRequest>,
}

async fn read<T: DeserializeOwned>(notes: &dyn Notes, name: &str) -> Result<(u64, Option<T>), Fault> {
    let Some(note) = notes.read(name).await? else { return Ok((0, None)) };
    Ok((note.revision, Some(read_versioned(&format!("the pipeline's {name} note"), &note.text, VERSION)?)))
}

async fn write(notes: &dyn Notes, name: &str, revision: u64, value: &impl Serialize) -> Result<bool, Fault> {
    notes.write(name, &Note { revision, text: serde_json::to_string(value).map_err(internal)? }).await
}

fn name_for(shard: u32, note: &str) -> String {
    if shard == 0 { note.into() } else { format!("{note}-{shard}") }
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
        let (shard, annotation) = (pipeline.shard(), pipeline.resync_requests());
        let (revision, progress) = read::<Progress>(&*notes, &name_for(shard, PROGRESS)).await?;
        // A shard that is wanted again starts as a new one.
        let progress = progress.filter(|progress| !progress.retired);
        let (peers, resyncs) = Default::default();
        let mut journal = Self { shard, peers, notes, revision, progress, resyncs, annotation };
        journal.poll_resyncs().await?;
        journal.poll_peers().await?;
        Ok(journal)
    }

    /// Another shard's, from the same destination.
    pub async fn of_shard(&self, pipeline: &CdcPipeline) -> Result<Self, Fault> {
        Self::read(self.notes.clone(), pipeline).await
    }

    pub async fn reread_progress(&self) -> Result<Option<Progress>, Fault> {
        Ok(read(&*self.notes, &name_for(self.shard, PROGRESS)).await?.1)
    }

    pub async fn poll_peers(&mut self) -> Result<(), Fault> {
        let count = read::<Shards>(&*self.notes, SHARDS).await?.1.map_or(1, |shards| shards.count);
        for shard in (0..count).filter(|shard| *shard != self.shard) {
            let progress = read(&*self.notes, &name_for(shard, PROGRESS)).await?.1;
            self.peers.extend(progress.map(|progress| (shard, progress)));
        }
        Ok(())
    }

    /// Has the other shards look for this one's progress.
    pub async fn introduce_shard(&self) -> Result<(), Fault> {
        loop {
            let (revision, known) = read::<Shards>(&*self.notes, SHARDS).await?;
            let shards = Shards { version: VERSION, count: self.shard + 1 };
            if known.map_or(1, |known| known.count) >= shards.count
                || write(&*self.notes, SHARDS, revision + 1, &shards).await?
            {
                return Ok(());
            }
        }
    }

    pub async fn record(&mut self, progress: Progress) -> Result<(), Fault> {
        if !write(&*self.notes, &name_for(self.shard, PROGRESS), self.revision + 1, &progress).await? {
            return Err(fenced());
        }
        self.revision += 1;
        self.progress = Some(progress);
        Ok(())
    }

    pub async fn bookmarks(&self) -> Result<Vec<Bookmark>, Fault> {
        let copies = read::<Copies>(&*self.notes, &name_for(self.shard, COPIES)).await?.1;
        Ok(copies.map_or(Vec::new(), |copies| copies.bookmarks))
    }

    pub async fn record_bookmarks(&self, bookmarks: Vec<Bookmark>) -> Result<(), Fault> {
        let name = name_for(self.shard, COPIES);
        let revision = self.notes.read(&name).await?.map_or(0, |note| note.revision);
        let written =
            write(&*self.notes, &name, revision + 1, &Copies { version: VERSION, bookmarks }).await?;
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
        tokens.extend(self.discards_of(table));
        tokens
    }

    fn discards_of(&self, table: &TableName) -> impl Iterator<Item = String> {
        let annotated = self
            .annotation
            .iter()
            .filter(|request| request.discards_history && request.tables.contains(table));
        annotated
            .map(|request| request.token.clone())
            .chain(self.resyncs.discards.get(&table.to_string()).cloned())
    }

    /// Whether a person has asked to give up the table's history since its last copy.
    pub fn discard_is_due(&self, table: &TableName, answered: &BTreeSet<String>) -> bool {
        self.discards_of(table).any(|token| !answered.contains(&token))
    }

    /// Whether an earlier session distrusted the target as it is at `position`, and has not replaced it.
    pub fn doubts(&self, target: &TableName, position: Lsn) -> Option<&ListedTable> {
        self.listed().iter().find(|listed| listed.target == *target && listed.doubted == Some(position))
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

    /// The other shard that has yet to hand this one the target.
    pub fn giver_of(&self, target: &TableName) -> Option<u32> {
        let is_held = |progress: &Progress| progress.holds().any(|(held, _)| held == target);
        let giver = self.peers.iter().find(|(_, progress)| is_held(progress)).map(|(shard, _)| *shard);
        giver.filter(|_| self.listed().iter().all(|listed| listed.target != *target))
    }

    pub fn listed_by_any_shard(&self) -> impl Iterator<Item = &ListedTable> {
        self.peers.values().flat_map(|progress| &progress.tables).chain(self.listed())
    }

    pub fn listed(&self) -> &[ListedTable] {
        self.progress.as_ref().map_or(&[], |progress| &progress.tables)
    }
}

/// Asks the worker to copy these source tables again, or with none, all. It need not be running.
///
/// `discards` are those of them whose history is to go.
pub async fn request_resync(
    notes: &dyn Notes,
    tables: &[TableName],
    discards: &[TableName],
) -> Result<(), Fault> {
    let token = uuid::Uuid::now_v7().to_string();
    loop {
        let (revision, resyncs) = read::<Resyncs>(notes, RESYNC).await?;
        let mut resyncs = resyncs.unwrap_or_default();
        if tables.is_empty() {
            resyncs.all = Some(token.clone());
            resyncs.tables.clear();
        }
        let request = |table: &TableName| (table.to_string(), token.clone());
        resyncs.tables.extend(tables.iter().map(request));
        resyncs.discards.extend(discards.iter().map(request));
        if write(notes, RESYNC, revision + 1, &resyncs).await? {
            return Ok(());
        }
    }
}
