"""A transform that would exhaust the worker is refused, and one that meets an infinity does not take it for a date."""

from bench.measure import measure
from harness import assert_table_equals
from harness.servers import clean_environment


def test_a_transform_past_a_limit_is_refused_with_that_limit(source, pipeline):
    source.execute("create table t (id int primary key, s text); insert into t values (1, 'a')")
    grown = "replace(" * 3 + "{}" + ", 'a', repeat('a', 60000))" * 3
    for expression, reason, limit in [
        ("id::int" + "[]" * 30_000, "InvalidTransform", "100 deep"),
        (grown.format("'a'"), "InvalidTransform", "16 MiB"),
        (grown.format("s"), "UnrepresentableValue", "16 MiB"),
    ]:
        pipeline.configure(tables=[{"name": "t", "transform": f"select id, {expression} as x"}])
        assert limit in pipeline.run_to_stall(reason)


def test_small_rows_that_become_large_are_shaped_a_few_at_a_time(source, lake, pipeline):
    source.execute("create table t (id int primary key); insert into t select generate_series(1, 5000)")
    pipeline.configure(tables=[{"name": "t", "transform": "select id, id || repeat('a', 60000) as padded"}])
    for statement in ("select", "update t set id = -id"):
        source.execute(statement)
        assert measure(pipeline.command("run", "--once"), clean_environment()).peak_bytes < 384 << 20
    ids = lake.table("t").scan(selected_fields=("id",)).to_arrow()["id"].to_pylist()
    assert sorted(ids) == list(range(-5000, 0))


def test_expressions_see_infinities_as_the_source_has_them(source, lake, pipeline):
    source.execute("create table t (id serial primary key, day date, at timestamptz, clock time, days date[])")
    insert = """insert into t (day, at, clock, days)
        select d::date, d::timestamptz, c::time, array[null, d::date] from (values
            ('infinity', '24:00'), ('-infinity', '0:00'), ('9999-12-31', '23:59:59.999999'), (null, null)) v(d, c)"""
    transform = """select id, day::text as day, (at - interval '1 day')::text as at, clock::text as clock,
        (day - 1)::text as before, date_trunc('month', at)::date::text as month, days[2]::text as element,
        day > '9999-12-31' as later, at = 'infinity' as endless, extract(hour from clock)::int as hour,
        case when day > '-infinity' and day < 'infinity' then extract(year from day)::int end as year from t"""
    pipeline.configure(tables=[{"name": "t", "transform": transform}])
    for _copied_then_streamed in range(2):
        source.execute(insert)
        pipeline.run_once()
        assert_table_equals(lake, "t", source.rows(transform))

    pipeline.configure(tables=[{"name": "t", "transform": "select id, day, day - 1 as before"}]).run_once()
    assert all(row["day"] == row["before"] for row in lake.rows("t") if row["id"] < 3)
    pipeline.configure(tables=[{"name": "t", "transform": "select id, day - date '2000-01-01' as age"}])
    assert "infinite" in pipeline.run_to_stall("UnrepresentableValue")
