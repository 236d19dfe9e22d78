//! What a destination stores with a table, so that a worker can resume from the destination alone.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_crds::{Fault, Lsn, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceIdentity {
    pub system_id: String,
    pub timeline: u32,
    pub database: String,
    /// Where the timeline forked, if that is known. Two promoted standbys can take the same number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline_start: Option<Lsn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub source: SourceIdentity,
    /// The source table, in SQL spelling.
    pub table: String,
    /// The table has exactly the transactions whose commit record starts below this.
    pub position: Lsn,
    /// The pipeline's own record of the table, which a destination does not look into.
    pub detail: serde_json::Value,
}

/// Reads stored JSON whose `version` field is at most `newest`.
pub fn read_versioned<T: DeserializeOwned>(what: &str, text: &str, newest: u32) -> Result<T, Fault> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |cause: serde_json::Error| {
        Fault::stall(
            Reason::DestinationUnwritable,
            format!("{what} cannot be read: {cause}"),
            "restore it, or remove it so that the data is copied again",
        )
    };
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    if version > newest {
        return Err(Fault::stall(
            Reason::DestinationUnwritable,
            format!("{what} has format version {version}, and this release reads up to {newest}"),
            "run the release of Tailrace that wrote it, or a later one",
        ));
    }
    serde_json::from_str(text).map_err(damaged)
}
