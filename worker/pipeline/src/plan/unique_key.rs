//! What vouches for a `key` that the entry names.
//!
//! A mirror finds its rows by all their values, and a changelog only appends, so a key may repeat in both. Other tables
//! hold one row for each key. A plain `SoftDelete` table knows which keys the source has, and the lake checks it as it
//! writes. The rest cannot tell a second row from one that the source has since deleted, and need a unique index.

use tailrace_capture::Shape;
use tailrace_change::{Fault, Reason};
use tailrace_crds::{Mode, spell_ident};

use super::Plan;

impl Plan {
    /// Settles what follows from the key that was chosen.
    pub(super) fn judge_key(&mut self) -> Result<(), Fault> {
        let soft_delete = self.table.mode == Mode::SoftDelete;
        self.table.checks_key = soft_delete && !self.key_is_identity();
        self.table.key_required &= soft_delete || !self.key_may_repeat();
        match self.needs_unique_index() {
            true => self.require_unique_key("its operations are filtered"),
            false => Ok(()),
        }
    }

    pub fn key_may_repeat(&self) -> bool {
        !self.table.key.is_empty() && !self.key_is_identity() && self.indexes_of_key(&self.shape).is_empty()
    }

    /// Whether the entry alone makes the table rely on an index.
    pub fn needs_unique_index(&self) -> bool {
        match self.table.mode {
            Mode::Mirror => self.table.upsert,
            Mode::SoftDelete => !self.applies_everything(),
            Mode::Changelog => false,
        }
    }

    /// Whether the key may have repeated for a time since the table had this shape.
    pub fn key_was_unguarded_since(&self, earlier: &Shape) -> bool {
        let (before, now) = (self.indexes_of_key(earlier), self.indexes_of_key(&self.shape));
        earlier.comparison.is_some() && !self.key_is_identity() && before.iter().all(|oid| !now.contains(oid))
    }

    /// The indexes that keep the key unique.
    fn indexes_of_key(&self, shape: &Shape) -> Vec<u32> {
        let key: Vec<i16> = self.key_columns().map(|column| column.attnum).collect();
        let never_null = |attnum: &i16| shape.column(*attnum).is_some_and(|column| column.not_null);
        let indexes = shape.comparison.iter().flat_map(|comparison| &comparison.unique_indexes);
        indexes
            .filter(|index| index.columns.iter().all(|attnum| key.contains(attnum)))
            .filter(|index| !index.nulls_may_repeat || index.columns.iter().all(never_null))
            .map(|index| index.oid)
            .collect()
    }

    /// `why` says what keeps the lake from checking the key by itself.
    pub fn require_unique_key(&self, why: &str) -> Result<(), Fault> {
        // A stored shape that says nothing of indexes is only used to take a table's last changes.
        if !self.key_may_repeat() || self.shape.comparison.is_none() {
            return Ok(());
        }
        let table = &self.shape.name;
        let key = Vec::from_iter(self.key_columns().map(|column| spell_ident(&column.name))).join(", ");
        let nullable = self.key_columns().filter(|column| !column.not_null);
        let not_null: String =
            nullable.map(|column| format!("ALTER {} SET NOT NULL, ", spell_ident(&column.name))).collect();
        Err(Fault::stall(
            Reason::KeyMissing,
            format!(
                "nothing keeps the key ({key}) of {table} unique, and since {why}, a second row with one key would \
                 replace the first unnoticed"
            ),
            format!(
                "in the entry's key, name columns that are NOT NULL and have a unique index; or use mode Changelog; \
                 or run: ALTER TABLE {table} {not_null}ADD UNIQUE ({key});"
            ),
        ))
    }
}
