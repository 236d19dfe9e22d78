//! A note of the stall that only the data shows, so that `check` knows of it with no worker to ask.
//!
//! A fault's words may quote a row, so the note has only its reason and the tables that it names.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tailrace_change::{Fault, Note, Notes, Reason, internal, read_versioned};
use tailrace_crds::{CdcPipeline, Class};

use crate::Worker;
use crate::check::Findings;
use crate::journal::Journal;
use crate::status::Status;

const VERSION: u32 = 1;
const POLL: Duration = Duration::from_secs(1);
const WRITE_LIMIT: Duration = Duration::from_secs(5);
/// `check` finds the others by itself, and sees at once when they are mended.
const ONLY_THE_DATA_SHOWS: &[Reason] =
    &[Reason::UnrepresentableValue, Reason::MessageTooLarge, Reason::MessageUnroutable, Reason::Internal];

#[derive(Serialize, Deserialize)]
struct StallNote {
    version: u32,
    /// `None` once the pipeline is past it.
    stall: Option<Stall>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Stall {
    reason: Reason,
    tables: Vec<String>,
    /// See [`orders`].
    orders: String,
}

impl Worker {
    /// Runs the pipeline, and notes its stalls in the destination.
    pub async fn run_and_note_stalls(&self) -> Result<(), Fault> {
        // A worker that waits for a person does not return. Both are polled, since they may share a lock.
        let while_waiting = async {
            loop {
                tokio::time::sleep(POLL).await;
                self.note_stall().await;
            }
        };
        let outcome = tokio::select! {
            outcome = Box::pin(self.run()) => outcome,
            never = while_waiting, if self.wait_on_stall => never,
        };
        self.note_stall().await;
        outcome
    }

    async fn note_stall(&self) {
        let Some(fault) = self.status.unnoted_stall() else { return };
        let noting = async {
            let notes = (self.open_destination)().await?.notes();
            let journal = Journal::read(notes.clone(), &self.pipeline).await?;
            let mut tables = self.status.table_names();
            tables.retain(|table| names(&fault.message, table));
            let stall = Stall { reason: fault.reason, tables, orders: orders(&self.pipeline, &journal) };
            store(&*notes, &self.pipeline, Some(stall)).await
        };
        match tokio::time::timeout(WRITE_LIMIT, noting).await {
            Ok(Ok(())) => self.status.lock().noted_stall = Noted::Stall(fault),
            Ok(Err(cause)) => tracing::debug!("cannot note the stall: {cause}"),
            Err(_) => tracing::debug!("cannot note the stall in time"),
        }
    }
}

/// What this process knows of the note.
#[derive(Default, PartialEq)]
pub(crate) enum Noted {
    #[default]
    Unknown,
    Stall(Fault),
    Nothing,
}

impl Status {
    fn unnoted_stall(&self) -> Option<Fault> {
        let shared = self.lock();
        let fault = shared.report.fault.as_ref()?;
        let is_noted = matches!(&shared.noted_stall, Noted::Stall(noted) if noted == fault);
        (fault.class == Class::Stall && ONLY_THE_DATA_SHOWS.contains(&fault.reason) && !is_noted)
            .then(|| fault.clone())
    }
}

/// For a session that has passed all that an earlier one could have stalled on. It costs one read a process.
pub(crate) async fn clear(worker: &Worker, notes: &dyn Notes) -> Result<(), Fault> {
    if worker.status.lock().noted_stall != Noted::Nothing {
        store(notes, &worker.pipeline, None).await?;
        worker.status.lock().noted_stall = Noted::Nothing;
    }
    Ok(())
}

/// An error, or a warning if a person has since done what may mend it.
pub(crate) async fn check(
    pipeline: &CdcPipeline,
    notes: &dyn Notes,
    journal: &Journal,
    findings: &mut Findings,
) {
    let stall = match read(notes, pipeline).await {
        Ok((_, Some(stall))) => stall,
        Ok((_, None)) => return,
        Err(fault) => return findings.faults.push(fault),
    };
    let place =
        if stall.tables.is_empty() { String::new() } else { format!(" on {}", stall.tables.join(", ")) };
    if stall.orders == orders(pipeline, journal) {
        findings.faults.push(Fault::stall(
            stall.reason,
            format!("the worker stalled{place}, and has not got past that"),
            "apply the fix that the worker prints with this fault, and run it; that clears this finding",
        ));
    } else {
        findings.warnings.push(Fault::stall(
            stall.reason,
            format!("the worker stalled{place}, before the last edit or resync request"),
            "run the worker, which shows whether that has mended it",
        ));
    }
}

/// A hash of what a person can change to get past a stall.
fn orders(pipeline: &CdcPipeline, journal: &Journal) -> String {
    let mut resyncs: BTreeSet<String> = journal.full_resyncs();
    resyncs.extend(journal.listed().iter().flat_map(|table| journal.resyncs_of(&table.source)));
    let spec = &pipeline.spec;
    let orders = json!([spec.tables, spec.on_unrepresentable, spec.destination.rabbitmq, resyncs]);
    hex::encode(&Sha256::digest(orders.to_string())[..8])
}

/// Whether the text has the table's whole name, and not just the start or end of another's.
fn names(text: &str, table: &str) -> bool {
    let continues = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(table)
        .any(|(at, _)| !text[..at].ends_with(continues) && !text[at + table.len()..].starts_with(continues))
}

fn note_name(pipeline: &CdcPipeline) -> String {
    format!("stall-{}", pipeline.shard())
}

async fn read(notes: &dyn Notes, pipeline: &CdcPipeline) -> Result<(u64, Option<Stall>), Fault> {
    let Some(note) = notes.read(&note_name(pipeline)).await? else { return Ok((0, None)) };
    let StallNote { stall, .. } = read_versioned("the pipeline's stall note", &note.text, VERSION)?;
    Ok((note.revision, stall))
}

/// If another worker writes first, its word stands.
async fn store(notes: &dyn Notes, pipeline: &CdcPipeline, stall: Option<Stall>) -> Result<(), Fault> {
    let (revision, stored) = read(notes, pipeline).await?;
    if stored == stall {
        return Ok(());
    }
    let text = serde_json::to_string(&StallNote { version: VERSION, stall }).map_err(internal)?;
    notes.write(&note_name(pipeline), &Note { revision: revision + 1, text }).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn a_table_is_not_named_by_a_longer_name() {
        let text = "column v of public.t2, in the row with id 1";
        assert!(names(text, "public.t2") && !names(text, "public.t") && !names(text, "c.t2"));
    }
}
