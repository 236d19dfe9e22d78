//! A copy that takes several snapshots: its bookmark between two of them, and going on from one after a crash.
//!
//! The slot is held at the bookmark, so that a new session learns again which keys have changed since.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tailrace_capture::reachable_position;
use tailrace_change::{Fault, Merge, failpoint, internal};
use tailrace_crds::Mode;

use super::{Session, in_time};
use crate::bookmark::{Bookmark, Place, fingerprint};
use crate::objects::names_objects;
use crate::plan::Plan;
use crate::table::{Earlier, State, Table};
use crate::touched::Touched;
use crate::wave::Job;

impl Session<'_> {
    /// `None` for a table whose copy has to be read under one snapshot.
    pub(super) fn track_keys(&self, plan: &Plan, merge: Merge) -> Option<Arc<Touched>> {
        let sees_every_change =
            self.worker.pipeline.spec.source.publication.manage || plan.applies_everything();
        // A changelog sorts a new copy after all its history, by a position that only the last snapshot has.
        let follows_history = plan.table.mode == Mode::Changelog && merge != Merge::Replace;
        // A bookmark does not list the objects that the rows so far have named.
        let has_bookmark = !follows_history && names_objects(plan).next().is_none();
        let has_unique_key = plan.key_is_identity() && !plan.table.key_per_partition;
        (self.stream.is_some() && sees_every_change && has_unique_key && has_bookmark)
            .then(|| Arc::new(Touched::new(plan, self.worker.scratch.clone())))
    }

    pub(super) fn bookmark(
        &mut self,
        index: usize,
        job: &Job,
        place: Place,
        saved: serde_json::Value,
    ) -> Result<(), Fault> {
        let Table { state: State::Recopying(recopy), record, counters, .. } = &mut self.tables[index] else {
            return Ok(());
        };
        let bookmark = Bookmark {
            target: job.plan.table.target.clone(),
            source: self.history.source.clone(),
            fingerprint: fingerprint(&job.plan, record, recopy.merge),
            place: place.clone(),
            rows: counters.copied_rows.load(Ordering::Relaxed),
            key_bounds: counters.key_bounds.get(),
            saved,
        };
        tracing::info!(table = %job.plan.shape.name, rows = bookmark.rows, "copied so far");
        let touched = job.touched.clone().ok_or_else(|| internal("a copy paused that cannot go on"))?;
        recopy.earlier =
            Some(Box::new(Earlier { bookmark, sink: job.sink.clone(), touched, not_before: place.position }));
        Ok(())
    }

    fn earlier(&self) -> impl Iterator<Item = &Earlier> {
        self.tables.iter().filter_map(|table| table.recopy()?.earlier.as_deref())
    }

    pub(super) fn copy_awaits_stream(&self) -> bool {
        self.earlier().any(|earlier| earlier.not_before > self.position)
    }

    /// Comes before the slot moves.
    pub(super) async fn record_bookmarks(&mut self) -> Result<(), Fault> {
        let positions: Vec<_> = self.earlier().map(|earlier| earlier.bookmark.place.position).collect();
        if positions != self.bookmarked {
            let bookmarks = self.earlier().map(|earlier| earlier.bookmark.clone()).collect();
            self.journal.record_bookmarks(bookmarks).await?;
            self.bookmarked = positions;
            failpoint("copy-bookmarked");
        }
        Ok(())
    }

    /// Gives the tables that wait for a copy what an earlier session has read of them. Nothing has been streamed yet.
    pub(super) async fn resume_copies(&mut self) -> Result<(), Fault> {
        if self.stream.is_none() || self.sends_messages() || !self.is_copying() {
            return Ok(());
        }
        for bookmark in self.journal.bookmarks().await? {
            self.bookmarked.push(bookmark.place.position);
            let index = self.tables.iter().position(|table| table.plan.table.target == bookmark.target);
            if let Some(index) = index {
                self.resume(index, bookmark).await?;
            }
        }
        Ok(())
    }

    async fn resume(&mut self, index: usize, bookmark: Bookmark) -> Result<(), Fault> {
        let (table, position) = (&self.tables[index], bookmark.place.position);
        let Some(recopy) = table.recopy() else { return Ok(()) };
        let fits = |plan: &Plan| bookmark.fingerprint == fingerprint(plan, &table.record, recopy.merge);
        let Plan { entry, shape, .. } = &*table.plan;
        let as_first_stored = Plan::new(entry, shape.as_first_stored(), bookmark.target.clone());
        let holds = (fits(&table.plan) || as_first_stored.is_ok_and(|plan| fits(&plan)))
            && self.journal_holds
            && self.position <= position
            && self.proof.reaches.is_none_or(|reaches| position <= reaches)
            && self.history.includes(&bookmark.source, position)
            // Otherwise the copy has landed, and its files are the table's.
            && table.record.copied_at < Some(position);
        let touched = self.track_keys(&table.plan, recopy.merge).filter(|_| holds);
        let sink = match touched {
            Some(_) => {
                self.destination.resume_copy(&table.record.copied_table(&table.plan), &bookmark.saved).await?
            }
            None => None,
        };
        let Some((sink, touched)) = sink.zip(touched) else {
            tracing::info!(table = %table.plan.shape.name, "its unfinished copy is out of date, and starts over");
            return Ok(());
        };
        tracing::info!(table = %table.plan.shape.name, rows = bookmark.rows, "resuming its copy");
        let database = &self.database;
        let not_before = in_time(database, reachable_position(&database.endpoint, &database.client)).await?;
        let table = &mut self.tables[index];
        table.counters.copied_rows.store(bookmark.rows, Ordering::Relaxed);
        table.counters.key_bounds.set(bookmark.key_bounds.clone());
        if let State::Recopying(recopy) = &mut table.state {
            if recopy.gap_from.is_none() {
                table.skip_below = position;
            }
            recopy.earlier = Some(Box::new(Earlier { bookmark, sink, touched, not_before }));
        }
        Ok(())
    }
}
