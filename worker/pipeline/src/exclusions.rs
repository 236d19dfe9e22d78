//! What a user left out stays out: guards against a misspelt name, and against a rename.

mod renames;

use std::collections::{BTreeMap, HashMap};

use tailrace_capture::TableSchema;
use tailrace_change::{Fault, Reason};
use tailrace_crds::CdcPipeline;
use tailrace_postgres::Selection;

pub use self::renames::{Exclusion, Withheld, check_renamed};

/// The names in a pattern's `excludeColumns` that none of its tables has, by the index of the entry.
pub struct StrayExclusions(BTreeMap<usize, Vec<String>>);

impl StrayExclusions {
    /// The selected tables, and those of other shards that may have an excluded column.
    pub fn tables_to_describe(pipeline: &CdcPipeline, selection: &Selection) -> Vec<u32> {
        let others = selection
            .elsewhere
            .iter()
            .filter(|table| !pipeline.spec.tables[table.entry].exclude_columns.is_empty());
        selection.tables.iter().chain(others).map(|table| table.oid).collect()
    }

    pub fn find(pipeline: &CdcPipeline, selection: &Selection, schemas: &HashMap<u32, TableSchema>) -> Self {
        let mut strays = BTreeMap::new();
        for table in selection.tables.iter().chain(&selection.elsewhere) {
            let entry = &pipeline.spec.tables[table.entry];
            let Some(schema) = schemas.get(&table.oid).filter(|_| entry.pattern.is_some()) else { continue };
            let names = strays.entry(table.entry).or_insert_with(|| entry.exclude_columns.clone());
            names.retain(|name| !schema.has_column_named(name));
        }
        Self(strays)
    }

    pub fn of(&self, entry: usize) -> Vec<String> {
        self.0.get(&entry).cloned().unwrap_or_default()
    }

    pub fn warnings(&self) -> Vec<Fault> {
        let warning = |(entry, names): (&usize, &Vec<String>)| {
            Fault::stall(
                Reason::ColumnNotFound,
                format!("no table of spec.tables[{entry}] has the excluded column {}", names.join(" or ")),
                "correct excludeColumns, unless it is meant for tables to come",
            )
        };
        self.0.iter().filter(|(_, names)| !names.is_empty()).map(warning).collect()
    }
}
