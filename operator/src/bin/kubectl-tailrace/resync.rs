//! Checks a resync request against the status, since the annotation itself takes any name.

use tailrace_crds::{CdcPipelineStatus, Reason, TableName, closest};

/// The tables' names in the source. A table may be named by its target too.
pub fn source_names(status: &CdcPipelineStatus, tables: &[TableName]) -> Result<Vec<String>, String> {
    let gaps = [Reason::SlotLost, Reason::SourceChanged].map(Reason::as_str);
    if let Some(gap) = status.conditions.iter().find(|condition| gaps.contains(&condition.reason.as_str()))
        && !tables.is_empty()
    {
        return Err(format!("after {} every table has to be copied again: name none", gap.reason));
    }
    let lists_all =
        status.table_counts.as_ref().is_some_and(|counts| counts.total as usize <= status.tables.len());
    let source_name = |name: String| {
        let by_source = status.tables.iter().find(|table| table.name == name);
        match by_source.or_else(|| status.tables.iter().find(|table| table.target == name)) {
            Some(table) => Ok(table.name.clone()),
            None if lists_all => {
                let near = closest(&name, status.tables.iter().map(|table| table.name.as_str()));
                let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
                Err(format!("the pipeline follows no table {name}{hint}"))
            }
            None => Ok(name),
        }
    };
    tables.iter().map(TableName::to_string).map(source_name).collect()
}
