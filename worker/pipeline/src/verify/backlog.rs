//! The changes between a table's last commit and the snapshot, read from a temporary copy of the slot.

use std::collections::HashMap;

use tailrace_capture::pgoutput::{self, Malformed, Message, Relation, RowChange};
use tailrace_capture::{Frame, ReplicationConnection, Transaction};
use tailrace_change::{Changes, Fault, Lsn, TableDef};
use tailrace_crds::{CdcPipeline, OnUnrepresentable};
use tailrace_postgres::Endpoint;

use super::tally::{Tally, fingerprints};
use super::{NotCompared, Subject, awaits_worker};
use crate::shaping::Shaper;
use crate::table::Route;

/// Of all tables together. They take about 70 MiB.
const MAX_KEYS: usize = 1_000_000;
const BATCH_BYTES: usize = 4 << 20;

pub struct Backlog {
    /// What the changes add to the destination's rows, by the hash of their key.
    pub keys: HashMap<u128, Tally>,
    /// A change replaces whatever has its key, and does not say what that was. Otherwise it names whole rows.
    pub supersedes: bool,
}

impl Backlog {
    pub fn new(table: &TableDef) -> Self {
        Self { keys: HashMap::new(), supersedes: !table.key.is_empty() && !table.match_whole_row }
    }

    fn add(&mut self, table: &TableDef, changes: &Changes) -> Result<(), Fault> {
        for ((key, row), event) in fingerprints(&changes.rows, &table.key)?.zip(&changes.events) {
            *self.keys.entry(key).or_default() += if event.op.is_new_image() { row } else { row.negated() };
        }
        Ok(())
    }
}

/// It goes with its connection, and is never acknowledged.
pub struct SlotCopy {
    connection: ReplicationConnection,
    name: String,
}

impl SlotCopy {
    pub async fn make(pipeline: &CdcPipeline, endpoint: &Endpoint) -> Result<Self, Fault> {
        let name = format!("tailrace_verify_{}", uuid::Uuid::new_v4().simple());
        let mut connection = ReplicationConnection::connect(endpoint).await?;
        connection.copy_slot(&pipeline.slot_name(), &name).await?;
        Ok(Self { connection, name })
    }

    /// Gives each subject its changes that commit before `end`.
    pub async fn read_backlogs(
        self,
        pipeline: &CdcPipeline,
        subjects: &mut [Subject],
        end: Lsn,
    ) -> Result<(), Fault> {
        let mut stream = self.connection.stream(&self.name, &pipeline.publication_name()).await?;
        let mut reader = Reader {
            by_oid: subjects
                .iter()
                .zip(0..)
                .map(|(subject, index)| (subject.table.plan.shape.oid, index))
                .collect(),
            subjects,
            policy: pipeline.spec.on_unrepresentable,
            relations: HashMap::new(),
            transaction: None,
            position: Lsn(0),
            buffered_bytes: 0,
        };
        while reader.position < end {
            for frame in stream.next().await?.iter() {
                if reader.position < end {
                    reader.take(frame?)?;
                }
            }
        }
        stream.close().await;
        reader.flush();
        Ok(())
    }
}

struct Reader<'a> {
    subjects: &'a mut [Subject],
    by_oid: HashMap<u32, usize>,
    policy: OnUnrepresentable,
    relations: HashMap<u32, Relation>,
    transaction: Option<Transaction>,
    /// Every transaction that commits below this has been read.
    position: Lsn,
    buffered_bytes: usize,
}

impl Reader<'_> {
    fn take(&mut self, frame: Frame) -> Result<(), Malformed> {
        let message = match frame {
            Frame::Data(data) => pgoutput::parse(data)?,
            Frame::Keepalive(sent) if self.transaction.is_none() => Message::Commit { end: sent },
            Frame::Keepalive(_) => Message::Ignored,
        };
        match message {
            Message::Begin { commit, committed_at, xid } => {
                (self.transaction, self.position) =
                    (Some(Transaction::new(commit, committed_at, xid)), commit);
            }
            Message::Commit { end } => (self.transaction, self.position) = (None, end),
            Message::Relation(relation) => {
                if let Some(&index) = self.by_oid.get(&relation.oid) {
                    self.subjects[index].table.route = Route::Unbound;
                    self.relations.insert(relation.oid, relation);
                }
            }
            Message::Row { relation, change } => self.push(relation, Some(&change))?,
            Message::Truncate { relations } => {
                relations.into_iter().try_for_each(|oid| self.push(oid, None))?
            }
            Message::Ignored => {}
        }
        if self.buffered_bytes >= BATCH_BYTES {
            self.flush();
        }
        Ok(())
    }

    /// `None` is a TRUNCATE.
    fn push(&mut self, oid: u32, change: Option<&RowChange>) -> Result<(), Malformed> {
        let within = self.transaction.as_ref().ok_or(Malformed)?;
        let Some(Subject { table, backlog }) = self.by_oid.get(&oid).map(|&index| &mut self.subjects[index])
        else {
            return Ok(());
        };
        if backlog.is_err() || !table.wants(within.commit()) {
            return Ok(());
        }
        if matches!(table.route, Route::Unbound) {
            table.bind_exactly(self.relations.get(&oid).ok_or(Malformed)?);
        }
        match (change, &table.route) {
            (Some(change), Route::Bound(binding)) => {
                let before = table.builder.bytes();
                // The stream labels a partition's bare key as a whole row, if the root's identity is FULL.
                let key_only = change.key_only || !table.plan.shape.full_identity;
                table.builder.push(binding, within, &RowChange { key_only, ..*change })?;
                self.buffered_bytes += table.builder.bytes() - before;
            }
            (Some(_), _) => *backlog = Err(awaits_worker("its columns changed after its last commit")),
            (None, _) => *backlog = Err(awaits_worker("it was truncated after its last commit")),
        }
        Ok(())
    }

    fn flush(&mut self) {
        self.buffered_bytes = 0;
        for subject in self.subjects.iter_mut().filter(|subject| !subject.table.builder.is_empty()) {
            if let Err(why) = subject.digest(self.policy) {
                subject.backlog = Err(why);
            }
        }
        let size = |subject: &Subject| subject.backlog.as_ref().map_or(0, |backlog| backlog.keys.len());
        if self.subjects.iter().map(size).sum::<usize>() > MAX_KEYS
            && let Some(largest) = self.subjects.iter_mut().max_by_key(|subject| size(subject))
        {
            largest.backlog =
                Err(awaits_worker(format!("the destination is more than {MAX_KEYS} rows behind")));
        }
    }
}

impl Subject {
    /// Moves the changes in the table's builder into its backlog.
    fn digest(&mut self, policy: OnUnrepresentable) -> Result<(), NotCompared> {
        let (changes, blemishes) = self.table.builder.finish()?;
        let (plan, counters) = (&self.table.plan, &self.table.counters);
        let backlog = self.backlog.as_mut().map_err(|why| why.clone())?;
        let mut parts = Shaper { plan, policy, counters }.streamed_in_parts(&changes, &blemishes);
        Ok(parts.try_for_each(|part| backlog.add(&plan.table, &part?))?)
    }
}
