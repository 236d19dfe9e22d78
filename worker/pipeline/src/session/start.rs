//! Opens a session: validates, provisions, and makes sure that no change was missed since the last one.

use std::sync::Arc;

use tailrace_capture::{ReplicationConnection, reachable_position, server_start, wal_position};
use tailrace_change::{Destination, Fault, Lsn, Reason, failpoint};
use tailrace_crds::{CdcPipeline, Class, StartMode};
use tailrace_postgres::{Database, Selection};
use tokio::sync::watch;
use tokio::time::Instant;

use super::messages::lost_state;
use super::sharing::Moves;
use super::{Session, in_time};
use crate::Worker;
use crate::check::{Findings, examine};
use crate::continuity::{History, check_start_position, may_start_afresh};
use crate::journal::Journal;
use crate::proof::{Proof, Replay, prove};
use crate::witness::Witness;

impl<'a> Session<'a> {
    /// `None` for a surplus shard that has no table left.
    pub async fn start(worker: &'a Worker) -> Result<Option<Self>, Fault> {
        let database = Arc::new(Database::connect(&worker.pipeline, &worker.secrets).await?);
        let session = Self::open(worker, database.clone()).await;
        // Whatever keeps a round from running must not keep the application from updating its tables.
        if session.is_err()
            && let Err(fault) = database.withdraw_harmed_tables().await
        {
            tracing::warn!("{fault}");
        }
        session
    }

    async fn open(worker: &'a Worker, database: Arc<Database>) -> Result<Option<Self>, Fault> {
        let pipeline = &worker.pipeline;
        let mut destination = (worker.open_destination)().await?;
        let mut journal = Journal::read(destination.notes(), pipeline).await?;
        if pipeline.is_surplus_shard() && journal.progress.is_none() {
            failpoint("before-retiring");
            return database.teardown_shard().await.map(|_| None);
        }
        let unretired =
            journal.peers.iter().filter(|(_, progress)| !progress.retired).map(|(shard, _)| *shard);
        let with_slots = in_time(&database, database.shards_in_source()).await?;
        worker.status.lock().other_shards =
            unretired.chain(with_slots.into_iter().filter(|_| pipeline.streams())).collect();
        let (selection, mut preflight_warnings) =
            validate(pipeline, &database, &mut *destination, &journal).await?;

        if journal.progress.is_none() {
            journal.introduce_shard().await?;
        }
        let lost = if journal.progress.is_none() { lost_state(worker, &database).await? } else { None };
        let state_lost = lost.is_some();
        preflight_warnings.extend(lost.inspect(|fault| tracing::warn!(fix = fault.fix, "{fault}")));

        let mut proof = Some(Proof::default());
        let mut witness = Witness::default();
        let (history, stream, confirmed) = if pipeline.streams() {
            let mut replication = ReplicationConnection::connect(&database.endpoint).await?;
            replication.limit_read_ahead(worker.batch_bytes * 2);
            let history = in_time(&database, History::read(&mut replication, &database)).await?;
            proof = prepare_slot(worker, &database, &mut *destination, &selection, &mut journal, &history)
                .await?;
            let stream =
                in_time(&database, replication.stream(&pipeline.slot_name(), &pipeline.publication_name()))
                    .await?;
            // Holding the slot keeps other workers out, so only what is read from here on can be trusted.
            let slot = in_time(&database, database.slot()).await?;
            journal = Journal::read(destination.notes(), pipeline).await?;
            let history = history
                .reaching(in_time(&database, wal_position(&database.endpoint, &database.client)).await?);
            if let Some(fault) =
                journal.progress.as_ref().and_then(|p| history.break_since(pipeline, p, slot.as_ref()))
            {
                if !may_start_afresh(pipeline, &journal, &fault) {
                    stream.close().await;
                    return Err(fault);
                }
                tracing::warn!("{fault}; copying its tables again");
                proof = None;
            }
            let slot = slot.ok_or_else(|| database.endpoint.lost("the slot went while it was in use"))?;
            let started = in_time(&database, server_start(&database.endpoint, &database.client)).await?;
            witness = Witness::new(started, pipeline.publication_name(), slot.confirmed);
            if let Some(earlier) = journal.progress.as_ref().and_then(|progress| progress.witness.clone())
                && earlier.publication == witness.publication
                && proof.is_some()
            {
                witness = earlier;
                witness.server_start = started;
            }
            (history, Some(stream), slot.confirmed)
        } else {
            (in_time(&database, History::without_stream(&database)).await?, None, Lsn(0))
        };

        let mut uncopied_start = None;
        if journal.progress.is_none() {
            check_start_position(pipeline, confirmed, history.end())?;
            uncopied_start = match pipeline.spec.source.start.mode {
                StartMode::Initial | StartMode::SnapshotOnly => None,
                StartMode::Slot => Some(confirmed),
                StartMode::Latest => Some(history.end()),
                StartMode::Lsn => pipeline.spec.source.start.lsn,
            };
        }
        let goal = match &stream {
            None => Some(Lsn(0)),
            Some(_) if worker.once => {
                Some(in_time(&database, reachable_position(&database.endpoint, &database.client)).await?)
            }
            Some(_) => None,
        };
        tracing::info!(source = %database.endpoint, position = %confirmed, "connected");
        Ok(Some(Self {
            worker,
            database,
            destination,
            moves: Moves::resume(&journal, confirmed).await?,
            journal,
            journal_holds: proof.is_some(),
            proof: proof.unwrap_or_default(),
            witness,
            history,
            stream,
            uncopied_start,
            tables: Vec::new(),
            by_oid: Default::default(),
            gone: Vec::new(),
            skipped: Default::default(),
            preflight_warnings,
            exclusion_warnings: Vec::new(),
            relations: Default::default(),
            just_described: None,
            transaction: None,
            unseen: Vec::new(),
            position: confirmed,
            buffered_bytes: 0,
            behind: false,
            cut: confirmed,
            reviewed: false,
            stamp: None,
            next_round: Instant::now(),
            last_recorded: Instant::now(),
            goal,
            wave: None,
            wave_news: Arc::default(),
            reached: watch::Sender::new(confirmed),
            bookmarked: Vec::new(),
            snapshot: None,
            state_lost,
        }))
    }
}

/// Fails with the first finding, and logs the others.
async fn validate(
    pipeline: &CdcPipeline,
    database: &Database,
    destination: &mut (dyn Destination + 'static),
    journal: &Journal,
) -> Result<(Selection, Vec<Fault>), Fault> {
    // To preflight, another database of the same server looks like a slot whose name is taken.
    if let Some(progress) = &journal.progress
        && progress.source.database != database.endpoint.database()
        && let history = in_time(database, History::without_stream(database)).await?
        && let Some(fault) = history.break_since(pipeline, progress, None)
        && fault.reason == Reason::SourceChanged
        && !may_start_afresh(pipeline, journal, &fault)
    {
        return Err(fault);
    }
    let mut preflight = in_time(database, database.preflight()).await?;
    // The journal knows more about a lost slot than the source does.
    preflight.faults.retain(|fault| journal.progress.is_none() || fault.reason != Reason::SlotNotFound);
    preflight.warnings.retain(|fault| !matches!(fault.reason, Reason::SlotLost | Reason::SlotNotFound));
    let (selection, mut warnings) = (preflight.selection.clone(), preflight.warnings.clone());
    // Each review reports these afresh.
    warnings.retain(|warning| {
        selection.skipped.iter().chain(&selection.missing).all(|(_, fault)| fault != warning)
    });
    let mut findings = Findings::default();
    if journal.progress.is_none() {
        // All of it comes before provisioning, so that a pipeline that cannot run leaves nothing in PostgreSQL.
        examine(pipeline, database, preflight, Some(destination), Some(journal), &mut findings).await;
    } else {
        findings.faults = preflight.faults;
    }
    for warning in &warnings {
        tracing::warn!(fix = warning.fix, "{warning}");
    }
    let mut faults = findings.faults.into_iter();
    let Some(first) = faults.next() else { return Ok((selection, warnings)) };
    for fault in faults {
        tracing::error!(fix = fault.fix, "{fault}");
    }
    Err(first)
}

/// Makes the slot at the first start. Later it is made again only where a person allowed that, and
/// then there is no proof.
async fn prepare_slot(
    worker: &Worker,
    database: &Database,
    destination: &mut dyn Destination,
    selection: &Selection,
    journal: &mut Journal,
    history: &History,
) -> Result<Option<Proof>, Fault> {
    let pipeline = &worker.pipeline;
    // Only the last stream can tell of a slot that looks sound and cannot be read.
    let last_fault = worker.status.lock().report.fault.clone();
    let unreadable =
        last_fault.filter(|fault| (fault.reason, fault.class) == (Reason::SlotLost, Class::Retry));
    let mut slot = in_time(database, database.slot()).await?;
    slot.iter_mut().for_each(|slot| slot.lost |= unreadable.is_some());
    let Some(mut progress) = journal.progress.clone() else {
        // Nothing has reached the destination, so a slot that was invalidated while waiting has lost nothing.
        let copies = pipeline.spec.source.start.mode == StartMode::Initial;
        if copies && slot.is_some_and(|slot| slot.lost) {
            database.remake_slot().await?;
        }
        return database.provision(selection).await.map(|()| Some(Proof::default()));
    };
    // A slot that is merely ahead is judged once it is ours: another worker may be moving it.
    let is_sound = slot.as_ref().is_some_and(|slot| !slot.lost) && !progress.abandoned;
    let fault = if is_sound && history.includes(&progress.source, progress.position) {
        match prove(pipeline, database, destination, &progress, Replay::Own).await? {
            Ok(proof) => return Ok(Some(proof)),
            Err(fault) => Some(fault),
        }
    } else {
        history.break_since(pipeline, &progress, slot.as_ref())
    };
    match fault {
        Some(fault) if !may_start_afresh(pipeline, journal, &fault) => match unreadable {
            Some(cause) if fault.reason == Reason::SlotLost => Err(Fault { message: cause.message, ..fault }),
            _ => Err(fault),
        },
        _ => {
            database.sync_publication(selection).await?;
            // After a restore the new slot may lie before the progress, and would pass for the old one.
            progress.abandoned = true;
            journal.record(progress).await?;
            database.remake_slot().await.map(|()| None)
        }
    }
}
