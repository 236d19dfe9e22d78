//! Takes the stream's messages into their tables' builders, and full builders to the destination.

mod joining;
mod partitions;

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use tailrace_capture::pgoutput::{self, Malformed, Message, RowChange};
use tailrace_capture::{Frame, Frames, Transaction};
use tailrace_change::{Changes, Fault, Merge, Op, Reason};
use tailrace_crds::{OnUnrepresentable, resync_command};

use super::Session;
use crate::shaping::Shaper;
use crate::table::{Recopy, Route, State, Table};

impl Session<'_> {
    pub(super) async fn take_in(&mut self, frames: Frames) -> Result<(), Fault> {
        let restart = self.next_restart();
        let restart_before = |position| restart.filter(|restart| *restart <= position);
        for frame in frames.iter() {
            let data = match frame? {
                Frame::Data(data) => data,
                Frame::Keepalive(sent) => {
                    if self.transaction.is_none() {
                        if let Some(restart) = restart_before(sent) {
                            self.restart_stream(restart).await?;
                            break;
                        }
                        self.position = self.position.max(sent);
                    }
                    continue;
                }
            };
            match pgoutput::parse(data)? {
                Message::Begin { commit, committed_at, xid } => {
                    if let Some(restart) = restart_before(commit) {
                        self.restart_stream(restart).await?;
                        break;
                    }
                    self.send_copies(commit).await?;
                    self.transaction = Some(Transaction::new(commit, committed_at, xid));
                    self.unseen.push(xid);
                    if !std::mem::replace(&mut self.behind, true) {
                        let since =
                            SystemTime::UNIX_EPOCH + Duration::from_micros(committed_at.max(0) as u64);
                        self.worker.status.fall_behind(since);
                    }
                }
                Message::Commit { end } => {
                    if let Some(ended) = self.transaction.take().filter(|ended| ended.seq() > 0) {
                        self.witness.observe((&ended).into());
                    }
                    self.position = self.position.max(end);
                    if self.round_is_due() {
                        self.round().await?;
                    }
                }
                Message::Relation(relation) => {
                    self.meet_namesake(&relation).await?;
                    for &index in self.by_oid.get(&relation.oid).into_iter().flatten() {
                        self.tables[index].route = Route::Unbound;
                    }
                    self.just_described = Some(relation.oid);
                    self.relations.insert(relation.oid, relation);
                }
                Message::Row { relation, mut change } => {
                    let relation = self.attribute(relation, &mut change).await?;
                    if !self.push(relation, Some(&change))? {
                        self.bind(relation).await?;
                        self.push(relation, Some(&change))?;
                    }
                    self.transaction.as_mut().ok_or(Malformed)?.advance(Some(&change));
                }
                Message::Truncate { relations } => {
                    self.just_described = None;
                    let relations = self.attribute_truncate(relations).await?;
                    for (index, relation) in relations.into_iter().enumerate() {
                        // Each message needs a number of its own.
                        if index > 0 && self.sends_messages() {
                            self.transaction.as_mut().ok_or(Malformed)?.advance(None);
                        }
                        self.bind(relation).await?;
                        self.push(relation, None)?;
                    }
                    self.transaction.as_mut().ok_or(Malformed)?.advance(None);
                }
                Message::Ignored => {}
            }
            if self.buffered_bytes >= self.worker.batch_bytes {
                self.flush().await?;
            }
        }
        if self.sends_messages() {
            self.flush().await?;
        }
        self.reached.send_replace(self.position);
        Ok(())
    }

    /// Gives a change, or with `None` a TRUNCATE, to the relation's tables. False if one has to be bound first.
    fn push(&mut self, oid: u32, change: Option<&RowChange>) -> Result<bool, Fault> {
        let within = self.transaction.as_ref().ok_or(Malformed)?;
        let Some(indexes) = self.by_oid.get(&oid) else { return Ok(true) };
        let takes = |table: &Table| table.takes(oid, &self.relations, within.commit());
        if indexes.iter().map(|&index| &self.tables[index]).any(|table| !table.is_routed(oid) && takes(table))
        {
            return Ok(false);
        }
        for &index in indexes {
            let table = &mut self.tables[index];
            if let Route::Bound(binding) = &table.route
                && takes(table)
            {
                let before = table.builder.bytes();
                match change {
                    Some(change) => table.builder.push(binding, within, change)?,
                    None => table.builder.push_truncate(within),
                }
                self.buffered_bytes += table.builder.bytes() - before;
                if let Some((touched, change)) = table.recopy().and_then(Recopy::touched).zip(change) {
                    touched.push(&table.key_binding, within, change)?;
                }
            }
        }
        Ok(true)
    }

    /// Works out which of a table's columns the relation's are. Where nothing proves that, it is copied again.
    async fn bind(&mut self, oid: u32) -> Result<(), Fault> {
        if self.unexplained(oid)?.is_empty() {
            return Ok(());
        }
        self.review().await?;
        for index in self.unexplained(oid)? {
            self.distrust(index, "the stream shows it with columns or a key that the catalog no longer has")
                .await?;
            self.tables[index].bind_loosely(self.relations.get(&oid).ok_or(Malformed)?);
        }
        Ok(())
    }

    /// Only the stream shows a partition that took its rows away, or was emptied, before a review first saw it.
    async fn check_partition(&mut self, root: u32, partition: u32) -> Result<(), Fault> {
        let commit = self.transaction.ok_or(Malformed)?.commit();
        let follows = |table: &Table| {
            let shape = &table.plan.shape;
            (shape.oid == root && shape.partitioned && table.wants(commit))
                && !matches!(table.state, State::Retired { .. })
        };
        let lacks_it = |table: &Table| {
            follows(table) && table.plan.shape.leaves.iter().all(|leaf| leaf.oid != partition)
        };
        let was_emptied = |table: &Table| {
            let mut joined = table.record.empty_partitions.iter();
            follows(table) && joined.any(|(oid, empty_at)| *oid == partition && commit < *empty_at)
        };
        if self.tables.iter().any(lacks_it) {
            self.review().await?;
        }
        for index in 0..self.tables.len() {
            if lacks_it(&self.tables[index]) {
                self.distrust(index, "the stream shows a partition that the catalog no longer has").await?;
            } else if was_emptied(&self.tables[index]) {
                self.distrust(index, "the stream shows rows of a partition that joined empty").await?;
            }
        }
        Ok(())
    }

    /// Has the table copied again, unless a copy that comes after this change is already due.
    pub(super) async fn distrust(&mut self, index: usize, why: &str) -> Result<(), Fault> {
        if self.sends_messages() {
            self.owe_copy_unless_spared(index, why.into());
        } else if self.tables[index].gap_from().is_none() || self.is_spooling(index) {
            self.copy_again(index, Some(why.into()), false).await?;
        }
        Ok(())
    }

    /// Whether the change now arriving may be one that follows the table's running copy.
    fn is_spooling(&self, index: usize) -> bool {
        let from = self.tables[index].recopy().and_then(Recopy::reads_from);
        from.zip(self.transaction).is_some_and(|(from, within)| within.commit() >= from)
    }

    /// Binds the tables that a known shape explains the relation for, and lists the others.
    fn unexplained(&mut self, oid: u32) -> Result<Vec<usize>, Malformed> {
        let within = self.transaction.ok_or(Malformed)?;
        let commit = within.commit();
        let mut unexplained = Vec::new();
        for &index in self.by_oid.get(&oid).into_iter().flatten() {
            let (table, relation) = (&mut self.tables[index], self.relations.get(&oid).ok_or(Malformed)?);
            if table.is_routed(oid) || !table.takes(oid, &self.relations, commit) {
                continue;
            }
            (table.route, table.routed) = (Route::Unbound, oid);
            if table.record.predecessors.first().is_some_and(|(first, _)| *first != oid) {
                table.succeeded_at.get_or_insert((commit, within.seq()));
            }
            // The catalog can no longer explain it, and no copy will bring these changes back.
            let is_gone = table.record.retired || oid != table.plan.shape.oid;
            if is_gone && table.keeps_history() {
                if oid != table.plan.shape.oid || !table.bind_exactly(relation) {
                    table.bind_loosely(relation);
                }
                continue;
            }
            let mut bound = table.bind_exactly(relation);
            if !bound && table.record.retired && table.plan.table.messages.is_some() {
                table.bind_loosely(relation);
                bound = true;
            }
            match &mut table.state {
                State::Retired { draining, .. } => {
                    *draining = bound && relation.name == table.plan.shape.name
                }
                _ if !bound => unexplained.push(index),
                _ => {}
            }
        }
        Ok(unexplained)
    }

    /// Empties every builder.
    pub(super) async fn flush(&mut self) -> Result<(), Fault> {
        self.buffered_bytes = 0;
        let policy = self.worker.pipeline.spec.on_unrepresentable;
        let (mut batches, mut grown, mut incomplete) = (Vec::new(), 0, Vec::new());
        for index in 0..self.tables.len() {
            let table = &mut self.tables[index];
            if table.builder.is_empty() {
                continue;
            }
            let (changes, blemishes) = table.builder.finish()?;
            table.strange_labels.note(&table.plan, &table.record.earlier, &changes);
            let count = changes.events.iter().filter(|event| event.op != Op::Before).count();
            table.counters.changes.fetch_add(count as u64, Ordering::Relaxed);
            let (plan, counters) = (table.plan.clone(), table.counters.clone());
            let shaper = Shaper { plan: &plan, policy, counters: &counters };
            let read_bytes = changes.rows.get_array_memory_size();
            for part in shaper.streamed_in_parts(&changes, &blemishes) {
                let part = part?;
                if policy == OnUnrepresentable::Stall {
                    plan.require_payloads(&part)?;
                }
                // A transform can make rows far larger, and a write takes one batch of each table.
                if grown > self.worker.batch_bytes || batches.last().is_some_and(|(last, _)| *last == index) {
                    incomplete.extend(self.write(std::mem::take(&mut batches)).await?);
                    grown = 0;
                }
                grown += part.rows.get_array_memory_size().saturating_sub(read_bytes);
                match &mut self.tables[index].state {
                    _ if part.is_empty() => {}
                    State::Recopying(Recopy { running: Some(running), .. }) => running.spool.push(&part)?,
                    // The copy's next snapshot will have them.
                    State::Recopying(Recopy { gap_from: None, .. }) => {}
                    _ => batches.push((index, part)),
                }
            }
        }
        incomplete.extend(self.write(batches).await?);
        incomplete.dedup();
        for index in incomplete {
            self.copy_for_unfilled(index).await?;
        }
        Ok(())
    }

    pub(super) async fn copy_for_unfilled(&mut self, index: usize) -> Result<(), Fault> {
        let why = match self.tables[index].plan.table.key_per_partition {
            true => "a change could not be matched to one row, as when two partitions hold the same key",
            false => "an update left out a large value that the destination does not have",
        };
        self.copy_again(index, Some(why.into()), false).await
    }

    /// Gives changes to the destination. Lists the tables that only a copy can now make right.
    pub(super) async fn write(&mut self, batches: Vec<(usize, Changes)>) -> Result<Vec<usize>, Fault> {
        let fillable =
            |(index, changes): (usize, Changes)| Ok((index, self.tables[index].fillable(changes)?));
        let batches = batches.into_iter().map(fillable).collect::<Result<Vec<_>, Fault>>()?;
        let batches = batches.into_iter().filter(|(_, changes)| !changes.is_empty());
        let targeted = |(index, changes): (usize, Changes)| {
            (index, (self.tables[index].plan.table.target.clone(), changes))
        };
        let (indexes, batches): (Vec<usize>, Vec<_>) = batches.map(targeted).unzip();
        let mut incomplete = Vec::new();
        if batches.is_empty() {
            return Ok(incomplete);
        }
        for (index, written) in indexes.into_iter().zip(self.destination.write(batches).await?) {
            let table = &mut self.tables[index];
            table.dirty = true;
            table.counters.unmapped.fetch_add(written.unmapped, Ordering::Relaxed);
            if written.ambiguous {
                incomplete.push(index);
                continue;
            }
            let Some(what) = written.first_unfilled else { continue };
            let streaming = matches!(table.state, State::Streaming);
            let source = &table.plan.shape.name;
            if streaming && !table.record.partial && table.record.merge(&table.plan) == Merge::Replace {
                incomplete.push(index);
            } else if streaming && self.worker.pipeline.spec.on_unrepresentable == OnUnrepresentable::Stall {
                return Err(Fault::stall(
                    Reason::UnrepresentableValue,
                    format!(
                        "an update of {source} left out {what}, a large value that the destination never had"
                    ),
                    format!(
                        "copy the table with `{}`, or set spec.onUnrepresentable: SetNull; \
                         ALTER TABLE {source} REPLICA IDENTITY FULL keeps it from happening again",
                        resync_command(source)
                    ),
                ));
            } else {
                table.counters.nulled.fetch_add(written.unfilled, Ordering::Relaxed);
                tracing::warn!(table = %source, count = written.unfilled, "stored NULL for {what}, which an update left out");
            }
        }
        Ok(incomplete)
    }
}
