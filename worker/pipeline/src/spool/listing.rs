//! What the pipeline's progress says of one table's part of the spool. It is a stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tailrace_change::{Column, Lsn};

use crate::history::Heirs;
use crate::record::Record;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spooled {
    /// The stream supplies the table's changes from here on.
    pub through: Lsn,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Box<SpooledRows>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<SpooledKeys>,
}

/// The changes that continue a table's checkpoint, and the table as it will be with them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpooledRows {
    /// The position of that checkpoint.
    pub from: Lsn,
    pub record: Record,
    pub columns: Vec<Column>,
    #[serde(default, skip_serializing_if = "Heirs::is_empty")]
    pub heirs: Heirs,
    /// The position of a copy whose commit may or may not have gone through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landing: Option<Lsn>,
    /// The first change from a table that took this one's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succeeded_at: Option<(Lsn, u64)>,
    pub stretches: Vec<Stretch>,
}

/// The keys that have changed during a copy that may go on from a bookmark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpooledKeys {
    pub from: Lsn,
    pub stretches: Vec<Stretch>,
}

/// These objects have all of a table's changes that commit in this range. Any others of it in them do not count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    /// What the objects' names start with.
    pub series: String,
    /// Runs of their numbers, each with its first and last.
    pub objects: Vec<(u64, u64)>,
    pub commits: Range<Lsn>,
}

impl Stretch {
    pub fn objects(&self) -> impl Iterator<Item = u64> {
        self.objects.iter().flat_map(|(first, last)| *first..=*last)
    }
}

impl Spooled {
    pub fn stretches(&self) -> impl Iterator<Item = &Stretch> {
        let rows = self.rows.iter().flat_map(|rows| &rows.stretches);
        rows.chain(self.keys.iter().flat_map(|keys| &keys.stretches))
    }

    /// The rows, if a table that is stored with this position and record lacks them.
    pub fn rows_after(&self, position: Lsn, record: &Record) -> Option<&SpooledRows> {
        let rows = self.rows.as_deref().filter(|rows| (rows.from..self.through).contains(&position))?;
        // Positions repeat on a server that was restored, but a copy comes between the two.
        (record.copied_at == rows.record.copied_at || rows.has_landed(record)).then_some(rows)
    }
}

impl SpooledRows {
    pub fn has_landed(&self, stored: &Record) -> bool {
        self.landing.is_some() && self.landing == stored.copied_at
    }
}
