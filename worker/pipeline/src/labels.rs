//! Notices an enum label that was added, used and renamed between two readings of the catalog.

use std::collections::{BTreeSet, HashSet};

use arrow::array::{AsArray, RecordBatch};
use tailrace_change::TextKind;

use crate::plan::Plan;

/// The labels in streamed rows that the catalog did not have, by attribute number.
#[derive(Default)]
pub struct StrangeLabels(BTreeSet<(i16, String)>);

impl StrangeLabels {
    /// `rows` has the plan's inputs.
    pub fn note(&mut self, plan: &Plan, rows: &RecordBatch) {
        let columns = plan.inputs.iter().zip(rows.columns());
        for (input, values) in columns.filter(|(input, _)| input.value.kind == TextKind::Enum) {
            let known: HashSet<&str> = input.column.labels().collect();
            let values = values.as_list_opt::<i32>().map_or(values, |lists| lists.values());
            let strange = values.as_string::<i32>().iter().flatten().filter(|label| !known.contains(label));
            self.0.extend(strange.map(|label| (input.column.attnum, label.to_owned())));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets them, and says whether a plan that is newer than the rows lacks one too.
    pub fn outlast(&mut self, plan: &Plan) -> bool {
        std::mem::take(&mut self.0).into_iter().any(|(attnum, label)| {
            plan.shape.column(attnum).is_some_and(|column| column.labels().all(|known| known != label))
        })
    }
}
