//! Changes of partitions: those that come under the root's name, and those that come under their own.
//!
//! A slot's backlog has the second kind if the publication did not yet have `publish_via_partition_root`.

use std::collections::{BTreeMap, HashSet};

use tailrace_capture::pgoutput::{Malformed, RowChange};
use tailrace_change::Fault;

use crate::session::Session;
use crate::table::{Route, State, Table};

impl Session<'_> {
    /// The relation that a change is to be taken as of. Corrects what the change says of its old row.
    pub(super) async fn attribute(&mut self, oid: u32, change: &mut RowChange<'_>) -> Result<u32, Fault> {
        let described = self.just_described.take();
        let partition = described.filter(|&described| described != oid);
        if let Some(partition) = partition {
            self.check_partition(oid, partition).await?;
            self.check_attached(partition).await?;
        }
        let Some(indexes) = self.by_oid.get(&oid) else {
            if described.is_some() {
                self.find_root(oid).await?;
            }
            return Ok(self.stand_in(oid).unwrap_or(oid));
        };
        if indexes.iter().any(|&index| self.tables[index].plan.shape.partitioned) {
            self.end_standing_in(oid);
            self.note_identity(oid, partition)?;
            if change.is_update || change.old.is_some() {
                self.judge_old_row(oid, change).await?;
            }
        }
        Ok(oid)
    }

    /// The relations that a TRUNCATE is to be taken as of.
    pub(super) async fn attribute_truncate(&mut self, mut relations: Vec<u32>) -> Result<Vec<u32>, Fault> {
        let mut by_root: BTreeMap<u32, HashSet<u32>> = BTreeMap::new();
        for &oid in &relations {
            if !self.by_oid.contains_key(&oid) {
                self.find_root(oid).await?;
                if let Some(root) = self.stand_in(oid) {
                    by_root.entry(root).or_default().insert(oid);
                }
            }
        }
        for (root, emptied) in by_root {
            let Some(index) = self.follower_of(root) else { continue };
            if self.tables[index].plan.shape.leaves.iter().all(|leaf| emptied.contains(&leaf.oid)) {
                relations.push(root);
            } else {
                self.distrust(index, "a partition was truncated").await?;
            }
        }
        Ok(relations)
    }

    /// The table that has this source now, and takes the present transaction.
    fn follower_of(&self, oid: u32) -> Option<usize> {
        let commit = self.transaction?.commit();
        self.by_oid.get(&oid)?.iter().copied().find(|&index| {
            let table = &self.tables[index];
            table.plan.shape.oid == oid
                && table.wants(commit)
                && !matches!(table.state, State::Retired { .. })
        })
    }

    /// While a table is a partition, its changes go to its parent. The catalog keeps no trace of that.
    async fn check_attached(&mut self, partition: u32) -> Result<(), Fault> {
        if self.follower_of(partition).is_none() {
            return Ok(());
        }
        self.review().await?;
        let Some(index) = self.follower_of(partition) else { return Ok(()) };
        self.distrust(index, "it was a partition of another table for a while").await
    }

    /// Notes in the relation's description whether it is a partition of a table that is followed.
    async fn find_root(&mut self, oid: u32) -> Result<(), Fault> {
        if self.tables.iter().any(|table| table.plan.shape.partitioned) {
            let root =
                self.database.tables_above(oid).await?.into_iter().find(|oid| self.by_oid.contains_key(oid));
            self.relations.get_mut(&oid).ok_or(Malformed)?.partition_of = root;
        }
        Ok(())
    }

    /// Has a partition's description serve as its root's, and names that root.
    fn stand_in(&mut self, oid: u32) -> Option<u32> {
        let partition = self.relations.get(&oid)?;
        let root = partition.partition_of?;
        if !self.relations.get(&root).is_some_and(|current| current.reads_like(partition)) {
            let own = self.relations.insert(root, partition.clone()).filter(|own| own.partition_of.is_none());
            for &index in self.by_oid.get(&root)? {
                let table = &mut self.tables[index];
                table.route = Route::Unbound;
                table.own_relation = own.clone().or(table.own_relation.take());
            }
        }
        Some(root)
    }

    /// The stream does not describe the root again just because a partition came under its own name.
    fn end_standing_in(&mut self, root: u32) {
        let Some(current) = self.relations.get_mut(&root).filter(|current| current.partition_of.is_some())
        else {
            return;
        };
        for &index in self.by_oid.get(&root).into_iter().flatten() {
            let table = &mut self.tables[index];
            table.route = Route::Unbound;
            if let Some(own) = table.own_relation.take() {
                *current = own;
            }
        }
    }

    /// `described` is the partition that the stream has just described, if any.
    fn note_identity(&mut self, root: u32, described: Option<u32>) -> Result<(), Malformed> {
        for &index in self.by_oid.get(&root).into_iter().flatten() {
            let Table { identities, plan, .. } = &mut self.tables[index];
            if identities.has_begun() && described.is_none() {
                continue;
            }
            let root = self.relations.get(&root).ok_or(Malformed)?;
            // Partitions may have been described before the table was followed.
            let earlier = if identities.begin(root) { &plan.shape.leaves[..] } else { &[] };
            for oid in earlier.iter().map(|leaf| leaf.oid).chain(described) {
                self.relations
                    .get(&oid)
                    .into_iter()
                    .for_each(|partition| identities.describe(root, partition));
            }
        }
        Ok(())
    }

    /// Has the table copied again if the partition may have logged too little to find the row by.
    async fn judge_old_row(&mut self, root: u32, change: &mut RowChange<'_>) -> Result<(), Fault> {
        self.bind(root).await?;
        let commit = self.transaction.ok_or(Malformed)?.commit();
        let (mut is_partial, mut says_too_little) = (false, false);
        for &index in self.by_oid.get(&root).into_iter().flatten() {
            let table = &mut self.tables[index];
            let is_read =
                table.takes(root, &self.relations, commit) && matches!(table.route, Route::Bound(_));
            let keeps_history = table.keeps_history();
            let Table { identities, plan, key_binding, state, .. } = table;
            is_partial |= change.key_only && !(plan.shape.oid == root && plan.shape.full_identity);
            for identity in identities.behind(*change) {
                is_partial = true;
                let has_key =
                    || key_binding.positions().all(|position| identity.logged.get(position) == Some(&true));
                let is_enough =
                    plan.needs_full_identity.is_none() && (!plan.applies_old_images() || has_key());
                if is_read && !is_enough && !std::mem::replace(&mut identity.answered, true) {
                    says_too_little = true;
                    if let State::Retired { draining, .. } = state {
                        *draining &= keeps_history;
                    }
                }
            }
        }
        change.key_only = is_partial;
        if says_too_little {
            // This stalls if the partition is still so, and otherwise the copy is later than all such changes.
            self.review().await?;
            if let Some(index) = self.follower_of(root) {
                self.distrust(index, "a partition had a replica identity that leaves out what is needed")
                    .await?;
            }
        }
        Ok(())
    }
}
