use serde_json::{Value, json};
use tailrace_capture::align;
use tailrace_capture::pgoutput::{Relation, RelationColumn};

use super::*;
use crate::samples::{plan_of, schema};

const COLUMNS: &[&str] = &["id", "a", "b"];

fn succession(before: Value, after: Value, columns: &[&str]) -> Result<Succession, Risk> {
    let old = plan_of(before, schema(1, COLUMNS));
    Succession::of(
        &Record::new(&old),
        &old.table.stored_columns(),
        &plan_of(after, schema(1, columns)),
        false,
    )
}

fn log(transform: &str) -> Value {
    json!({"mode": "Changelog", "transform": transform})
}

fn hidden(succession: &Succession) -> Vec<&str> {
    succession.hidden.iter().map(String::as_str).collect()
}

#[test]
fn a_dropped_column_is_retained_and_yields_its_name() {
    let columns = &["id", "", "b", "a"];
    let dropped = succession(log("select *"), log("select *"), columns).unwrap();
    assert!(dropped.rewrite.is_none() && dropped.hidden.is_empty());
    let mut plan = plan_of(log("select *"), schema(1, columns));
    plan.retain(dropped.retained);
    assert_eq!(
        Vec::from_iter(plan.table.columns.iter().map(|column| &column.name)),
        ["id", "b", "a", "a_dropped"]
    );
    assert_eq!(plan.read_columns().len(), 3);
}

#[test]
fn an_edit_removes_what_it_leaves_out_and_computes_what_it_masks() {
    let edited = succession(log("select *"), log("select id, md5(b) as b, 1 as c"), COLUMNS).unwrap();
    assert_eq!(hidden(&edited), ["a", "b"]);
    assert_eq!(edited.rewrite.unwrap(), [Past::Stored(0), Past::Computed, Past::Null]);
}

#[test]
fn an_edit_that_only_renames_or_adds_hides_nothing() {
    let edited = succession(log("select *"), log("select id, a as z, b, md5(a) as h"), COLUMNS).unwrap();
    assert!(edited.hidden.is_empty() && edited.rewrite.is_none() && !edited.replaces);
}

#[test]
fn a_new_salt_cannot_be_applied_to_what_is_already_hashed() {
    let salted = |salt: &str| log(&format!("select id, md5(a || '{salt}') as a"));
    assert!(succession(salted("x"), salted("y"), COLUMNS).is_err());
    assert!(succession(salted("x"), log("select id, md5(a || 'x') as a, b"), COLUMNS).is_ok());
}

#[test]
fn only_a_table_without_history_is_replaced_by_an_edit() {
    let mirror = succession(json!({}), json!({"excludeColumns": ["a"]}), COLUMNS).unwrap();
    assert!(mirror.replaces && hidden(&mirror) == ["a"]);
    for history in
        [json!({"mode": "SoftDelete"}), json!({"mode": "Changelog"}), json!({"operations": ["Insert"]})]
    {
        assert!(succession(history, json!({}), COLUMNS).is_err());
    }
}

#[test]
fn a_relation_between_two_shapes_is_aligned_by_order_and_then_by_name() {
    let (older, newer) = (schema(1, &["id", "a", "b", "c"]), schema(1, &["id", "", "", "z", "d", "e"]));
    let aligned = |names: &[&str]| {
        let column = |name: &&str| RelationColumn {
            name: name.to_string(),
            type_oid: 25,
            typmod: -1,
            in_identity: false,
        };
        let columns = names.iter().map(column).collect();
        let name = older.name.clone();
        align(&older, &newer, &Relation { oid: 1, name, columns, full_identity: false, partition_of: None })
    };
    assert_eq!(aligned(&["id", "b", "between", "d"]), Some(vec![1, 3, 4, 5]));
    assert_eq!(aligned(&["id", "a", "c"]), Some(vec![1, 2, 4]));
    assert_eq!(aligned(&["id"]), None);
}
