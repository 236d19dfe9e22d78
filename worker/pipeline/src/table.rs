//! One table in a session: where it stands, and the changes that have arrived for it.

mod identities;

use std::collections::HashMap;
use std::sync::Arc;

use tailrace_capture::pgoutput::Relation;
use tailrace_capture::{Binding, ChangeBuilder, align};
use tailrace_change::{Changes, CopySink, Fault, Lsn, Merge, Op};
use tailrace_crds::{Mode, TableReport, TableState};
use tokio::sync::watch;

use self::identities::PartitionIdentities;
use crate::bookmark::Bookmark;
use crate::exclusions::Withheld;
use crate::journal::ListedTable;
use crate::labels::StrangeLabels;
use crate::plan::Plan;
use crate::record::{Purge, Record};
use crate::spool::Spool;
use crate::status::TableCounters;
use crate::touched::Touched;
use crate::wave::Job;

pub struct Table {
    pub plan: Arc<Plan>,
    pub record: Record,
    pub state: State,
    /// Transactions that commit below this are already in the table, or will be in its copy.
    pub skip_below: Lsn,
    /// Its position in the destination, while the stream can carry on from there.
    pub committed: Option<Lsn>,
    /// The position of its stored checkpoint, if that cannot be trusted.
    pub doubted: Option<Lsn>,
    /// Whether the destination was given anything since the last commit.
    pub dirty: bool,
    pub builder: ChangeBuilder,
    /// How to read the relation that the stream last described.
    pub route: Route,
    /// The relation that `route` is for. Tables that had the name before come through it too.
    pub routed: u32,
    /// The commit and number of the first change from a table that took its name, until that one is copied.
    pub succeeded_at: Option<(Lsn, u64)>,
    /// The same for its key alone.
    pub key_binding: Binding,
    /// The stream's description of it, while that of a partition stands in.
    pub own_relation: Option<Relation>,
    pub identities: PartitionIdentities,
    pub joining: Joining,
    pub counters: Arc<TableCounters>,
    pub strange_labels: StrangeLabels,
    /// Whether the snapshot last taken for messages still serves for the copy that it owes.
    pub in_snapshot: bool,
}

pub enum State {
    Streaming,
    Recopying(Recopy),
    /// Its source table is gone. Changes from before that still arrive, while the stream can explain them.
    Retired {
        gone_by: Lsn,
        draining: bool,
    },
}

pub struct Recopy {
    pub why: Option<String>,
    pub merge: Merge,
    /// A table that keeps history needs the changes from here to the copy, so the slot may not pass this.
    pub gap_from: Option<Lsn>,
    /// `None` while it waits for its turn.
    pub running: Option<Running>,
    /// What it has read under earlier snapshots.
    pub earlier: Option<Box<Earlier>>,
}

impl Recopy {
    /// Where the keys go that change, while the copy may need another snapshot.
    pub fn touched(&self) -> Option<&Arc<Touched>> {
        let of_running = || self.running.as_ref()?.job.touched.as_ref();
        self.earlier.as_ref().map(|earlier| &earlier.touched).or_else(of_running)
    }

    /// Changes from here on may come after rows that the copy has read.
    pub fn reads_from(&self) -> Option<Lsn> {
        let of_running = || self.running.as_ref().map(|running| running.started_at);
        self.earlier.as_ref().map(|earlier| earlier.bookmark.place.position).or_else(of_running)
    }
}

pub struct Earlier {
    pub bookmark: Bookmark,
    pub sink: Arc<dyn CopySink>,
    pub touched: Arc<Touched>,
    /// The next snapshot is held until the stream has reached it, so it waits for the stream to get here first.
    pub not_before: Lsn,
}

pub struct Running {
    pub job: Arc<Job>,
    /// The snapshot is at or after this.
    pub started_at: Lsn,
    pub spool: Box<Spool>,
    /// Ends the copy when this is dropped.
    pub _cancel: tokio_util::sync::DropGuard,
}

/// How sure it is that the walsender knows the table to be published. Only old minor releases go past `Unproven`.
pub enum Joining {
    /// Its first round has not ended.
    New,
    /// It has the changes up to here, and the stream is to be started anew for the rest.
    Replaying(Lsn),
    Unproven,
    /// For a position behind the write transactions that were running.
    AwaitingWriters(watch::Receiver<Option<Result<Lsn, Fault>>>),
    /// To be started anew, here or later.
    AwaitingStream(Lsn),
    Proven,
}

impl Joining {
    pub fn restart_at(&self) -> Option<Lsn> {
        match *self {
            Self::Replaying(position) | Self::AwaitingStream(position) => Some(position),
            _ => None,
        }
    }
}

pub enum Route {
    Unbound,
    Bound(Binding),
    Ignored,
}

impl Table {
    pub fn new(plan: Plan, record: Record, counters: Arc<TableCounters>) -> Self {
        counters.key_bounds.set(record.key_bounds.clone());
        counters.objects.set(record.objects.clone().unwrap_or_default());
        Self {
            builder: ChangeBuilder::new(plan.rows_builder()),
            plan: Arc::new(plan),
            record,
            state: State::Streaming,
            skip_below: Lsn(0),
            committed: None,
            doubted: None,
            dirty: false,
            route: Route::Unbound,
            routed: 0,
            succeeded_at: None,
            key_binding: Binding::new(Vec::new(), 0),
            own_relation: None,
            identities: PartitionIdentities::default(),
            joining: Joining::New,
            counters,
            strange_labels: StrangeLabels::default(),
            in_snapshot: false,
        }
    }

    /// The builder must have been emptied.
    pub fn set_plan(&mut self, plan: Arc<Plan>, now: Lsn) {
        let rejoined = self.record.has_gap_before(&plan) || plan.shape.slipped_out_since(&self.record.shape);
        if rejoined && !matches!(self.joining, Joining::New) {
            self.joining = Joining::Unproven;
        }
        self.record.follow(&plan, now);
        self.builder = ChangeBuilder::new(plan.rows_builder());
        self.plan = plan;
        self.route = Route::Unbound;
    }

    pub fn recopy(&self) -> Option<&Recopy> {
        match &self.state {
            State::Recopying(recopy) => Some(recopy),
            _ => None,
        }
    }

    pub fn owes_copy(&self) -> bool {
        self.recopy().is_some() || (self.record.owed_copy.is_some() && !self.record.retired)
    }

    pub fn gap_from(&self) -> Option<Lsn> {
        self.recopy()?.gap_from
    }

    /// The slot may not pass this, so that a copy can be finished after a crash.
    pub fn holds_slot_at(&self) -> Option<Lsn> {
        let recopy = self.recopy()?;
        recopy
            .gap_from
            .or(recopy.reads_from().filter(|_| recopy.touched().is_some_and(|touched| touched.is_open())))
    }

    pub fn wants(&self, commit: Lsn) -> bool {
        commit >= self.skip_below
            && match &self.state {
                State::Streaming => true,
                State::Recopying(recopy) => recopy.gap_from.is_some() || recopy.reads_from().is_some(),
                State::Retired { draining, .. } => *draining,
            }
    }

    /// Whether a lake has rows of it that no copy would bring back.
    pub fn keeps_history(&self) -> bool {
        self.plan.table.messages.is_none() && self.record.merge(&self.plan) != Merge::Replace
    }

    /// Whether the catalog has shown another table in its name since this commit.
    pub fn is_in_swap(&self, commit: Lsn) -> bool {
        self.record.predecessors.iter().any(|(_, until)| commit < *until)
    }

    /// Whether a change of the relation is this table's. Around a swap, that is while the relation has its name.
    pub fn takes(&self, oid: u32, relations: &HashMap<u32, Relation>, commit: Lsn) -> bool {
        let has_name = || relations.get(&oid).is_some_and(|relation| relation.name == self.plan.shape.name);
        self.wants(commit)
            && match self.state {
                _ if self.is_in_swap(commit) => has_name(),
                _ if oid != self.plan.shape.oid => false,
                State::Retired { .. } if self.keeps_history() => has_name(),
                _ => true,
            }
    }

    /// Leaves to the copy a successor's updates that lack a value, which the old table's rows must not supply.
    pub fn fillable(&self, changes: Changes) -> Result<Changes, Fault> {
        let Some(from) = self.succeeded_at.filter(|_| self.gap_from().is_some()) else { return Ok(changes) };
        let mut keep = vec![true; changes.len()];
        for &(row, _) in &changes.absent {
            let event = changes.events[row];
            if event.op == Op::Update && (event.commit, event.seq) >= from {
                let has_before = row > 0 && changes.events[row - 1].op == Op::Before;
                keep[row - usize::from(has_before)..=row].fill(false);
            }
        }
        changes.filter(&keep)
    }

    pub fn is_routed(&self, oid: u32) -> bool {
        self.routed == oid && !matches!(self.route, Route::Unbound)
    }

    /// Routes the relation if a known shape has exactly its columns, and its old rows say enough.
    pub fn bind_exactly(&mut self, relation: &Relation) -> bool {
        let earlier = self.record.earlier.iter().rev().map(|earlier| &earlier.shape);
        let shape = std::iter::once(&self.plan.shape).chain(earlier).find(|shape| shape.explains(relation));
        let inputs = shape.map(|shape| {
            let named = |name: &String| shape.columns.iter().find(|column| column.name == *name);
            Vec::from_iter(
                relation.columns.iter().map(|column| self.plan.input_of(named(&column.name)?.attnum)),
            )
        });
        let Some(mut inputs) = inputs.filter(|inputs| self.identifies_rows(relation, inputs)) else {
            return false;
        };
        self.fill_by_name(relation, &mut inputs);
        self.route_to(inputs);
        true
    }

    /// For the changes before a copy that no known shape explains: by the columns' order, or else by their names.
    pub fn bind_loosely(&mut self, relation: &Relation) {
        let input_of = |name: &String| self.plan.inputs.iter().position(|input| input.column.name == *name);
        let shape = &self.plan.shape;
        // The changes of a successor, or in another tool's slot, may be older than every shape that is known.
        let is_bracketed =
            relation.oid == shape.oid && self.record.predecessors.is_empty() && !self.record.partial;
        let oldest = self.record.earlier.first().map_or(shape, |earlier| &earlier.shape);
        let mut inputs: Vec<_> = match align(oldest, shape, relation).filter(|_| is_bracketed) {
            Some(attnums) => attnums.into_iter().map(|attnum| self.plan.input_of(attnum)).collect(),
            None => relation.columns.iter().map(|column| input_of(&column.name)).collect(),
        };
        for (input, column) in inputs.iter_mut().zip(&relation.columns) {
            input.take_if(|_| self.plan.entry.exclude_columns.contains(&column.name));
        }
        self.fill_by_name(relation, &mut inputs);
        let usable = self.plan.table.mode == Mode::Changelog || self.identifies_rows(relation, &inputs);
        if usable { self.route_to(inputs) } else { self.route = Route::Ignored }
    }

    /// No copy mends a message, so a value that has no column yet goes to the one that had its name, or has it now.
    fn fill_by_name(&self, relation: &Relation, inputs: &mut [Option<usize>]) {
        if self.plan.table.messages.is_none() {
            return;
        }
        for (at, column) in relation.columns.iter().enumerate() {
            let earlier = self.record.earlier.iter().rev().map(|earlier| &earlier.shape);
            let namesakes = (earlier.chain([&self.plan.shape]))
                .filter_map(|shape| shape.columns.iter().find(|known| known.name == column.name));
            let input = namesakes
                .filter_map(|known| self.plan.input_of(known.attnum))
                .find(|input| !inputs.contains(&Some(*input)));
            inputs[at] = inputs[at].or(input);
        }
    }

    fn route_to(&mut self, inputs: Vec<Option<usize>>) {
        let read = inputs.into_iter().map(|input| input.filter(|&input| self.plan.inputs[input].is_read));
        let mut binding = Binding::new(read.collect(), self.plan.inputs.len());
        binding.unsupplied_are_absent = self.plan.table.messages.is_some();
        self.key_binding = binding.narrowed_to(&self.plan.key_inputs());
        self.route = Route::Bound(binding);
    }

    fn identifies_rows(&self, relation: &Relation, inputs: &[Option<usize>]) -> bool {
        let plan = &self.plan;
        // A root's identity says nothing of what its partitions log, so each of their changes is judged by itself.
        let is_root = plan.shape.partitioned && relation.oid == plan.shape.oid;
        if plan.needs_full_identity.is_some() && !relation.full_identity && !is_root {
            return false;
        }
        let is_sent = |&output: &usize| {
            let position = inputs.iter().position(|input| *input == Some(plan.outputs[output].reads[0]));
            position.is_some_and(|position| is_root || relation.columns[position].in_identity)
        };
        !plan.applies_old_images() || plan.table.key.iter().all(is_sent)
    }

    pub fn listed(&self) -> ListedTable {
        ListedTable {
            source: self.plan.table.source.clone(),
            target: self.plan.table.target.clone(),
            committed: self.committed,
            gone_by: match self.state {
                State::Retired { gone_by, .. } => Some(gone_by),
                _ => None,
            },
            doubted: self.doubted.filter(|_| self.owes_copy()),
            // Each round lists every table, and most keep nothing out.
            withheld: Some(
                match self.plan.entry.transform.is_none() && self.plan.entry.exclude_columns.is_empty() {
                    true => Withheld::nothing(self.record.shape.oid),
                    false => self.record.withheld(),
                },
            ),
        }
    }

    pub fn report(&self, streams: bool) -> TableReport {
        let (state, message) = match &self.state {
            State::Streaming if self.owes_copy() && self.in_snapshot => (TableState::Copying, None),
            State::Streaming if self.owes_copy() => (TableState::Pending, self.record.owed_copy.clone()),
            State::Streaming if streams => (TableState::Streaming, None),
            State::Streaming => (TableState::Copied, None),
            State::Recopying(Recopy { running: None, earlier: None, why, .. }) => {
                (TableState::Pending, why.clone())
            }
            State::Recopying(Recopy { why, .. }) => (TableState::Copying, why.clone()),
            State::Retired { .. } => (TableState::Dropped, None),
        };
        let message = message.map(|why| format!("copied again, because {why}"));
        let purge = self.record.purge.as_ref().map(Purge::message);
        let message = message.into_iter().chain(purge).reduce(|copy, purge| format!("{copy}; {purge}"));
        let (name, target) = (self.plan.table.source.to_string(), self.plan.table.target.to_string());
        TableReport { name, target, state, message, ..TableReport::default() }
    }
}
