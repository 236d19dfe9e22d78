//! Notices an enum label that was added, used and renamed between two readings of the catalog.

use std::collections::{BTreeSet, HashSet};

use arrow::array::{Array, AsArray};
use tailrace_change::{Changes, Lsn, TextKind};

use crate::plan::Plan;
use crate::record::EarlierSchema;

/// The labels in streamed rows that the catalog did not have when it was last read before them.
#[derive(Default)]
pub struct StrangeLabels(BTreeSet<Strange>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Strange {
    attnum: i16,
    label: String,
    /// How many labels the type had.
    among: usize,
}

impl StrangeLabels {
    /// `changes` has the plan's inputs.
    pub fn note(&mut self, plan: &Plan, earlier: &[EarlierSchema], changes: &Changes) {
        let schemas = earlier.iter().map(|earlier| (&earlier.schema, earlier.until));
        let mut start = 0;
        for (schema, until) in schemas.chain([(&plan.schema, Lsn(u64::MAX))]) {
            let end = start.max(changes.events.partition_point(|event| event.commit < until));
            let columns = plan.inputs.iter().zip(changes.rows.columns());
            for (input, values) in columns.filter(|(input, _)| input.value.kind == TextKind::Enum) {
                let attnum = input.column.attnum;
                let known: HashSet<&str> = schema.column(attnum).unwrap_or(&input.column).labels().collect();
                let values = match values.as_list_opt::<i32>() {
                    Some(lists) => {
                        let [first, last] = [start, end].map(|row| lists.offsets()[row] as usize);
                        lists.values().slice(first, last - first)
                    }
                    None => values.slice(start, end - start),
                };
                let strange =
                    values.as_string::<i32>().iter().flatten().filter(|label| !known.contains(label));
                self.0.extend(strange.map(|label| Strange {
                    attnum,
                    label: label.to_owned(),
                    among: known.len(),
                }));
            }
            start = end;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets them, and says whether a plan that is newer than the rows leaves one in doubt. Of two new labels,
    /// either may have had the name when it was used.
    pub fn outlast(&mut self, plan: &Plan) -> bool {
        std::mem::take(&mut self.0).into_iter().any(|Strange { attnum, label, among }| {
            plan.schema.column(attnum).is_some_and(|column| {
                column.labels().all(|known| known != label) || column.labels().count() > among + 1
            })
        })
    }
}
