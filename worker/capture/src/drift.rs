//! Decides whether rows can have changed between two schemas of a table with nothing in the stream to show it.

use tailrace_change::Scalar;
use tokio_postgres::types::Type;

use crate::schema::{Leaf, SourceColumn, TableSchema};

/// Why the stream alone cannot take a right copy of `old` to a right copy of `new`.
///
/// The partitions in [`new_leaves`] are the caller's to judge: they matter only if they hold rows.
pub fn drift(old: &TableSchema, new: &TableSchema) -> Option<String> {
    if old.oid != new.oid {
        return Some("another table has taken its name".into());
    }
    if old.membership != new.membership
        || new.slipped_out_since(old)
        || old.row_filter.is_some() != new.row_filter.is_some()
    {
        return Some("its place in the publication changed, so changes may have been missed".into());
    }
    if mixes_adds_and_drops(old, new) {
        return Some("columns were both added and dropped, which the stream cannot tell apart".into());
    }
    if old.key == new.key && old.key_oid != new.key_oid {
        return Some("its key was made anew, and two rows may have shared one meanwhile".into());
    }
    let mut rewritten = false;
    for leaf in &old.leaves {
        match new.leaves.iter().find(|now| now.oid == leaf.oid) {
            Some(now) if now.attached_by == leaf.attached_by => rewritten |= now.filenode != leaf.filenode,
            _ => return Some("a partition was detached".into()),
        }
    }
    // The stream has no word for truncating one partition.
    if new.partitioned && (rewritten || new_leaves(old, new).any(|leaf| leaf.filenode != leaf.oid)) {
        return Some("a partition was truncated or rewritten".into());
    }
    let added = new.columns.iter().filter(|column| old.column(column.attnum).is_none()).count();
    if added > 0 && added as i16 != new.attribute_count - old.attribute_count {
        return Some("columns came and went, which the stream cannot tell apart".into());
    }
    new.columns.iter().find_map(|column| {
        let cause = match old.column(column.attnum) {
            None => (column.backfilled || rewritten || column.attnum <= old.attribute_count)
                .then_some("was added with values"),
            // VACUUM FULL and TRUNCATE rewrite too, but alter no column.
            Some(before) if rewritten && before.altered_by != column.altered_by => Some("was rewritten"),
            Some(before) if !keeps_values(before, column) => Some("changed its type"),
            Some(before) => (!before.spelling.is_subset(&column.spelling)).then_some("prints differently"),
        };
        cause.map(|cause| format!("column {} {cause}", column.name))
    })
}

/// Within a run of only additions, or only drops, the number of columns in a Relation message tells which
/// they are. Once the two mix, a name can have stood for several columns.
pub fn mixes_adds_and_drops(old: &TableSchema, new: &TableSchema) -> bool {
    new.attribute_count > old.attribute_count && old.columns.iter().any(|c| new.column(c.attnum).is_none())
}

pub fn new_leaves<'a>(old: &'a TableSchema, new: &'a TableSchema) -> impl Iterator<Item = &'a Leaf> {
    new.leaves.iter().filter(|leaf| old.leaves.iter().all(|before| before.oid != leaf.oid))
}

/// For a change of type that did not rewrite the table.
fn keeps_values(old: &SourceColumn, new: &SourceColumn) -> bool {
    let is_text = |oid| [Type::TEXT.oid(), Type::VARCHAR.oid()].contains(&oid);
    let same_lake_type = match (old.value.ty.scalar, new.value.ty.scalar) {
        (Scalar::Decimal { precision: before, scale }, Scalar::Decimal { precision, scale: now }) => {
            before <= precision && scale == now
        }
        (before, now) => before == now,
    };
    same_lake_type && (old.type_oid == new.type_oid || (is_text(old.type_oid) && is_text(new.type_oid)))
}
