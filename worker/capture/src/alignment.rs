//! Tells which columns a Relation message lists, when it shows the table between two schemas that are known.
//!
//! It lists them in the order of their numbers. New ones come last, and one that both schemas have was always
//! there. Names and types decide the rest: which of the dropped ones were still there.

use crate::pgoutput::{Relation, RelationColumn};
use crate::schema::TableSchema;

/// The attribute number of each of the relation's columns. `None` if it cannot lie between the two.
pub fn align(older: &TableSchema, newer: &TableSchema, relation: &Relation) -> Option<Vec<i16>> {
    let added = older.attribute_count + 1..=newer.attribute_count;
    let candidates: Vec<i16> =
        older.columns.iter().map(|column| column.attnum).chain(added.clone()).collect();
    let width = relation.columns.len();
    // For each number of the relation's columns, the likeliest way to have met that many, and its score.
    let mut ways: Vec<Option<(u32, Vec<i16>)>> = vec![None; width + 1];
    ways[0] = Some((0, Vec::new()));
    for attnum in candidates {
        let known = [older, newer].map(|schema| schema.column(attnum));
        let likeness = |listed: &RelationColumn| {
            let has_name = known.iter().flatten().any(|column| column.name == listed.name);
            let has_type = known.iter().flatten().any(|column| column.type_oid == listed.type_oid);
            2 * u32::from(has_name) + u32::from(has_type)
        };
        for met in (0..=width).rev() {
            let may_lack_it = known[1].is_none() || (added.contains(&attnum) && met == width);
            let without = ways[met].take().filter(|_| may_lack_it);
            let with = met.checked_sub(1).and_then(|before| {
                let (score, attnums) = ways[before].as_ref()?;
                Some((score + likeness(&relation.columns[before]), [&attnums[..], &[attnum]].concat()))
            });
            ways[met] = with.into_iter().chain(without).max_by_key(|(score, _)| *score);
        }
    }
    ways.pop()?.map(|(_, attnums)| attnums)
}
