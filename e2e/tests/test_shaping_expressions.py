"""A transform gives what PostgreSQL gives for the same expression, and fails on the rows where PostgreSQL fails."""

from pathlib import Path

import psycopg

from harness import assert_table_equals

HERE = Path(__file__).parent
EXPRESSIONS = [line for line in (HERE / "expressions.txt").read_text().splitlines() if line and line[0] != "#"]

# Each expression is evaluated for each row by itself, so that an error costs one value.
ORACLE = """
create function oracle(expression text, wanted int) returns text language plpgsql as $$
declare result text;
begin
    execute format('select (%s)::text from samples where id = $1', expression) into result using wanted;
    return result;
exception when data_exception or program_limit_exceeded then
    return null;
end $$
"""


def test_every_expression_agrees_with_postgresql(source, lake, pipeline):
    source.execute((HERE / "expressions.sql").read_text())
    source.execute(ORACLE)
    items = ", ".join(f"({expression})::text as e{index}" for index, expression in enumerate(EXPRESSIONS))
    table = {"name": "samples", "transform": f"select id, {items} from dual"}
    pipeline.configure(tables=[table], onUnrepresentable="SetNull").run_once()

    rows = lake.table("samples").scan().to_arrow().sort_by("id")
    ids = rows["id"].to_pylist()
    assert ids == [id for (id,) in source.query("select id from samples order by id")]
    wrong = []
    for index, expression in enumerate(EXPRESSIONS):
        try:
            expected = [value for (value,) in source.query("select oracle(%s, unnest(%s::int[]))", expression, ids)]
        except psycopg.ProgrammingError as error:
            wrong.append(f"{expression}: PostgreSQL refuses it: {error.diag.message_primary}")
            continue
        assert any(value is not None for value in expected), f"{expression} is NULL for every row"
        for id, ours, theirs in zip(ids, rows[f"e{index}"].to_pylist(), expected, strict=True):
            if ours != theirs:
                wrong.append(f"{expression}: row {id} gives {ours!r:.90}, and PostgreSQL {theirs!r:.90}")
    assert not wrong, "\n".join(wrong)


def test_results_land_with_their_sql_types(source, lake, pipeline):
    source.execute((HERE / "expressions.sql").read_text())
    common = """id, small + 1::smallint as small, id * 2::bigint as big, r4 * 0.5::real as r4, id / 4::float8 as f8,
        id > 3 as flag, day + 1 as day, ts + interval '1 hour' as ts, ts at time zone 'UTC' as tz, ts::time as clock,
        tz - ts as span, upper(s) as s, sha256(bin) as bin, md5(s)::uuid as u, nums, free * 2 as free"""
    rest = "from samples where id between 1 and 4"
    transform = f"select {common}, money * 1.5 as product, money / 3 as quotient {rest}"
    pipeline.configure(tables=[{"name": "samples", "transform": transform}]).run_once()
    decimals = "(money * 1.5)::numeric(38, 3) as product, (money / 3)::numeric(38, 20) as quotient"
    assert_table_equals(lake, "samples", source.rows(f"select {common}, {decimals} {rest}"))


def test_floats_of_every_magnitude_print_as_in_postgresql(source, lake, pipeline):
    source.execute("""select setseed(0.5); create table floats as
        select n as id, (2 ^ (n % 250 - 125) * m)::real as r4, 2 ^ (n % 2000 - 1000) * m as wide, 2 ^ (n % 90) * m as f8
        from generate_series(1, 4000) n, lateral (select case when n % 7 > 0 then random() + 1 else -1 end) factor(m);
        alter table floats add primary key (id)""")
    transform = "select id, r4::text, wide::text, f8::text from floats"
    pipeline.configure(tables=[{"name": "floats", "transform": transform}]).run_once()
    assert_table_equals(lake, "floats", source.rows(transform))
