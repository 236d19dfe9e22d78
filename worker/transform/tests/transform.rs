//! What a transform accepts, refuses and reports. Its values are compared with PostgreSQL's end to end.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::util::display::array_value_to_string;
use tailrace_change::{Column, Fault, Reason, Scalar, TableName, TextKind, arrow_schema};
use tailrace_transform::{Evaluated, Transform, is_too_large};

const COLUMNS: [(&str, Scalar, TextKind); 8] = [
    ("id", Scalar::Long, TextKind::Text),
    ("n", Scalar::Int, TextKind::Text),
    ("amount", Scalar::Decimal { precision: 10, scale: 2 }, TextKind::Text),
    ("StateEntry", Scalar::String, TextKind::Text),
    ("free", Scalar::String, TextKind::Numeric),
    ("code", Scalar::String, TextKind::Padded),
    ("mood", Scalar::String, TextKind::Enum),
    ("host", Scalar::String, TextKind::Other),
];

fn columns() -> Vec<Column> {
    COLUMNS.map(|(name, ty, _)| Column { name: name.into(), ty: ty.into(), origin: name.into() }).into()
}

fn compile(sql: &str) -> Result<Transform, Fault> {
    let kinds = COLUMNS.map(|(.., kind)| kind);
    Transform::compile(sql, &TableName::new("shop", "orders"), &columns(), &kinds)
}

fn rows() -> RecordBatch {
    let text = |values: [&str; 3]| Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(vec![1, 2, 3])),
        Arc::new(Int32Array::from(vec![Some(i32::MAX), Some(0), None])),
        Arc::new(Decimal128Array::from(vec![1050, -5, 0]).with_precision_and_scale(10, 2).unwrap()),
        text(["12", "hunter2", " 7 "]),
        text(["10", "9.5", "NaN"]),
        text(["a  ", "ab ", "abc"]),
        text(["sad", "glad", "sad"]),
        text(["::1", "::2", "::3"]),
    ];
    RecordBatch::try_new(arrow_schema(&columns()), arrays).unwrap()
}

fn run(sql: &str) -> Evaluated {
    compile(sql).unwrap().evaluate(&rows()).unwrap()
}

fn values(expression: &str) -> Vec<String> {
    let column = run(&format!("select {expression} as x from dual")).columns.remove(0);
    let text =
        |row| if column.is_null(row) { "NULL".into() } else { array_value_to_string(&column, row).unwrap() };
    (0..column.len()).map(text).collect()
}

#[test]
fn outputs_know_their_types_and_what_they_read() {
    let sql = r#"select o.id as key, amount * n as total, 'x' as tag, "StateEntry" from shop.orders o where n > id"#;
    let transform = compile(sql).unwrap();
    let outputs = transform.outputs().iter();
    let described: Vec<_> =
        outputs.map(|o| format!("{} {} {:?} {}", o.name, o.ty, o.reads, o.passthrough)).collect();
    let expected = [
        "key long [0] true",
        "total decimal(20,2) [1, 2] false",
        "tag string [] false",
        "StateEntry string [3] true",
    ];
    assert_eq!(described, expected);
    assert_eq!(transform.filter_reads(), Some(&[0, 1][..]));
}

#[test]
fn a_star_passes_every_column_through_untouched() {
    assert_eq!(run("select * from orders").columns, rows().columns());
    assert_eq!(run("select * except (id) from dual;").columns, rows().columns()[1..]);
}

#[test]
fn a_cast_that_changes_values_is_not_a_passthrough() {
    for expression in ["id::int", "n::bigint", "amount::numeric(10,1)", "code::text", "id + 0"] {
        assert!(
            !compile(&format!("select {expression} as x")).unwrap().outputs()[0].passthrough,
            "{expression}"
        );
    }
}

#[test]
fn only_the_rows_that_fail_are_null_and_no_cause_holds_a_value() {
    let evaluated = run(r#"select n + 1 as next, "StateEntry"::int as number from dual"#);
    let failures: Vec<_> = evaluated.failures.iter().map(|f| (f.row, f.output, f.cause.as_str())).collect();
    assert_eq!(
        failures,
        [(0, Some(0), "integer out of range"), (1, Some(1), "invalid input for an integer")]
    );
    assert_eq!(values("n + 1"), ["NULL", "1", "NULL"]);
    assert_eq!(values(r#""StateEntry"::int"#), ["12", "NULL", "7"]);
}

#[test]
fn a_row_that_is_filtered_out_or_guarded_does_not_fail() {
    let filtered = run("select 1 / n as x from dual where n <> 0");
    assert_eq!((filtered.keep, filtered.failures), (Some(vec![true, false, false]), vec![]));
    assert_eq!(run("select case when n <> 0 then 1 / n end as x where n = 0 or 1 / n = 0").failures, []);
}

#[test]
fn a_where_that_fails_keeps_no_row_and_says_so() {
    let evaluated = run("select id from dual where 1 / n = 0");
    assert_eq!(evaluated.keep, Some(vec![true, false, false]));
    assert_eq!(evaluated.failures.iter().map(|f| (f.row, f.output)).collect::<Vec<_>>(), [(1, None)]);
}

#[test]
fn columns_that_land_as_strings_keep_their_source_meaning() {
    assert_eq!(values("free > '9.6'"), ["true", "false", "NULL"]);
    assert_eq!(values("free::text"), ["10", "9.5", "NaN"]);
    assert_eq!(values("code = 'ab'"), ["false", "true", "false"]);
    assert_eq!(values("code || '.'"), ["a.", "ab.", "abc."]);
    assert_eq!(values("mood = 'sad'"), ["true", "false", "true"]);
}

#[test]
fn an_empty_batch_has_the_output_types() {
    let transform = compile("select amount / 3 as third, 1 as one from dual where n > 0").unwrap();
    let evaluated = transform.evaluate(&rows().slice(0, 0)).unwrap();
    for (column, output) in evaluated.columns.iter().zip(transform.outputs()) {
        assert_eq!((column.len(), column.data_type()), (0, &output.ty.arrow()));
    }
}

#[test]
fn what_cannot_be_right_is_refused_with_its_cause() {
    let refusals = [
        ("select id from orders join other using (id)", "a join"),
        ("select id from orders, other", "a join"),
        ("select id from other", "not this table"),
        ("select sum(n) as s from dual", "the aggregate sum()"),
        ("select n from dual group by n", "GROUP BY"),
        ("select distinct n from dual", "DISTINCT"),
        ("select id from dual limit 1", "LIMIT"),
        ("select rank() over () as r from dual", "window function"),
        ("select id from dual where n in (select 1)", "a subquery"),
        ("select now() as t from dual", "volatile"),
        ("select current_date as t from dual", "volatile"),
        ("select 'now'::timestamp as t from dual", "ISO 8601"),
        ("select uuid from dual", "no column uuid"),
        ("select note from dual", "no column note"),
        ("select id, n as id from dual", "two output columns"),
        ("select id + 1 from dual", "has no name"),
        ("select soundex('a') as s from dual", "soundex() is not supported"),
        ("select id from dual where n", "needs a boolean"),
        ("select 1 / 0 as x from dual", "division by zero"),
        ("select id from dual where mood < 'sad'", "no operator enum < enum"),
        ("select id from dual where host = '::1'", "no operator"),
        (r"select 'a' ~ '\ba' as x from dual", "regular expression"),
        ("select id from dual; drop table orders", "syntax error"),
        ("delete from orders", "syntax error"),
        ("", "syntax error"),
    ];
    for (sql, cause) in refusals {
        let fault = compile(sql).expect_err(sql);
        assert_eq!(fault.reason, Reason::InvalidTransform, "{sql}");
        assert!(fault.message.contains(cause) && fault.message.contains("shop.orders"), "{sql}: {fault}");
    }
}

#[test]
fn sql_past_the_limits_is_refused_rather_than_overflowing_the_stack() {
    let nested = |open: &str, close: &str, depth| {
        format!("select {}n{} as x", open.repeat(depth), close.repeat(depth))
    };
    let too_much = [
        nested("(", ")", 20_000),
        nested("", "+n", 30_000),
        nested("", "::int", 12_000),
        nested("greatest(", ",n)", 30),
        nested("trim(", " oops)", 40),
        nested("case ", "", 40),
        nested("", " ", 70_000),
        format!("select n::int{} as x", "[]".repeat(30_000)),
        format!("select n::{}int as x", "array<".repeat(10_000)),
        format!("select n{} as x", "[1]".repeat(20_000)),
        format!("select {}'1' as x", "interval ".repeat(7000)),
        format!("select {}n as x", "- ".repeat(30_000)),
        nested("", " is distinct from n", 3000),
        nested("", " is null", 8000),
        nested("(", &("+n".repeat(700) + ")"), 40),
        format!("select 'a' ~ '{}a{}' as x", "(".repeat(10_000), ")".repeat(10_000)),
        r"select 'a' ~ '((\w{255}){255}){255}' as x".into(),
        format!("select {}'a'{} as x", "replace(".repeat(3), ", 'a', repeat('a', 60000))".repeat(3)),
        format!("select concat({}) as x", ["repeat('a', 60000)"; 1000].join(",")),
    ];
    for sql in too_much {
        let fault = compile(&sql).map(drop).unwrap_err();
        assert_eq!(fault.reason, Reason::InvalidTransform);
        assert!(
            ["limit of", "more than", "longer than", "syntax"]
                .iter()
                .any(|words| fault.message.contains(words)),
            "{fault}"
        );
    }
    assert_eq!(values(&format!("{}id{}", "abs(".repeat(40), ")".repeat(40))), ["1", "2", "3"]);
    assert_eq!(values(&format!("id{}", "+id".repeat(89))), ["90", "180", "270"]);
}

#[test]
fn long_lists_are_not_taken_for_deep_nesting() {
    let list = Vec::from_iter((2..3000).map(|n| n.to_string())).join(", ");
    assert_eq!(values(&format!("id in ({list})")), ["false", "true", "true"]);
    let branches: String = (2..1000).map(|n| format!(" when {n} then 'v{n}'")).collect();
    assert_eq!(values(&format!("case id{branches} end")), ["NULL", "v2", "v3"]);
}

#[test]
fn a_row_whose_values_outgrow_the_limit_fails_alone() {
    let long = "repeat('u', 60000)";
    let seed = r#"replace("StateEntry", 'u', repeat('u', 60000))"#;
    let growing = [
        format!("replace({seed}, 'u', {long})"),
        format!("regexp_replace({seed}, 'u', {long}, 'g')"),
        format!("concat_ws(case when id = 2 then {seed} end{})", ", 1".repeat(1000)),
        format!("{}{seed}{}", "replace(".repeat(20), ", 'u', 'uuuuuuuu')".repeat(20)),
        format!("{}{seed}{}", "encode(convert_to(".repeat(9), ", 'UTF8'), 'hex')".repeat(9)),
    ];
    for expression in growing {
        let failures = run(&format!("select {expression} as x")).failures;
        assert_eq!(Vec::from_iter(failures.iter().map(|failure| failure.row)), [1], "{expression:.80}");
        assert!(failures[0].cause.contains("limit of 16 MiB"));
    }
}

#[test]
fn a_batch_whose_results_outgrow_the_limit_asks_for_fewer_rows() {
    let many = arrow::compute::concat_batches(&rows().schema(), &vec![rows(); 30_000]).unwrap();
    for expression in ["repeat('a', 60000)", r#""StateEntry" || repeat('a', 60000)"#] {
        let transform = compile(&format!("select {expression} as x")).unwrap();
        assert!(is_too_large(&transform.evaluate(&many).unwrap_err()));
        assert_eq!(transform.evaluate(&many.slice(0, 100)).unwrap().failures, []);
    }
}
