//! Whether the source still has every change after a position that the destination recorded.

use tailrace_capture::{ReplicationConnection, wal_position};
use tailrace_change::{Fault, Lsn, Reason, SourceIdentity};
use tailrace_crds::{CdcPipeline, OnLost, RESYNC_ANNOTATION};
use tailrace_postgres::{Database, Slot};

use crate::journal::{Journal, Progress};

/// The source as it is now, and how far its past is the one that the pipeline followed.
#[derive(Clone, Debug)]
pub struct History {
    pub source: SourceIdentity,
    /// The end of the log, on the current timeline and on the one that the pipeline last saw.
    ends: Vec<(u32, Lsn)>,
}

impl History {
    pub async fn read(
        replication: &mut ReplicationConnection,
        database: &Database,
        progress: Option<&Progress>,
    ) -> Result<Self, Fault> {
        let source = replication.identify().await?;
        let mut ends = vec![(source.timeline, wal_position(&database.endpoint, &database.client).await?)];
        if let Some(earlier) = progress.map(|progress| progress.source.timeline) {
            ends.extend(
                replication.end_of_timeline(earlier, source.timeline).await?.map(|end| (earlier, end)),
            );
        }
        Ok(Self { source, ends })
    }

    /// For a pipeline that only copies, whose role need not be allowed a replication connection.
    pub async fn without_stream(database: &Database) -> Result<Self, Fault> {
        let (system_id, timeline, database) = database.identify().await?;
        let source = SourceIdentity { system_id, timeline, database };
        Ok(Self { ends: vec![(timeline, Lsn(0))], source })
    }

    /// The same history, once the log has grown to `end`.
    pub fn reaching(mut self, end: Lsn) -> Self {
        self.ends[0].1 = end;
        self
    }

    pub fn end(&self) -> Lsn {
        self.ends[0].1
    }

    fn is_same_database(&self, other: &SourceIdentity) -> bool {
        (&self.source.system_id, &self.source.database) == (&other.system_id, &other.database)
    }

    /// Whether a position that was reached on `source` lies in this server's past.
    pub fn includes(&self, source: &SourceIdentity, position: Lsn) -> bool {
        // A table that has had no change since a failover still names an older timeline.
        let end = self.ends.iter().rev().find(|(timeline, _)| source.timeline <= *timeline);
        self.is_same_database(source) && end.is_some_and(|(_, end)| position <= *end)
    }

    /// Why the stream cannot carry on from `progress`.
    pub fn break_since(
        &self,
        pipeline: &CdcPipeline,
        progress: &Progress,
        slot: Option<&Slot>,
    ) -> Option<Fault> {
        let (was, position) = (&progress.source, progress.position);
        if !self.is_same_database(was) {
            let spell = |source: &SourceIdentity| {
                format!("database {} of system {}", source.database, source.system_id)
            };
            return Some(Fault::stall(
                Reason::SourceChanged,
                format!(
                    "the destination was filled from {}, and the source is now {}",
                    spell(was),
                    spell(&self.source)
                ),
                format!("point spec.source at the first database, or {}", how_to_start_afresh(pipeline)),
            ));
        }
        let cause = match slot {
            None => "is gone".into(),
            Some(slot) if slot.lost => "was invalidated, and the changes that it held are gone".into(),
            Some(slot) if slot.confirmed > position => {
                format!(
                    "is at {}, past {position} where this pipeline left it: it was made anew or advanced",
                    slot.confirmed
                )
            }
            Some(_) if !self.includes(was, position) => {
                format!(
                    "is on a server that lacks changes before {position}, as after a failover or a restore"
                )
            }
            Some(_) => return None,
        };
        Some(Fault::stall(
            Reason::SlotLost,
            format!("the replication slot {} {cause}", pipeline.slot_name()),
            format!("set spec.source.slot.onLost: Resync, or {}", how_to_start_afresh(pipeline)),
        ))
    }
}

pub fn may_start_afresh(pipeline: &CdcPipeline, journal: &Journal, fault: &Fault) -> bool {
    journal.wants_fresh_start()
        || (fault.reason == Reason::SlotLost && pipeline.spec.source.slot.on_lost == OnLost::Resync)
}

/// With mode `Lsn`, the slot must still have the position to start from.
pub fn check_start_position(pipeline: &CdcPipeline, confirmed: Lsn, end: Lsn) -> Result<(), Fault> {
    let fault = |reason, message| {
        Err(Fault::stall(
            reason,
            message,
            format!("set spec.source.start.lsn between {confirmed} and {end}, or use mode Initial"),
        ))
    };
    match pipeline.spec.source.start.lsn {
        Some(lsn) if lsn < confirmed => fault(
            Reason::SlotLost,
            format!("the slot {} is at {confirmed}, already past {lsn}", pipeline.slot_name()),
        ),
        Some(lsn) if lsn > end => fault(Reason::InvalidSpec, format!("the source has not yet reached {lsn}")),
        _ => Ok(()),
    }
}

fn how_to_start_afresh(pipeline: &CdcPipeline) -> String {
    let name = pipeline.metadata.name.as_deref().unwrap_or_default();
    // Only a pipeline in a cluster has a UID.
    let command = match pipeline.metadata.namespace.as_ref().filter(|_| pipeline.metadata.uid.is_some()) {
        Some(namespace) => {
            format!("kubectl annotate --overwrite cdc {name} -n {namespace} {RESYNC_ANNOTATION}=$(date +%s)")
        }
        None => "tailrace resync -f FILE".into(),
    };
    format!("copy all tables again with: {command}")
}
