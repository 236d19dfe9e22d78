"""Every type, values that the lake cannot hold, and encodings."""

from datetime import date, datetime, time

import pytest

from harness import assert_mirrors, assert_table_equals

SAMPLES = {
    "bool": "t",
    "int2": "-32768",
    "int4": "2147483647",
    "int8": "-9223372036854775808",
    "float4": "1.5e-7",
    "float8": "-2.5e300",
    "numeric(38, 10)": "-9999999999999999999999999999.9999999999",
    "numeric(1)": "9",
    "numeric(18, 18)": "0.000000000000000001",
    "numeric(39)": "1e38",
    "text": 'a\tb \\ "c"',
    "varchar(5)": "NULL",
    "char(4)": "a",
    '"char"': "x",
    "name": "a name",
    "bytea": "\\x00ff",
    "uuid": "ffffffff-0000-4000-8000-000000000001",
    "date": "1969-12-31",
    "time(3)": "23:59:59.999",
    "timestamp(0)": "2000-01-01 00:00:01",
    "timestamptz": "1900-01-01 00:00+05:21",
    "timetz": "01:02+03",
    "interval day to second": "-1 day 02:00",
    "json": '{"a": [1,  2]}',
    "jsonb": '{"b": null}',
    "jsonpath": "$.a[*] ? (@ > 1)",
    "money": "-12.34",
    "oid": "4294967295",
    "xid8": "5",
    "tid": "(1,2)",
    "pg_lsn": "A/B",
    "pg_snapshot": "10:20:14",
    "aclitem": "postgres=r/postgres",
    "int2vector": "1 2",
    "regtype": "int4",
    "cidr": "10.0.0.0/8",
    "macaddr8": "02:00:00:00:00:00:00:01",
    "box": "(1,1),(0,0)",
    "circle": "<(0,0),1>",
    "line": "{1,2,3}",
    "lseg": "[(0,0),(1,1)]",
    "path": "[(0,0),(1,1)]",
    "polygon": "((0,0),(1,1),(1,0))",
    "daterange": "[2020-01-01,infinity)",
    "nummultirange": "{[1.50,2)}",
    "mood": "so, so",
    "price": "12.5",
    "pair": '(1,"x y")',
    "hstore": 'a=>"b c"',
    "citext": "MiXed",
    "ltree": "a.b",
}

UNFIT = [
    ("numeric(10, 2)", "NaN"),
    ("numeric(10, 2)[]", "{1,NaN}"),
    ("timestamp", "294276-12-31 23:59:59"),
    ("int[]", "{{1,2},{3,4}}"),
    ("int[]", "[0:1]={1,2}"),
]


def test_every_type_and_an_array_of_it_lands_alike_by_copy_and_stream(source, lake, pipeline):
    source.execute("""create extension hstore; create extension citext; create extension ltree;
        create type mood as enum ('so, so'); create domain price as numeric(6, 2);
        create type pair as (n int, s text)""")
    types = [*SAMPLES, *(f"{kind}[]" for kind in SAMPLES)]
    values = [f"$v${text}$v$::{kind}" for kind, text in SAMPLES.items()]
    row = ", ".join(values + [f"array[{value}, {value}]" for value in values])
    source.execute(f"create table t ({', '.join(f'c{index} {kind}' for index, kind in enumerate(types))})")
    source.execute("alter table t replica identity full")
    fill = f"insert into t values ({row}); insert into t default values"
    source.execute(fill)
    worker = pipeline.start_synced()
    source.execute(fill)
    worker.wait_synced()
    assert_mirrors(source, lake)
    assert "2 rows were also checked by the server's own casts" in pipeline.call("verify").stdout
    # With no key, a delete finds a copied row only if the stream reads every value as the copy did.
    source.execute("delete from t where c0")
    worker.wait_synced()
    assert ([row["c0"] for row in lake.rows("t")], worker.copied_rows()) == ([None, None], 2)


def test_infinities_become_the_nearest_value_and_are_counted(source, lake, pipeline):
    source.execute("create table t (id int primary key, d date, ts timestamp, t time)")
    fill = "insert into t values ({0}, '-infinity', 'infinity', '24:00'), ({0} + 1, 'infinity', '-infinity', '00:00')"
    source.execute(fill.format(1))
    worker = pipeline.start_synced()
    source.execute(fill.format(3))
    worker.wait_synced()
    nearest = [[date.min, datetime.max, time.max], [date.max, datetime.min, time.min]]
    assert [list(row.values())[1:] for row in lake.rows("t")] == nearest * 2
    assert worker.table("public.t")["clamped"] == 10
    assert "4 rows were also checked" in pipeline.call("verify").stdout


@pytest.mark.parametrize(("kind", "value"), UNFIT[::2])
def test_an_unfit_value_stalls_until_its_column_lands_as_text(kind, value, source, lake, pipeline):
    source.execute(f"create table t (id int primary key, odd {kind}); insert into t values (1, null)")
    worker = pipeline.start_synced()
    source.execute("insert into t values (2, null), (4711, %s)", value)
    said = worker.wait_stall("UnrepresentableValue")
    assert all(word in said for word in ("public.t", "odd", "4711", "textColumns")), said
    assert lake.rows("t") == [{"id": 1, "odd": None}]

    pipeline.configure(tables=[{"name": "t", "textColumns": ["odd"]}]).run_once()
    assert_table_equals(lake, "t", source.rows("select id, odd::text from t"))


def test_an_unfit_value_stalls_the_copy_too(source, lake, pipeline):
    source.execute("create table t (id int primary key, odd numeric(4)); insert into t values (1, 1), (4711, 'NaN')")
    said = pipeline.run_to_stall("UnrepresentableValue")
    assert "odd" in said and "4711" in said, said
    source.execute("update t set odd = 0 where id = 4711")
    pipeline.run_once()
    assert_mirrors(source, lake)


def test_set_null_stores_null_for_each_unfit_value_and_counts_it(source, lake, pipeline):
    columns = ", ".join(f"c{index} {kind}" for index, (kind, _) in enumerate(UNFIT))
    values = ", ".join(f"'{value}'" for _, value in UNFIT)
    source.execute(f"create table t (id int primary key, {columns}); insert into t values (1, {values})")
    worker = pipeline.configure(onUnrepresentable="SetNull").start_synced()
    source.execute(f"insert into t values (2, {values})")
    worker.wait_synced()
    assert [list(row.values()) for row in lake.rows("t")] == [
        [key, None, [1, None], None, None, None] for key in (1, 2)
    ]
    assert worker.table("public.t")["nulled"] == 10
    assert "2 rows were also checked" in pipeline.call("verify").stdout


def test_set_null_never_merges_rows_by_nulling_their_keys(source, pipeline):
    source.execute("create table t (k int[] primary key); insert into t values ('{{1}}'), ('{{2}}')")
    pipeline.configure(onUnrepresentable="SetNull").run_to_stall("UnrepresentableValue")


@pytest.mark.parametrize(
    ("kind", "first", "twin"),
    [
        ("date", "infinity", "9999-12-31"),
        ("timestamp", "0001-01-01", "-infinity"),
        ("time", "24:00", "23:59:59.999999"),
    ],
)
def test_a_key_stalls_only_once_it_has_held_two_values_that_land_as_one(kind, first, twin, source, lake, pipeline):
    source.execute(f"""create table t (k {kind} primary key, n int, other {kind});
        insert into t values ('{first}', 1, '{twin}')""")
    worker = pipeline.start_synced()
    source.execute("update t set n = 2, other = k")
    worker.wait_synced()
    worker.stop()
    source.script(f"insert into t values ('{twin}', 3); delete from t where n = 3")
    assert "textColumns" in pipeline.run_to_stall("UnrepresentableValue")
    assert [row["n"] for row in lake.rows("t")] == [2]

    pipeline.call("resync")
    pipeline.run_once()
    source.execute(f"insert into t values ('{twin}', 3)")
    pipeline.run_to_stall("UnrepresentableValue")
    pipeline.configure(tables=[{"name": "t", "textColumns": ["k", "other"]}]).run_once()
    assert_table_equals(lake, "t", source.rows("select k::text, n, other::text from t"))


@pytest.mark.parametrize(("source", "word"), [("LATIN1", "größe"), ("EUC_JP", "水車")], indirect=["source"])
def test_another_server_encoding_lands_as_utf8(word, source, lake, pipeline):
    source.execute(f"""create table "{word}" ("{word}" text primary key); insert into "{word}" values ('{word} 1')""")
    worker = pipeline.start_synced()
    source.execute(f"""insert into "{word}" values ('{word} 2')""")
    worker.wait_synced()
    assert lake.rows(word) == [{word: f"{word} 1"}, {word: f"{word} 2"}]


@pytest.mark.parametrize("source", ["SQL_ASCII"], indirect=True)
def test_a_byte_that_is_not_utf8_is_reported_with_its_row(source, lake, pipeline):
    source.execute("create table t (id int primary key, v text); insert into t values (1, 'größe')")
    worker = pipeline.start_synced()
    source.execute(r"insert into t values (4711, convert_from('\xe9', 'SQL_ASCII'))")
    assert "4711" in worker.wait_stall("UnrepresentableValue")
    assert lake.rows("t") == [{"id": 1, "v": "größe"}]


@pytest.mark.parametrize("lake", ["iceberg-file", "ducklake-sqlite"], indirect=True)
def test_a_filter_finds_nan_among_the_numbers_of_a_file(source, lake, pipeline):
    source.execute("""create table t (id int primary key, d float8, r real);
        insert into t select g, g, g from generate_series(1, 2000) g; update t set d = 'NaN', r = 'NaN' where id = 5""")
    pipeline.run_once()
    for condition in ("d = 'NaN'", "d > 5000", "r = 'NaN'", "r > 5000"):
        assert lake.sql(f"select id from {lake.scan('public.t')} where {condition}") == [(5,)], condition
