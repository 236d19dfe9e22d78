//! What the pipeline stores with each table, and what a new plan means for rows that were kept under it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tailrace_capture::{Shape, drift, mixes_adds_and_drops};
use tailrace_change::{Checkpoint, Fault, Lsn, Merge, Reason, TableDef, TextKind, read_versioned};
use tailrace_crds::{Mode, Operation};

use crate::key_bounds::KeyBound;
use crate::plan::{Input, Plan, origin};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    pub shape: Shape,
    /// Shapes that the stream may still show, because the catalog is read ahead of it.
    pub earlier: Vec<EarlierShape>,
    outline: Outline,
    /// The tokens of the resync requests that the last copy answered.
    pub resyncs: BTreeSet<String>,
    /// It was never copied, so it has only the rows that changed since the start.
    pub partial: bool,
    /// It may have rows from another writer.
    pub adopted: bool,
    /// Its source table went away, so it may have missed changes.
    pub retired: bool,
    /// Why its rows have yet to be sent as messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owed_copy: Option<String>,
    /// Tables that had its name, each until some position. As messages, their last changes still go out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predecessors: Vec<(u32, Lsn)>,
    /// Partitions that joined with no copy, each because it was empty at some position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_partitions: Vec<(u32, Lsn)>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub key_bounds: BTreeSet<KeyBound>,
    /// Where its last copy met the stream.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied_at: Option<Lsn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierShape {
    pub shape: Shape,
    pub until: Lsn,
}

/// What decides a table's rows, besides the source's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Outline {
    /// A hash, since a transform may hold the salt that masks a column.
    shaping: String,
    operations: Vec<Operation>,
    origins: Vec<String>,
    key: BTreeSet<String>,
    filter: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    remembered: BTreeSet<String>,
}

impl Outline {
    fn of(plan: &Plan) -> Self {
        let entry = &plan.entry;
        let [excluded, text] = [&entry.exclude_columns, &entry.text_columns].map(BTreeSet::from_iter);
        let transform = entry.transform.as_deref().map(str::trim);
        let shaping = serde_json::json!([transform, excluded, text, entry.key, entry.mode]).to_string();
        let origins: Vec<String> = plan.table.columns.iter().map(|column| column.origin.clone()).collect();
        let remembered = plan.table.messages.iter().flat_map(|messages| &messages.remember);
        Self {
            remembered: remembered.map(|&column| origins[column].clone()).collect(),
            shaping: hex::encode(Sha256::digest(shaping)),
            operations: Operation::ALL.into_iter().filter(|operation| plan.applies(*operation)).collect(),
            key: plan.table.key.iter().map(|&column| origins[column].clone()).collect(),
            origins,
            filter: plan.filter_origin.clone(),
        }
    }
}

impl Record {
    pub fn new(plan: &Plan) -> Self {
        Self {
            version: VERSION,
            shape: plan.shape.clone(),
            earlier: Vec::new(),
            outline: Outline::of(plan),
            resyncs: BTreeSet::new(),
            partial: false,
            adopted: false,
            retired: false,
            owed_copy: None,
            predecessors: Vec::new(),
            empty_partitions: Vec::new(),
            key_bounds: BTreeSet::new(),
            copied_at: None,
        }
    }

    pub fn read(checkpoint: &Checkpoint) -> Result<Self, Fault> {
        read_versioned(
            &format!("the record of {}", checkpoint.table),
            &checkpoint.detail.to_string(),
            VERSION,
        )
    }

    /// Takes on a new plan. Changes before `now` may still have the old shape.
    pub fn follow(&mut self, plan: &Plan, now: Lsn) {
        let before = std::mem::replace(&mut self.shape, plan.shape.clone());
        if before.oid != plan.shape.oid {
            self.earlier.clear();
        } else if before.columns != plan.shape.columns {
            self.earlier.push(EarlierShape { shape: before, until: now });
        }
        self.outline = Outline::of(plan);
        self.retired = false;
    }

    /// The plan's table, allowing for rows that came from elsewhere or never came.
    pub fn table(&self, plan: &Plan) -> TableDef {
        let mut table = plan.table.clone();
        if (self.partial || self.adopted) && !table.key.is_empty() {
            (table.upsert, table.match_whole_row) = (true, false);
        }
        table
    }

    /// The same, once a copy has supplied the rows that never came.
    pub fn copied_table(&self, plan: &Plan) -> TableDef {
        Self { partial: false, ..self.clone() }.table(plan)
    }

    /// How a new copy treats the rows that the table has. History that the source has lost is kept.
    pub fn merge(&self, plan: &Plan) -> Merge {
        let follows_source = plan.applies_everything() && !self.adopted;
        match plan.table.mode {
            Mode::Mirror if follows_source => Merge::Replace,
            Mode::SoftDelete if follows_source => Merge::Refresh,
            Mode::Changelog if plan.applies(Operation::Truncate) => Merge::Refresh,
            _ if plan.applies(Operation::Update) && !plan.table.key.is_empty() => Merge::Overlay,
            _ => Merge::Underlay,
        }
    }

    /// Whether the entry was edited so that the old rows must go. They may hold what is now masked.
    pub fn is_reshaped_by(&self, plan: &Plan) -> bool {
        self.outline.shaping != Outline::of(plan).shaping
    }

    /// Whether the table was out of the stream's sight for a time.
    pub fn has_gap_before(&self, plan: &Plan) -> bool {
        self.retired || self.shape.oid != plan.shape.oid || self.shape.membership != plan.shape.membership
    }

    /// Why the rows kept so far and the stream do not add up to the table under `plan`.
    pub fn why_copy(&self, plan: &Plan) -> Option<String> {
        let (old, new) = (&self.outline, Outline::of(plan));
        if self.retired {
            return Some("it was away, so changes may have been missed".into());
        }
        if let Some(cause) = drift(&self.shape, &plan.shape) {
            return Some(cause);
        }
        if self.earlier.iter().any(|earlier| mixes_adds_and_drops(&earlier.shape, &plan.shape)) {
            return Some("columns were both added and dropped, which the stream cannot tell apart".into());
        }
        // A plain enum's values are checked one by one. Within other text, a label or member may have come and changed.
        let is_doubtful = |input: &&Input| {
            let before = self.shape.column(input.column.attnum).map(|column| &column.spelling);
            input.value.kind != TextKind::Enum
                && !input.column.spelling.is_empty()
                && before != Some(&input.column.spelling)
        };
        if let Some(input) = plan.inputs.iter().find(is_doubtful) {
            return Some(format!("column {} may print differently", input.column.name));
        }
        if old.key != new.key {
            return Some("its key changed".into());
        }
        if !new.remembered.is_subset(&old.remembered) {
            return Some("it has more columns to remember".into());
        }
        if old.operations != new.operations && plan.table.mode != Mode::Changelog {
            return Some("its operations were edited".into());
        }
        let added = plan.shape.columns.iter().filter(|column| self.shape.column(column.attnum).is_none());
        let added: Vec<String> = added.map(|column| origin(plan.shape.oid, column.attnum)).collect();
        let reads_others =
            new.origins.iter().any(|origin| !old.origins.contains(origin) && !added.contains(origin));
        (reads_others || old.filter != new.filter)
            .then(|| "its columns now come from other source columns".into())
    }

    /// Neither a rename nor a table made anew may bring an excluded column into the lake.
    pub fn check_exclusions(&self, plan: &Plan) -> Result<(), Fault> {
        let is_same_table = self.shape.oid == plan.shape.oid;
        if !is_same_table {
            plan.check_listed_columns()?;
        }
        let excluded =
            self.shape.columns.iter().filter(|column| plan.entry.exclude_columns.contains(&column.name));
        let table = &plan.shape.name;
        for old in excluded {
            let mut kept = plan.inputs.iter().map(|input| &input.column);
            if is_same_table {
                let Some(renamed) = kept.find(|column| column.attnum == old.attnum) else { continue };
                let name = &renamed.name;
                return Err(Fault::stall(
                    Reason::SchemaChanged,
                    format!("the excluded column {} of {table} is now named {name}", old.name),
                    format!("in excludeColumns, replace {} with {name}", old.name),
                ));
            }
            if !plan.shape.has_column_named(&old.name)
                && let Some(new) = kept.find(|column| !self.shape.has_column_named(&column.name))
            {
                return Err(Fault::stall(
                    Reason::SchemaChanged,
                    format!(
                        "{table} was made anew without the excluded column {}, and with {}",
                        old.name, new.name
                    ),
                    "add the column's new name to excludeColumns, or give the table an entry of its own above the pattern",
                ));
            }
        }
        Ok(())
    }

    /// What `onSchemaChange: Stall` stalls on.
    pub fn schema_change(&self, new: &Shape) -> Option<String> {
        let old = &self.shape;
        if old.oid != new.oid {
            return Some("it was dropped and created again".into());
        }
        let changed = new.columns.iter().find_map(|column| match old.column(column.attnum) {
            None => Some(format!("column {} was added", column.name)),
            Some(before) if before.name != column.name => {
                Some(format!("column {} was renamed to {}", before.name, column.name))
            }
            Some(before) => ((before.type_oid, before.typmod) != (column.type_oid, column.typmod))
                .then(|| format!("column {} changed its type", column.name)),
        });
        let dropped = || old.columns.iter().find(|column| new.column(column.attnum).is_none());
        changed
            .or_else(|| dropped().map(|column| format!("column {} was dropped", column.name)))
            .or_else(|| (old.key != new.key).then(|| "its key changed".into()))
    }
}
