//! This shard's side of the tables that move between shards. [`crate::handover`] has the rules.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tailrace_capture::{describe, next_transaction, oldest_transaction, reachable_position};
use tailrace_change::{Fault, Lsn, TableName, failpoint};
use tailrace_postgres::{Selected, Selection};
use tokio::time::Instant;

use super::Session;
use crate::handover::{Hold, Step, Waiting, step};
use crate::journal::Journal;
use crate::table::{State, Table};

/// Rounds come quickly for this long after a table has made a step, since the other shard's is then due.
const HURRY: Duration = Duration::from_secs(30);

pub struct Moves {
    pub waiting: BTreeMap<TableName, Waiting>,
    /// Newly published tables, each with its membership, and a transaction that is later than all which began
    /// before. The stream may lack those ones' changes to it.
    joining: HashMap<TableName, (String, i64)>,
    /// Until the first review, the tables that an earlier session got somewhere with.
    inherited: HashSet<TableName>,
    /// Of the last review, for each table that is not simply followed: its step, and the shard that it waits for.
    steps: BTreeMap<TableName, (Step, u32)>,
    stepped_at: Instant,
    /// Only a new session can take up a table, since it reads the slot from its start.
    pub needs_new_session: bool,
    /// The other shards' tables.
    pub elsewhere: HashSet<TableName>,
}

impl Moves {
    /// `confirmed` is the slot's position.
    pub async fn resume(journal: &Journal, confirmed: Lsn) -> Result<Self, Fault> {
        let followed = || journal.listed().iter().filter(|listed| listed.gone_by.is_none());
        let mut inherited: HashSet<TableName> = followed()
            .filter(|listed| listed.committed.is_some())
            .map(|listed| listed.target.clone())
            .collect();
        if inherited.len() < followed().count() {
            let begun = journal.bookmarks().await?.into_iter().map(|bookmark| bookmark.target);
            inherited.extend(begun.filter(|target| followed().any(|listed| listed.target == *target)));
        }
        let waiting = journal.progress.iter().flat_map(|progress| &progress.waiting).map(|waiting| {
            (waiting.target.clone(), Waiting { since: waiting.since.max(confirmed), ..waiting.clone() })
        });
        let (joining, steps, elsewhere) = Default::default();
        Ok(Self {
            waiting: waiting.collect(),
            joining,
            inherited,
            steps,
            stepped_at: Instant::now(),
            needs_new_session: false,
            elsewhere,
        })
    }

    pub fn are_under_way(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn are_brisk(&self) -> bool {
        self.are_under_way() && self.stepped_at.elapsed() < HURRY
    }

    /// Whether a table may be between two shards, so that neither can say how far it is.
    pub fn hide_a_table(&self) -> bool {
        !self.waiting.is_empty() || !self.joining.is_empty()
    }

    pub fn summary(&self) -> Option<String> {
        let (target, (step, other)) = self.steps.iter().min_by_key(|(_, (step, _))| *step == Step::Leave)?;
        let what = match step {
            Step::BeginToAwait => {
                format!("taking over {target}, once the write transactions that are running have ended")
            }
            Step::Wait(_) if self.waiting.get(target).is_some_and(|waiting| !waiting.offered) => {
                format!("waiting for shard {other} to hand over {target}")
            }
            Step::Take | Step::Follow => format!("taking over {target}"),
            Step::FollowUntil(_) | Step::Wait(_) | Step::Leave => {
                format!("handing {target} to shard {other}")
            }
        };
        Some(if self.steps.len() > 1 {
            format!("{what}; {} tables are moving", self.steps.len())
        } else {
            what
        })
    }
}

impl Session<'_> {
    fn followed_targets(&self) -> impl Iterator<Item = &TableName> {
        let followed = self.tables.iter().filter(|table| !matches!(table.state, State::Retired { .. }));
        followed.map(|table| &table.plan.table.target).chain(&self.moves.inherited)
    }

    /// The tables that stay in this shard's publication, whichever shard they are meant for.
    pub(super) fn kept_targets(&self) -> HashSet<TableName> {
        let offered = self.moves.waiting.values().filter(|waiting| waiting.offered);
        self.followed_targets().chain(offered.map(|waiting| &waiting.target)).cloned().collect()
    }

    /// Takes each table a step further, and leaves in `selection.tables` those to follow now. All are published.
    pub(super) async fn share(&mut self, selection: &mut Selection) -> Result<(), Fault> {
        let steps = self.next_steps(&selection.tables).await?;
        let (moves, reviewed) = (&mut self.moves, self.reviewed);
        let step_of = |target: &TableName| steps.get(target).map_or(Step::Follow, |(step, _)| *step);
        moves.joining.retain(|target, _| step_of(target) == Step::BeginToAwait);
        moves.waiting.retain(|target, waiting| match step_of(target) {
            Step::Wait(since) => {
                waiting.since = since;
                true
            }
            step => step == Step::Take,
        });
        let joining: Vec<&Selected> =
            selection.tables.iter().filter(|table| step_of(&table.target) == Step::BeginToAwait).collect();
        self.begin_to_await(&joining).await?;

        let mut needs_new_session = false;
        let is_absent = |table: &mut Selected| match step_of(&table.target) {
            Step::Follow | Step::FollowUntil(_) => false,
            Step::Take => {
                needs_new_session |= reviewed;
                reviewed
            }
            Step::Leave if self.tables.iter().any(|known| known.plan.table.target == table.target) => {
                needs_new_session = true;
                false
            }
            Step::BeginToAwait | Step::Wait(_) | Step::Leave => true,
        };
        let absent: Vec<Selected> = selection.tables.extract_if(.., is_absent).collect();
        selection.elsewhere.extend(absent);

        let moves = &mut self.moves;
        let kinds = |steps: &BTreeMap<_, (Step, _)>| {
            Vec::from_iter(steps.values().map(|(step, _)| std::mem::discriminant(step)))
        };
        if kinds(&steps) != kinds(&moves.steps) {
            moves.stepped_at = Instant::now();
        }
        moves.elsewhere = selection.elsewhere.iter().map(|table| table.name.clone()).collect();
        moves.needs_new_session |= needs_new_session;
        let said = moves.summary();
        (moves.steps, moves.inherited) = (steps, HashSet::new());
        if let Some(summary) = moves.summary().filter(|summary| said.as_ref() != Some(summary)) {
            tracing::info!("{summary}");
        }
        Ok(())
    }

    async fn next_steps(&mut self, tables: &[Selected]) -> Result<BTreeMap<TableName, (Step, u32)>, Fault> {
        let (pipeline, own) = (&self.worker.pipeline, self.worker.pipeline.shard());
        let followed: HashSet<&TableName> = self.followed_targets().collect();
        let mut unsettled = HashMap::new();
        for table in tables {
            let assigned = pipeline.shard_of(&pipeline.spec.tables[table.entry], &table.target);
            let follows = followed.contains(&table.target).then_some(Hold::Follows(self.cut));
            if assigned != own || follows.is_none() {
                let hold = follows.or(self.moves.waiting.get(&table.target).map(Waiting::hold));
                unsettled.insert(&table.target, (assigned, Vec::from_iter(hold.map(|hold| (own, hold)))));
            }
        }
        if !unsettled.is_empty() {
            self.journal.poll_peers().await?;
        }
        for (shard, progress) in &self.journal.peers {
            for (target, hold) in progress.holds() {
                unsettled.get_mut(target).into_iter().for_each(|(_, holds)| holds.push((*shard, hold)));
            }
        }
        let steps = unsettled.into_iter().map(|(target, (assigned, holds))| {
            let holder = holds.iter().map(|(shard, _)| *shard).find(|shard| *shard != own && assigned == own);
            (target.clone(), (step(own, assigned, &holds), holder.unwrap_or(assigned)))
        });
        Ok(steps.filter(|(_, (step, _))| *step != Step::Follow).collect())
    }

    async fn begin_to_await(&mut self, tables: &[&Selected]) -> Result<(), Fault> {
        let (endpoint, client, moves) = (&self.database.endpoint, &self.database.client, &mut self.moves);
        let new: Vec<_> = tables.iter().filter(|table| !moves.joining.contains_key(&table.target)).collect();
        if !new.is_empty() {
            let (publication, oids) =
                (self.worker.pipeline.publication_name(), Vec::from_iter(new.iter().map(|table| table.oid)));
            let mut shapes = describe(endpoint, client, Some(&publication), &oids).await?;
            let barrier = next_transaction(endpoint, client).await?;
            for table in new {
                let membership = shapes.remove(&table.oid).map(|shape| shape.membership).unwrap_or_default();
                moves.joining.insert(table.target.clone(), (membership, barrier));
            }
        }
        if moves.joining.is_empty() {
            return Ok(());
        }
        let oldest = oldest_transaction(endpoint, client).await?;
        let since = reachable_position(endpoint, client).await?;
        for (target, (membership, _)) in moves.joining.extract_if(|_, (_, barrier)| *barrier < oldest) {
            moves.waiting.insert(target.clone(), Waiting { target, since, membership, offered: false });
        }
        Ok(())
    }

    /// For a table that is being admitted. Its record names the publication that it was last followed through.
    pub(super) fn take_up(&mut self, table: &mut Table) {
        let Some(waiting) = self.moves.waiting.get(&table.plan.table.target) else { return };
        if waiting.membership == table.plan.shape.membership && waiting.since <= table.skip_below {
            tracing::info!(table = %table.plan.shape.name, position = %table.skip_below, "taking it over");
            (table.record.shape.membership, table.dirty) = (waiting.membership.clone(), true);
        }
    }

    /// Marks for a last commit the tables that their own shards can go on with from here, and names them.
    pub(super) fn mark_offers(&mut self) -> HashSet<TableName> {
        // The other shard takes recorded progress as a promise, and after a crash of the server that may be ahead.
        let recorded =
            self.journal.progress.as_ref().filter(|_| self.journal_holds).map(|progress| progress.position);
        let mut offers = HashSet::new();
        for table in self.tables.iter_mut().filter(|table| matches!(table.state, State::Streaming)) {
            if let Some((Step::FollowUntil(Some(since)), _)) = self.moves.steps.get(&table.plan.table.target)
                && Some(self.position) >= recorded.max(Some(*since))
            {
                table.dirty = true;
                offers.insert(table.plan.table.target.clone());
            }
        }
        offers
    }

    /// Lets go of the marked tables, which are now committed.
    pub(super) fn offer(&mut self, targets: &HashSet<TableName>) {
        if targets.is_empty() {
            return;
        }
        failpoint("before-offer");
        for table in self.tables.extract_if(.., |table| targets.contains(&table.plan.table.target)) {
            let (target, since) = (table.plan.table.target.clone(), self.position.max(table.skip_below));
            tracing::info!(table = %table.plan.shape.name, position = %since, "handing it over");
            self.destination.close(&target);
            let membership = table.plan.shape.membership.clone();
            self.moves.waiting.insert(target.clone(), Waiting { target, since, membership, offered: true });
        }
        self.moves.stepped_at = Instant::now();
        self.index_tables();
    }

    /// Whether this is a surplus shard with nothing left to do.
    pub(super) fn may_retire(&self) -> bool {
        self.worker.pipeline.is_surplus_shard()
            && self.reviewed
            && self.tables.is_empty()
            && !self.moves.are_under_way()
    }
}
