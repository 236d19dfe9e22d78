//! Writes the spool and the pipeline's progress beside the stream, and removes the objects that neither needs.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tailrace_change::{Lsn, failpoint};
use tokio_util::task::AbortOnDropHandle;

use super::Engine;
use crate::protocol::{Event, Recording, TableId};
use crate::spool::{Draft, Kind, Spooled, Stretch, Written};
use crate::state::store::{ProgressWriter, ShardStore};
use crate::state::{PipelineState, Progress};

/// Objects that are left then go at the next start.
const LAST_REMOVAL_WAIT: Duration = Duration::from_secs(5);

pub struct Storing {
    pub store: ShardStore,
    writer: Arc<tokio::sync::Mutex<ProgressWriter>>,
    /// Of each progress that may be the stored one. The last is that of the latest write.
    listed: Vec<Vec<Stretch>>,
    next_object: u64,
    /// The tables of the object that is being written, one for each draft, and where its outcome goes.
    writing: Option<(Vec<TableId>, Arc<Mutex<Written>>)>,
    removing: Option<AbortOnDropHandle<()>>,
}

fn stretches(progress: &Progress) -> Vec<Stretch> {
    progress.tables.iter().flat_map(|listed| &listed.spooled).flat_map(Spooled::stretches).cloned().collect()
}

impl Storing {
    pub fn new(store: ShardStore, state: &PipelineState) -> Self {
        Self {
            writer: Arc::new(store.progress_writer(state).into()),
            store,
            listed: state.progress.iter().map(stretches).collect(),
            next_object: 0,
            writing: None,
            removing: None,
        }
    }

    pub async fn settle(&mut self) {
        if let Some(removing) = self.removing.take() {
            drop(tokio::time::timeout(LAST_REMOVAL_WAIT, removing).await);
        }
    }
}

impl Engine {
    pub(super) fn spool(&mut self, ids: &[TableId]) {
        let (mut tables, mut drafts) = (Vec::new(), Vec::new());
        for (id, table) in ids.iter().filter_map(|id| Some((*id, self.tables.get(id)?))) {
            drafts.extend(Draft::all(&table.target, Kind::Rows, table.rows.in_memory()));
            drafts.extend(Draft::all(&table.target, Kind::Keys, table.keys.in_memory()));
            tables.resize(drafts.len(), id);
        }
        let (spool, object, written) =
            (self.shared.spool.clone(), self.storing.next_object, Arc::<Mutex<Written>>::default());
        self.storing.next_object += u64::from(!drafts.is_empty());
        self.storing.writing = Some((tables, written.clone()));
        self.spawn(async move {
            let outcome = if drafts.is_empty() { Ok(Vec::new()) } else { spool.write(object, drafts).await };
            Event::Spooled(
                outcome.map(|segments| *written.lock().unwrap_or_else(PoisonError::into_inner) = segments),
            )
        });
    }

    /// Frees the memory of what the spool now has.
    pub(super) fn note_spooled(&mut self) {
        let Some((ids, written)) = self.storing.writing.take() else { return };
        let written = std::mem::take(&mut *written.lock().unwrap_or_else(PoisonError::into_inner));
        for (id, (draft, location)) in ids.iter().zip(written) {
            if let Some(table) = self.tables.get_mut(id) {
                table.backlog(draft.kind).set_spooled(&draft.entries, &location);
            }
        }
    }

    pub(super) fn record(
        &mut self,
        Recording { bookmarks, mut progress, backlogs, follows_commit }: Recording,
    ) {
        let series = &self.shared.spool.series;
        for (index, id) in backlogs {
            let (Some(table), Some(Spooled { through, rows, keys })) =
                (self.tables.get(&id), &mut progress.tables[index].spooled)
            else {
                continue;
            };
            rows.iter_mut()
                .for_each(|rows| rows.stretches = table.rows.stretches(series, rows.from..*through));
            keys.iter_mut()
                .for_each(|keys| keys.stretches = table.keys.stretches(series, keys.from..*through));
        }
        self.storing.listed.push(stretches(&progress));
        let (store, writer) = (self.storing.store.clone(), self.storing.writer.clone());
        let recording = async move {
            if let Some(bookmarks) = bookmarks {
                store.record_bookmarks(bookmarks).await?;
                failpoint("copy-bookmarked");
            }
            if progress.waiting.iter().any(|waiting| waiting.offered) {
                failpoint("before-offer");
            }
            writer.lock().await.record(&progress).await?;
            if follows_commit {
                failpoint("before-ack");
            }
            Ok(())
        };
        self.spawn(async move { Event::Recorded(recording.await) });
    }

    /// The latest progress is known to be the stored one.
    pub(super) fn remove_unneeded_objects(&mut self) {
        let (storing, spool) = (&mut self.storing, self.shared.spool.clone());
        storing.listed.drain(..storing.listed.len().saturating_sub(1));
        if spool.is_empty()
            || storing.writing.is_some()
            || storing.removing.as_ref().is_some_and(|task| !task.is_finished())
        {
            return;
        }
        let backlogs = self.tables.values().flat_map(|table| [&table.rows, &table.keys]);
        let held: Vec<Stretch> =
            backlogs.flat_map(|backlog| backlog.stretches(&spool.series, Lsn(0)..Lsn(u64::MAX))).collect();
        let unneeded = spool.unneeded(storing.listed.iter().flatten().chain(&held));
        if unneeded.is_empty() {
            return;
        }
        let events = self.shared.events.clone();
        storing.removing = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            match spool.remove(unneeded).await {
                Ok(()) => drop(events.send(Event::SpoolShrank(spool.bytes()))),
                Err(fault) => tracing::warn!("the spool's old objects stay for now: {fault}"),
            }
        })));
    }
}
