//! Entries go by name, so a rename could bring into the lake what they kept out. No I/O.

use serde::{Deserialize, Serialize};
use tailrace_capture::{SourceColumn, TableSchema};
use tailrace_change::{Fault, Reason, TableName};

use crate::plan::Plan;
use crate::record::Record;

/// What a table's entry kept out of the destination, in terms that outlast a rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withheld {
    pub oid: u32,
    /// The attribute numbers of the columns that did not land as they were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    columns: Vec<i16>,
    /// Whether a WHERE left rows out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    rows: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partitions: Option<Partitions>,
}

/// A table that is or was followed, with what its entry kept out.
pub struct Exclusion {
    pub source: TableName,
    pub withheld: Withheld,
    pub is_gone: bool,
}

/// A partition numbers its columns in its own way, so these go by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Partitions {
    oids: Vec<u32>,
    columns: Vec<String>,
}

impl Withheld {
    pub fn nothing(oid: u32) -> Self {
        Self { oid, columns: Vec::new(), rows: false, partitions: None }
    }

    pub fn is_anything(&self) -> bool {
        *self != Self::nothing(self.oid)
    }

    /// What the table was then, and its columns that were kept out. `None` if it was no part of this one.
    fn part<'a>(&self, schema: &'a TableSchema) -> Option<(&'static str, Vec<&'a SourceColumn>)> {
        let columns = schema.columns.iter();
        if self.oid == schema.oid {
            return Some(("", columns.filter(|column| self.columns.contains(&column.attnum)).collect()));
        }
        let has_a_leaf =
            |partitions: &&Partitions| schema.leaves.iter().any(|leaf| partitions.oids.contains(&leaf.oid));
        let partitions = self.partitions.as_ref().filter(has_a_leaf)?;
        Some((
            "a partition of ",
            columns.filter(|column| partitions.columns.contains(&column.name)).collect(),
        ))
    }
}

/// A table that had another name, or was a partition, stalls if a pattern would let through what its entry kept out.
pub fn check_renamed(plan: &Plan, known: &[Exclusion]) -> Result<(), Fault> {
    let name = &plan.schema.name;
    let accepts =
        |known: &Exclusion| known.withheld.oid == plan.schema.oid && known.source == *name && !known.is_gone;
    if plan.entry.name.is_some() || known.iter().any(accepts) {
        return Ok(());
    }
    for Exclusion { source: former, withheld, .. } in known.iter().filter(|known| known.source != *name) {
        let Some((part, columns)) = withheld.part(&plan.schema) else { continue };
        let revealed = columns.into_iter().filter(|column| plan.reveals(column.attnum));
        let revealed: Vec<&str> = revealed.map(|column| column.name.as_str()).collect();
        let what = match revealed[..] {
            [] if withheld.rows && plan.filter_reads().is_none() => "the rows that its WHERE left out".into(),
            [] => continue,
            _ => format!("{}, which its entry kept out", revealed.join(", ")),
        };
        return Err(Fault::stall(
            Reason::SchemaChanged,
            format!("{part}{former} is now named {name}, and a pattern would let through {what}"),
            format!(
                "in spec.tables, add an entry with name: {name} above the pattern, with the excludeColumns and \
                 transform of {former}; or leave it out with the pattern's exclude"
            ),
        ));
    }
    Ok(())
}

impl Record {
    fn hidden_columns(&self) -> impl Iterator<Item = &SourceColumn> {
        self.schema.columns.iter().filter(|column| !self.revealed(column.attnum))
    }

    pub fn withholds(&self) -> bool {
        self.was_filtered() || self.hidden_columns().next().is_some()
    }

    pub fn withheld(&self) -> Withheld {
        let partitions = || Partitions {
            oids: self
                .schema
                .leaves
                .iter()
                .map(|leaf| leaf.oid)
                .chain(self.former_partitions.clone())
                .collect(),
            columns: self.hidden_columns().map(|column| column.name.clone()).collect(),
        };
        Withheld {
            oid: self.schema.oid,
            columns: self.hidden_columns().map(|column| column.attnum).collect(),
            rows: self.was_filtered(),
            partitions: (self.schema.partitioned && self.withholds()).then(partitions),
        }
    }

    /// Neither a renamed column nor a table made anew may bring an excluded column into the lake.
    pub fn check_exclusions(&self, plan: &Plan) -> Result<(), Fault> {
        let is_edited = self.is_reshaped_by(plan);
        if self.schema.oid == plan.schema.oid {
            self.schema.columns.iter().try_for_each(|old| self.check_renamed_column(old, plan, is_edited))
        } else if is_edited {
            Ok(())
        } else {
            self.check_new_table(plan)
        }
    }

    fn check_renamed_column(&self, old: &SourceColumn, plan: &Plan, is_edited: bool) -> Result<(), Fault> {
        let Some(name) =
            plan.schema.column(old.attnum).map(|now| &now.name).filter(|name| **name != old.name)
        else {
            return Ok(());
        };
        let stall = |fix: String| {
            let message =
                format!("the excluded column {} of {} is now named {name}", old.name, plan.schema.name);
            Err(Fault::stall(Reason::SchemaChanged, message, fix))
        };
        let namesake = plan.schema.columns.iter().find(|column| column.name == old.name);
        if plan.entry.exclude_columns.contains(&old.name) {
            // After an edit, the listed name may be meant for the column that has it now.
            if plan.input_of(old.attnum).is_none() || (is_edited && namesake.is_some()) {
                return Ok(());
            }
            // Another column, or another table of the pattern, may still need the old name.
            return stall(match namesake.is_some() || plan.entry.name.is_none() {
                true => format!("add {name} to excludeColumns"),
                false => format!("in excludeColumns, replace {} with {name}", old.name),
            });
        }
        // A transform that names a column which is gone is refused, so only a namesake can let this one through.
        let is_let_through = !self.revealed(old.attnum)
            && plan.reveals(old.attnum)
            && namesake.is_some_and(|namesake| !plan.reveals(namesake.attnum));
        let is_named = is_edited && plan.entry.transform.as_ref().is_none_or(|sql| sql.contains(name));
        if is_let_through && !is_named {
            return stall(format!(
                "name {name} in the table's transform: in its EXCEPT, or as a column to keep"
            ));
        }
        Ok(())
    }

    fn check_new_table(&self, plan: &Plan) -> Result<(), Fault> {
        plan.check_listed_columns(&[])?;
        let mut excluded =
            self.schema.columns.iter().filter(|column| plan.entry.exclude_columns.contains(&column.name));
        let gone = excluded.find(|old| !plan.schema.has_column_named(&old.name));
        let new = plan.live_inputs().iter().find(|input| !self.schema.has_column_named(&input.column.name));
        let Some((old, new)) = gone.zip(new) else { return Ok(()) };
        Err(Fault::stall(
            Reason::SchemaChanged,
            format!(
                "{} was made anew without the excluded column {}, and with {}",
                plan.schema.name, old.name, new.column.name
            ),
            "add the column's new name to excludeColumns, or give the table an entry of its own above the pattern",
        ))
    }
}
